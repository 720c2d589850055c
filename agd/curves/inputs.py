"""The x that f receives: any object that the problems share, or an array with a part for each of them."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import Array, to_host
from agd.curves.conversion import host_numbers, is_foreign, numbers

NOT_A_TIME = np.iinfo(np.int64).min


class CurveInputs(NamedTuple):
    """Where each problem has its `own`, `values` is (problems, points) or (variables, problems, points)."""

    values: Any
    own: bool = False

    def as_numbers(self) -> Array | None:
        """Return the values as an array, or None if only f knows what they mean."""
        if is_foreign(self.values) or isinstance(self.values, np.ndarray):
            values = self.values
        elif is_series(self.values):
            values = _converted(self.values, np.zeros(0))
        else:
            return None
        return values if is_real_array(values) else None

    def as_variable(self, unit: np.dtype | None) -> Array | None:
        """Return numbers or times on the host, or None. `unit` is that of the times which became numbers."""
        if (x := self.as_numbers()) is None:
            x = np.asarray(self.values) if is_series(self.values) else None
            return x if time_unit(x) is not None else None
        if unit is None:
            return to_host(x)
        return np.where(np.isnan(x := to_host(x)), NOT_A_TIME, np.nan_to_num(x).astype(np.int64)).view(unit)

    def of_problem(self, row: int) -> "CurveInputs":
        return CurveInputs(self.values[..., row : row + 1, :], True) if self.own else self


def single_inputs(xdata: Any, like: Array) -> CurveInputs:
    """Return lists, tuples and arrays as an array of floats, as SciPy does, and all else in its own type."""
    is_array = isinstance(xdata, list | tuple | range | np.ndarray) or is_foreign(xdata)
    if is_array or (is_foreign(like) and is_series(xdata)):
        return CurveInputs(_converted(xdata, like))
    return CurveInputs(_widened(xdata))


def batch_inputs(xdata: Any, like: Array, leading: tuple[int, ...], points: int | None = None) -> CurveInputs:
    """Return each problem's own x if it has the leading shape, before or after an axis of variables.

    A tuple is one of variables, each of which may be shared. `points` is the last axis's length, if known.
    """

    def is_own(shape: tuple[int, ...]) -> bool:
        return bool(leading) and shape[:-1] == leading and points in (None, shape[-1])

    xp, count = array_namespace(like), math.prod(leading)
    if isinstance(xdata, tuple):
        parts = [_converted(part, like) for part in xdata]
        if not (all(map(is_real_array, parts)) and any(is_own(tuple(part.shape)) for part in parts)):
            return single_inputs(xdata, like)
        variables = xp.stack(xp.broadcast_arrays(*parts))
        return CurveInputs(xp.reshape(variables, (len(parts), count, -1)), True)
    # Pandas would not broadcast against the parameters' columns.
    if is_series(xdata) or (hasattr(xdata, "columns") and is_own(tuple(xdata.shape))):
        xdata = _converted(xdata, like)
    x = single_inputs(xdata, like).values
    shape = tuple(x.shape) if is_real_array(x) else ()
    if is_own(shape):
        return CurveInputs(xp.reshape(x, (count, -1)), True)
    if len(shape) > 2 and is_own((*shape[:-2], shape[-1])):
        return CurveInputs(xp.moveaxis(xp.reshape(x, (count, *shape[-2:])), 0, 1), True)
    if len(shape) > 2 and is_own(shape[1:]):
        return CurveInputs(xp.reshape(x, (shape[0], count, -1)), True)
    return CurveInputs(x)


def time_unit(xdata: Any) -> np.dtype | None:
    """Return the dtype of NumPy's dates or durations, which reach f as counts of its unit."""
    is_time = isinstance(xdata, np.ndarray | np.generic) and xdata.dtype.kind in "mM"
    return xdata.dtype if is_time else None


def in_units(times: Any, unit: np.dtype) -> Array:
    """Return dates or durations as floats that count `unit`, with NaN for those that are missing."""
    name, multiple = np.datetime_data(unit)
    counts = (times - np.zeros((), unit)) / np.timedelta64(multiple, name)  # type: ignore[call-overload]
    return np.asarray(host_numbers("xdata", counts))


def is_series(values: Any) -> bool:
    """Return whether these are labelled values, such as pandas' series or xarray's arrays."""
    is_array = isinstance(values, np.ndarray | np.generic) or is_foreign(values)
    return not is_array and hasattr(values, "__array__") and hasattr(values, "dtype")


def is_real_array(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind == "f"
    return is_foreign(values) and array_namespace(values).isdtype(values.dtype, "real floating")


def _widened(xdata: Any) -> Any:
    """Return a series or a frame in 64 bits, since -x wraps if x is unsigned and float32 is noisy."""
    if is_series(xdata):
        return xdata.astype(wide) if (wide := _wider(xdata.dtype)) else xdata
    if hasattr(xdata, "iloc"):
        return xdata.astype({name: wide for name, dtype in xdata.dtypes.items() if (wide := _wider(dtype))})
    return xdata


def _wider(dtype: Any) -> str | None:
    """Return the dtype to compute in, if it is another. Integers stay so, since f may index by them."""
    kind, size = getattr(dtype, "kind", None), getattr(dtype, "itemsize", 8)
    if not (kind == "u" or (kind in ("i", "f") and size < 8)):
        return None
    name = "float64" if kind == "f" else "int64"
    # pandas' dtypes that allow missing values have capitals.
    return name if isinstance(dtype, np.dtype) else name.capitalize()


def _converted(values: Any, like: Array) -> Any:
    with suppress(TypeError):
        return numbers("xdata", values, like)
    return values
