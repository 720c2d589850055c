"""`agd train`."""

import itertools
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli.fitting import run_fit
from agd.cli.matching import target_names
from agd.cli.output import check_output, notice, show
from agd.cli.targets import find_target, read_target
from agd.io.names import find_columns, listed
from agd.io.table import Table, read_table
from agd.nn import backends
from agd.training.encoding import Columns
from agd.training.model import Model
from agd.training.scaled import prepare


def run(arguments: Namespace) -> int:
    target, output = arguments.target, arguments.output
    backends.choose(arguments.device, np.zeros((1, 1), dtype=np.float32))
    if output is not None:
        check_output(output, arguments.data)
    table = read_table(
        arguments.data, arguments.header, [target] if target and not target.isdecimal() else []
    )
    if output is None:
        _check_folder(arguments.data)
    columns = _columns(table, find_target(table, target))
    y, classify = read_target(table, columns.targets[0], arguments.task)
    X = table.matrix(columns.features)
    fit = prepare(X, y, classify, arguments.hidden, arguments.seed, columns)
    _say_what_was_read(table, columns, y, classify)
    outcome = run_fit(fit, arguments.device, method=arguments.method, max_time=arguments.max_time)
    if output is None:
        output = _save_beside(arguments.data, outcome.model)
    else:
        outcome.model.save(output)
    report, lines = outcome.report(X, y, *target_names(outcome.model))
    show({**report, "model": output}, [*lines, f"Saved the model to {output}"], arguments.json)
    return outcome.exit_status


def _columns(table: Table, target: int) -> Columns:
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


def _say_what_was_read(table: Table, columns: Columns, y: NDArray[Any], classify: bool) -> None:
    header = "a header" if table.names else "no header"
    notice(f"Read {len(table):,} rows of {table.width:,} columns, with {header}, from {table.source}.")
    for column in sorted(set(range(table.width)) - {*columns.features, *columns.targets}):
        notice(f"Column {column + 1} has no name and is left out.")
    values = np.unique(y).tolist()
    if classify:
        task = f"classification into {len(values):,} classes ({listed(values, most=5)})"
    else:
        task = f"regression on {len(values):,} different values from {values[0]:g} to {values[-1]:g}"
    notice(f"The target is {table.title(columns.targets[0])}: {task}.")


def _check_folder(data: str) -> None:
    if not os.path.isfile(data) or os.path.dirname(data) in ("/dev", "/dev/fd"):
        raise ValueError(f"{data} is a stream, so the model cannot be saved beside it; give a path with -o")
    try:
        check_output(_unused_path(data))
    except OSError as error:
        raise ValueError(f"cannot save beside {data}: {error.strerror}; give a path with -o") from None


def _unused_path(data: str) -> str:
    stem = os.path.splitext(data)[0]
    paths = (f"{stem}-{number}.agd" if number > 1 else f"{stem}.agd" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _save_beside(data: str, model: Model) -> str:
    while True:
        path = Path(_unused_path(data))
        try:
            # Claims the name, in case another run on the same data ends at this moment.
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        try:
            model.save(path)
        except BaseException:
            path.unlink()
            raise
        return str(path)
