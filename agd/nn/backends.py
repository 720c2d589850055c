"""The one place that asks which library an array is from, and which kernels serve it."""

from array_api_compat import array_namespace, device, is_array_api_obj, is_numpy_array

from agd.arrays import Array
from agd.nn.arguments import one_of
from agd.nn.array_backend import ArrayBackend
from agd_kernels.interface import Backend

NAMES = ("auto", "array", "cpu")


def choose(name: str, X: Array) -> tuple[Backend, Array]:
    """Return the backend called `name`, and X where that backend needs it. Nothing falls back."""
    one_of("backend", name, NAMES)
    if name == "array" or (name == "auto" and not is_numpy_array(X)):
        return ArrayBackend(), X
    if not is_numpy_array(X):
        raise TypeError(f"backend 'cpu' takes NumPy arrays, but X is from {_library(X)}")
    from agd_kernels.cpu import CpuBackend

    return CpuBackend(), X


def place(name: str, array: Array, X: Array) -> Array:
    """Return `array` beside X. Only NumPy arrays are moved: any other move would hide a mistake."""
    if is_numpy_array(array) and not is_numpy_array(X):
        return array_namespace(X).asarray(array.copy(), device=device(X))
    require_beside(name, array, X)
    return array


def require_beside(name: str, array: Array, X: Array) -> None:
    if not is_array_api_obj(array):
        raise TypeError(f"{name} must be an array from {_library(X)}, like X, not {type(array).__name__}")
    if array_namespace(array) is not array_namespace(X):
        raise TypeError(f"{name} is from {_library(array)} but X is from {_library(X)}")
    if device(array) != device(X):
        raise ValueError(f"{name} is on device {device(array)} but X is on {device(X)}")


def _library(array: Array) -> str:
    return type(array).__module__.partition(".")[0]
