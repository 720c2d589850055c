"""A fit's start, bounds and fixed parameters, as arrays on the host: (n,), or (problems, n) in a batch."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, ValuesView
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.curves.conversion import broadcasts, host_numbers
from agd.curves.model import CurveModel, Signature, listed, require_known
from agd.optimize import Bounds
from agd.optimize.bounds import from_scipy

Floats = NDArray[np.floating]
BOUNDS_FORMS = "(lowers, uppers), a dict of (lower, upper) pairs by name, or agd.Bounds"


class Parameters(NamedTuple):
    """The solver holds a fixed parameter by equal bounds.

    A problem `is_unusable` if its own start or bounds were not numbers, and others now stand in for them.
    """

    start: Floats
    lower: Floats
    upper: Floats
    is_unusable: Any = False

    def free(self) -> int:
        return int((self.lower < self.upper).sum(axis=-1).max())

    def is_bounded(self) -> bool:
        """Return whether any parameter that is not fixed has a bound."""
        return bool(((np.isfinite(self.lower) | np.isfinite(self.upper)) & (self.lower < self.upper)).any())

    def bounds(self) -> Bounds | None:
        is_open = self.lower.max() == -math.inf and self.upper.min() == math.inf
        return None if is_open else Bounds(self.lower, self.upper)

    def shaped(self, leading: tuple[int, ...]) -> "Parameters":
        """Return the arrays with the problems in the shape that the data came in."""
        return Parameters(*(part.reshape(*leading, -1) if part.ndim == 2 else part for part in self[:3]))

    def of_problem(self, row: int) -> "Parameters":
        return Parameters(*(part[row] if part.ndim == 2 else part for part in self[:3]))


def model_of(function: Callable, p0: Any, leading: tuple[int, ...]) -> CurveModel:
    signature = Signature(function)
    if p0 is None:
        return signature.model()
    if isinstance(p0 := _by_label(p0, signature.named), Mapping):
        return signature.model_with(p0)
    return signature.model_of_size(_table("p0", p0, leading).shape[-1])


def parameters_of(
    names: tuple[str, ...], p0: Any, bounds: Any, fixed: Any, leading: tuple[int, ...], dtype: type
) -> Parameters:
    p0 = _by_label(p0, names)
    lower, upper = _ends(bounds, names, leading)
    default = 1.0 if bounds is None else _inside(lower, upper)
    start = by_parameter("p0", p0, default, names, leading)
    is_unusable = False
    if start.ndim == 2 or lower.ndim == 2:
        # Guesses that were computed from a curve with missing points must not stop the other curves' fits.
        is_unusable = ~np.all(np.isfinite(start) & ~np.isnan(lower) & ~np.isnan(upper), axis=-1)
        if is_unusable.any() and not is_unusable.all():
            usable = np.where(is_unusable, np.argmin(is_unusable), np.arange(len(is_unusable)))
            start, lower, upper = (part[usable] if part.ndim == 2 else part for part in (start, lower, upper))
    if bounds is not None:
        _check_ends(lower, upper, names)
    if not (finite := np.isfinite(start)).all():
        raise ValueError(f"p0 must be finite, got {start[~finite][0]} for {_first(~finite, names)}")
    if held := _fixed_names(fixed, p0, names):
        is_fixed = np.isin(names, held)
        if (outside := is_fixed & ((start < lower) | (start > upper))).any():
            raise ValueError(f"{_first(outside, names)} is fixed at a p0 that is outside its bounds")
        # Rounded as the solver's start will be, so that the parameter keeps that very number.
        start = start.astype(dtype)
        lower, upper = np.where(is_fixed, start, lower), np.where(is_fixed, start, upper)
    return Parameters(start if bounds is None else np.clip(start, lower, upper), lower, upper, is_unusable)


def by_parameter(
    argument: str, given: Any, default: Any, names: tuple[str, ...], leading: tuple[int, ...]
) -> Floats:
    """Return a value for each parameter from None, one number, a sequence or a dict by name."""
    if given is None:
        return np.zeros(len(names)) + default
    if isinstance(given := _by_label(given, names), Mapping):
        require_known(argument, given, names)
        table = _columns(argument, [given.get(name) for name in names], leading)
        is_given = np.array([given.get(name) is not None for name in names])
        return np.where(is_given, table, default)
    if isinstance(given, list | tuple) and np.ndim(default) == 0:
        given = [default if value is None else value for value in given]
    table = _table(argument, given, leading)
    if table.shape[-1] not in (1, len(names)):
        raise ValueError(f"{argument} has {table.shape[-1]} values but the parameters are {listed(names)}")
    return table + np.zeros(len(names))


def _by_label(given: Any, names: Sequence[str]) -> Any:
    """Return a series or a frame that is labelled by the parameters' names as a dict, and else `given`."""
    if hasattr(given, "iloc") and len(labels := given.keys()) and all(label in names for label in labels):
        return dict(given.items())
    return given


