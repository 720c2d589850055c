"""Checks and conversions of a user's arrays, in whichever library they are."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj

from agd.arrays import Array, widest_float
from agd.arrays.errors import RowsError

# Data is scanned this many values at a time, so that no temporary is as large as it is.
SCAN_VALUES = 2**20


def as_array(name: str, values: Any) -> Array:
    """Leave an array of real numbers in its library; take anything else to NumPy."""
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, and networks take dense arrays only")
    require_unmasked(name, values)
    if isinstance(values, np.ndarray) or not is_array_api_obj(values):
        values = np.asarray(values)
        real = values.dtype.kind in "biuf"
    else:
        real = array_namespace(values).isdtype(values.dtype, ("bool", "integral", "real floating"))
    if not real:
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    return values


def compute_dtype(X: Array) -> Any:
    """Return float32 for uint8 and for floats of up to 32 bits, and the widest float for all else."""
    xp = array_namespace(X)
    if X.dtype in (xp.float32, xp.uint8):
        return xp.float32
    narrow = X.dtype != xp.float64 and xp.isdtype(X.dtype, "real floating") and xp.finfo(X.dtype).bits <= 32
    return xp.float32 if narrow else widest_float(X)


def with_dtype(X: Array, dtype: Any) -> Array:
    """Return X as it is if it computes in `dtype`, and else converted to that."""
    return X if compute_dtype(X) == dtype else array_namespace(X).astype(X, dtype)


def require_unmasked(name: str, values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill or drop them")


def shape_of(values: Any) -> tuple[int, ...]:
    """Return the shape of an array of any library, a frame, or anything that converts to NumPy."""
    return tuple(values.shape if hasattr(values, "shape") else np.asarray(values).shape)


def require_some_rows(X: Any) -> int:
    """Return the number of X's rows, which must not be 0."""
    shape = shape_of(X)
    if not shape or not shape[0]:
        raise ValueError(f"X has no rows: its shape is {shape}")
    return int(shape[0])


def require_equal_rows(name: str, values: Any, rows: int) -> None:
    if not (shape := shape_of(values)):
        raise ValueError(f"{name} is a single number but X has {rows} rows")
    if shape[0] != rows:
        raise ValueError(f"{name} has {shape[0]} rows but X has {rows}")


def require_finite(name: str, array: Array, first_row: int = 0, advice: str = "") -> None:
    xp = array_namespace(array)
    if (
        xp.isdtype(array.dtype, "real floating")
        and (row := first_row_failing(array, xp.isfinite)) is not None
    ):
        fault = f"{name} holds NaN, infinity or a value too large for {array.dtype} in row "
        raise RowsError(fault, first_row + row, advice)


def first_row_failing(array: Array, test: Callable[[Array], Array]) -> int | None:
    """Return the first row in which `test` is false for any value, or None."""
    xp = array_namespace(array)
    rows, width = array.shape[0], math.prod(array.shape[1:])
    step = max(1, SCAN_VALUES // width)
    for start in range(0, rows, step):
        passed = test(array[start : min(start + step, rows), ...])
        if not xp.all(passed):
            return start + int(xp.argmin(xp.astype(xp.reshape(passed, (-1,)), xp.int8))) // width
    return None
