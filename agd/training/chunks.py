"""Working through data a few rows at a time, since it may be bytes or far larger than memory."""

import math
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array

CHUNK_VALUES = 2**20
# However large the images, a chunk has rows for the kernels' vectors and threads.
FEWEST_ROWS = 64
MOST_BYTES_IN_MEMORY = 2**25


def spans(X: Array, rows: int | None = None) -> Iterator[slice]:
    """Cut X's rows, or that many like them, into chunks. No rows make one empty chunk."""
    rows = X.shape[0] if rows is None else rows
    step = max(FEWEST_ROWS, CHUNK_VALUES // math.prod(X.shape[1:]))
    return (slice(start, min(start + step, rows)) for start in range(0, rows or 1, step))


def converted(X: NDArray[Any], convert: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
    """Return convert(X), with contiguous rows. That of large bytes or mapped data is in a temporary file."""
    first = convert(X[:1])
    shape = (len(X), *first.shape[1:])
    if len(X) * first.nbytes > MOST_BYTES_IN_MEMORY and (isinstance(X, np.memmap) or X.dtype == np.uint8):
        # Written and then mapped, so that a full disk is an error and not a crash.
        with tempfile.TemporaryFile() as file:
            try:
                file.writelines(convert(X[span]).tobytes() for span in spans(X))
                file.flush()
            except OSError as error:
                raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
            return np.memmap(file, first.dtype, "r", shape=shape)
    result = np.empty(shape, first.dtype)
    for span in spans(X):
        result[span] = convert(X[span])
    return result
