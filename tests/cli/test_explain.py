from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance

from agd import MLPClassifier, MLPRegressor

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "noise": RANDOM.normal(size=200),
        "town": RANDOM.choice(["Oslo", "Bonn", "Lyon"], 200),
        "note": [f"visit {row}" for row in range(200)],
        "$size$": np.where(np.arange(200) % 9, RANDOM.normal(size=200), np.nan),
    }
)
PRICE = 3 * TABLE["$size$"].fillna(0) + 2 * (TABLE.town == "Oslo") + 0.3 * RANDOM.normal(size=200)


@pytest.mark.usefixtures("whole_fits")
@pytest.mark.parametrize(
    ("kind", "y", "scoring", "key"),
    [(MLPRegressor, PRICE, "r2", "r2"), (MLPClassifier, PRICE > 1, "neg_log_loss", "log_loss")],
)
def test_the_importances_are_scikit_learns_for_the_files_columns(agd, kind, y, scoring, key):
    model = kind((), C=100.0).fit(TABLE, y)
    model.save("model.agd")
    TABLE.assign(price=y).iloc[:, ::-1].to_csv("rows.csv", index=False)
    report = agd("explain", "model.agd", "rows.csv", "--json").report
    expected = permutation_importance(model, TABLE, y, scoring=scoring, random_state=0)
    found = [report["columns"][name] for name in TABLE]
    assert [each["importance"] for each in found] == pytest.approx(expected.importances_mean, abs=1e-5)
    assert [each["std"] for each in found] == pytest.approx(expected.importances_std, abs=1e-5)
    assert list(report["columns"])[:2] == ["$size$", "town"]
    assert (report["rows"], report[key] > 0) == (200, True)


@pytest.fixture
def model(agd):
    TABLE.assign(grade=np.where(PRICE > 1, "high", "low")).to_csv("rows.csv", index=False)
    assert agd("train", "rows.csv", "--hidden", 0, "-o", "model.agd").status == 0
    return "model.agd"


def test_the_lines_and_the_picture(agd, model):
    heading, first, *others = agd("explain", model, "rows.csv", "--plot", "bars.svg").out.splitlines()
    assert "on 200 rows. Rise in log-loss" in heading
    assert (first.split()[-1], len(others)) == ("'$size$'", 3)
    assert "<!-- $size$ -->" in Path("bars.svg").read_text(encoding="utf-8")


def test_unseen_classes_are_left_out_and_many_rows_are_sampled(agd, model, monkeypatch):
    monkeypatch.setattr("agd.cli.commands.explain.MOST_ROWS", 50)
    TABLE.assign(grade=["high", "low", "low", "odd"] * 50).to_csv("new.csv", index=False)
    ran = agd("explain", model, "new.csv", "--json")
    assert "left out: 'odd'" in ran.err
    assert "Using 50 of the 150 rows" in ran.err
    assert ran.report["rows"] == 50


def test_arrays_with_two_targets(agd):
    X = RANDOM.normal(size=(100, 3))
    np.save("rows.npy", np.column_stack([X, 1e6 * X[:, 2], X[:, 0] + X[:, 2]]))
    agd("train", "rows.npy", "--target", "4,5", "--hidden", 0, "-o", "model.agd")
    columns = agd("explain", "model.agd", "rows.npy", "--json").report["columns"]
    assert list(columns) == ["column 3", "column 1", "column 2"]


def test_mistakes(agd, model, monkeypatch):
    TABLE.to_csv("unlabelled.csv", index=False)
    assert "no column 'grade'" in agd("explain", model, "unlabelled.csv").mistake
    TABLE.assign(grade="odd").to_csv("odd.csv", index=False)
    assert "0 rows that the model can score" in agd("explain", model, "odd.csv").mistake
    assert "would overwrite" in agd("explain", model, "rows.csv", "--plot", "rows.csv").mistake
    images = Path(__file__).parents[1] / "model/files/images-v1.agd"
    assert "a model of images" in agd("explain", images, "rows.csv").mistake
    monkeypatch.setattr("agd.cli.commands.explain.MOST_COLUMNS", 3)
    assert "the limit of explain is 3" in agd("explain", model, "rows.csv").mistake


def test_a_constant_target_is_refused(agd, boxes):
    agd("train", "numbers.csv", "--hidden", 0, "-o", "model")
    boxes.assign(area=1.0).to_csv("constant.csv", index=False)
    assert "the same in every row" in agd("explain", "model", "constant.csv").mistake
