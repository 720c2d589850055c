"""How a network lies in memory and how its rows are shared out. Both depend on shapes alone."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from agd_kernels.cpu.job import FORWARD, HEADER_BYTES, LAYER, MATRIX, MATRIX_STRIPE, MAX_BLOCKS, VALUE, Split
from agd_kernels.cpu.target import UNIT_BYTES
from agd_kernels.interface import ACTIVATIONS, Layers

CACHE_LINE = 64
# Fewer panels spend more on summing lanes, and more overflow L2. From 8 to 16 measured alike.
TILE_PANELS = 12
# The most memory that partial results may take.
PARTIALS_BYTES = 32 * 2**20
# In weights × panels. A launch is well under a second's work, so that Python soon sees Ctrl-C, and
# a block is some microseconds' work, or handing it to another thread would cost more than it saves.
LAUNCH_WORK = 2**27
BLOCK_WORK = 2**11
# Partial results are added on one thread unless there are more bytes of them than this.
SLICE_BYTES = 2**17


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

    def splits(self, rows: int, mode: int) -> list[Split]:
        """One for each launch."""
        most = LAUNCH_WORK // self.size
        if mode == MATRIX:
            most = min(4 * most // self.size, PARTIALS_BYTES // (self.size * UNIT_BYTES)) // self.outputs
        panels = -(-rows // self.panel_rows)
        count = -(-panels // max(most, 2))
        edges = [min(rows, k * panels // count * self.panel_rows) for k in range(count + 1)]
        return [self._split(start, stop - start, mode) for start, stop in pairwise(edges)]

    def _split(self, first_row: int, rows: int, mode: int) -> Split:
        panels, step = -(-rows // self.panel_rows), _whole_lines(self.size * self.itemsize)
        # Each block costs a pass over the weights, so the more blocks, the more rows each must have.
        wanted = max(min(panels, 2), min(panels // 5, 8), min(panels // 32, MAX_BLOCKS))
        allowed = min(panels * self.size // BLOCK_WORK, max(2, PARTIALS_BYTES // step))
        blocks = _power_of_two_within(min(wanted, allowed))
        slices = 0 if mode == FORWARD else -(-blocks * step // SLICE_BYTES)
        partials = 0 if mode in (FORWARD, VALUE) else blocks * step
        if mode == MATRIX:
            slices, step = -(-self.size // MATRIX_STRIPE), 0
            partials = _whole_lines(panels * self.outputs * self.size * UNIT_BYTES)
        tiles, tile_step = HEADER_BYTES + partials, TILE_PANELS * self.panel_bytes
        return Split(first_row, rows, blocks, min(slices, MAX_BLOCKS), step, tiles, tile_step)


plan = lru_cache(maxsize=256)(Plan)
