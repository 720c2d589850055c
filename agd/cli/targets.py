"""Finding the target, in a column or in a file of its own, and reading it as classes or as numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli.output import notice
from agd.io.array_file import ArrayFile, Found, open_arrays
from agd.io.layout import GAP_WORDS
from agd.io.names import find_columns, folded, listed, matches
from agd.io.table import Table, read_column
from agd.nn.data import require_finite
from agd.training.labels import Labels, is_text

AS_CLASSES = "; --task classification takes every value as a class"
# In a longer table, a column with a new text in most rows names the rows and is no target.
FEWEST_ROWS_TO_DOUBT_CLASSES = 20


@dataclass(frozen=True)
class TextTarget:
    table: Table
    column: int

    @property
    def place(self) -> str:
        table = self.table
        return table.source if table.width == 1 else f"{table.source}, {table.title(self.column)}"

    def __len__(self) -> int:
        return len(self.table)

    def share_of_numbers(self) -> float:
        return float(np.isfinite(self.table.numbers_or_nan(self.column)).mean())

    def numbers(self, advice: str = "") -> NDArray[np.float64]:
        return self.table.numbers(self.column, advice)

    def text(self) -> Labels:
        return self.table.labels(self.column)

    def labels(self, task: str | None) -> Labels:
        cells = self.text()
        if self.share_of_numbers() == 1:
            values = self.numbers()
            # Codes such as 007, and those too long for a float to tell apart, are kept as typed.
            coded = any(cell[0] == "0" and cell[1:2].isdigit() for cell in set(cells))
            return cells.astype(str) if coded or np.abs(values).max() >= 2**53 else _whole_if_possible(values)
        gaps = [label for label in set(cells) if label.casefold() in GAP_WORDS]
        if gaps and task is None:
            row = int(np.isin(cells, gaps).argmax())
            raise self.table.fault(row, self.column, f"{cells[row]!r} looks like a missing value{AS_CLASSES}")
        return cells


@dataclass(frozen=True)
class ArrayTarget:
    place: str
    values: Labels  # flat: text, or finite numbers

    def __len__(self) -> int:
        return len(self.values)

    def share_of_numbers(self) -> float:
        return float(not is_text(self.values))

    def numbers(self, advice: str = "") -> NDArray[np.float64]:
        if is_text(self.values):
            raise ValueError(
                f"{self.place} must hold numbers, but holds text such as {str(self.values[0])!r}"
            )
        return self.values.astype(np.float64)

    def text(self) -> Labels:
        return self.labels(None).astype(str)

    def labels(self, task: str | None) -> Labels:
        return _whole_if_possible(self.values) if self.values.dtype.kind == "f" else self.values


Target = TextTarget | ArrayTarget


def find_target(source: str, width: int, names: list[str] | None, target: str | None) -> int:
    if target is None:
        return width - 1
    named = names is not None and matches([target], names)[0]
    if target.isdecimal() and not named:
        if not 1 <= int(target) <= width:
            raise ValueError(f"--target {target} is not a position in {source}: 1 to {width}")
        return int(target) - 1
    if names is None:
        raise ValueError(f"{source} has no header, so --target must be from 1 to {width}")
    return find_columns([target], names, source)[0]


def column_of(rows: Found, column: int) -> ArrayTarget:
    return ArrayTarget(f"{rows.source}, column {column + 1}", np.array(rows.values[:, column]))


def separate_targets(labels: str | None, file: ArrayFile, rows: Found, count: int = 1) -> list[Target]:
    """Return the `count` targets that --labels names, or that lie beside the rows in their file, or none."""
    length = len(rows.values)
    targets: list[Target]
    if labels is None:
        found = file.own_labels()
        targets = [*_array_targets(found, count)] if found else []
    elif other := open_arrays(labels):
        targets = [*_array_targets(other.labels(length), count)]
    else:
        targets = [TextTarget(read_column(labels, length), 0)]
    if targets and len(targets[0]) != length:
        raise ValueError(
            f"{targets[0].place} has {len(targets[0]):,} labels but {rows.source} has {length:,} rows"
        )
    if targets and len(targets) != count:
        raise ValueError(f"{labels or file.path} has {len(targets):,} values a row; expected {count}")
    return targets


def read_target(target: Target, task: str | None, of_images: bool) -> tuple[NDArray[Any], bool]:
    """Return the target, and whether it holds classes."""
    if task == "regression":
        return target.numbers(), False
    # One stray word must not turn a column of numbers into classes.
    if task is None and target.share_of_numbers() > 0.5:
        values = target.numbers(AS_CLASSES)
        if len(np.unique(values)) != 2 and not (of_images and (values % 1 == 0).all()):
            return values, False
    labels = target.labels(task)
    _check_classes(target, np.unique(labels))
    return labels, True


def class_numbers(target: Target, classes: Labels) -> NDArray[np.intp]:
    """Return each row's class, or -1 where the model does not know it."""
    by_value = classes.dtype.kind in "biuf" and target.share_of_numbers() > 0
    labels = _whole_if_possible(target.numbers()) if by_value else target.text()
    distinct, inverse = np.unique(labels, return_inverse=True)
    known = classes.tolist() if by_value else [str(label) for label in classes]
    numbers = np.array([_class_number(label, known) for label in distinct.tolist()])
    if (numbers < 0).all():
        raise ValueError(
            f"{target.place}: none of {listed(distinct.tolist())} is one of the model's classes, "
            f"{listed(classes.tolist())}"
        )
    if unseen := distinct[numbers < 0].tolist():
        notice(f"Rows of classes that the model never saw count as wrong: {listed(unseen)}.")
    return numbers[inverse]


def _array_targets(found: Found, count: int) -> list[ArrayTarget]:
    source, values = found
    if values.ndim > 2:
        raise ValueError(f"{source} must hold one label a row, but its shape is {values.shape}")
    if values.ndim == 1 or len(values) == count == 1:
        values = values.reshape(-1, 1)
    if values.dtype.kind in "SU":
        # MATLAB pads its text with spaces.
        values = np.strings.strip(np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values)
    else:
        values = np.array(values, dtype=values.dtype.newbyteorder("="))
        require_finite(source, values)
        if count == 1 < values.shape[1] and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
            notice(f"The rows of {source} are taken as one-hot, for classes from 0 to {values.shape[1] - 1}.")
            values = values.argmax(axis=1, keepdims=True)
    return [ArrayTarget(source, column) for column in values.T]


def _whole_if_possible(values: NDArray[Any]) -> Labels:
    return values.astype(np.int64) if (values % 1 == 0).all() and np.abs(values).max() < 2**53 else values


def _class_number(label: Any, known: list[Any]) -> int:
    if label in known:
        return known.index(label)
    alike = [number for number, other in enumerate(known) if _spelling(other) == _spelling(label)]
    return alike[0] if len(alike) == 1 else -1


def _spelling(label: Any) -> str:
    return folded(str(label)).rstrip(".\0")


def _check_classes(target: Target, classes: Labels) -> None:
    if len(classes) == 1:
        raise ValueError(f"{target.place}: every row is {listed(classes.tolist())}; choose another target")
    if len(target) >= FEWEST_ROWS_TO_DOUBT_CLASSES and 2 * len(classes) > len(target):
        raise ValueError(
            f"{target.place}: {len(classes):,} classes are too many to learn from {len(target):,} rows; "
            "choose another target, or pass --task regression"
        )
    spellings: dict[str, str] = {}
    for label in map(str, classes):
        if (other := spellings.setdefault(_spelling(label), label)) != label:
            notice(f"{other!r} and {label!r} are taken as different classes.")
            return
