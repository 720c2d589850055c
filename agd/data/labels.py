"""Between the user's class labels and the numbers of the network's outputs."""

from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import as_numpy
from agd.arrays.checks import require_finite, require_unmasked
from agd.arrays.errors import RowsError
from agd.data import limits
from agd.data.names import listed
from agd.data.source import RowBlock, RowNumbers, Source, Subset
from agd.optimize.warning import warn_caller

Labels = NDArray[Any]

# Among fewer rows, even true classes seldom repeat.
FEWEST_ROWS_TO_WARN = 50


class LabelCounts(NamedTuple):
    """The sorted labels, the first row that holds each, and how many rows do."""

    labels: Labels
    first_rows: RowNumbers
    counts: NDArray[np.intp]


@dataclass(frozen=True)
class Factorized:
    """A y of this `shape`, as its sorted labels and each row's position in them."""

    labels: Labels
    codes: NDArray[np.intp]
    shape: tuple[int, ...]


def is_text(labels: Labels) -> bool:
    return labels.dtype.kind in "UO"


def count_labels(source: Source, subset: Subset, advice: str | None) -> LabelCounts:
    """Count the labels in these rows. With `advice` to give, a label such as 0.5 is refused."""
    # Measurements that were taken for labels would otherwise bring a whole column to the client.
    most = None if source.is_local else limits.MOST_GATHERED_LABELS
    found = [some for some in source.each(partial(_count_block, subset, advice, most)) if len(some.labels)]
    for other in found:
        if is_text(other.labels) != is_text(found[0].labels):
            raise _mixed(int(other.first_rows.min()), other.labels.tolist()[other.first_rows.argmin()])
    return _limited(merged(found), most)


def merged(found: list[LabelCounts]) -> LabelCounts:
    """Return the counts of these runs of rows together, which are in their order."""
    labels, rows, counts = map(np.concatenate, zip(*found, strict=True))
    distinct, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return LabelCounts(distinct, rows[first], np.bincount(inverse, counts).astype(np.intp))


def as_classes(found: LabelCounts) -> Labels:
    """Return the classes of a network that is to have an output for each label."""
    if len(found.labels) == 1:
        raise ValueError(
            f"y holds one class, {listed(found.labels.tolist())}; a classifier needs at least two"
        )
    limits.check_classes(len(found.labels), "y")
    return found.labels


def warn_of_measurements(classes: Labels, rows: int) -> None:
    """Warn if the labels are numbers that seldom repeat, as prices and counts are."""
    if not is_text(classes) and rows >= FEWEST_ROWS_TO_WARN and 2 * len(classes) > rows:
        warn_caller(
            f"y holds {len(classes):,} different numbers in {rows:,} rows, and each is taken for a class; "
            "if they are amounts, use a regressor"
        )


def classes_for(outputs: int, found: LabelCounts) -> Labels:
    """Return the label of each of so many outputs: its own number where that serves, or the sorted labels."""
    labels = found.labels
    if len(labels) == outputs:
        return labels
    stray = (labels < 0) | (labels >= outputs) if labels.dtype.kind in "iuf" else np.ones(len(labels), bool)
    if not stray.any():
        numbers = np.arange(outputs)
        narrow = numbers.astype(labels.dtype)
        return narrow if np.array_equal(narrow, numbers) else numbers
    rarest = np.flatnonzero(stray)[found.counts[stray].argmin()]
    raise ValueError(
        f"the network has {outputs} outputs, so y must hold labels from 0 to {outputs - 1} or exactly "
        f"{outputs} different ones, but it holds {len(labels)}: {listed(labels.tolist())}; "
        f"row {found.first_rows[rarest]} holds {labels.tolist()[rarest]!r}"
    )


def class_numbers(y: Any, classes: Labels, required: RowNumbers) -> NDArray[np.intp]:
    """Return each row's position in `classes`. Outside `required`, an unknown label gets 0."""
    distinct, codes = factorize(y)
    numbers = positions_in(classes, distinct)[codes]
    if (unknown := numbers[required] < 0).any():
        row = int(required[unknown.argmax()])
        label, known = distinct.tolist()[codes[row]], listed(classes.tolist())
        raise RowsError(f"y holds {label!r} in row ", row, f", which is not one of the classes: {known}")
    return np.maximum(numbers, 0)


def positions_in(classes: Labels, labels: Labels) -> NDArray[np.intp]:
    """Return each label's position in `classes`, or -1."""
    positions = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([positions.get(label, -1) for label in labels.tolist()], np.intp)


def factorize(y: Any) -> tuple[Labels, NDArray[np.intp]]:
    """Return the sorted labels, which are all text or all finite numbers, and each row's position in them."""
    if isinstance(y, Factorized):
        return y.labels, y.codes
    require_unmasked("y", y)
    values = as_numpy(y).reshape(-1)
    if values.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy has turned any NaN among the strings into the class "nan".
        _require_one_kind(np.array(y, dtype=object).reshape(-1))
    if values.dtype.kind in "OT":
        import pandas as pd

        # Hashing is many times quicker than sorting Python's strings.
        codes, distinct = pd.factorize(values := values.astype(object, copy=False))
        if codes.min() >= 0 and all(isinstance(label, str) for label in distinct):
            order = np.argsort(distinct)
            return distinct[order], np.argsort(order)[codes]
        _require_one_kind(values)
        values = np.array(values.tolist())
    if values.dtype.kind not in "biufU":
        raise TypeError(f"y must hold labels that are whole numbers or text, not {values.dtype}")
    require_finite("y", values)
    return np.unique(values, return_inverse=True)


def _count_block(subset: Subset, advice: str | None, most: int | None, block: RowBlock) -> LabelCounts:
    """Count the labels in one block's share of the subset."""
    labels, codes = factorize(block.y)
    if advice is not None and labels.dtype.kind == "f" and (fractional := labels % 1 != 0).any():
        row = int(fractional[codes].argmax())
        raise RowsError("y must hold class labels, but row ", row, f" holds {labels[codes[row]]}; {advice}")
    rows = subset.rows_of(block)
    counts = np.bincount(codes[rows], minlength=len(labels))
    first_rows = np.full(len(labels), block.rows)
    np.minimum.at(first_rows, codes[rows], rows)
    present = counts > 0
    return _limited(
        LabelCounts(labels[present], block.first_row + first_rows[present], counts[present]), most
    )


def _limited(found: LabelCounts, most: int | None) -> LabelCounts:
    if most is not None and len(found.labels) > most:
        raise ValueError(f"y holds more than {most:,} different labels, which is the limit on Dask arrays")
    return found


def _require_one_kind(labels: Labels) -> None:
    kind = str if any(isinstance(label, str) for label in labels) else Real | np.bool_
    for row, label in enumerate(labels):
        if not isinstance(label, kind):
            raise _mixed(row, label)


def _mixed(row: int, label: object) -> RowsError:
    return RowsError("y must hold only text or only numbers, but row ", row, f" holds {label!r}")
