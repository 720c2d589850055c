"""The few array operations that the array API standard leaves out."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import NDArray

# The standard has no static types yet, so these two names only tell the reader what is meant.
Array = Any
Namespace = Any


def to_host(array: Array) -> NDArray[Any]:
    """Return the array as NumPy. On a GPU this waits for the device, so gather values and call it once."""
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")


def from_host(values: Any, like: Array) -> Array:
    """Return host values as an array of `like`'s library, device and dtype."""
    return array_namespace(like).asarray(values, dtype=like.dtype, device=device(like))


def widest_float(like: Array) -> Any:
    """Return float64, or float32 where `like`'s device has no float64, as on Apple's GPUs."""
    xp = array_namespace(like)
    floats = xp.__array_namespace_info__().dtypes(device=device(like), kind="real floating")
    return floats.get("float64", xp.float32)
