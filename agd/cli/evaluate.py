"""`agd evaluate`."""

from argparse import Namespace

import numpy as np

from agd.cli import scores
from agd.cli.matching import read_for, target_names
from agd.cli.output import show
from agd.cli.targets import class_numbers
from agd.nn import backends
from agd.training.model import load


def run(arguments: Namespace) -> int:
    model = load(arguments.model)
    X, targets = read_for(model, arguments, with_targets=True)
    y = (
        np.column_stack([target.numbers() for target in targets])
        if model.classes is None
        else class_numbers(targets[0], model.classes)
    )
    scored = scores.score(model, model.predict(X), y, target_names(model))
    report = {**scored, "rows": len(X), "backend": backends.choose("auto", X)[0].name}
    show(report, scores.describe(scored, f"{len(X):,} rows"), arguments.json)
    return 0
