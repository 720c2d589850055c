"""Finding a model's inputs and targets in a file."""

from argparse import Namespace
from typing import Any

from numpy.typing import NDArray

from agd.cli import images
from agd.cli.output import notice
from agd.cli.reading import channel_order, open_data, read_rows, refuse_channels, take_columns
from agd.cli.targets import Target, TextTarget, column_of, separate_targets
from agd.io.array_file import ArrayFile, Found
from agd.io.names import find_columns
from agd.io.table import read_table
from agd.training.encoding import Columns
from agd.training.model import Model


def read_for(model: Model, arguments: Namespace, with_targets: bool) -> tuple[NDArray[Any], list[Target]]:
    """Return X as the model takes it and, if asked for, the targets."""
    file, shape = open_data(arguments), model.net.input_shape
    if file is None:
        rows, targets = _from_table(columns_of(model), arguments, with_targets)
    else:
        rows, targets = _from_arrays(columns_of(model), file, arguments, with_targets)
    if len(shape) == 3:
        X = images.as_images(rows, shape, channel_order(file, arguments))
        images.warn_of_other_units(model.net, X, rows.source)
        return X, targets
    refuse_channels(arguments)
    source, X = rows
    # Grey images can be flattened in only one way.
    if X.ndim == 3 and X[0].size == shape[0] == model.net.inputs:
        return X.reshape(len(X), -1), targets
    if X.ndim > 2 and X.shape[1:] != shape:
        raise ValueError(f"{source} has rows of shape {X.shape[1:]}, but the model takes {shape}")
    return X, targets


def columns_of(model: Model) -> Columns:
    """For a model that saw no table, the features come first and then the targets."""
    inputs, targets = model.net.inputs, model.net.outputs if model.classes is None else 1
    return model._encoding.columns or Columns(
        None, tuple(range(inputs)), tuple(range(inputs, inputs + targets))
    )


def target_names(model: Model) -> list[str]:
    columns = columns_of(model)
    if model._encoding.columns is None:
        return numbered("y", len(columns.targets))
    return columns.named(columns.targets) or [f"column {position + 1}" for position in columns.targets]


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{number + 1}" for number in range(count)]


def _from_table(columns: Columns, arguments: Namespace, with_targets: bool) -> tuple[Found, list[Target]]:
    names = columns.named(columns.features)
    table = read_table(arguments.data, arguments.header, expected=names)
    if table.names and names:
        wanted = names + columns.named(columns.targets) * with_targets
        found = find_columns(wanted, table.names, table.source)
        features, targets = found[: len(names)], found[len(names) :]
    else:
        features, targets = _by_position(table.source, table.width, bool(table.names), columns, with_targets)
    return Found(table.source, table.matrix(features)), [TextTarget(table, column) for column in targets]


def _from_arrays(
    columns: Columns, file: ArrayFile, arguments: Namespace, with_targets: bool
) -> tuple[Found, list[Target]]:
    rows = source, X = read_rows(file)
    targets = separate_targets(arguments.labels, file, rows, len(columns.targets)) if with_targets else []
    in_columns = with_targets and not targets
    if in_columns and (X.ndim > 2 or X.shape[1] == len(columns.features)):
        raise ValueError(f"{source}, of shape {X.shape}, has no column for a target; give --labels FILE")
    if X.ndim > 2:
        return rows, targets
    features, positions = _by_position(source, X.shape[1], False, columns, in_columns)
    return Found(source, take_columns(X, features)), targets or [column_of(rows, at) for at in positions]


def _by_position(
    source: str, found: int, has_header: bool, columns: Columns, with_targets: bool
) -> tuple[list[int], list[int]]:
    inputs = len(columns.features)
    width = len(columns.names) if columns.names else inputs + len(columns.targets)
    if found != width and (with_targets or found != inputs):
        expected = f"{width}, with the target" + ("" if with_targets else f", or {inputs} without it")
        raise ValueError(f"{source} has {found} columns, but the model expects {expected}")
    if has_header or columns.names:
        unnamed = "the model was trained without a header" if has_header else f"{source} has no header"
        notice(f"Columns are matched by position, as {unnamed}.")
    if found == inputs:
        return list(range(inputs)), []
    return list(columns.features), list(columns.targets)
