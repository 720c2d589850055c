"""The one convergence test, and the diagnosis of a run that can go no further."""

import math

from agd.optimize.newton_step import NewtonStep, newton_step
from agd.optimize.objective import Objective, Point
from agd.optimize.result import Status, Stop


class Judge:
    def __init__(self, objective: Objective, tol: float | None, first_value: float) -> None:
        self.objective = objective
        self.eps = objective.space.eps
        self.tol = math.sqrt(self.eps) if tol is None else float(tol)
        self.first_value = first_value
        self.next_look = math.inf

    def is_due(self, point: Point, promise: float) -> bool:
        enough = max(self.tol**2 * (self.first_value - point.value), self.eps * abs(point.value))
        return self.tol > 0 and promise <= min(enough, self.next_look)

    def examine(self, point: Point, promise: float) -> NewtonStep:
        newton = newton_step(self.objective, point)
        if newton.reach <= self.tol and newton.promise <= self.tol**2 * (self.first_value - point.value):
            raise Stop(
                Status.CONVERGED,
                f"Newton's step changes x by {newton.reach:.1e}, within tol = {self.tol:.1e}",
            )
        if newton.promise <= self.eps * abs(point.value):
            raise Stop(Status.PRECISION_LIMIT, "the decrease still predicted is below f's rounding")
        self.next_look = promise / 10
        return newton

    def stalled(self, point: Point, newton: NewtonStep) -> Stop:
        if newton.promise <= 1000 * self.eps * abs(point.value) or newton.reach <= math.sqrt(self.eps):
            return Stop(Status.PRECISION_LIMIT, "the decrease still predicted is below f's rounding")
        return Stop(
            Status.NO_DESCENT,
            "no step decreased f along -gradient; check the gradient against finite differences",
        )
