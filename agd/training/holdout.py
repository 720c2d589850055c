"""Choosing the rows to hold out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]

# With fewer rows than this, each is worth more in the fit than as a judge of it.
FEWEST_ROWS_TO_SPLIT = 10


class Split(NamedTuple):
    training: Rows
    held_out: Rows


def default_count(rows: int) -> int:
    """A tenth of the rows; up to a fifth, where a tenth would be under 200."""
    return 0 if rows < FEWEST_ROWS_TO_SPLIT else min(rows // 5, max(rows // 10, 200))


def split(rows: Rows, count: int, labels: NDArray[Any] | None, seed: int | None) -> Split:
    """Hold out about `count` of `rows`, in proportion from each class but never the whole of one."""
    # A stream of its own, so that the split is independent of the starting weights.
    shuffled = np.random.default_rng(seed).spawn(1)[0].permutation(rows)
    strata = np.zeros(len(rows), dtype=int) if labels is None else labels[shuffled]
    order = np.argsort(strata, kind="stable")
    shuffled, strata = shuffled[order], strata[order]
    held = np.zeros(len(rows), dtype=bool)
    held[(2 * np.arange(count) + 1) * len(rows) // (2 * count or 1)] = True
    _, starts = np.unique(strata, return_index=True)
    held[starts[np.logical_and.reduceat(held, starts)]] = False
    return Split(np.sort(shuffled[~held]), np.sort(shuffled[held]))


def rows_to_learn_from(rows: Rows, labels: NDArray[Any] | None, seed: int | None) -> Rows:
    """The rows that scaling and filling may see: all but those which a default fit only judges on."""
    return split(rows, default_count(len(rows)), labels, seed).training
