from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agd import load, mlp, train


@pytest.fixture
def expected(agd, boxes):
    agd("train", "numbers.csv", "--hidden", 4, "-o", "model")
    return agd("predict", "model", "numbers.csv").predictions


def test_one_line_for_each_row_with_every_digit(agd, boxes, expected):
    assert [float(line) for line in expected] == load("model").predict(boxes).tolist()
    assert agd("predict", "model", "numbers.csv", "-o", "out").out == ""
    assert Path("out").read_text().splitlines() == ["prediction", *expected]


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda table: table.iloc[:, ::-1], {}),
        (lambda table: table.rename(columns=str.upper), {}),
        (lambda table: table[["height", "width"]], {"sep": ";", "decimal": ","}),
        (lambda table: table.assign(area=None), {}),
        (lambda table: table.assign(area="?", note=["a, b", None] * 75), {"index": True}),
        (lambda table: table[["width", "height", "area"]], {"header": False}),
        (lambda table: table[["width", "height"]], {"header": False, "sep": " "}),
    ],
)
def test_columns_are_found_however_they_come(agd, boxes, expected, change, options):
    change(boxes).to_csv("new.csv", **{"index": False, **options})
    assert agd("predict", "model", "new.csv").predictions == expected


def test_names_that_are_numbers_are_still_a_header(agd, boxes):
    table = pd.DataFrame({"Shape": boxes["shape"], "1": boxes.width, "2": boxes.height, "3": boxes.area})
    table.to_csv("data.csv", index=False)
    table[["3", "1", "2"]].to_csv("new.csv", index=False)
    agd("train", "data.csv", "--target", "shape", "--hidden", 4, "-o", "model")
    predictions = agd("predict", "model", "new.csv").predictions
    assert predictions == agd("predict", "model", "data.csv").predictions
    assert np.mean(predictions == boxes["shape"]) > 0.9


def test_without_a_header_the_target_keeps_its_position(agd, boxes):
    boxes[["shape", "width", "height"]].to_csv("data.csv", index=False, header=False)
    boxes[["width", "height"]].to_csv("new.csv", index=False)
    agd("train", "data.csv", "--target", 1, "--hidden", 4, "-o", "model")
    ran = agd("predict", "model", "new.csv")
    assert ran.predictions == agd("predict", "model", "data.csv").predictions
    assert "matched by position" in ran.err


def test_a_label_that_looks_like_a_formula_stays_text(agd):
    Path("data.csv").write_text("x,y\n" + "0,=1+1\n1,plain\n" * 10)
    agd("train", "data.csv", "--hidden", 0)
    assert agd("predict", "data.agd", "data.csv", "--raw").predictions[:2] == ["=1+1", "plain"]
    assert agd("predict", "data.agd", "data.csv").predictions[:2] == ["'=1+1", "plain"]


def test_a_model_from_the_library_with_two_outputs(agd):
    X = np.random.default_rng(0).normal(size=(20, 2))
    train(mlp([2, 2]), X, X * [2, 3], C=np.inf).save("model")
    np.savetxt("data.txt", np.column_stack([X, X * [2, 3]]))
    assert agd("predict", "model", "data.txt", "-o", "out.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("out.csv"), X * [2, 3], atol=1e-5)
    scores = agd("evaluate", "model", "data.txt", "--json").report["targets"]
    assert [each["baseline_rmse"] for each in scores.values()] == pytest.approx(X.std(axis=0) * [2, 3])


def test_mistakes_are_one_line_and_leave_the_output_alone(agd, boxes, expected):
    Path("out").write_text("earlier")
    Path("cut").write_bytes(Path("model").read_bytes()[:-1])
    Path("stray.csv").write_text("width,height\n1,2\n3,tall\n")
    Path("wide.csv").write_text("4,3,2,1\n")
    boxes.drop(columns="height").to_csv("short.csv", index=False)
    for model, data, message in [
        ("model", "short.csv", "short.csv has no column 'height'"),
        ("model", "stray.csv", "stray.csv, line 3, column 'height'"),
        ("model", "wide.csv", "has 4 columns, but the model expects 3, with the target, or 2 without it"),
        ("cut", "numbers.csv", "cut is cut short"),
        ("numbers.csv", "model", "numbers.csv is not an agd model"),
        ("absent", "numbers.csv", "absent: No such file"),
    ]:
        assert message in agd("predict", model, data, "-o", "out").mistake
    assert Path("out").read_text() == "earlier"
    assert "would overwrite" in agd("predict", "model", "numbers.csv", "-o", "model").mistake


def test_intervals_of_a_fit_by_the_evidence(agd, boxes, whole_fits):
    boxes[["width", "height", "area"]][:20].to_csv("few.csv", index=False)
    trained = agd("train", "few.csv", "-o", "model")
    assert "on 20 rows, left out one at a time" in trained.out
    agd("predict", "model", "numbers.csv", "--interval", 0.9, "-o", "out")
    found = pd.read_csv("out")
    assert list(found) == ["prediction", "area_lower", "area_upper"]
    np.testing.assert_allclose(found.to_numpy().T[1:], load("model").predict_interval(boxes, 0.9))
    percentage = agd("predict", "model", "numbers.csv", "--interval", 95)
    assert "such as 0.95" in percentage.mistake
    assert percentage.status == 2


def test_intervals_need_a_model_that_has_them(agd, boxes):
    train(mlp([2, 1]), boxes[["width", "height"]].to_numpy(), boxes.area, C=1.0, max_iter=1).save("plain")
    assert "refit it with" in agd("predict", "plain", "numbers.csv", "--interval", 0.9).mistake
    agd("train", "classes.csv", "--hidden", 0, "-o", "classes")
    assert "fit to classes" in agd("predict", "classes", "classes.csv", "--interval", 0.9).mistake
