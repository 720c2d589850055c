"""`agd predict`: write a prediction for each row as CSV, a batch at a time."""

import sys
from collections.abc import Iterator

import numpy as np

from agd.cli.options import CommandOptions
from agd.cli.output import check_output, notice
from agd.data.examples.batches import BatchReader, RowBatch
from agd.data.examples.schema import Schema
from agd.data.files.atomic import write_atomically
from agd.data.files.predictions import as_csv
from agd.data.names import counted, numbered
from agd.model.model import load


def run(options: CommandOptions) -> int:
    if options.output is not None:
        check_output(options.output, str(options.model), options.reading.data)
    model = load(str(options.model))
    if options.proba and model.classes is None:
        raise ValueError(f"--proba is for a model of classes, but {options.model} predicts numbers")
    if options.interval is not None:
        model._require_error_bars()
    reader = BatchReader(Schema(model._encoding, model._shape), options.reading, labelled=False)
    rows = 0

    def lines() -> Iterator[bytes]:
        nonlocal rows
        for batch in reader.batches():
            columns = [*model.predict(batch.X).reshape(len(batch.X), -1).T]
            columns += [*model.predict_proba(batch.X).T] if options.proba else []
            if options.interval is not None:
                ends = np.stack(model.predict_interval(batch.X, options.interval), axis=-1)
                columns += [*ends.reshape(len(batch.X), -1).T]
            names = None if rows else _header(reader.schema, batch, options)
            yield as_csv([*columns, *(cells for _, cells in batch.kept)], names, options.raw).encode()
            rows += len(batch.X)

    if options.output is None:
        sys.stdout.buffer.writelines(lines())
        sys.stdout.flush()
        notice(*reader.notes())
    else:
        write_atomically(options.output, lines())
        notice(*reader.notes(), f"Wrote {counted(rows, 'prediction')} to {options.output}")
    return 0


def _header(schema: Schema, batch: RowBatch, options: CommandOptions) -> list[str]:
    """Return the names of the predictions, the probabilities or intervals, and the kept columns."""
    targets = schema.columns.named(schema.columns.targets)
    if len(targets) > 1 and all(targets):
        names = [f"prediction_{target}" for target in targets]
    else:
        names = numbered("prediction", len(schema.columns.targets))
    if options.proba and (classes := schema.encoding.classes) is not None:
        names += [f"probability_{label}" for label in classes.tolist()]
    if options.interval is not None:
        titles = targets if targets and all(targets) else names
        names = names + [f"{title}_{end}" for title in titles for end in ("lower", "upper")]
    return names + [name for name, _ in batch.kept]
