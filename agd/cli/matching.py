"""Finding a model's columns in a table."""

from argparse import Namespace

from agd.cli.output import notice
from agd.io.names import find_columns
from agd.io.table import Table, read_table
from agd.training.encoding import Columns
from agd.training.model import Model


def read_for(model: Model, arguments: Namespace, with_targets: bool) -> tuple[Table, list[int], list[int]]:
    """Return the table, the positions of the features and, if asked for, those of the targets."""
    columns = columns_of(model)
    features, targets = columns.named(columns.features), columns.named(columns.targets)
    table = read_table(arguments.data, arguments.header, expected=features)
    if not (table.names and features):
        return table, *_by_position(table, columns, with_targets)
    found = find_columns(features + targets if with_targets else features, table.names, table.source)
    return table, found[: len(features)], found[len(features) :]


def columns_of(model: Model) -> Columns:
    """A model from `agd.train` saw no table, so its features come first and then its targets."""
    inputs, targets = model.net.inputs, model.net.outputs if model.classes is None else 1
    return model._encoding.columns or Columns(
        None, tuple(range(inputs)), tuple(range(inputs, inputs + targets))
    )


def target_names(model: Model) -> list[str]:
    columns = columns_of(model)
    return columns.named(columns.targets) or [f"column {position + 1}" for position in columns.targets]


def _by_position(table: Table, columns: Columns, with_targets: bool) -> tuple[list[int], list[int]]:
    inputs = len(columns.features)
    width = len(columns.names) if columns.names else inputs + len(columns.targets)
    if table.width != width and (with_targets or table.width != inputs):
        expected = f"{width}, with the target" + ("" if with_targets else f", or {inputs} without it")
        raise ValueError(f"{table.source} has {table.width} columns, but the model expects {expected}")
    if table.names or columns.names:
        unnamed = "the model was trained without a header" if table.names else f"{table.source} has no header"
        notice(f"Columns are matched by position, as {unnamed}.")
    if table.width == inputs:
        return list(range(inputs)), []
    return list(columns.features), list(columns.targets)
