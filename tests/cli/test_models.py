import sys
from pathlib import Path

import numpy as np
import pytest

from agd import Huber, MLPClassifier, MLPRegressor, load, mlp
from agd.cli.report.model_summary import describe_layers
from agd.data.encoding.encoding import Encoding
from tests.model.blends import model_of
from tests.model.compiled import Compiled, needs_compiler

SMALL = ("--hidden", 4, "-o", "model")


def test_info_describes_a_model(agd, boxes):
    boxes.to_csv("all.csv", index=False)
    agd("train", "all.csv", "--target", "area", "--loss", "huber", *SMALL)
    report, model = agd("info", "model", "--json").report, load("model")
    assert (report["task"], report["targets"]) == ("regression", ["area"])
    assert (report["features"], report["loss"]) == (["width", "height", "shape"], "huber")
    assert (report["C"], report["weights"]) == (model.C, 25 * len(report["networks"]))
    assert model.loss == Huber()
    assert "'shape': encoded as 2 categories" in agd("info", "model").out
    assert "all.csv is not an agd model" in agd("info", "all.csv").mistake


def test_a_fit_goes_on_from_a_model_with_its_encoding(agd, boxes):
    agd("train", "classes.csv", *SMALL)
    more = boxes[boxes.width > 3].iloc[:, ::-1]
    more.to_csv("more.csv", index=False)
    assert (
        agd("train", "more.csv", "--init", "model", "--target", "shape", "--json").report["accuracy"] > 0.85
    )
    first, second = load("model"), load("more.agd")
    assert (second.net, second._encoding.columns) == (first.net, first._encoding.columns)
    np.testing.assert_array_equal(second._encoding.inputs.mean, first._encoding.inputs.mean)
    more.replace("tall", "round").to_csv("other.csv", index=False)
    for arguments, message in [
        ("other.csv", "holds 'round', but the classes are 'flat', 'tall'"),
        ("numbers.csv", "has no column 'shape'"),
        ("more.csv --target width", "--target differs from how model was trained"),
        ("more.csv --drop width", "--drop differs"),
        ("more.csv --categorical width", "--categorical differs"),
    ]:
        assert message in agd("train", *arguments.split(), "--init", "model").mistake


@pytest.mark.parametrize("activation", ["gelu", "softplus"])
def test_a_model_keeps_its_activation_through_the_command(agd, boxes, whole_fits, activation):
    X = boxes[["width", "height"]]
    regressor = MLPRegressor(8, activation, C=1e6, max_iter=50, random_state=0).fit(X, boxes.area)
    regressor.model_.save("model")
    X.to_csv("rows.csv", index=False)
    assert f"8 {activation}" in agd("info", "model").out
    predictions = np.array(agd("predict", "model", "rows.csv").predictions, float)
    np.testing.assert_allclose(predictions, regressor.predict(X), rtol=1e-5)
    report = agd("train", "numbers.csv", "--init", "model", "-o", "more", "--json").report
    assert report["rmse"] < 0.05 * report["baseline_rmse"]
    assert load("more").net.layers[0].activation == activation


def test_a_checkpoint_resumes_only_its_own_fit(agd, boxes):
    saved = []
    for _ in range(2):
        assert agd("train", "numbers.csv", *SMALL, "--checkpoint", "fit").status == 0
        saved.append(Path("model").read_bytes())
    assert saved[0] == saved[1]
    status, _, err = agd("train", "classes.csv", *SMALL, "--checkpoint", "fit")
    assert (status, err.splitlines()[-1].startswith("agd: error: fit")) == (1, True)


def test_export(agd, boxes):
    onnxruntime = pytest.importorskip("onnxruntime")
    agd("train", "numbers.csv", *SMALL)
    assert "as ONNX to model.cpp" in agd("export", "model", "-o", "model.cpp").err
    assert agd("export", "model", "-o", "model.onnx").status == 0
    session, X = onnxruntime.InferenceSession("model.onnx"), boxes[["width", "height"]].to_numpy()
    [given] = session.get_inputs()
    predicted = session.run(
        None, {given.name: X.astype(np.float32 if "float" in given.type else np.float64)}
    )[0]
    np.testing.assert_allclose(predicted.ravel(), load("model").predict(X), atol=0.05)
    assert "would overwrite" in agd("export", "model", "-o", "model").mistake


@needs_compiler
def test_export_to_c(agd, boxes):
    agd("train", "numbers.csv", *SMALL)
    assert "as C to area.c" in agd("export", "model", "-o", "area.c").err
    X = boxes[["width", "height"]].to_numpy()
    found = Compiled(Path("area.c").resolve(), outputs=1).predict(X)
    np.testing.assert_allclose(found[:, 0], load("model").predict(X), atol=1e-3)


