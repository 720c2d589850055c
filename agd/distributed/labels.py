"""The distinct labels of y, found without gathering it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array
from agd.distributed.blocks import Block, Blocks

# Takes a block's y to flat NumPy labels, all text or all numbers, or refuses it.
ReadLabels = Callable[[Array], NDArray[Any]]

# Measurements that were taken for labels would otherwise bring a whole column to the client.
MOST_CLASSES = 100_000


class Labels(NamedTuple):
    """The sorted labels, the first row that holds each, and how many rows do. Weights play no part."""

    classes: NDArray[Any]
    first_rows: NDArray[np.intp]
    counts: NDArray[np.intp]


def distinct(blocks: Blocks, read: ReadLabels) -> Labels:
    found = blocks.each(partial(_of_block, read))
    for other in found:
        if _is_text(other) != _is_text(found[0]):
            row, label = other.first_rows.min(), other.classes.tolist()[other.first_rows.argmin()]
            raise ValueError(f"y must hold only text or only numbers, but row {row} holds {label!r}")
    labels, rows, counts = map(np.concatenate, zip(*found, strict=True))
    classes, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return _limited(Labels(classes, rows[first], np.bincount(inverse, counts).astype(np.intp)))


def _of_block(read: ReadLabels, block: Block) -> Labels:
    classes, first_rows, counts = np.unique(read(block.y), return_index=True, return_counts=True)
    return _limited(Labels(classes, block.first_row + first_rows, counts))


def _is_text(labels: Labels) -> bool:
    return labels.classes.dtype.kind in "UO"


def _limited(labels: Labels) -> Labels:
    if len(labels.classes) > MOST_CLASSES:
        raise ValueError(
            f"y holds more than {MOST_CLASSES:,} different labels, which is the limit on Dask arrays"
        )
    return labels
