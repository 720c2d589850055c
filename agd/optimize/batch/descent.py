"""Line-search methods for many problems, which lie along the first axis: "gd", "lbfgs" and "bfgs"."""

import math
from typing import Any, NamedTuple

import numpy as np

from agd.arrays import Array, to_host
from agd.optimize.batch.criteria import Criteria
from agd.optimize.batch.differences import derivatives, stencil
from agd.optimize.batch.directions import Curvature
from agd.optimize.batch.layout import FIRST, Layout, Rows
from agd.optimize.batch.lockstep import Events, Points
from agd.optimize.batch.objectives import BatchFunction
from agd.optimize.batch.region import Region
from agd.optimize.batch.tally import Tally
from agd.optimize.searches.backtracking import Backtracking
from agd.optimize.searches.growth import GROWTH
from agd.optimize.searches.interpolation import SUFFICIENT_DECREASE


class Gradients:
    """An objective's gradients, or else central differences with steps of this `share` of the sizes."""

    def __init__(self, objective: BatchFunction, layout: Layout, tally: Tally, share: float) -> None:
        self.objective = objective
        self.layout = layout
        self.tally = tally
        self.share = share
        self.cost = 1 if objective.has_derivatives else 1 + 2 * layout.n

    def values(self, x: Array, rows: Rows) -> Array:
        self.tally.nfev[rows] += 1
        return self.objective.values(x, rows)

    def evaluate(self, x: Array, region: Region, rows: Rows, ceiling: Array = None) -> tuple[Array, Array]:
        """Return f and its gradient. That is not wanted, and may be 0, where f is not under `ceiling`."""
        layout = self.layout
        if self.objective.has_derivatives:
            self.tally.nfev[rows] += 1
            return self.objective.values_and_gradients(x, rows)
        values = self.values(x, rows)
        if ceiling is None:
            return values, self._differences(x, values, region, rows)
        # Differences cost enough to be worth a second wait.
        wanted = np.flatnonzero(to_host(values < ceiling))
        if len(wanted) == len(rows):
            return values, self._differences(x, values, region, rows)
        gradients = layout.xp.zeros_like(x)
        if len(wanted):
            some = layout.take(Points(x, values), wanted, FIRST)
            found = self._differences(some.x, some.value, layout.take(region, wanted, FIRST), rows[wanted])
            gradients = layout.merged([(np.arange(len(rows)), gradients), (wanted, found)], FIRST)
        return values, gradients

    def hessians(self, points: Points, region: Region, rows: Rows) -> Array:
        """Return (n, n, k) differences of the gradients."""
        layout, xp = self.layout, self.layout.xp
        share = (
            math.sqrt(layout.eps) if self.objective.has_derivatives else self.share * layout.eps ** (-1 / 12)
        )
        steps = share * region.sizes(xp, points.x)
        around = stencil(xp, points.x, steps, region._replace(diff_step=None), central=False)
        columns = derivatives(
            layout, lambda x: self.evaluate(x, region, rows)[1], points.x, points.gradient, around
        )
        hessians = xp.stack([column.T for column in columns])
        return (hessians + xp.permute_dims(hessians, (1, 0, 2))) / 2

    def _differences(self, x: Array, values: Array, region: Region, rows: Rows) -> Array:
        layout, xp = self.layout, self.layout.xp
        around = stencil(xp, x, self.share * region.sizes(xp, x), region, central=True)
        return xp.stack(list(derivatives(layout, lambda x: self.values(x, rows), x, values, around)), axis=1)


class SearchState(NamedTuple):
    points: Points
    region: Region
    memory: Any
    direction: Array
    slope: Array
    alpha: Array  # the share of the direction to try next
    reach: Array  # how long the next direction is, if it is the steepest
    escape: Array  # the size of x at which f counts as unbounded


