"""A whole batch: its blocks in turn, the ordinary solver for what they leave in doubt, and the results."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from agd.optimize.batch.autodiff import BatchTape, is_differentiable
from agd.optimize.batch.block import Block
from agd.optimize.batch.covariances import Covariances
from agd.optimize.batch.families import Family
from agd.optimize.batch.objectives import is_cut
from agd.optimize.batch.progress import BatchProgress
from agd.optimize.batch.region import Limits
from agd.optimize.batch.residuals import BatchResiduals
from agd.optimize.batch.result import BatchLeastSquaresResult, BatchResult
from agd.optimize.batch.tally import STATUSES, UNDECIDED, code, is_success
from agd.optimize.objectives.base import Budget
from agd.optimize.options import Options
from agd.optimize.result import Interrupted, LeastSquaresResult, Result, Status, Stop

FEWEST_PROBLEMS = 16
# A scalar function gets a whole block at once, which then has at most this many chunks' worth of `args`.
MOST_CHUNKS_OF_ARGS = 8


class BatchRun:
    """`x` is the starts, on the host, and is overwritten with the answers."""

    def __init__(
        self, family: Family, x: NDArray[np.floating], options: Options, solve: Callable[..., Result]
    ) -> None:
        count = len(x)
        self.family = family
        self.layout = family.objective.layout
        self.options = options
        self.solve = solve
        self.limits = Limits(options, x, family.is_least_squares, family.objective.has_derivatives)
        self.budget = Budget(None, options.max_time)
        self.x = x
        self.fun = np.full(count, math.nan, x.dtype)
        self.nit = np.zeros(count, np.int64)
        self.nfev = np.zeros(count, np.int64)
        self.codes = np.full(count, UNDECIDED, np.int8)
        self.covariances = None
        if isinstance(family.objective, BatchResiduals):
            self.covariances = Covariances(family.objective, x)
        self.progress = BatchProgress(family.name, count) if options.progress else None
        self.begun = 0

    def finish(self) -> BatchResult:
        count, width = len(self.x), self._width()
        try:
            # Trials overflow and leave f's domain as a matter of course; the methods reject them.
            with np.errstate(all="ignore"):
                self._choose_derivatives()
                for first in range(0, count, width):
                    self.budget.check_time()
                    self._solve_block(slice(first, min(first + width, count)))
        except Stop as stop:
            return self._result(stop.status)
        except KeyboardInterrupt:
            raise Interrupted(self._result(Status.CALLBACK)) from None  # type: ignore[arg-type]
        except Exception as error:
            with suppress(AttributeError):
                error.result = self._result(Status.CALLBACK)  # type: ignore[attr-defined]
            raise
        finally:
            if self.progress is not None:
                self.progress.close(self.budget.elapsed())
        return self._result(Status.CALLBACK)

    def _choose_derivatives(self) -> None:
        function, residuals = self.family.objective, self.family.is_least_squares
        may_record = function.jac is None and self.options.diff_step is None and self.layout.has_autodiff
        if may_record and is_differentiable(function, self.x, self.limits, residuals):
            function.tape = BatchTape(function.fun, residuals)

    def _width(self) -> int:
        """Return the number of problems in a block, such that the blocks are nearly equal."""
        work, count = self.layout.work, len(self.x)
        most = work.block // self.family.entries
        if not self.family.is_least_squares:
            row = sum(math.prod(arg.shape[1:]) for arg in self.family.objective.args if is_cut(arg))
            most = min(most, MOST_CHUNKS_OF_ARGS * work.chunk // max(row, 1))
        return math.ceil(count / math.ceil(count / max(most, FEWEST_PROBLEMS)))

    def _solve_block(self, problems: slice) -> None:
        x0 = self.x[problems].copy()
        self.begun = problems.stop
        self.family.objective.offset = problems.start
        block = Block(self.family, self.options, x0, self.limits.region(x0, problems), self._pause)
        try:
            self._solve_together(block, problems)
            block.tally.require_evaluations(block.tally.undecided(), 1)
            doubtful = block.tally.undecided()
            for done, row in enumerate(doubtful):
                self._pause(len(doubtful) - done)
                self._solve_alone(block, int(row))
            self._report(0)
        finally:
            self._keep(block, problems)

    def _solve_together(self, block: Block, problems: slice) -> None:
        try:
            block.solve_in_lockstep()
        finally:
            if self.covariances is not None:
                self.covariances.add_block(block, problems)
        if self.covariances is not None:
            self.covariances.add_robust_sums(block, problems)

    def _pause(self, running: int) -> None:
        self._report(running)
        # The budget always allows a first evaluation, and that has now been made.
        self.budget.nfev = 1
        self.budget.check_time()

    def _report(self, running: int) -> None:
        if self.progress is not None:
            self.progress.update(self.begun - running, self.budget.elapsed())

    def _solve_alone(self, block: Block, row: int) -> None:
        family = self.family
        fun, jac = family.objective.alone(row)
        # A plateau that the batch ran onto would look like variables without effect to a run begun there.
        begins_again = family.can_verify and family.adaptive
        start = self.layout.upload((block.start if begins_again else block.points.x)[row])
        try:
            result = self.solve(fun, start, jac=jac, **self._options_for(block, row))
        except BaseException as error:
            if isinstance(partial := getattr(error, "result", None), Result):
                block.record(row, partial)
            raise
        if self.covariances is not None and result.success:
            self.covariances.add_single(cast(LeastSquaresResult, result), family.objective.offset + row)
        block.record(row, result)

    def _options_for(self, block: Block, row: int) -> dict[str, Any]:
        """Return the ordinary solver's keywords: one problem's limits, and what is left of its budgets."""
        options, tally = self.options, block.tally
        own = replace(
            options,
            method=options.method if self.family.is_least_squares else _method(options, self.family.name),
            **self.limits.options_of(self.family.objective.offset + row, self.layout),
            max_iter=tally.max_iter - int(tally.nit[row]),
            max_evals=options.max_evals and options.max_evals - int(tally.nfev[row]),
            max_time=options.max_time and max(options.max_time - self.budget.elapsed(), 0.0),
            progress=False,
        )
        return {field.name: getattr(own, field.name) for field in fields(own)}

    def _keep(self, block: Block, problems: slice) -> None:
        self.x[problems] = block.points.x
        self.fun[problems] = block.points.value
        self.nit[problems] = block.tally.nit
        self.nfev[problems] = block.tally.nfev
        self.codes[problems] = block.tally.codes

    def _result(self, unfinished: Status) -> BatchResult:
        """Return the results so far. A problem that has no status gets `unfinished`."""
        exported = self.layout.exported
        self.codes[self.codes == UNDECIDED] = code(unfinished)
        result = BatchResult(
            x=exported(self.x),
            fun=exported(self.fun),
            success=exported(is_success(self.codes)),
            status=np.array(STATUSES, dtype=object)[self.codes],
            nit=exported(self.nit),
            nfev=exported(self.nfev),
            message=self._message(),
            method=self.family.name,
        )
        if self.covariances is None:
            return result
        residuals = self.covariances.residuals
        return BatchLeastSquaresResult(
            **vars(result),
            uncertainty=self.covariances.uncertainty,
            points=residuals.m or 0,
            loss="squared" if residuals.loss is None else residuals.loss.name,
        )

    def _message(self) -> str:
        parts = [f"{np.count_nonzero(is_success(self.codes)):,} of {len(self.x):,} problems succeeded"]
        for status in STATUSES:
            count = np.count_nonzero(self.codes == code(status))
            if count and not is_success(np.array(code(status))):
                cause = "were interrupted" if status is Status.CALLBACK else f"ended with {status.value}"
                parts.append(f"{count:,} {cause}")
        if not self.options.verify:
            parts.append("nothing was verified")
        return "; ".join(parts)


def _method(options: Options, chosen: str) -> Any:
    return chosen if isinstance(options.method, str) else options.method