@pytest.mark.parametrize(("data", "shown"), [("numbers.csv", "RMSE"), ("classes.csv", "tall")])
def test_plot(agd, boxes, whole_fits, data, shown):
    assert agd("train", data, "--hidden", 0, "--plot", "fit.svg").status == 0
    assert shown in Path("fit.svg").read_text()


def test_a_missing_matplotlib_is_found_before_training(agd, boxes, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert 'pip install ".[plot]"' in agd("train", "numbers.csv", "--plot", "fit.png").mistake


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(("kind", "target"), [(MLPRegressor, "area"), (MLPClassifier, "shape")])
def test_every_command_takes_an_estimators_average(agd, boxes, whole_fits, kind, target, named):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = boxes[["width", "height"]], boxes[target]
    given = X if named else X.to_numpy()
    estimator = kind(3, "tanh", C=1e3, n_networks=3, max_iter=10, random_state=0).fit(given, y)
    estimator.save("model")
    expected = estimator.predict(given)
    boxes[[target, "height", "width"] if named else [*X, target]].to_csv("new.csv", index=False)

    assert agd("predict", "model", "new.csv").predictions == list(map(str, expected))
    report = agd("evaluate", "model", "new.csv", "--json").report
    assert len(agd("info", "model", "--json").report["networks"]) == 3
    assert "the average of 3 × (2 → 3 tanh" in agd("info", "model").out
    assert agd("export", "model", "-o", "model.onnx").status == 0
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"X": X.to_numpy()})[0]
    if kind is MLPRegressor:
        assert report["rmse"] == pytest.approx(np.sqrt(np.mean((expected - y) ** 2)))
        np.testing.assert_allclose(exported, expected, atol=0.05)
    else:
        assert report["accuracy"] == np.mean(expected == y)
        assert exported.tolist() == expected.tolist()


def test_the_target_of_an_estimator_is_the_one_other_column(agd, boxes, whole_fits):
    MLPRegressor((), C=1e3).fit(boxes[["width", "height"]], boxes.area).save("model")
    boxes.to_csv("all.csv", index=False)
    assert "besides the features, but it has 'area', 'shape'" in agd("evaluate", "model", "all.csv").mistake
    assert "The target is taken from 'area'" in agd("evaluate", "model", "numbers.csv").err
    assert agd("train", "all.csv", "--init", "model", "--target", "area").status == 0
    assert "but it has 'width'" in agd("train", "all.csv", "--init", "model", "--target", "width").mistake


def test_what_cannot_be_exported_is_one_line(agd, boxes, monkeypatch):
    boxes.assign(made=np.datetime64("2020-01-01") + np.arange(len(boxes)) % 9).to_csv("all.csv", index=False)
    agd("train", "all.csv", "--target", "area", *SMALL)
    for output in ("model.onnx", "model.c"):
        assert "cannot export the dates in 'made'" in agd("export", "model", "-o", output).mistake
    agd("train", "numbers.csv", *SMALL)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert 'pip install ".[onnx]"' in agd("export", "model", "-o", "model.onnx").mistake
    assert not Path("model.onnx").exists()


def test_init_refuses_to_drop_a_list_of_its_columns(agd):
    Path("table.csv").write_text(
        "a,b,c,y\n" + "".join(f"{n % 3},{n % 5},{n % 7},{n / 2}\n" for n in range(20))
    )
    assert agd("train", "table.csv", "--hidden", 0, "-o", "old").status == 0
    assert "--drop differs" in agd("train", "table.csv", "--init", "old", "--drop", "a,b").mistake


def test_many_missing_values_do_not_hide_a_new_category(agd):
    header = ",".join(f"x{n}" for n in range(12)) + ",colour,y\n"
    rows = (f"{n % 5}," * 12 + f"{('red', 'blue')[n % 2]},{n / 2}\n" for n in range(20))
    Path("table.csv").write_text(header + "".join(rows))
    Path("new.csv").write_text(header + "1," * 12 + "red,1\n" + "," * 12 + "mauve,1\n")
    assert agd("train", "table.csv", "--hidden", 0, "-o", "model").status == 0
    assert "mauve" in agd("predict", "model", "new.csv").err


def test_a_blend_is_described_by_its_shares():
    linear, deep = mlp([2, 1]), mlp([2, 3, 1], "tanh")
    members = [(net, net.init(0), weight) for net, weight in [(linear, 0.2), (deep, 1.0), (deep, 0.8)]]
    described = describe_layers(model_of(members, Encoding(flat=True)))
    assert described == "a blend of 2 × (2 → 3 tanh → 1) at 90%; 2 → linear → 1 at 10%"
