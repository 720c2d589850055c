import numpy as np
import pytest

from agd import load
from agd.cli.report.scores import describe


def test_regression_scores(agd, boxes):
    agd("train", "numbers.csv", "--hidden", 0)
    boxes.iloc[:, ::-1].rename(columns=str.title).to_csv("new.csv", index=False)
    rmse = np.sqrt(np.mean((load("numbers.agd").predict(boxes) - boxes.area) ** 2))
    scores = {"rmse": pytest.approx(rmse), "baseline_rmse": pytest.approx(boxes.area.std(ddof=0))}
    report = agd("evaluate", "numbers.agd", "new.csv", "--json").report
    assert report == {
        "task": "regression",
        **scores,
        "targets": {"area": scores},
        "rows": 150,
        "dropped_rows": 0,
        "backend": "cpu",
    }
    assert f"RMSE {rmse:.5g} on 150 rows" in agd("evaluate", "numbers.agd", "new.csv").out
    assert "has no column 'area'" in agd("evaluate", "numbers.agd", "classes.csv").mistake


def test_classification_scores(agd, boxes):
    agd("train", "classes.csv", "--hidden", 4)
    right = load("classes.agd").predict(boxes) == boxes["shape"]

    def evaluate(labels):
        boxes.assign(shape=labels).to_csv("new.csv", index=False)
        return agd("evaluate", "classes.agd", "new.csv", "--json")

    report = evaluate(boxes["shape"]).report
    assert report["accuracy"] == right.mean()
    assert report["baseline_accuracy"] == boxes["shape"].value_counts(normalize=True).max()
    assert evaluate(boxes["shape"].str.upper() + ".").report == report
    unseen = evaluate(["round"] * 50 + boxes["shape"][50:].tolist())
    assert unseen.report["accuracy"] == right[50:].sum() / 150
    assert "never saw count as wrong: 'round'" in unseen.err
    assert "none of '1' is one of the model's classes" in evaluate(1).mistake


@pytest.mark.parametrize(
    ("rmse", "shown"), [(0.0123456, "0.012346"), (99999.7, "100000"), (112014.0, "112010"), (3e20, "3e+20")]
)
def test_errors_read_as_plain_numbers(rmse, shown):
    scored = {"task": "regression", "targets": {"price": {"rmse": rmse, "baseline_rmse": 365060.0}}}
    assert describe(scored, "9 rows") == [f"RMSE {shown} on 9 rows (predicting the mean: 365060)"]
