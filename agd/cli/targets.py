"""Finding the target column, and reading it as classes or as numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli.output import notice
from agd.io.layout import GAP_WORDS
from agd.io.names import find_columns, folded, listed, matches
from agd.io.table import Table
from agd.training.labels import Labels, is_text

AS_CLASSES = "; --task classification takes every value as a class"
# In a longer table, a column with a new text in most rows names the rows and is no target.
FEWEST_ROWS_TO_DOUBT_CLASSES = 20


def find_target(table: Table, target: str | None) -> int:
    if target is None:
        return table.width - 1
    named = table.names is not None and matches([target], table.names)[0]
    if target.isdecimal() and not named:
        if not 1 <= int(target) <= table.width:
            raise ValueError(f"--target {target} is not a position in {table.source}: 1 to {table.width}")
        return int(target) - 1
    if table.names is None:
        raise ValueError(f"{table.source} has no header, so --target must be from 1 to {table.width}")
    return find_columns([target], table.names, table.source)[0]


def read_target(table: Table, column: int, task: str | None) -> tuple[NDArray[Any], bool]:
    """Return the target, and whether it holds classes."""
    if task == "regression":
        return table.numbers(column), False
    is_number = np.isfinite(table.numbers_or_nan(column))
    # One stray word must not turn a column of numbers into classes.
    if task is None and 2 * is_number.sum() > len(table):
        values = table.numbers(column, AS_CLASSES)
        if len(np.unique(values)) != 2:
            return values, False
    labels = _number_labels(table, column) if is_number.all() else _text_labels(table, column, task)
    _check_classes(table, column, np.unique(labels))
    return labels, True


def class_numbers(table: Table, column: int, classes: Labels) -> NDArray[np.intp]:
    """Return each row's class, or -1 where the model does not know it."""
    labels: Labels = table.numbers(column) if classes.dtype.kind in "iuf" else table.labels(column)
    distinct, inverse = np.unique(labels, return_inverse=True)
    known = [str(label) for label in classes] if is_text(labels) else classes.tolist()
    numbers = np.array([_class_number(label, known) for label in distinct.tolist()])
    if (numbers < 0).all():
        raise ValueError(
            f"{table.source}, {table.title(column)}: none of {listed(distinct.tolist())} is one of the "
            f"model's classes, {listed(classes.tolist())}"
        )
    if unseen := distinct[numbers < 0].tolist():
        notice(f"Rows of classes that the model never saw count as wrong: {listed(unseen)}.")
    return numbers[inverse]


def _class_number(label: Any, known: list[Any]) -> int:
    if label in known:
        return known.index(label)
    alike = [number for number, other in enumerate(known) if _spelling(other) == _spelling(label)]
    return alike[0] if len(alike) == 1 else -1


def _spelling(label: Any) -> str:
    return folded(str(label)).rstrip(".\0")


def _number_labels(table: Table, column: int) -> Labels:
    values, cells = table.numbers(column), table.labels(column)
    # Codes such as 007, and those too long for a float to tell apart, are kept as typed.
    if any(cell[0] == "0" and cell[1:2].isdigit() for cell in set(cells)) or np.abs(values).max() >= 2**53:
        return cells.astype(str)
    return values.astype(np.int64) if (values == np.floor(values)).all() else values


def _text_labels(table: Table, column: int, task: str | None) -> Labels:
    labels = table.labels(column)
    gaps = [label for label in set(labels) if label.casefold() in GAP_WORDS]
    if gaps and task is None:
        row = int(np.isin(labels, gaps).argmax())
        raise table.fault(row, column, f"{labels[row]!r} looks like a missing value{AS_CLASSES}")
    return labels


def _check_classes(table: Table, column: int, classes: Labels) -> None:
    place = f"{table.source}, {table.title(column)}"
    if len(classes) == 1:
        raise ValueError(f"{place}: every row is {listed(classes.tolist())}; choose the target with --target")
    if len(table) >= FEWEST_ROWS_TO_DOUBT_CLASSES and 2 * len(classes) > len(table):
        raise ValueError(
            f"{place}: {len(classes):,} classes are too many to learn from {len(table):,} rows; "
            "check --target and --task"
        )
    spellings: dict[str, str] = {}
    for label in map(str, classes):
        if (other := spellings.setdefault(_spelling(label), label)) != label:
            notice(f"{other!r} and {label!r} are taken as different classes.")
            return
