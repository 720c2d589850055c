"""A run of Adam: passes over the rows, each made of stretches of batches that are undone if they diverge."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count, islice
from statistics import fmean

import numpy as np

from agd.arrays import Array
from agd.nn.objective import NetworkObjective
from agd.optimize import Interrupted, Options, Result, Status
from agd.optimize.history import History
from agd.optimize.model import ModelObjective
from agd.optimize.objective import Budget, Point
from agd.optimize.result import Stop
from agd.optimize.space import Space
from agd.training.adam import Adam, State
from agd.training.batches import Batch, Stepper, batch_count, shuffled
from agd.training.rate import TRIAL_STEPS, find_rate
from agd.training.selection import Plateau, Selection

# The batches between two looks at the loss. Each look waits for a GPU and copies the state.
STRETCH = 32
# A stretch has diverged if its last few batches lose this many times more than under the earlier weights.
DIVERGENCE = 3.0
BATCHES_COMPARED = 4
CUT_AFTER_DIVERGENCE = 0.25
# The rate is also cut on each plateau, this far into the wait that would end the run.
CUT_ON_PLATEAU, SHARE_OF_WAIT = 0.5, 1 / 3
# The passes to wait for a gain, and the steps if passes are short.
PATIENCE = 4
PATIENCE_STEPS = 1000
# Work that may still be done after max_time or Ctrl-C, in seconds: once to score and once for `fun`.
GRACE = 0.3


def patience_in_passes(adam: Adam, rows: int) -> int:
    return max(PATIENCE, math.ceil(PATIENCE_STEPS / batch_count(rows, adam.batch_size or rows)))


class Passes:
    """`state` is replaced and never changed, so Ctrl-C always finds it whole."""

    def __init__(
        self,
        objective: NetworkObjective,
        theta: Array,
        adam: Adam,
        options: Options,
        selection: Selection | None,
        seed: int | None,
    ) -> None:
        self.objective, self.options, self.selection = objective, options, selection
        self.space, self.budget = Space(theta), Budget(options.max_evals, options.max_time)
        self.stepper = Stepper(self.space, self.budget)
        self.history = History(
            ModelObjective(objective, self.space, self.budget, None), adam.name, options, selection
        )
        self.batch_size, self.rate = adam.batch_size or objective.rows, adam.rate or 0.0
        # Streams apart from those of the starting weights and the held-out rows.
        _, self.trial_random, self.random = np.random.default_rng(seed).spawn(3)
        self.plateau = Plateau(patience_in_passes(adam, objective.rows))
        self.point = Point(theta, math.nan)
        # The pass under way: the number that its record will have, and the losses of its batches so far.
        self.number, self.losses = 0, list[float]()
        self.seconds_to_score = self.seconds_per_batch = math.inf

    def finish(self) -> Result:
        try:
            # A diverging stretch overflows, and is undone.
            with np.errstate(all="ignore"):
                return self._result(self._run())
        except KeyboardInterrupt:
            self._end_pass_early(hurried=True)
            raise Interrupted(self._result(Stop(Status.CALLBACK, "interrupted"), hurried=True)) from None
        finally:
            self.history.close()

    def _run(self) -> Stop:
        try:
            self._begin()
            for _ in range(self.options.iteration_limit):
                self._pass()
        except Stop as stop:
            self._end_pass_early(hurried=stop.status is Status.MAX_TIME)
            return stop
        return Stop(Status.MAX_ITER, f"reached max_iter = {self.options.iteration_limit} passes")

    def _begin(self) -> None:
        passes = (shuffled(self.objective, self.batch_size, self.trial_random) for _ in count())
        first, *trial_batches = islice(chain.from_iterable(passes), 1 + TRIAL_STEPS)
        loss, gradient = self.stepper.evaluate(first, self.point.x)
        self.state = self.fallback = State(self.space, gradient)
        self.usual_loss = float(loss)
        if not math.isfinite(self.usual_loss + self.state.gradient_norm()):
            with suppress(Stop):
                self._record(self.usual_loss)
            raise Stop(Status.NON_FINITE, "f or its gradient is not finite at the start")
        self._record(self.usual_loss)
        if not self.rate and self.options.iteration_limit:
            self.rate = find_rate(self.stepper, self.state, trial_batches)

    def _pass(self) -> None:
        self.number, self.losses = self.number + 1, []
        batches = shuffled(self.objective, self.batch_size, self.random)
        while (done := len(self.losses)) < len(batches):
            if stop := self.stepper.spent():
                raise stop
            left = len(batches) - done
            self._stretch(batches[done : done + math.ceil(left / math.ceil(left / STRETCH))])
        self._record(fmean(self.losses))
        self._adapt_rate()

    def _stretch(self, batches: Sequence[Batch]) -> None:
        state, began = self.state.copy(), self.budget.elapsed()
        losses = self.stepper.advance(state, batches, self.rate)
        if not losses:
            return
        self.seconds_per_batch = (self.budget.elapsed() - began) / len(losses)
        if self._diverged(state, batches[: len(losses)], losses):
            self._undo()
        else:
            self.fallback, self.state = self.state, state
            self.usual_loss = fmean(losses)
            self.losses += losses

    def _diverged(self, state: State, batches: Sequence[Batch], losses: list[float]) -> bool:
        if not math.isfinite(sum(losses) + state.gradient_norm()):
            return True
        last = losses[-BATCHES_COMPARED:]
        if fmean(last) <= DIVERGENCE * self.usual_loss:
            return False
        # The rows may be to blame, if they are outliers or carry much weight.
        earlier = self.stepper.losses_at(self.fallback.theta, batches[-BATCHES_COMPARED:])
        return not sum(last) <= DIVERGENCE * sum(earlier)

    def _undo(self) -> None:
        """Go back two stretches, since the trouble may have begun at the end of the one before."""
        state = self.fallback.copy()
        state.forget_momentum()
        self.state = self.fallback = state
        self.rate *= CUT_AFTER_DIVERGENCE
        if self.rate < self.space.eps**2:
            raise Stop(Status.NON_FINITE, "f or its gradient is not finite on some rows, at any rate")

    def _adapt_rate(self) -> None:
        plateau = self.plateau
        if self.selection is None and self.options.max_iter is None and plateau.reached:
            raise Stop(Status.NO_DESCENT, f"the training loss {plateau}")
        if plateau.waited == math.ceil(plateau.longest_wait * SHARE_OF_WAIT):
            self.rate *= CUT_ON_PLATEAU

    def _record(self, loss: float) -> None:
        self.point = Point(self.state.average, loss)
        began, records = self.budget.elapsed(), self.history.records
        self.history.add(self.point, self.state.gradient_norm(), self.rate if records else 0.0)
        self.seconds_to_score = records[-1].time - began
        self.plateau.add(loss if records[-1].validation_loss is None else records[-1].validation_loss)

    def _end_pass_early(self, hurried: bool) -> None:
        """What was learnt in a part of a pass makes a record too."""
        if not self.losses or self.number < len(self.history.records):
            return
        if hurried and self.selection is not None and self.seconds_to_score > GRACE:
            self.selection.stop_scoring()
        with suppress(Stop):
            self._record(fmean(self.losses))

    def _result(self, stop: Stop, hurried: bool = False) -> Result:
        budget, point, message = self.budget, self.point, stop.message
        time_left = 0 if hurried else max(0, budget.max_time - budget.elapsed())
        seconds = self.seconds_per_batch * batch_count(self.objective.rows, self.batch_size)
        if budget.nfev < budget.max_evals and seconds <= time_left + GRACE:
            fun, jac = self.stepper.evaluate(self.objective.value_and_grad, point.x)
        else:
            fun, jac = point.value, self.space.full(self.space.n, math.nan)
            message += "; fun is an estimate from batches"
        return Result(
            x=self.space.shaped(point.x),
            fun=fun,
            jac=jac,
            nit=max(0, len(self.history.records) - 1),
            nfev=budget.nfev,
            njev=budget.njev,
            status=stop.status,
            message=message,
            method=Adam.name,
            history=self.history.records,
        )
