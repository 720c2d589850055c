"""Reading what `agd train` trains on: a table or images, and the target."""

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from agd.cli import images
from agd.cli.targets import Target, TextTarget, column_of, find_target, separate_targets
from agd.io.array_file import ArrayFile, Found, open_arrays
from agd.io.names import find_columns
from agd.io.table import Table, read_table
from agd.nn.data import require_finite
from agd.nn.layers import Shape
from agd.training.chunks import converted
from agd.training.encoding import Columns


class Examples(NamedTuple):
    X: NDArray[Any]  # (rows, columns) or (rows, height, width, channels)
    target: Target
    columns: Columns | None
    notes: list[str]  # what was understood


def read_examples(arguments: Namespace) -> Examples:
    file = open_data(arguments)
    examples = _from_table(arguments) if file is None else _from_arrays(file, arguments)
    if examples.X.ndim > 2:
        return examples
    refuse_channels(arguments)
    if arguments.shape is None and (side := images.square_side(examples.X, simplenn=False)):
        examples.notes.append(f"If the rows are flat images, pass --shape {side}x{side}.")
    return examples


def open_data(arguments: Namespace) -> ArrayFile | None:
    """Return None if DATA is a text table. A flag for the other kind of file is refused."""
    file = open_arrays(arguments.data)
    if file is None and getattr(arguments, "labels", None) is not None:
        # A file that is missing is the better thing to say.
        open(arguments.data, "rb").close()
        raise ValueError(
            f"--labels is for files of arrays; {arguments.data} is text, and holds its own target"
        )
    if file is None and arguments.channels == "first":
        raise ValueError(f"--channels first is for files of arrays; save {arguments.data} as .npy")
    if file is not None and arguments.header is not None:
        raise ValueError(f"--header and --no-header are for text tables, but {arguments.data} holds arrays")
    return file


def refuse_channels(arguments: Namespace) -> None:
    if arguments.channels is not None:
        raise ValueError(f"--channels is for images, but {arguments.data} is taken as a table")


def read_rows(file: ArrayFile) -> Found:
    source, X = file.rows()
    if X.dtype.kind == "f":
        require_finite(source, X)
    return Found(source, X[:, None] if X.ndim == 1 else X)


def channel_order(file: ArrayFile | None, arguments: Namespace) -> str | None:
    """A row of simpleNN's Z holds one channel after another."""
    return arguments.channels or ("first" if file and file.is_simplenn() else None)


def take_columns(X: NDArray[Any], columns: Sequence[int]) -> NDArray[Any]:
    """Return a view where the columns, which rise, are side by side."""
    if columns[-1] - columns[0] == len(columns) - 1:
        return X[:, columns[0] : columns[-1] + 1]
    return converted(X, lambda rows: rows[:, columns])


def _from_table(arguments: Namespace) -> Examples:
    name = arguments.target
    table = read_table(arguments.data, arguments.header, [name] if name and not name.isdecimal() else [])
    columns = _table_columns(table, find_target(table.source, table.width, table.names, name))
    header = "a header" if table.names else "no header"
    notes = [f"Read {len(table):,} rows of {table.width:,} columns, with {header}, from {table.source}."]
    for column in sorted(set(range(table.width)) - {*columns.features, *columns.targets}):
        notes.append(f"Column {column + 1} has no name and is left out.")
    X = _shaped(Found(table.source, table.matrix(columns.features)), arguments.shape, arguments.channels)
    return Examples(X, TextTarget(table, columns.targets[0]), columns, notes)


def _table_columns(table: Table, target: int) -> Columns:
    """A column without a name in a header is a row index, and could not be found again by name."""
    names = table.names
    features = tuple(
        column for column in range(table.width) if column != target and (not names or names[column])
    )
    if not features:
        raise ValueError(
            f"{table.source} has no column besides the target; "
            "columns are split by commas, semicolons, tabs or spaces"
        )
    if names and not names[target]:
        raise ValueError(f"{table.source} has no name for the target, column {target + 1}")
    if names:
        # Refuses a name that stands twice.
        find_columns([name for name in names if name], names, table.source)
    return Columns(tuple(names) if names else None, features, (target,))


def _from_arrays(file: ArrayFile, arguments: Namespace) -> Examples:
    rows, columns = read_rows(file), None
    notes = [f"Read {rows.values.dtype.name} of shape {rows.values.shape} from {rows.source}."]
    targets = separate_targets(arguments.labels, file, rows) if arguments.target is None else []
    if not targets:
        columns = _array_columns(file, rows, arguments)
        targets = [column_of(rows, columns.targets[0])]
        rows = Found(rows.source, take_columns(rows.values, columns.features))
    shape = arguments.shape or _evident_shape(file, rows.values)
    if shape and not arguments.shape:
        notes.append(
            f"The rows are taken as grey images of {images.shown(shape[:2])}; "
            f"--shape {math.prod(shape)} takes them as a table."
        )
    elif not shape and rows.values.ndim == 2 and file.is_simplenn():
        notes.append("The rows are taken as a table; if they are images, pass --shape, such as 32x32x3.")
    return Examples(_shaped(rows, shape, channel_order(file, arguments)), targets[0], columns, notes)


def _array_columns(file: ArrayFile, rows: Found, arguments: Namespace) -> Columns:
    """With no labels elsewhere, the target can only be one of the columns."""
    source, X = rows
    width, shape = X.shape[1], arguments.shape or _evident_shape(file, X)
    if X.ndim > 2 or width == 1 or (shape and math.prod(shape) == width and arguments.target is None):
        raise ValueError(f"{source}, of shape {X.shape}, has no column for a target; give --labels FILE")
    target = find_target(source, width, None, arguments.target)
    return Columns(None, (*range(target), *range(target + 1, width)), (target,))


def _evident_shape(file: ArrayFile, X: NDArray[Any]) -> Shape | None:
    side = images.square_side(X, file.is_simplenn())
    return (side, side, 1) if side and (file.is_simplenn() or images.holds_grey_levels(X)) else None


def _shaped(rows: Found, shape: Shape | None, channels: str | None) -> NDArray[Any]:
    X = rows.values
    if X.ndim == 2 and shape in (None, X.shape[1:]):
        return X
    if shape and len(shape) == 1:
        raise ValueError(f"--shape {shape[0]} is a flat row, but those of {rows.source} are {X.shape[1:]}")
    return images.as_images(rows, shape, channels)
