"""Checks and conversions that take a user's arrays to the forms that backends accept."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from agd.arrays import Array
from agd.nn import backends

# Data is scanned this many values at a time, so that no temporary is as large as it is.
SCAN_VALUES = 2**20


def as_array(name: str, values: Any) -> Array:
    """Leave an array of real numbers in its library; take anything else to NumPy."""
    if hasattr(values, "tocsr"):
        raise TypeError(f"{name} is a sparse matrix, and networks take dense arrays only")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill or drop them")
    if isinstance(values, np.ndarray) or not is_array_api_obj(values):
        values = np.asarray(values)
        real = values.dtype.kind in "biuf"
    else:
        real = array_namespace(values).isdtype(values.dtype, ("bool", "integral", "real floating"))
    if not real:
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    return values


def compute_dtype(X: Array) -> Any:
    """Return float32 for uint8 and for floats of up to 32 bits, and float64 for all else."""
    xp = array_namespace(X)
    if X.dtype in (xp.float32, xp.uint8):
        return xp.float32
    narrow = X.dtype != xp.float64 and xp.isdtype(X.dtype, "real floating") and xp.finfo(X.dtype).bits <= 32
    return xp.float32 if narrow else xp.float64


def as_inputs(X: Any, input_shape: tuple[int, ...]) -> Array:
    """Return X as flat rows of uint8, float32 or float64."""
    X = as_array("X", X)
    require_rows_of(X, input_shape)
    xp = array_namespace(X)
    if X.ndim > 2:
        X = xp.reshape(X, (X.shape[0], math.prod(input_shape)))
    return X if X.dtype in (xp.float32, xp.float64, xp.uint8) else xp.astype(X, compute_dtype(X))


def as_outputs(name: str, values: Any, X: Array, outputs: int) -> Array:
    """Return (rows, outputs) values beside X, in the dtype that it computes in."""
    values = _one_per_row(name, values, X)
    xp = array_namespace(X)
    if values.ndim == 1 and outputs == 1:
        values = array_namespace(values).reshape(values, (values.shape[0], 1))
    require_shape(name, values, (X.shape[0], outputs))
    # A value too large for float32 becomes inf, which the caller names.
    with np.errstate(over="ignore"):
        return xp.astype(backends.place(name, values, X), compute_dtype(X), copy=False)


def holds_labels(y: Array, outputs: int) -> bool:
    """One value a row, for several outputs, can only be a class."""
    return outputs > 1 and tuple(y.shape[1:]) in ((), (1,))


def as_labels(y: Array, X: Array, classes: int) -> Array:
    """Return (rows,) int32 class numbers beside X."""
    xp = array_namespace(y)
    y = xp.reshape(_one_per_row("y", y, X), (-1,))
    numbers = y if xp.isdtype(y.dtype, "real floating") else xp.astype(y, xp.int64)
    row = first_row_failing(numbers, lambda v: (v >= 0) & (v < classes) & (v == xp.floor(v)))
    if row is not None:
        raise ValueError(
            f"y has one value a row and the network has {classes} outputs, so y must hold class labels "
            f"from 0 to {classes - 1}, but row {row} holds {float(numbers[row]):g}"
        )
    return backends.place("y", xp.astype(numbers, xp.int32), X)


def as_weights(sample_weight: Any, X: Array) -> Array:
    """Return (rows,) weights beside X, divided by the largest so that no sum of them overflows."""
    weights = _one_per_row("sample_weight", sample_weight, X)
    require_shape("sample_weight", weights, (X.shape[0],))
    xp = array_namespace(weights)
    weights = xp.astype(weights, compute_dtype(weights), copy=False)
    row = first_row_failing(weights, lambda w: xp.isfinite(w) & (w >= 0))
    if row is not None:
        raise ValueError(
            f"sample_weight must be finite and not negative, but row {row} holds {float(weights[row]):g}"
        )
    largest = float(xp.max(weights))
    if largest == 0:
        raise ValueError("sample_weight is zero in every row")
    return array_namespace(X).astype(backends.place("sample_weight", weights / largest, X), compute_dtype(X))


def require_rows_of(X: Array, input_shape: tuple[int, ...]) -> None:
    row = X.shape[1:]
    # Images of one channel may leave that axis out.
    if row != (math.prod(input_shape),) and (input_shape not in (row, (*row, 1)) or X.ndim < 2):
        expected = ", ".join(map(str, input_shape))
        raise ValueError(f"X has shape {tuple(X.shape)} but the network takes (rows, {expected})")


def require_shape(name: str, array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {tuple(array.shape)} but the network needs {shape}")


def require_finite(name: str, array: Array, first_row: int = 0) -> None:
    xp = array_namespace(array)
    row = None if array.dtype == xp.uint8 else first_row_failing(array, xp.isfinite)
    if row is not None:
        row += first_row
        raise ValueError(f"{name} holds NaN, infinity or a value too large for {array.dtype} in row {row}")


def first_row_failing(array: Array, test: Callable[[Array], Array]) -> int | None:
    xp = array_namespace(array)
    rows, width = array.shape[0], math.prod(array.shape[1:])
    step = max(1, SCAN_VALUES // width)
    for start in range(0, rows, step):
        passed = test(array[start : min(start + step, rows), ...])
        if not xp.all(passed):
            return start + int(xp.argmin(xp.astype(xp.reshape(passed, (-1,)), xp.int8))) // width
    return None


def _one_per_row(name: str, values: Any, X: Array) -> Array:
    values = as_array(name, values)
    if values.ndim == 0:
        raise ValueError(f"{name} is a single number but X has {X.shape[0]} rows")
    if values.shape[0] != X.shape[0]:
        raise ValueError(f"{name} has {values.shape[0]} rows but X has {X.shape[0]}")
    return values


class VectorCheck:
    """Refuses a vector of weights that does not go with the data X. It is cheap when all is well."""

    def __init__(self, X: Array, size: int) -> None:
        self.X, self.shape, self.dtype, self.device = X, (size,), compute_dtype(X), device(X)

    def __call__(self, name: str, vector: Array) -> None:
        if type(vector) is not type(self.X) or vector.device != self.device:
            backends.require_beside(name, vector, self.X)
        require_shape(name, vector, self.shape)
        if vector.dtype != self.dtype:
            raise TypeError(
                f"{name} is {vector.dtype} but X is {self.X.dtype}; convert one of them, "
                "or start from net.init(like=X)"
            )
