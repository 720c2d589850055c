"""The one loop: propose a direction, search along it, record the step, and judge the point."""

import math

import numpy as np

from agd.optimize.directions.base import Method, Proposal
from agd.optimize.history import History, Watcher
from agd.optimize.line import Line
from agd.optimize.objective import Objective, Point
from agd.optimize.options import Options
from agd.optimize.result import Interrupted, Result, Status, Stop
from agd.optimize.stopping import Judge


class Run:
    def __init__(
        self, objective: Objective, method: Method, options: Options, watcher: Watcher | None
    ) -> None:
        self.objective = objective
        self.space = objective.space
        self.method = method
        self.options = options
        self.direction = method.start(objective)
        self.search = options.line_search or method.default_search
        self.history = History(objective, method.name, options, watcher)
        self.point = Point(objective.feasible(self.space.start), math.nan)
        self.nit = 0
        # Within this range, products of up to three gradients neither overflow nor vanish.
        self.norm_limit = self.space.largest**0.25

    def finish(self) -> Result:
        try:
            # Trials overflow and leave f's domain as a matter of course; the searches reject them.
            with np.errstate(all="ignore"):
                self._begin()
                while True:
                    self._iterate()
        except Stop as stop:
            return self._result(stop.status, stop.message)
        except KeyboardInterrupt:
            raise Interrupted(self._result(Status.CALLBACK, "interrupted")) from None
        finally:
            self.history.close()

    def _begin(self) -> None:
        point = self.point = self.objective.evaluate(self.point.x, likely=True)
        try:
            if not math.isfinite(point.value):
                raise Stop(Status.NON_FINITE, f"f is {point.value} at x0")
            if not self._restart(point):
                raise Stop(Status.NON_FINITE, f"the gradient holds {self.space.peak(point.jac)} at x0")
        except Stop:
            self.history.add(point, math.nan, 0.0)
            raise
        self.judge = Judge(self.objective, self.options.tol, point.value)
        self.history.add(point, self.direction.grad_norm / self.objective.scale, 0.0)

    def _iterate(self) -> None:
        point, direction = self.point, self.direction
        if direction.grad_norm == 0:
            raise Stop(Status.CONVERGED, "the gradient is exactly zero")
        if self.nit >= self.options.iteration_limit:
            raise Stop(Status.MAX_ITER, f"reached max_iter = {self.nit} before converging")
        proposal = direction.propose(point)
        promise = -proposal.slope / 2 / self.objective.scale
        if self.judge.is_due(point, promise):
            self.judge.examine(point, promise)
        if self._follow(proposal):
            return
        self._restart(point)
        if direction.adaptive and self._follow(direction.steepest(point, direction.first_length(point))):
            return
        raise self.judge.stalled(point, self.judge.examine(point, promise))

    def _follow(self, proposal: Proposal) -> bool:
        """Search along the proposal and take the step, if there is one."""
        objective, direction, old = self.objective, self.direction, self.point
        if not -math.inf < proposal.slope < 0:
            return False
        line = Line(objective, old, proposal.direction, proposal.slope / objective.scale, direction.adaptive)
        while (alpha := self.search.search(line)) is not None:
            new = objective.complete(line.point_at(alpha))
            direction.learn(old, new, alpha)
            if 1 / self.norm_limit < direction.grad_norm < self.norm_limit or self._restart(new):
                self.point = new
                self.nit += 1
                self.history.add(new, direction.grad_norm / objective.scale, alpha)
                return True
            self._restart(old)
            line.limit = alpha
        return False

    def _restart(self, point: Point) -> bool:
        """Start the direction afresh, rescaling a huge or tiny gradient. False if that is not finite."""
        objective = self.objective
        objective.scale = 1.0
        norm = self.space.norm(objective.complete(point).grad)
        if not math.isfinite(norm):
            return False
        if norm and not self.norm_limit**-0.5 < norm < self.norm_limit**0.5:
            objective.scale = 2.0 ** -round(max(math.log2(norm), 2 - math.log2(self.space.largest)))
        self.direction.restart(objective.complete(point))
        return True

    def _result(self, status: Status, message: str) -> Result:
        point, space, budget = self.point, self.space, self.objective.budget
        jac = space.full(space.n, math.nan) if point.jac is None else point.jac
        return Result(
            space.shaped(point.x),
            point.value,
            space.shaped(jac),
            self.nit,
            budget.nfev,
            budget.njev,
            status,
            message,
            self.method.name,
            self.history.records,
        )
