"""Giving whole groups of rows to the folds. A group is the rows that have the same key."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import as_numpy
from agd.arrays.checks import require_unmasked
from agd.arrays.errors import RowsError
from agd.data.hashing import Hashes, joined, mixed
from agd.data.source import RowBlock, Source

# Up to this many groups are dealt out one by one. Of more, chance alone gives each fold its share.
MOST_DEALT = 20_000

Integers = NDArray[Any]
LabelsOf = Callable[[RowBlock], Integers]


class _Tally(NamedTuple):
    """The rows of each class in each group, in the order of their first rows."""

    keys: Hashes
    labels: Integers
    rows: Integers


def group_keys(groups: Any) -> Hashes | None:
    """Return a key for each of the user's labels of groups. Equal labels have equal keys in every block."""
    if groups is None:
        return None
    import pandas as pd

    require_unmasked("groups", groups)
    labels = np.array(groups, dtype=object) if isinstance(groups, list | tuple) else as_numpy(groups)
    if labels.shape[1:] not in ((), (1,)):
        raise RowsError("groups must hold one label a row, but its shape is ", labels.shape)
    labels = labels.reshape(-1)
    if (missing := pd.isna(labels)).any():
        raise RowsError("groups has no label in row ", int(missing.argmax()))
    # Adding 0 makes one label of 0.0 and -0.0.
    keys: Hashes = pd.util.hash_array(labels + 0 if labels.dtype.kind in "biuf" else labels.astype(object))
    return keys


def folds_of_groups(
    source: Source, labels_of: LabelsOf, shares: Sequence[float], seed: int
) -> Callable[[RowBlock], Integers]:
    """Return the function that gives the fold of each of a block's rows with weight, or -1.

    Each fold takes about its share of each class's rows, but never all of them.
    """
    tallies = source.each(partial(_tally_block, labels_of))
    if all(tally is not None for tally in tallies):
        tally = _merged(*map(np.concatenate, zip(*filter(None, tallies), strict=True)))
        keys, groups = np.unique(tally.keys, return_inverse=True)
        if len(keys) <= MOST_DEALT:
            return partial(_looked_up, keys, _dealt(groups, tally, shares, seed))
    least = source.each(partial(_least_keys, labels_of))
    spared = {label: min(each[label] for each in least if label in each) for label in set().union(*least)}
    return partial(_by_chance, np.cumsum(shares), seed, np.array([*spared.values()], np.uint64))


def _keys(block: RowBlock) -> Hashes:
    assert block.groups is not None
    return block.groups[block.rows_with_weight()]


def _tally_block(labels_of: LabelsOf, block: RowBlock) -> _Tally | None:
    keys = _keys(block)
    # Sorting is many times faster than `np.unique` where there are many keys.
    if np.count_nonzero(np.diff(np.sort(keys))) >= MOST_DEALT:
        return None
    return _merged(keys, labels_of(block), np.ones(len(keys), np.intp))


def _merged(keys: Hashes, labels: Integers, rows: Integers) -> _Tally:
    pairs = joined(keys, labels.astype(np.uint64))
    _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return _Tally(keys[first[order]], labels[first[order]], np.bincount(inverse, rows)[order].astype(np.intp))


def _dealt(groups: Integers, tally: _Tally, shares: Sequence[float], seed: int) -> Integers:
    """Return each group's fold, or -1. A group goes where its rarest class is furthest short of its share."""
    sizes, class_sizes = np.bincount(groups, tally.rows), np.bincount(tally.labels, tally.rows)
    contents: dict[int, dict[int, int]] = {}
    for group, label, rows in zip(groups.tolist(), tally.labels.tolist(), tally.rows.tolist(), strict=True):
        contents.setdefault(group, {})[label] = rows
    rarest = {group: min(labels, key=class_sizes.__getitem__) for group, labels in contents.items()}
    # Rare classes and large groups come first, while there is still room to even them out.
    order = np.random.default_rng(seed).permutation(list(contents)).tolist()
    order.sort(key=lambda group: (class_sizes[rarest[group]], -sizes[group]))
    # The rows that no fold holds out have the last share, so that their number is -1.
    wanted = {fold: share for fold, share in [*enumerate(shares), (-1, 1 - sum(shares))] if share > 1e-9}
    held, totals = np.zeros((len(shares) + 1, len(class_sizes))), np.zeros(len(shares) + 1)
    folds = np.empty(len(sizes), np.int8)
    for group in order:
        label = rarest[group]
        after = (held[:, label] + contents[group][label] / 2).tolist()
        _, _, fold = min((after[fold] / share, totals[fold], fold) for fold, share in wanted.items())
        folds[group] = fold
        totals[fold] += sizes[group]
        for label, rows in contents[group].items():
            held[fold, label] += rows
    if (folds < 0).all():
        folds[order[-1]] = 0
    for label in np.flatnonzero(class_sizes):
        having = groups[tally.labels == label]
        if not np.ptp(folds[having]):
            folds[having[sizes[having].argmin()]] = -1
    return folds


def _looked_up(keys: Hashes, folds: Integers, block: RowBlock) -> Integers:
    return folds[np.searchsorted(keys, _keys(block))]


def _least_keys(labels_of: LabelsOf, block: RowBlock) -> dict[int, int]:
    """Return the least key of each class. That group is never held out."""
    labels = labels_of(block)
    counts = np.bincount(labels)
    least = np.full(len(counts), np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, labels, _keys(block))
    return {label: int(least[label]) for label in np.flatnonzero(counts).tolist()}


def _by_chance(edges: Integers, seed: int, spared: Hashes, block: RowBlock) -> Integers:
    keys = _keys(block)
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    folds = np.searchsorted(edges, mixed(keys ^ salt) / 2.0**64)
    return np.where((folds == len(edges)) | np.isin(keys, spared), -1, folds).astype(np.int8)