class BatchDescent:
    """Without `curvature` this is steepest descent. Without `search`, a parabola aims each shorter trial."""

    axis = FIRST

    def __init__(
        self,
        gradients: Gradients,
        criteria: Criteria,
        curvature: Curvature | None,
        search: Backtracking | None,
    ) -> None:
        self.gradients = gradients
        self.layout = gradients.layout
        self.criteria = criteria
        self.curvature = curvature
        self.search = search
        self.nu = SUFFICIENT_DECREASE if search is None else search.nu
        self.cost = gradients.cost

    def begin(self, start: Points, region: Region, rows: Rows) -> tuple[SearchState, Events]:
        layout, xp, x = self.layout, self.layout.xp, start.x
        value, gradient = self.gradients.evaluate(x, region, rows)
        points = Points(x, value, value if start.first_value is None else start.first_value, gradient)
        ones = xp.ones_like(value)
        memory, reach = None, ones
        if self.curvature is not None:
            memory = self.curvature.empty(len(rows))
            # 1, unless x is far smaller or larger.
            reach = xp.minimum(layout.at_least(1e-3 * self._norm(x), 1.0), self._norm(region.sizes(xp, x)))
        direction, slope, _ = self._direction(points, region, memory, reach)
        escape = layout.at_least(xp.max(abs(x), axis=1), 1.0) / layout.eps**2
        never = ones < 0
        stationary = xp.all(self._free(points, region, gradient) == 0, axis=1)
        events = Events(never, stationary, ~(slope < 0) | ~xp.isfinite(value + slope), never)
        return SearchState(points, region, memory, direction, slope, ones, reach, escape), events

    def advance(self, state: SearchState, rows: Rows) -> tuple[SearchState, Events]:
        layout, xp, old, region = self.layout, self.layout.xp, state.points, state.region
        x = region.clip(xp, old.x + state.alpha[:, None] * state.direction)
        linear = state.alpha * state.slope
        ceiling = old.value + self.nu * linear
        value, gradient = self.gradients.evaluate(x, region, rows, ceiling)
        # Stated as a success test, so that NaN shrinks the step.
        moved = (value < ceiling) & xp.isfinite(value + xp.vecdot(gradient, gradient))
        each = moved[:, None]
        points = old._replace(
            x=xp.where(each, x, old.x),
            value=xp.where(moved, value, old.value),
            gradient=xp.where(each, gradient, old.gradient),
        )
        step = x - old.x
        memory, reach, alpha = state.memory, state.reach, xp.ones_like(value)
        if self.curvature is not None:
            s, y = self._free(points, region, step), self._free(points, region, gradient - old.gradient)
            sy = xp.vecdot(s, y)
            curved = sy > 0
            memory = self.curvature.learn(memory, s, y, sy, moved & curved, state.alpha * -linear / sy)
            # Where f showed no curvature there is nothing to learn, but a longer step is safe to try.
            alpha = xp.where(curved | (state.alpha < 1), alpha, GROWTH * state.alpha)
            reach = xp.where(moved & (state.alpha < 1), reach * state.alpha, reach)
        direction, slope, modelled = self._direction(points, region, memory, reach)
        slope = xp.where(moved, slope, state.slope)
        direction = xp.where(each, direction, state.direction)
        alpha = xp.where(moved, alpha, state.alpha * self._shrinkage(value - old.value, linear))
        if region.max_step is not None:
            alpha = xp.minimum(alpha, xp.min(region.max_step / abs(direction), axis=1))

        # Steepest descent has no length of its own, so its last step stands in.
        if self.curvature is None:
            step, promise = state.alpha[:, None] * direction, state.alpha * slope / -2
        else:
            step, promise = direction, slope / -2
        rounding = layout.eps * abs(points.value)
        is_small = (promise <= rounding) | self.criteria.within_tol(points, region, step, promise, axis=1)
        settled = moved & ((is_small & modelled) | (slope == 0))
        stalled = ~(alpha * slope < rounding / -4) | xp.all(x == old.x, axis=1)
        unbounded = (value == -math.inf) | (xp.max(abs(points.x), axis=1) > state.escape)
        state = SearchState(points, region, memory, direction, slope, alpha, reach, state.escape)
        return state, Events(moved, settled, stalled, unbounded)

    def _direction(
        self, points: Points, region: Region, memory: Any, reach: Array
    ) -> tuple[Array, Array, Array]:
        """Return the direction, f's slope along it, and whether it is the method's own."""
        xp = self.layout.xp
        gradient = self._free(points, region, points.gradient)
        norm = self._norm(gradient)
        direction = gradient / xp.where(norm == 0, 1.0, -norm / reach)[:, None]
        modelled = norm >= 0
        if self.curvature is not None:
            own = self._free(points, region, self.curvature.direction(memory, gradient))
            modelled = xp.vecdot(own, gradient) < 0
            direction = xp.where(modelled[:, None], own, direction)
        direction = region.shortened(xp, direction, axis=1)
        return direction, xp.vecdot(direction, gradient), modelled

    def _shrinkage(self, rise: Array, linear: Array) -> Any:
        """Return the search's factor, or that of `searches.interpolation.shrinkage`."""
        if self.search is not None:
            return float(self.search.beta)
        xp = self.layout.xp
        lowest = self.layout.at_least(linear / (2 * (linear - rise)), 0.1)
        return xp.where(rise > linear, xp.where(lowest < 0.5, lowest, 0.5), 0.25)

    def _free(self, points: Points, region: Region, vector: Array) -> Array:
        """Return the vector with 0 for the variables that a bound holds."""
        if region.lower is None:
            return vector
        return self.layout.xp.where(region.blocks(points.x, -points.gradient), 0.0, vector)

    def _norm(self, vector: Array) -> Array:
        return self.layout.xp.sqrt(self.layout.xp.vecdot(vector, vector))
