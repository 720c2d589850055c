"""Newton's step, measured afresh: the estimate of the distance left, whichever method is running."""

from typing import NamedTuple

from agd.arrays import Array
from agd.optimize.conjugate import conjugate_gradients
from agd.optimize.objective import Objective, Point

# Up to this many variables the whole Hessian is measured; beyond it, this many products are.
PRODUCTS = 50


class NewtonStep(NamedTuple):
    step: Array
    promise: float  # the decrease of f that it predicts
    reach: float  # the largest change of a variable, relative to its size


def newton_step(objective: Objective, point: Point) -> NewtonStep:
    space = objective.space
    sizes = space.sizes(point.x)
    weights = sizes if point.free is None else sizes * point.free
    solution = conjugate_gradients(
        lambda v: weights * objective.hessian_product(point, weights * v),
        weights * point.grad,
        1e-4,
        PRODUCTS,
    )
    relative = solution.step
    if solution.flat is not None:
        relative = relative + solution.flat / space.peak(solution.flat)
    step = weights * relative
    return NewtonStep(step, -float(point.grad @ step) / 2 / objective.scale, space.peak(relative))
