"""Box bounds: as the user gives them, and as a run applies them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.typing import NDArray

from agd.arrays import Array, to_host
from agd.optimize.space import Space
from agd.optimize.warning import warn_caller


@dataclass(frozen=True, eq=False)
class Bounds:
    """`lower <= x <= upper`, each a number or an array that broadcasts to `x0`. Equal ends fix a variable."""

    __module__ = "agd"

    lower: Any = -math.inf
    upper: Any = math.inf


def from_scipy(bounds: Any) -> Any:
    """Return SciPy's `Bounds` as ours, and any other bounds as they are."""
    return Bounds(bounds.lb, bounds.ub) if hasattr(bounds, "lb") and hasattr(bounds, "ub") else bounds


class Box:
    def __init__(self, bounds: Any, space: Space) -> None:
        self.xp = space.xp
        bounds = from_scipy(bounds)
        if not isinstance(bounds, Bounds):
            bounds = _from_pairs(bounds, space)
        self.lower = _flat("lower", bounds.lower, -math.inf, space)
        self.upper = _flat("upper", bounds.upper, math.inf, space)
        # Equal ends that float32 cannot hold have been rounded past each other.
        with np.errstate(invalid="ignore"):
            crossed = (self.lower > self.upper) & (self.lower - self.upper <= space.eps * abs(self.upper))
        self.lower = self.xp.where(crossed, self.upper, self.lower)
        valid = (self.lower <= self.upper) & (self.lower < math.inf) & (self.upper > -math.inf)
        if not self.xp.all(valid):
            index = int(self.xp.nonzero(~valid)[0][0])
            pair = float(self.lower[index]), float(self.upper[index])
            raise ValueError(
                f"bounds must have lower <= upper around a finite value, got {pair} at position {index}"
            )

    def clip(self, x: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(x, self.lower), self.upper)

    def blocks(self, x: Array, move: Array) -> Array:
        return is_blocked(x, move, self.lower, self.upper)


def is_blocked(x: Array, move: Array, lower: Array, upper: Array) -> Array:
    """Return which variables sit on a bound that `move` does not take them away from."""
    return ((x <= lower) & (move <= 0)) | ((x >= upper) & (move >= 0))


def refuse_ambiguous(bounds: Any, space: Space) -> None:
    """Refuse SciPy's (lowers, uppers), which for two variables looks like two pairs, or warn of it."""
    if space.n != 2 or not isinstance(bounds, tuple | list | np.ndarray):
        return
    doubt = (
        f"bounds {bounds!r:.80} could be (lowers, uppers) or a pair for each variable; "
        "write agd.Bounds(lowers, uppers)"
    )
    if isinstance(bounds, tuple) and not all(isinstance(pair, tuple) for pair in bounds):
        raise ValueError(f"{doubt}, or a list of (lower, upper) pairs")
    try:
        (a, b), (c, d) = ((float(first), float(second)) for first, second in bounds)
    except (TypeError, ValueError):
        return
    if not (a < c and b < d):
        return
    if (a == b and c == d) or a > b or c > d:
        raise ValueError(f"{doubt}, since as pairs they leave nothing to fit")
    x, y = to_host(space.start).tolist()
    if a <= x <= c and b <= y <= d and not (a <= x <= b and c <= y <= d):
        warn_caller(f"{doubt} for the former. They are read as pairs, and x0 lies outside those")


def per_variable(name: str, value: Any, space: Space) -> Array | None:
    """Return an option that is a positive number, or an array of them that broadcasts to x0, as a vector."""
    if value is None:
        return None
    expected = f"{name} must be a positive number, or an array of them, got {value!r:.80}"
    if isinstance(value, np.ndarray | np.generic) or not is_array_api_obj(value):
        value = np.array(value)
        if value.dtype.kind not in "fiu":
            raise TypeError(expected)
    vector = _broadcast(name, value, space)
    if not space.xp.all(vector > 0):
        raise ValueError(expected)
    return vector


def checked_diff_step(value: Any, space: Space, has_jac: bool) -> Array | None:
    shares = per_variable("diff_step", value, space)
    if shares is None:
        return None
    if has_jac:
        raise ValueError("diff_step is for finite differences, which are not used when there is a jac")
    if not space.eps <= float(space.xp.min(shares)) <= space.peak(shares) <= 1:
        raise ValueError(f"diff_step must be in [{space.eps:.1e}, 1], got {value!r:.80}")
    return shares


def _from_pairs(pairs: Any, space: Space) -> Bounds:
    expected = (
        "bounds must be agd.Bounds(lowers, uppers), "
        f"or one (lower, upper) pair for each of the {space.n} variables"
    )
    if is_array_api_obj(pairs) and not isinstance(pairs, np.ndarray):
        if tuple(pairs.shape) != (space.n, 2):
            raise ValueError(f"{expected}, got shape {tuple(pairs.shape)}")
        lower, upper = space.array(pairs[:, 0]), space.array(pairs[:, 1])
        return Bounds(space.xp.reshape(lower, space.shape), space.xp.reshape(upper, space.shape))
    try:
        ends = [(-math.inf if a is None else float(a), math.inf if b is None else float(b)) for a, b in pairs]
    except (TypeError, ValueError) as error:
        raise ValueError(f"{expected}, got {pairs!r:.80}") from error
    if len(ends) != space.n:
        raise ValueError(f"{expected}, got {len(ends)}")
    return Bounds(*np.array(ends).T.reshape(2, *space.shape))


def _flat(name: str, end: Any, default: float, space: Space) -> Array:
    if isinstance(end, np.ndarray | np.generic) or not is_array_api_obj(end):
        end = _rounded_inwards(np.array(default if end is None else end, dtype=np.float64), -default, space)
    return _broadcast(f"bounds.{name}", end, space)


def _broadcast(name: str, end: Array, space: Space) -> Array:
    try:
        fits = np.broadcast_shapes(tuple(end.shape), space.shape) == space.shape
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(
            f"{name} has shape {tuple(end.shape)}, which does not broadcast to x0's {space.shape}"
        )
    return space.xp.reshape(space.xp.broadcast_to(space.array(end), space.shape), (-1,))


def _rounded_inwards(end: NDArray[np.float64], inwards: float, space: Space) -> NDArray[np.floating]:
    """Round a bound into the box, since the nearest float32 to one such as 0.1 may lie outside."""
    if space.dtype == space.xp.float64:
        return end
    with np.errstate(over="ignore"):
        rounded = end.astype(np.float32)
    outside = rounded < end if inwards > 0 else rounded > end
    return np.where(outside, np.nextafter(rounded, np.float32(inwards)), rounded)
