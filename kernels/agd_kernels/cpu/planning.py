"""How a network lies in memory and how its rows are shared out. Both depend on shapes alone."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from agd_kernels.cpu.job import FORWARD, HEADER_BYTES, LAYER, MATRIX, MAX_BLOCKS, VALUE
from agd_kernels.cpu.target import PANEL_VECTORS, UNIT_BYTES
from agd_kernels.interface import ACTIVATIONS, Layers

CACHE_LINE = 64
TILE_PANELS = 8
PARTIALS_BYTES = 32 * 2**20
LAUNCH_WORK = 2**29
BLOCK_WORK = 2**12
SLICE_BYTES = 2**17


class Launch(NamedTuple):
    first_row: int
    split: tuple[int, ...]  # a SPLIT record


def _whole_lines(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def _power_of_two_within(limit: int) -> int:
    return 1 << max(1, limit).bit_length() - 1


class Plan:
    def __init__(self, layers: Layers, dtype: np.dtype) -> None:
        self.itemsize, self.panel_rows = dtype.itemsize, UNIT_BYTES // dtype.itemsize
        self.size, self.outputs = sum(layer.size for layer in layers), layers[-1].outputs
        self._units = 0
        a, weights, records = self._reserve(layers[0].inputs + 1), 0, []
        deltas = [self._reserve(max((x.outputs for x in layers[parity::2]), default=0)) for parity in (0, 1)]
        for number, layer in enumerate(layers):
            z, slopes = self._reserve(layer.outputs + 1), self._reserve(layer.outputs)
            activation = ACTIVATIONS.index(layer.activation)
            records.append(
                (layer.inputs, layer.outputs, activation, weights, a, z, slopes, deltas[number % 2])
            )
            a, weights = z, weights + layer.size
        self.layers = np.array(records, LAYER)
        places = self._reserve(self.outputs), self._reserve(1), self._reserve(2)
        # An odd number of cache lines spreads the panels of a tile over the cache's sets.
        self.panel_bytes = _whole_lines(self._units * UNIT_BYTES) | CACHE_LINE
        stride = self.panel_bytes // self.itemsize
        self.layout = (self.layers.ctypes.data, len(layers), self.size, *places, stride, TILE_PANELS)

    def _reserve(self, units: int) -> int:
        self._units += units
        return (self._units - units) * self.panel_rows

    def launches(self, rows: int, mode: int) -> list[Launch]:
        if mode == MATRIX:
            most = min(
                PARTIALS_BYTES // (self.size * self.outputs * UNIT_BYTES),
                LAUNCH_WORK // (self.size**2 * self.outputs),
            )
        else:
            most = LAUNCH_WORK // (self.size * PANEL_VECTORS)
        panels = -(-rows // self.panel_rows)
        count = -(-panels // max(most, 2))
        edges = [min(rows, k * panels // count * self.panel_rows) for k in range(count + 1)]
        return [Launch(start, self._split(stop - start, mode)) for start, stop in zip(edges, edges[1:])]

    def _split(self, rows: int, mode: int) -> tuple[int, ...]:
        panels, step = -(-rows // self.panel_rows), _whole_lines(self.size * self.itemsize)
        wanted = max(min(panels, 2), min(panels // 5, 8), min(panels // 48, MAX_BLOCKS))
        blocks = _power_of_two_within(
            min(wanted, panels * self.size // BLOCK_WORK, max(2, PARTIALS_BYTES // step))
        )
        slices = min(MAX_BLOCKS, -(-blocks * step // SLICE_BYTES))
        partials = blocks * step
        if mode == MATRIX:
            slices, step, partials = (
                min(MAX_BLOCKS, -(-self.size // 48)),
                0,
                panels * self.outputs * self.size * UNIT_BYTES,
            )
        elif mode == FORWARD:
            slices = partials = 0
        elif mode == VALUE:
            partials = 0
        return (
            rows,
            blocks,
            slices,
            HEADER_BYTES,
            step,
            HEADER_BYTES + _whole_lines(partials),
            TILE_PANELS * self.panel_bytes,
        )


plan = lru_cache(maxsize=256)(Plan)
