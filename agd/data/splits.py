"""Choosing the rows to hold out.

The rows are ordered by class, and at random within a class. Each fold holds out evenly spaced positions
in that order, so every class gives its share. Rows that belong together go to the folds by their groups.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.data.copies import Mask, group_copies
from agd.data.groups import folds_of_groups
from agd.data.source import RowBlock, RowNumbers, Source, Subset
from agd.optimize.warning import warn_caller

# With fewer rows than this, each is worth more in the fit than held out.
FEWEST_ROWS_TO_SPLIT = 10
MOST_FOLDS = 5
# Of more rows than this, one fold holds out a tenth.
MOST_ROWS_TO_PARTITION = 20_000
# A choice among networks or penalties needs no more held-out rows than this.
ENOUGH_HELD_OUT = 1000
# A fold that holds out one huge group, and leaves less than this share to train on, would spoil the average.
LEAST_TRAINING_SHARE = 0.2
# A source of many blocks shuffles each class within windows of this many of its rows.
WINDOW = 1024

Integers = NDArray[Any]
Shuffle = Callable[[int, Integers], Integers]


class Fold(NamedTuple):
    """Rows to train on and rows to validate on. Without `held_out`, a separate validation set serves."""

    training: Subset
    held_out: Subset | None
    rule: str | None = None  # that drew the rows, for a checkpoint, unless they are single rows of one block


def draw_folds(
    source: Source,
    classes: int | None,
    fraction: float | None,
    seed: int,
    is_category: Mask | None = None,
    partition: bool = True,
) -> list[Fold]:
    """Return one fold that holds out `fraction`, or else the default folds, which too few rows do without.

    Those are a `partition` of the rows, if there are not too many, and otherwise smaller and only enough.
    The source's groups, or else its copied rows, are held out together. With `classes`, y holds class
    numbers, and no class is held out whole. `is_category` marks the inputs that encode categories.
    """
    rows = len(source.weighted)
    if fraction is not None:
        folds, slots = 1, MOST_FOLDS * max(1, round(fraction * rows))
    elif rows < FEWEST_ROWS_TO_SPLIT:
        return []
    elif partition and rows <= MOST_ROWS_TO_PARTITION:
        folds, slots = MOST_FOLDS, rows
    else:
        # A tenth, or up to a fifth where a tenth would be under 200.
        count = min(rows // 5, max(rows // 10, 200))
        folds, slots = min(MOST_FOLDS, -(-ENOUGH_HELD_OUT // count)), MOST_FOLDS * count
    found = []
    if is_grouped := source.has_groups or group_copies(source, is_category):
        shares = [slots / (MOST_FOLDS * rows)] * folds
        fold_of = folds_of_groups(source, partial(_labels, classes or 1), shares, seed)
        found = _folds(source, fold_of, folds, "in groups")
        found = [fold for fold in found if len(fold.training) >= LEAST_TRAINING_SHARE * rows] or found
    if not is_grouped or (not found and fraction is None):
        if source.has_groups:
            warn_caller(
                "single rows are held out, since each group is all of the rows or all of a class; "
                "their score says little about new groups"
            )
        class_counts = source.each(partial(_count_classes, classes or 1))
        draw = _Draw(seed, np.cumsum([0 * class_counts[0], *class_counts], axis=0), slots, folds)
        fold_of = partial(draw.of_block, draw.shuffled if source.is_local else draw.shuffled_in_windows)
        found = _folds(source, fold_of, folds, None if source.is_local else "shuffled in windows")
    if fraction is not None and not found:
        raise ValueError(f"validation={fraction} holds out none of the {rows} rows: training needs them")
    return found


def _folds(
    source: Source, fold_of: Callable[[RowBlock], Integers], folds: int, rule: str | None
) -> list[Fold]:
    """Return those of so many folds to which `fold_of` gives any rows."""
    if source.is_local:
        [drawn] = source.each(fold_of)
        fold_of = lambda _: drawn  # noqa: E731
    held = np.array(source.each(partial(_count_held_out, fold_of, folds))).T
    return [
        Fold(
            Subset(
                tuple((source.weighted.counts - counts).tolist()),
                partial(_rows_of_fold, fold_of, fold, False),
            ),
            Subset(tuple(counts.tolist()), partial(_rows_of_fold, fold_of, fold, True)),
            rule,
        )
        for fold, counts in enumerate(held)
        if counts.any()
    ]


def enough_folds(folds: list[Fold]) -> list[Fold]:
    """Return the first folds that hold out `ENOUGH_HELD_OUT` rows between them, or else all."""
    held_out = np.cumsum([len(fold.held_out or ()) for fold in folds])
    return folds[: np.searchsorted(held_out, ENOUGH_HELD_OUT) + 1]


@dataclass(frozen=True, eq=False)
class _Draw:
    """All that a block needs to find its own held-out rows."""

    seed: int
    before: Integers  # (blocks + 1, classes): the rows of each class that come before each block
    slots: int  # MOST_FOLDS times the rows that a fold holds out
    folds: int

    def of_block(self, shuffle: Shuffle, block: RowBlock) -> Integers:
        return self.fold_of(shuffle, block.number, _labels(self.before.shape[1], block))

    def fold_of(self, shuffle: Shuffle, number: int, labels: Integers) -> Integers:
        """Return the fold that holds out each of a block's rows with weight, or -1."""
        sizes = self.before[-1]
        positions = shuffle(number, labels)
        starts = np.cumsum(sizes) - sizes
        folds = np.full(len(labels), -1, np.int8)
        for fold in range(self.folds):
            is_whole = self.held_between(fold, starts, starts + sizes) == sizes
            spared = np.where(is_whole, starts, -1)[labels]
            folds[(self.held_between(fold, positions, positions + 1) > 0) & (positions != spared)] = fold
        return folds

    def held_between(self, fold: int, starts: Integers, stops: Integers) -> Integers:
        """Return how many positions the fold holds out from each start to its stop.

        The order is cut into `slots`, in stretches of `MOST_FOLDS`. A fold takes
        the middle of one slot in every stretch, and the first fold takes the middle slot.
        """
        rows = int(self.before[-1].sum())
        slot = (MOST_FOLDS // 2 + fold) % MOST_FOLDS
        # Past a few billion rows, the products need Python's integers.
        dtype = np.int64 if 2 * self.slots * rows < 2**62 else object

        def held_below(positions: Integers) -> Integers:
            ahead = (2 * slot + 1) * rows - 2 * self.slots * positions.astype(dtype)
            return -(ahead // (2 * MOST_FOLDS * rows))

        return (held_below(stops) - held_below(starts)).astype(np.intp)

    def shuffled(self, number: int, labels: Integers) -> Integers:
        """Return each row's position in the order, for a block that has all the rows."""
        # A stream of its own, so that the split is independent of the starting weights.
        order = np.random.default_rng(self.seed).spawn(1)[0].permutation(len(labels))
        positions = np.empty_like(order)
        positions[order[np.argsort(labels[order], kind="stable")]] = np.arange(len(labels))
        return positions

    def shuffled_in_windows(self, number: int, labels: Integers) -> Integers:
        """Return each row's position from counts alone, so that chunks and workers have no bearing on it."""
        sizes = self.before[-1]
        runs = [np.empty(0, np.intp)]
        for label in np.unique(labels).tolist():
            start, stop = self.before[number : number + 2, label].tolist()
            for first in range(start - start % WINDOW, stop, WINDOW):
                random = np.random.default_rng([self.seed, label, first])
                window = sizes[:label].sum() + first + random.permutation(min(WINDOW, sizes[label] - first))
                runs.append(window[max(0, start - first) : stop - first])
        positions = np.empty(len(labels), np.intp)
        positions[np.argsort(labels, kind="stable")] = np.concatenate(runs)
        return positions


def _labels(classes: int, block: RowBlock) -> Integers:
    rows = block.rows_with_weight()
    # Small integers sort in linear time.
    dtype = np.min_scalar_type(classes)
    return np.zeros(len(rows), dtype) if classes == 1 else block.y[rows].astype(dtype)


def _count_classes(classes: int, block: RowBlock) -> Integers:
    return np.bincount(_labels(classes, block), minlength=classes)


def _count_held_out(fold_of: Callable[[RowBlock], Integers], folds: int, block: RowBlock) -> Integers:
    return np.bincount(fold_of(block) + 1, minlength=folds + 1)[1:]


def _rows_of_fold(
    fold_of: Callable[[RowBlock], Integers], fold: int, held_out: bool, block: RowBlock
) -> RowNumbers:
    return block.rows_with_weight()[(fold_of(block) == fold) == held_out]
