"""Looks at f's values around a point, for what its derivatives cannot tell."""

import math

import numpy as np

from agd.arrays import Array
from agd.optimize.objective import Objective, Point


def rise(objective: Objective, point: Point, move: Array) -> float:
    return objective.evaluate(objective.feasible(point.x + move)).value - point.value


def resolution(objective: Objective, point: Point, direction: Array) -> float:
    """The least change that f can show here, which cancellation inside f may make far more than ε·|f|.

    The lesser side counts, so that a wall in f does not pass for rounding.
    """
    space = objective.space
    reach = space.peak(direction / space.sizes(point.x, space.eps))
    if not 0 < reach < math.inf:
        return 0.0
    sides = [_first_changes(objective, point, direction * (sign / reach)) for sign in (1, -1)]
    return min((change for change in sides if change is not None), default=0.0)


def _first_changes(objective: Objective, point: Point, unit: Array) -> float | None:
    length = objective.space.eps
    while length < 1 / objective.space.eps:
        change = abs(rise(objective, point, length * unit))
        if not math.isfinite(change):
            return None
        if change:
            # One sample of noise can be small by chance.
            again = abs(rise(objective, point, 2 * length * unit))
            return again if change < again < 100 * change else change
        length *= 4
    return None


def lower_point(objective: Objective, point: Point, flat: Array, margin: float) -> Point | None:
    """Look along a direction without curvature for a value lower by `margin`: off a plateau or a saddle."""
    slope = abs(float(point.grad @ flat)) / objective.scale
    lengths = [1.0, 1 / 2, 1 / 4, 1 / 16, 1 / 256]
    if slope and 1 < 10 * margin / slope < objective.space.eps**-2:
        lengths.append(10 * margin / slope)
    for length in lengths:
        trial = objective.evaluate(objective.feasible(point.x + length * flat))
        if -math.inf < trial.value < point.value - margin:
            return trial
    return None


def falls_steadily(objective: Objective, point: Point, move: Array, margin: float) -> bool:
    """Whether f falls along `move` by more than `margin`, and in proportion, as noise would not."""
    full = rise(objective, point, move)
    return full < -margin and 0.4 < rise(objective, point, move / 2) / full < 0.65


def contradicts_gradient(objective: Objective, point: Point, margin: float) -> bool:
    """Whether f has a clear slope, in an arbitrary direction, that its gradient does not report."""
    space = objective.space
    move = space.array(np.random.default_rng(0).uniform(-1, 1, space.n))
    move = move * space.sizes(point.x) * space.eps ** (1 / 3)
    margin += 10 * float(abs(point.grad) @ abs(move)) / objective.scale
    return any(falls_steadily(objective, point, side, margin) for side in (move, -move))
