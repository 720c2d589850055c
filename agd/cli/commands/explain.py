"""`agd explain`: which of a table's columns a model relies on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli.options import CommandOptions
from agd.cli.output import check_output, notice, show
from agd.cli.report import figure
from agd.data.examples.batches import BatchReader
from agd.data.examples.schema import Schema
from agd.data.examples.targets import match_classes
from agd.data.names import counted, listed
from agd.model.importance import REPEATS, importances
from agd.model.model import load

# Each column takes several predictions of all the rows that are used.
MOST_COLUMNS, MOST_ROWS = 1000, 10_000
# The name of each measure, and of the change in it that a column's importance is.
MEASURES = {"r2": ("R²", "Fall in R²"), "log_loss": ("Log-loss", "Rise in log-loss")}


def run(options: CommandOptions) -> int:
    """Print each column's permutation importance, the greatest first."""
    if options.plot is not None:
        inputs = filter(None, [options.model, options.reading.data, options.reading.labels])
        check_output(options.plot, *inputs, flag="--plot")
        figure.check_plot(options.plot)
    model = load(str(options.model))
    schema = Schema(model._encoding, model._shape)
    names = schema.columns.titles(schema.columns.features)
    if len(schema.shape.input_shape) > 1:
        raise ValueError(f"explain is for the columns of a table, but {options.model} is a model of images")
    if len(names) > MOST_COLUMNS:
        raise ValueError(
            f"{options.model} has {len(names):,} columns; the limit of explain is {MOST_COLUMNS:,}"
        )
    X, y = _rows(BatchReader(schema, options.reading))
    features = model._encoding.features
    widths = [len(feature.inputs) for feature in features.columns] if features else [1] * len(names)
    found = importances(model, X, y, widths)
    order = np.argsort(-found.means, kind="stable")
    columns = {names[at]: {"importance": found.means[at], "std": found.deviations[at]} for at in order}
    report = {"task": model._encoding.task, found.measure: found.score, "rows": len(y), "columns": columns}
    measure, change = MEASURES[found.measure]
    title = f"{change} when a column is shuffled"
    heading = f"{measure} {found.score:.4f} on {len(y):,} rows. {title}, over {REPEATS} shuffles:"
    lines = [f"{each['importance']:9.4f} ± {each['std']:.4f}  {name!r}" for name, each in columns.items()]
    show(report, [heading, *lines], options.json)
    if options.plot is not None:
        figure.save_importances(
            options.plot, list(columns), found.means[order], found.deviations[order], title
        )
        notice(f"Drew the importances in {options.plot}")
    return 0


def _rows(reader: BatchReader) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """Return the model's inputs and the targets or class numbers, for the file's rows or a sample of them."""
    [(X, targets, _)] = reader.batches(whole=True)
    notes, classes = reader.notes(), reader.schema.encoding.classes
    y: NDArray[Any]
    if classes is None:
        y = np.column_stack([target.numbers() for target in targets])
        rows = np.arange(len(y))
    else:
        y, unseen = match_classes(targets[0], classes)
        rows = np.flatnonzero(y >= 0)
        if len(unseen):
            notes.append(f"Rows of classes that the model never saw are left out: {listed(list(unseen))}.")
    if len(rows) < 2:
        scorable = counted(len(rows), "row")
        raise ValueError(
            f"{reader.options.data} has {scorable} that the model can score; shuffling needs two"
        )
    if classes is None and (y == y[0]).all():
        raise ValueError(f"the target is the same in every row of {reader.options.data}, so it has no R²")
    if len(rows) > MOST_ROWS:
        notes.append(f"Using {MOST_ROWS:,} of the {len(rows):,} rows, drawn at random.")
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    notice(*notes)
    return np.asarray(X[rows], np.float64), y[rows]
