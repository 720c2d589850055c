"""Where each problem of a batch may be evaluated: its bounds, its longest step and its variables' sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.typing import NDArray

from agd.arrays import Array, Namespace, to_host
from agd.optimize.batch.layout import Layout
from agd.optimize.bounds import (
    Bounds,
    Box,
    checked_diff_step,
    from_scipy,
    is_blocked,
    per_variable,
    refuse_ambiguous,
)
from agd.optimize.checks import detached
from agd.optimize.options import Options
from agd.optimize.space import Space, spans_of


class Region(NamedTuple):
    """Arrays shaped like x, or None for what the user did not give. The methods work entry by entry."""

    start: Array
    least_sizes: Array
    lower: Array = None
    upper: Array = None
    max_step: Array = None
    diff_step: Array = None

    def sizes(self, xp: Namespace, x: Array) -> Array:
        return xp.maximum(abs(x), self.least_sizes)

    def spans(self, xp: Namespace, x: Array, floor: float) -> Array:
        return spans_of(xp, x, self.start, self.least_sizes, floor)

    def clip(self, xp: Namespace, x: Array) -> Array:
        return x if self.lower is None else xp.minimum(xp.maximum(x, self.lower), self.upper)

    def blocks(self, x: Array, move: Array) -> Array:
        return is_blocked(x, move, self.lower, self.upper)

    def shortened(self, xp: Namespace, step: Array, axis: int) -> Array:
        """Return the steps, scaled down to `max_step`. `axis` is that of the variables."""
        if self.max_step is None:
            return step
        excess = xp.max(abs(step) / self.max_step, axis=axis, keepdims=True)
        return step / xp.where(excess > 1, excess, 1.0)


class Limits:
    """The options that broadcast to x0, checked and kept on the host, in no more memory than they came in."""

    def __init__(
        self, options: Options, x0: NDArray[np.floating], least_squares: bool, has_jac: bool
    ) -> None:
        self.shape = x0.shape
        self.dtype = x0.dtype
        self.lower = self.upper = None
        if options.bounds is not None:
            if least_squares:
                refuse_ambiguous(options.bounds, Space(x0[0]))
            self.lower, self.upper = self._box(options.bounds)
        self.max_step = self._steps("max_step", options.max_step, partial(per_variable, "max_step"))
        self.diff_step = self._steps(
            "diff_step", options.diff_step, partial(checked_diff_step, has_jac=has_jac)
        )

    def region(self, x0: NDArray[np.floating], problems: slice) -> Region:
        """Return the region of some problems, whose starts are `x0`."""
        space = Space(x0)
        given = (self.lower, self.upper, self.max_step, self.diff_step)
        lower, upper, *steps = (None if array is None else array[problems] for array in given)
        if lower is not None and upper is not None:
            space.note_widths((upper / 2 - lower / 2).ravel())
        return Region(x0, space.least_sizes.reshape(x0.shape), lower, upper, *steps)

    def options_of(self, problem: int, layout: Layout) -> dict[str, Any]:
        """Return one problem's limits, as the ordinary solver takes them."""
        lower, upper, max_step, diff_step = (
            None if array is None else layout.upload(array[problem].copy())
            for array in (self.lower, self.upper, self.max_step, self.diff_step)
        )
        bounds = None if lower is None else Bounds(lower, upper)
        return {"bounds": bounds, "max_step": max_step, "diff_step": diff_step}

    def _box(self, bounds: Any) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
        shape = self.shape[1:]
        bounds = from_scipy(bounds)
        if isinstance(bounds, Bounds):
            bounds = Bounds(on_host(bounds.lower), on_host(bounds.upper))
            ends = self._fitting("bounds.lower", bounds.lower), self._fitting("bounds.upper", bounds.upper)
            shape = np.broadcast_shapes(shape, *ends)
        box = Box(on_host(bounds), Space(np.zeros(shape, self.dtype)))
        lower, upper = (np.broadcast_to(end.reshape(shape), self.shape) for end in (box.lower, box.upper))
        return lower, upper

    def _steps(
        self, name: str, given: Any, check: Callable[[Any, Space], Any]
    ) -> NDArray[np.floating] | None:
        if given is None:
            return None
        space = Space(np.zeros(self._fitting(name, given := on_host(given)), self.dtype))
        return np.broadcast_to(check(given, space).reshape(space.shape), self.shape)

    def _fitting(self, name: str, values: Any) -> tuple[int, ...]:
        """Return the shape of values that broadcast to x0."""
        shape = np.shape(values)
        if len(shape) > 2 or any(
            a not in (1, b) for a, b in zip(shape[::-1], self.shape[::-1], strict=False)
        ):
            raise ValueError(f"{name} has shape {shape}, which does not broadcast to x0's {self.shape}")
        return shape


def on_host(value: Any) -> Any:
    """Return an array of any library as NumPy's, and anything else as it is."""
    is_array = is_array_api_obj(value) and not isinstance(value, np.generic)
    return to_host(detached(value)) if is_array else value
