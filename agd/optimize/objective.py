"""The function being minimised, as the loop sees it: flat vectors, counted calls and budgets."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from agd.arrays import Array
from agd.optimize.bounds import Box
from agd.optimize.result import Status, Stop
from agd.optimize.space import Space


@dataclass(slots=True)
class Point:
    """f at x. `jac` is its gradient; `grad` is that times `Objective.scale`, and 0 where a bound holds x."""

    x: Array
    value: float
    jac: Array = None
    grad: Array = None
    free: Array = None  # with bounds: 1 for a variable that may move downhill, else 0
    residuals: Array = None
    jacobian: Array = None


class Budget:
    """Counts evaluations, and refuses the one that would pass a limit."""

    def __init__(self, max_evals: int | None, max_time: float | None) -> None:
        self.began = time.perf_counter()
        self.max_evals = math.inf if max_evals is None else max_evals
        self.max_time = math.inf if max_time is None else max_time
        self.nfev = 0
        self.njev = 0

    def elapsed(self) -> float:
        return time.perf_counter() - self.began

    def check_time(self) -> None:
        # The first evaluation is always made, so that a result has a value.
        if self.nfev and self.elapsed() >= self.max_time:
            raise Stop(Status.MAX_TIME, f"reached max_time = {self.max_time:g} s before converging")

    def spend(self) -> None:
        if self.nfev >= self.max_evals:
            raise Stop(Status.MAX_EVALS, f"reached max_evals = {self.max_evals} before converging")
        self.check_time()
        self.nfev += 1


class Objective(ABC):
    """One run's view of f. Subclasses supply `evaluate` and `differentiate`."""

    # Whether gradients come from finite differences.
    approximate = False

    def __init__(self, space: Space, budget: Budget, bounds: Any) -> None:
        self.space = space
        self.budget = budget
        self.box = None if bounds is None else Box(bounds, space)
        # A power of two that keeps products of gradients within the dtype's range.
        self.scale = 1.0

    @abstractmethod
    def evaluate(self, x: Array, likely: bool = False) -> Point:
        """The value at x. `likely` says that the gradient there will probably be wanted too."""

    @abstractmethod
    def differentiate(self, point: Point) -> None:
        """Set `point.jac`."""

    def refine(self) -> bool:
        """Make later gradients more accurate, if that is possible."""
        return False

    def gradient(self, x: Array) -> Array:
        """The scaled gradient at a point whose value is not needed."""
        point = self.evaluate(x, likely=True)
        if point.jac is None:
            self.differentiate(point)
        return point.jac * self.scale

    def complete(self, point: Point) -> Point:
        if point.jac is None:
            self.differentiate(point)
        point.grad = point.jac if self.scale == 1 else point.jac * self.scale
        if self.box is not None:
            xp = self.space.xp
            held = self.box.blocks(point.x, -point.grad)
            point.free = xp.astype(~held, self.space.dtype)
            point.grad = xp.where(held, xp.zeros_like(point.grad), point.grad)
        return point

    def feasible(self, x: Array) -> Array:
        return x if self.box is None else self.box.clip(x)

    @property
    def curvature_step(self) -> float:
        """The relative step for differences of gradients, which balances truncation against their error."""
        return self.space.eps ** (1 / 4 if self.approximate else 1 / 2)

    def hessian_product(self, point: Point, v: Array) -> Array:
        """The scaled Hessian times v, by a difference of gradients."""
        h = self.curvature_step / self.space.peak(v / self.space.sizes(point.x))
        return (self.gradient(self.feasible(point.x + h * v)) - point.jac * self.scale) / h
