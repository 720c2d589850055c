"""Loading the kernels on a device, and the arguments and final sum that both paths share.

CuPy checks nothing about a launch: scalars must be NumPy's, of the declared type; arrays must be
contiguous and on the current device; None is a null pointer. Everything goes to the current stream.
"""

from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from agd_kernels.cuda import source
from agd_kernels.cuda.plan import SUM_BYTES, Card, ceil_div
from agd_kernels.interface import LOSSES, Array, Problem


class Targets(NamedTuple):
    """The five arguments that describe the loss to a kernel."""

    values: Array | None
    labels: Array | None
    weights: Array | None
    loss: np.int32
    scale: np.float64

    @classmethod
    def of(cls, problem: Problem) -> "Targets":
        y = cupy.ascontiguousarray(problem.y)
        values, labels = (None, y) if problem.has_labels else (y, None)
        weights = None if problem.weights is None else cupy.ascontiguousarray(problem.weights)
        return cls(values, labels, weights, np.int32(LOSSES.index(problem.loss)), np.float64(problem.scale))

    def part(self, rows: slice) -> "Targets":
        values, labels, weights = (None if array is None else array[rows] for array in self[:3])
        return Targets(values, labels, weights, self.loss, self.scale)


NO_TARGETS = Targets(None, None, None, np.int32(0), np.float64(0))


class Kernels:
    """The kernels of one dtype, loaded on the current device."""

    def __init__(self, dtype: np.dtype) -> None:
        attributes = cupy.cuda.Device().attributes
        self.dtype = dtype
        self.card = Card(
            attributes["MultiProcessorCount"],
            attributes["MaxSharedMemoryPerBlockOptin"],
            attributes["MaxSharedMemoryPerMultiprocessor"],
        )
        module = cupy.RawModule(code=source.text(), options=source.options(dtype))
        self._functions = {name: module.get_function(name) for name in source.kernel_names()}
        # Raised once and for all, so that threads with different networks cannot lower it for each other.
        self._functions["fused"].max_dynamic_shared_size_bytes = self.card.shared_per_block

    def launch(self, name: str, grid: tuple[int, ...], *arguments: object, shared: int = SUM_BYTES) -> None:
        self._functions[name](grid, (source.THREADS,), arguments, shared_mem=shared)

    def add_up(
        self,
        partials: Array = None,
        total: Array = None,
        base: Array = None,
        factor: float = 0.0,
        losses: Array = None,
    ) -> Array:
        """Set total = factor · base + the sum of the rows of `partials`, and return the sum of `losses`.

        Either half may be left out. It is one launch, and the result stays on the device.
        """
        count, size = (0, 0) if partials is None else partials.shape
        value, loss_count = (None, 0) if losses is None else (cupy.empty((), np.float64), losses.size)
        grid = (ceil_div(size, source.WARP) + (value is not None),)
        vector = (
            partials,
            np.int32(count),
            np.int64(size),
            base if factor else None,
            np.float64(factor),
            total,
        )
        self.launch("add_up", grid, *vector, losses, np.int32(loss_count), value)
        return value


def kernels(dtype: np.dtype) -> Kernels:
    return _kernels(np.dtype(dtype), cupy.cuda.runtime.getDevice())


@cache
def _kernels(dtype: np.dtype, device: int) -> Kernels:
    return Kernels(dtype)
