"""Finding out whether rows were copied. A copy of a training row says nothing about new rows.

Where the columns have few values, rows also recur by chance. New rows then do too, so they stay apart.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from agd.arrays import Array, from_host, to_host, widest_float
from agd.arrays.chunks import converted, spans, take_rows
from agd.data.hashing import Hashes, joined, mixed
from agd.data.source import RowBlock, RowNumbers, Source

# Of more rows than this, a sample of about so many is searched. It has all of a row's copies or none.
SAMPLED_ROWS = 20_000
# The hashes of a sample from many blocks have to travel.
SAMPLED_ROWS_OF_BLOCKS = 256
# Copies are this many times as common as equal rows would be if the columns were independent.
BEYOND_CHANCE = 20

Mask = NDArray[np.bool_]


def group_copies(source: Source, is_category: Mask | None) -> bool:
    """Return whether the source has copied rows, and if so make a group of the rows with the same inputs.

    `is_category` marks the inputs that come from columns of categories.
    """
    inputs = math.prod(source.shape[1:])
    # The inputs that one column gives depend on one another, so they must be in the same half.
    numeric = np.arange(inputs) if is_category is None else np.flatnonzero(~is_category)
    in_half = np.isin(np.arange(inputs), numeric[len(numeric) // 2 :])
    share = min(1.0, (SAMPLED_ROWS if source.is_local else SAMPLED_ROWS_OF_BLOCKS) / len(source.weighted))
    sample = np.concatenate(source.each(partial(_sample, (~in_half, in_half), share)), axis=1)
    if has_copies := _are_copied(*sample):
        source.transform(_grouped_by_inputs, keep=True)
    return has_copies


def _grouped_by_inputs(block: RowBlock) -> RowBlock:
    return replace(block, groups=_hashes(block.X))


def _are_copied(first_half: Hashes, second_half: Hashes, targets: Hashes) -> bool:
    """Return whether most rows that recur do so with their targets, and far more often than by chance."""
    inputs = joined(first_half, second_half)
    with_same_inputs, with_same_row = _others_equal(inputs), _others_equal(joined(inputs, targets))
    recurs = with_same_inputs > 0
    if 2 * np.count_nonzero(recurs & (with_same_row == with_same_inputs)) <= np.count_nonzero(recurs):
        return False
    others = len(inputs) - 1
    chance = math.prod(_others_equal(part).mean() / others for part in (first_half, second_half, targets))
    return bool(with_same_row.mean() / others > BEYOND_CHANCE * chance)


def _others_equal(keys: Hashes) -> NDArray[np.intp]:
    """Return for each key how many of the others equal it."""
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse] - 1


def _sample(halves: tuple[Mask, Mask], share: float, block: RowBlock) -> Hashes:
    """Return the hashes of each half of the inputs and of the targets, for this share of the keys."""
    rows = block.rows_with_weight()
    if share < 1:
        rows = rows[_hashes(block.X)[rows] / 2.0**64 <= share][:SAMPLED_ROWS]

    def of_chunk(some: RowNumbers) -> Hashes:
        X, y = take_rows(block.X, some), take_rows(block.y, some)
        return np.stack([*(_hashes(X, half) for half in halves), _hashes(y)])

    return np.hstack([of_chunk(rows[span]) for span in spans(block.X, len(rows))])


def _hashes(values: Array, columns: Mask | bool = True) -> Hashes:
    """Return a hash of each row, from a random weighted sum of these columns that its device computes."""
    xp, width = array_namespace(values), math.prod(values.shape[1:])
    factors = np.random.default_rng(0).uniform(1, 2, width) * columns

    def sums_of(rows: Array) -> Array:
        with np.errstate(all="ignore"):
            # Through float32, so that images keep their keys when they are narrowed for the kernels.
            rows = xp.astype(rows, xp.float32, copy=False)
            rows = xp.reshape(xp.astype(rows, widest_float(values)), (-1, width))
            # A matrix product may round a row otherwise for its place in the matrix.
            return xp.vecdot(rows, from_host(factors, rows))

    # Small chunks, since each is widened to float64.
    sums = converted(values, sums_of, width=8 * width)
    return mixed(to_host(sums).astype(np.float64).view(np.uint64))
