"""The records through which Python tells the kernels what to do. Addresses are plain integers."""

from typing import NamedTuple

import numpy as np

FORWARD, VALUE, GRADIENT, VJP, PRODUCT, MATRIX = range(6)


def _integers(*names: str) -> list[tuple[str, type]]:
    return [(name, np.int64) for name in names]


# One of the user's matrices. Steps are in bytes, and an address of 0 means that there is none.
SOURCE = np.dtype(_integers("address", "row_step", "column_step", "itemsize"))

LAYER = np.dtype(
    _integers(
        "inputs",
        "outputs",
        "activation",
        "weights",  # where W starts in θ
        # Where these start in a panel, in numbers:
        "a",  # the inputs, and then a unit of ones
        "z",  # the activated outputs, which are the next layer's a
        "slopes",
        "delta",  # a derivative at the outputs; every other layer shares the place
    )
)

# How a network lies in a panel.
LAYOUT = np.dtype(
    _integers(
        "layers",  # the address of the LAYER records
        "depth",
        "size",  # of θ
        "targets",
        "row_weights",
        "loss_parts",
        "stride",  # from one panel to the next
        "tile",  # panels that go through the network together
    )
)


class Split(NamedTuple):
    """How a run of rows is shared out.

    Each block of rows has its own partial result, and each slice of the result adds those in order,
    so no sum depends on which thread took what.
    """

    first_row: int
    rows: int
    blocks: int
    slices: int
    # In bytes of the workspace, where the partial results follow the header:
    partial_step: int
    tiles: int
    tile_step: int


JOB = np.dtype(
    [
        ("layout", LAYOUT),
        ("split", _integers(*Split._fields)),
        ("X", SOURCE),
        ("y", SOURCE),
        ("weights", SOURCE),
        *_integers("mode", "loss", "has_labels"),
        ("scale", np.float64),
        ("penalty", np.float64),
    ]
)

MAX_BLOCKS = 64
# Rows of the Gauss-Newton matrix that a thread takes at a time: a multiple of every register tile.
MATRIX_STRIPE = 48

# The start of the workspace, in 8-byte words: the addresses of this call's vectors, a counter for
# handing out work on its own cache line, and each block's and slice's share of f.
THETA, DIRECTION, OUT, NEXT_TASK, SHARES = 0, 1, 2, 8, 16
HEADER_BYTES = 8 * (SHARES + 2 * MAX_BLOCKS)
