"""`agd demo`."""

from argparse import Namespace

from sklearn.datasets import load_digits

from agd.cli.fitting import run_fit
from agd.cli.output import notice, show
from agd.training.scaled import prepare


def run(arguments: Namespace) -> int:
    X, y = load_digits(return_X_y=True)
    notice(f"{len(X):,} handwritten digits of 8×8 pixels (Alpaydin and Kaynak), from scikit-learn.")
    outcome = run_fit(prepare(X, y, classify=True), arguments.device)
    show(*outcome.report(X, y, "digit"), arguments.json)
    return outcome.exit_status
