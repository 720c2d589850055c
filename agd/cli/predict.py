"""`agd predict`."""

import sys
from argparse import Namespace

from agd.cli.matching import numbered, read_for
from agd.cli.output import check_output, notice
from agd.io.atomic import write_atomically
from agd.io.predictions import as_csv
from agd.training.model import load


def run(arguments: Namespace) -> int:
    if arguments.output is not None:
        check_output(arguments.output, arguments.model, arguments.data)
    model = load(arguments.model)
    X, _ = read_for(model, arguments, with_targets=False)
    predictions = model.predict(X).reshape(len(X), -1).T
    content = as_csv(dict(zip(numbered("prediction", len(predictions)), predictions, strict=True))).encode()
    if arguments.output is None:
        sys.stdout.buffer.write(content)
    else:
        write_atomically(arguments.output, content)
        notice(f"Wrote {len(X):,} predictions to {arguments.output}")
    return 0
