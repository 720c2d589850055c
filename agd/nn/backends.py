"""Choosing the kernels that serve an array, and moving arrays to where those need them."""

import math
from collections.abc import Callable, Sequence

from array_api_compat import array_namespace, device, is_array_api_obj, is_cupy_array, is_numpy_array

from agd.arrays import Array, library_of, on_device_of, to_host
from agd.arrays.checks import compute_dtype
from agd.nn import gpus
from agd.nn.arguments import one_of
from agd.nn.array_backend import ArrayBackend
from agd_kernels.interface import Backend
from agd_kernels.layers import Layers

NAMES = ("auto", "array", "cpu", "cuda")


def check_name(name: str) -> None:
    one_of("backend", name, NAMES)


def choose(name: str, X: Array) -> tuple[Backend, Array]:
    """Return the backend called `name`, and X where that backend needs it. Nothing falls back."""
    check_name(name)
    if name == "auto":
        name = "cpu" if is_numpy_array(X) else "cuda" if is_cupy_array(X) else "array"
    if name == "array":
        return ArrayBackend(), X
    if name == "cuda":
        return _cuda(X)
    if not is_numpy_array(X):
        raise TypeError(f"backend 'cpu' takes NumPy arrays, but X is from {library_of(X)}")
    from agd_kernels.cpu.backend import CpuBackend

    return CpuBackend(), X


def as_kernel_rows(X: Array) -> Array:
    """Return X as flat rows of uint8, float32 or float64."""
    xp = array_namespace(X)
    if X.ndim > 2:
        X = xp.reshape(X, (X.shape[0], math.prod(X.shape[1:])))
    return X if X.dtype in (xp.float32, xp.float64, xp.uint8) else xp.astype(X, compute_dtype(X))


@on_device_of("X")
def place_rows(X: Array, backend: str) -> Array:
    """Convert and move the rows once, in their own shape, so that all objectives share the result."""
    flat = choose(backend, as_kernel_rows(X))[1]
    return flat if X.ndim == 2 else array_namespace(flat).reshape(flat, X.shape)


def row_predictor(networks: Sequence[tuple[Layers, Array]]) -> Callable[[Array], Array]:
    """Return the function from one row to each network's outputs, for NumPy weights."""
    from agd_kernels.cpu.backend import CpuBackend

    return CpuBackend().row_predictor(networks)


def compile_stretches(name: str, X: Array) -> None:
    """Compile the CPU's kernels for training, if they serve X. A GPU's come with its first objective."""
    if name in ("auto", "cpu") and is_numpy_array(X):
        from agd_kernels.cpu.backend import CpuBackend

        CpuBackend().compile_stretches(compute_dtype(X))


def describe(name: str) -> str:
    """Say what the backend called `name` found on this machine, or why it is unavailable."""
    if name == "array":
        return "available for any library that follows the array API standard"
    if name == "cpu":
        import numba

        threads = numba.config.NUMBA_NUM_THREADS
        return f"available, with numba {numba.__version__} and {threads} thread{'' if threads == 1 else 's'}"
    return gpus.describe()


def _cuda(X: Array) -> tuple[Backend, Array]:
    """Return the CUDA backend, and X as one contiguous array on a GPU."""
    if not (is_numpy_array(X) or is_cupy_array(X)):
        raise TypeError(f"backend 'cuda' takes CuPy or NumPy arrays, but X is from {library_of(X)}")
    if obstacle := gpus.obstacle():
        raise ValueError(f"backend 'cuda' is unavailable: {obstacle}")
    import cupy

    from agd_kernels.cuda.backend import CudaBackend

    X = gpus.upload(X) if is_numpy_array(X) else X
    # Once and for all, so that subsets of the rows share the copy.
    with X.device:
        return CudaBackend(), cupy.ascontiguousarray(X)


@on_device_of("X")
def place(name: str, array: Array, X: Array) -> Array:
    """Return `array` beside X. Only NumPy arrays are moved: any other move would hide a mistake."""
    if is_numpy_array(array) and is_cupy_array(X):
        return gpus.upload(array)
    if is_numpy_array(array) and not is_numpy_array(X):
        return array_namespace(X).asarray(array.copy(), device=device(X))
    require_beside(name, array, X)
    return array


def back_beside(result: Array, X: Array) -> Array:
    """Return a result to the host if X is there, as it is when backend "cuda" was given NumPy data."""
    return to_host(result) if is_numpy_array(X) else result


def require_beside(name: str, array: Array, X: Array) -> None:
    """Refuse an array that is not in X's library and on its device."""
    if not is_array_api_obj(array):
        raise TypeError(f"{name} must be an array from {library_of(X)}, like X, not {type(array).__name__}")
    if array_namespace(array) is not array_namespace(X):
        # backend="cuda" may have moved an X that the user passed as NumPy.
        hint = f"; on a GPU, pass cupy.asarray({name})" if is_numpy_array(array) and is_cupy_array(X) else ""
        raise TypeError(f"{name} is from {library_of(array)} but X is from {library_of(X)}{hint}")
    if device(array) != device(X):
        raise ValueError(f"{name} is on device {device(array)} but X is on {device(X)}")
