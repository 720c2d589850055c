"""Chunks of rows whose size depends on shapes alone, until the device runs out of memory."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import cupy

from agd_kernels.cuda.plan import ceil_div

# cuBLAS is near its best only on tall matrices: this takes 60,000 rows of a 784-256-10 network at once.
CHUNK_BYTES = 2**28
MAX_CHUNK_ROWS = 2**17

Result = TypeVar("Result")


class Chunks:
    """The chunks of one kind of work, which takes `row_bytes` a row and `fixed_bytes` besides."""

    def __init__(self, rows: int, row_bytes: int, fixed_bytes: int) -> None:
        self._rows, self._row_bytes, self._fixed_bytes = rows, row_bytes, fixed_bytes
        most = min(max(CHUNK_BYTES // row_bytes, 1), MAX_CHUNK_ROWS)
        self._size = ceil_div(rows, ceil_div(rows, most))

    def run(self, work: Callable[[list[slice]], Result]) -> Result:
        """Return work(chunks), starting again with chunks of half the size while memory runs out."""
        wanted = size = self._size
        while True:
            try:
                result = work([slice(start, start + size) for start in range(0, self._rows, size)])
                break
            except cupy.cuda.memory.OutOfMemoryError as error:
                # The retry comes after this block, since the traceback holds the failed attempt's arrays.
                if size == 1:
                    raise MemoryError(
                        f"the GPU is out of memory even for one row at a time, which takes about "
                        f"{self._row_bytes:,} bytes, with {self._fixed_bytes:,} more for the result: {error}"
                    ) from None
            size = ceil_div(size, 2)
        if size < wanted:
            self._size = size
            warnings.warn(
                f"the GPU ran out of memory, so rows now go through {size:,} at a time instead of {wanted:,}",
                RuntimeWarning,
                stacklevel=2,
            )
        return result
