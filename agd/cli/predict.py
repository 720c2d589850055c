"""`agd predict`."""

import sys
from argparse import Namespace

from agd.cli.matching import columns_of, read_for
from agd.cli.output import check_output, notice
from agd.io.atomic import write_atomically
from agd.io.predictions import as_csv
from agd.training.model import Model, load


def run(arguments: Namespace) -> int:
    if arguments.output is not None:
        check_output(arguments.output, arguments.model, arguments.data)
    model = load(arguments.model)
    table, features, _ = read_for(model, arguments, with_targets=False)
    predictions = model.predict(table.matrix(features)).reshape(len(table), -1)
    content = as_csv(dict(zip(_header(model), predictions.T, strict=True))).encode()
    if arguments.output is None:
        sys.stdout.buffer.write(content)
    else:
        write_atomically(arguments.output, content)
        notice(f"Wrote {len(table):,} predictions to {arguments.output}")
    return 0


def _header(model: Model) -> list[str]:
    count = len(columns_of(model).targets)
    return ["prediction"] if count == 1 else [f"prediction_{number + 1}" for number in range(count)]
