"""A network's forward and backward passes on chunked data, which place nothing on the workers."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array
import numpy as np
from dask.array.utils import meta_from_array
from numpy.typing import NDArray

from agd.arrays import Array, to_host
from agd.distributed import inputs, loading
from agd.distributed.blocks import Block, for_backend
from agd.distributed.cutting import as_declared
from agd.distributed.means import Mean
from agd.distributed.summed import require_vector
from agd.distributed.terms import beside
from agd.nn import backends, data
from agd.nn.arguments import one_of
from agd.nn.network import Network


def map_rows(function: Callable[[Array], Array], X: Any, row_shape: tuple[int, ...], dtype: Any) -> Array:
    """Return the lazy array of function(rows), in X's chunks of rows. Each result row has this shape."""
    X = inputs.as_chunked(X)
    axes = {-axis: size for axis, size in enumerate(row_shape, 1)}
    meta = meta_from_array(X, ndim=1 + len(axes), dtype=dtype)
    # Its own task, so that weights which the function holds are sent once and not with each chunk.
    shared = dask.delayed(function, traverse=False)
    return dask.array.blockwise(
        _on_rows, (0, *axes), shared, None, X, tuple(range(X.ndim)), new_axes=axes, meta=meta
    )


def forward(net: Network, theta: NDArray[Any], X: Any, backend: str) -> Array:
    X = _checked(net, theta, X, backend)
    # The result is computed later, when the caller's θ may have changed.
    return map_rows(partial(_forward, net, theta.copy(), backend), X, (net.outputs,), theta.dtype)


def vjp(net: Network, theta: NDArray[Any], X: Any, dZ: Any, backend: str) -> NDArray[Any]:
    blocks = loading.load(_checked(net, theta, X, backend), {"dZ": dZ}, backend, keep=False)
    mean = blocks.averaging(_itself)(partial(_vjp, net, backend), theta)
    return np.zeros_like(theta) if mean.array is None else mean.weight * mean.array


def _checked(net: Network, theta: NDArray[Any], X: Any, backend: str) -> Array:
    one_of("backend", backend, backends.NAMES)
    X = inputs.as_inputs(X)
    data.require_rows_of(X, net.input_shape)
    require_vector("theta", theta, net.size, inputs.compute_dtype(X))
    return X


def _on_rows(function: Callable[[Array], Array], chunk: Any) -> Array:
    # Dask passes a list for each axis that the result lacks.
    while isinstance(chunk, list):
        (chunk,) = chunk
    with _one_thread_on_a_worker(chunk):
        return function(chunk)


def _one_thread_on_a_worker(chunk: Array) -> Any:
    """A worker runs as many of these tasks at once as it has threads."""
    return backends.kernel_threads(chunk, 1 if _on_a_worker() else None)


def _on_a_worker() -> bool:
    if "distributed" not in sys.modules:
        return False
    try:
        return sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def _forward(net: Network, theta: NDArray[Any], backend: str, chunk: Array) -> Array:
    X = for_backend(as_declared(chunk, theta.dtype), backend)
    z = net.forward(beside(theta, X), X, backend=backend)
    return backends.back_beside(z, chunk)


def _itself(block: Block) -> Block:
    return block


def _vjp(net: Network, backend: str, block: Block, theta: NDArray[Any]) -> Mean:
    with _one_thread_on_a_worker(block.X):
        return Mean(1.0, 0.0, to_host(net.vjp(beside(theta, block.X), block.X, block.y, backend=backend)))
