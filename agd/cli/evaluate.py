"""`agd evaluate`."""

from argparse import Namespace

from agd.cli import scores
from agd.cli.matching import read_for, target_names
from agd.cli.output import show
from agd.cli.targets import class_numbers
from agd.nn import backends
from agd.training.model import load


def run(arguments: Namespace) -> int:
    model = load(arguments.model)
    table, features, targets = read_for(model, arguments, with_targets=True)
    X = table.matrix(features)
    y = table.matrix(targets) if model.classes is None else class_numbers(table, targets[0], model.classes)
    scored = scores.score(model, X, y, target_names(model))
    report = {**scored, "rows": len(table), "backend": backends.choose("auto", X)[0].name}
    show(report, scores.describe(scored, f"{len(table):,} rows"), arguments.json)
    return 0
