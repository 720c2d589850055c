"""A model's scores, each beside that of always predicting the rows' mean or commonest class."""

from typing import Any

from agd.arrays import root_mean_square
from agd.data.metrics import ClassTally, Tally

Scores = dict[str, Any]


def as_object(tally: Tally, names: list[str]) -> Scores:
    """Return the scores over all the targets, and for each of these `names`."""
    if isinstance(tally, ClassTally):
        overall = {"accuracy": tally.accuracy, "baseline_accuracy": tally.baseline_accuracy}
        return {"task": "classification", **overall, "targets": {names[0]: overall}}
    pairs = zip(names, tally.rmse.tolist(), tally.deviation.tolist(), strict=True)
    each = {name: {"rmse": rmse, "baseline_rmse": baseline} for name, rmse, baseline in pairs}
    overall = {"rmse": root_mean_square(tally.rmse), "baseline_rmse": root_mean_square(tally.deviation)}
    return {"task": "regression", **overall, "targets": each}


def describe(scores: Scores, rows: str) -> list[str]:
    """Return the scores as lines. `rows` says which rows were scored."""
    if scores["task"] == "classification":
        baseline = f"predicting the commonest class: {scores['baseline_accuracy']:.2%}"
        return [f"Accuracy {scores['accuracy']:.2%} on {rows} ({baseline})"]
    lines = []
    for name, each in scores["targets"].items():
        target = f" for {name}" if len(scores["targets"]) > 1 else ""
        baseline = f"predicting the mean: {_rounded(each['baseline_rmse'])}"
        lines.append(f"RMSE {_rounded(each['rmse'])}{target} on {rows} ({baseline})")
    return lines


def _rounded(error: float) -> str:
    """Return five digits of the error, with no exponent at the size of a price."""
    text = f"{error:.5g}"
    return f"{float(text):.0f}" if 1e4 < error < 1e12 else text