def _table(argument: str, given: Any, leading: tuple[int, ...]) -> Floats:
    """Return values whose last axis is the parameters'. A list may have an array for each parameter."""
    given = list(given) if isinstance(given, ValuesView) else given
    if leading and isinstance(given, list | tuple) and given and not _is_rows(argument, given, leading):
        return _columns(argument, given, leading)
    table = host_numbers(argument, given).astype(np.float64, copy=False)
    if not leading or table.ndim <= 1:
        return table.reshape(-1)
    if not broadcasts(table.shape[:-1], leading):
        expected = ", ".join(map(str, (*leading, "parameters")))
        raise ValueError(f"{argument} must have shape (parameters,) or ({expected}), got {table.shape}")
    return np.broadcast_to(table, (*leading, table.shape[-1])).reshape(math.prod(leading), -1)


def _is_rows(argument: str, items: Sequence[Any], leading: tuple[int, ...]) -> bool:
    """Return whether a list runs over the problems, as an array would, and not over the parameters."""
    shape, *others = {tuple(np.shape(item)) for item in items}
    if others or not shape or len(items) != leading[0] or not broadcasts(shape[:-1], leading[1:]):
        return False
    if shape == leading and len(items) > 1 and all(hasattr(item, "shape") for item in items):
        raise ValueError(
            f"{argument}'s {len(items)} arrays could be one for each curve or one for each parameter; "
            "give a dict by name, or one array whose last axis is the parameters'"
        )
    return True


def _columns(argument: str, values: Iterable[Any], leading: tuple[int, ...]) -> Floats:
    columns = [host_numbers(argument, value) for value in values]
    for column in columns:
        if column.shape and not broadcasts(column.shape, leading):
            expected = f"a number or an array of shape {leading}" if leading else "one number"
            raise ValueError(f"{argument} must give {expected} for each parameter, got shape {column.shape}")
    if not any(column.shape for column in columns):
        return np.array(columns, dtype=np.float64)
    table = np.stack([np.broadcast_to(column, leading) for column in columns], axis=-1, dtype=np.float64)
    return table.reshape(-1, len(columns))


def _ends(bounds: Any, names: tuple[str, ...], leading: tuple[int, ...]) -> tuple[Floats, Floats]:
    if bounds is None:
        return np.full(len(names), -math.inf), np.full(len(names), math.inf)
    lowers, uppers = _lowers_and_uppers(bounds)
    lower = by_parameter("bounds", lowers, -math.inf, names, leading)
    upper = by_parameter("bounds", uppers, math.inf, names, leading)
    lower, upper = np.broadcast_arrays(lower, upper)
    return lower, upper


def _check_ends(lower: Floats, upper: Floats, names: tuple[str, ...]) -> None:
    if (invalid := ~((lower <= upper) & (lower < math.inf) & (upper > -math.inf))).any():
        raise ValueError(
            "bounds must have lower <= upper around a finite value, "
            f"got ({lower[invalid][0]}, {upper[invalid][0]}) for {_first(invalid, names)}"
        )


def _lowers_and_uppers(bounds: Any) -> tuple[Any, Any]:
    if isinstance(bounds := from_scipy(bounds), Bounds):
        return bounds.lower, bounds.upper
    try:
        if not isinstance(bounds, Mapping):
            lowers, uppers = bounds
            return lowers, uppers
        lowers, uppers = {}, {}
        for name, pair in bounds.items():
            lowers[name], uppers[name] = pair
    except (TypeError, ValueError):
        raise ValueError(f"bounds must be {BOUNDS_FORMS}, got {bounds!r:.80}") from None
    return lowers, uppers


def _inside(lower: Floats, upper: Floats) -> Floats:
    """Return SciPy's start: midway between two bounds, 1 away from a single one, and otherwise 1."""
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    low, high = np.where(has_lower, lower, 0.0), np.where(has_upper, upper, 0.0)
    return np.where(has_upper, np.where(has_lower, low / 2 + high / 2, high - 1), low + 1)


def _fixed_names(fixed: Any, p0: Any, names: tuple[str, ...]) -> list[str]:
    if isinstance(fixed, Mapping) or not isinstance(fixed, Iterable | None):
        raise TypeError(f"fixed must name parameters, whose values go in p0, got {fixed!r:.80}")
    held = [fixed] if isinstance(fixed, str) else [] if fixed is None else list(fixed)
    require_known("fixed", held, names)
    for name in held:
        if p0 is None or (isinstance(p0, Mapping) and p0.get(name) is None):
            raise ValueError(f"{name} is fixed, so p0 must give its value")
    return held


def _first(mask: NDArray[np.bool_], names: tuple[str, ...]) -> str:
    return names[int(np.argmax(mask)) % len(names)]
