"""Exported files give the model's predictions under onnxruntime."""

import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import agd
from agd.data.encoding.encoding import Columns, Encoding
from agd.data.encoding.features import Categories, Constant, Date, Features, Number, Unused
from agd.data.encoding.scaling import Scaling
from agd.model.export import onnx_model
from agd.nn import probabilities
from agd.nn.layers import Rescale
from agd_kernels.activations import ACTIVATIONS
from tests.fits import prepare
from tests.model.blends import KINDS, TABLE, TOWNS, blend, model_of, table_model, table_rows
from tests.nn.cases import LARGE_IMAGES, SMALL, SMALL_IMAGES, assert_close, images
from tests.nn.test_activations import EVERY_SIZE, EXACT

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
CASES = {
    **SMALL,
    **SMALL_IMAGES,
    **LARGE_IMAGES,
    # onnxruntime would fold a factor next to a product into it, in float32.
    "factor-before-a-product": images((3, 2, 4), [Rescale(1 / 255, 0.0), agd.Conv(2, 1)], 3),
    "dense-on-images": images((3, 2, 2), [Rescale(1 / 255, 0.0), agd.Dense(2, "silu")], 3),
}


class Runtime:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.names = [output.name for output in self.session.get_outputs()]
        notes = self.session.get_modelmeta().custom_metadata_map
        self.notes = {name: json.loads(text) for name, text in notes.items()}

    def __call__(self, X=None, texts=()):
        inputs = {name: np.array(cells, object) for name, cells in dict(texts).items()}
        results = self.session.run(None, inputs if X is None else inputs | {"X": X})
        return results[0] if len(results) == 1 else results


@pytest.fixture
def exported(tmp_path, capfd):
    def export(members, encoding, loss="squared"):
        model_of(members, encoding, loss).export(tmp_path / "model.onnx")
        return Runtime(tmp_path / "model.onnx")

    yield export
    assert "onnxruntime" not in capfd.readouterr().err


def three_networks(inputs, outputs, dtype):
    hidden = {"tanh": [7, 5], "silu": [9], "identity": []}
    nets = [agd.mlp([inputs, *widths, outputs], activation) for activation, widths in hidden.items()]
    return [(net, net.init(seed).astype(dtype)) for seed, net in enumerate(nets)]


def outputs_of(members, X):
    return [net.forward(theta.astype(float), X.astype(float), backend="array") for net, theta, *_ in members]


@both_dtypes
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_layer_on_any_number_of_rows(exported, case, dtype):
    members, X = [(case.net, case.theta.astype(dtype))], case.X.reshape(-1, *case.net.input_shape)
    run, (expected,) = exported(members, Encoding(flat=False)), outputs_of(members, X)
    assert run.names == ["prediction"]
    assert run(X.astype(dtype)).dtype == dtype
    assert_close(run(X.astype(dtype)), expected, dtype)
    assert_close(run(X[:1].astype(dtype)), expected[:1], dtype)
    assert run(X[:0].astype(dtype)).shape == (0, case.net.outputs)


@both_dtypes
@pytest.mark.parametrize("unit", [1e-60, 1.0, 1e60])
@pytest.mark.parametrize(("flat", "outputs"), [(True, 1), (False, 1), (False, 3)])
def test_values_are_scaled_averaged_and_unscaled(exported, flat, outputs, unit, dtype):
    inputs = Scaling(np.array([1e9, 5.0, -3e-80]), np.array([1.0, 0.0, 1e-80]))
    targets = Scaling(unit * np.array([30.0, 7.0, 0.0])[:outputs], unit * np.array([2.0, 0, 1])[:outputs])
    X = np.random.default_rng(0).normal(size=(40, 3)) * [1, 1, 1e-80] + inputs.mean
    members, encoding = three_networks(3, outputs, dtype), Encoding(flat, None, inputs, targets)
    found = exported(members, encoding)(X)
    assert found.dtype == np.float64
    assert_close(found, encoding.decode(np.mean(outputs_of(members, inputs.apply(X)), axis=0)), dtype)


@both_dtypes
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_at_every_size(exported, activation, dtype):
    run = exported([(agd.Network(1, [agd.Dense(1, activation)]), np.array([1, 0], dtype))], Encoding(True))
    z, eps = EVERY_SIZE.astype(dtype), np.finfo(dtype).eps
    expected, _ = EXACT[activation](z.astype(float))
    # onnxruntime's own Sigmoid and Erf are accurate only beside 1.
    np.testing.assert_allclose(run(z[:, None]), expected, rtol=4 * eps, atol=4 * eps)


@both_dtypes
@pytest.mark.parametrize("activation", ["silu", "gelu", "softplus"])
def test_smooth_rectifiers_far_from_zero(exported, activation, dtype):
    run = exported([(agd.Network(1, [agd.Dense(1, activation)]), np.array([1, 0], dtype))], Encoding(True))
    assert run(np.array([[-1e4], [1e4]], dtype)).tolist() == [0, 1e4]


@both_dtypes
def test_softplus_keeps_its_lower_tail(exported, dtype):
    run = exported([(agd.Network(1, [agd.Dense(1, "softplus")]), np.array([1, 0], dtype))], Encoding(True))
    z = np.linspace(-60, 0, 121, dtype=dtype)
    np.testing.assert_allclose(run(z[:, None]), np.logaddexp(z, 0, dtype=float), rtol=4 * np.finfo(dtype).eps)


def test_one_tiny_input_keeps_its_mean(exported):
    encoding = Encoding(True, inputs=Scaling(np.array([3e-60]), np.array([1e-60])))
    run = exported([(agd.mlp([1, 1]), np.array([1.0, 0]))], encoding)
    assert_close(run(np.array([[2e-60], [5e-60]])), [-1, 2])


@both_dtypes
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("loss", ["cross_entropy", "squared", agd.Huber(2)])
def test_probabilities_are_averaged(exported, loss, count, dtype):
    members, X = three_networks(3, 5, dtype)[:count], 2 * np.random.default_rng(0).normal(size=(200, 3))
    shares = probabilities.softmax if loss == "cross_entropy" else probabilities.nearest_distribution
    expected = np.mean([shares(z) for z in outputs_of(members, X)], axis=0)
    run = exported(members, Encoding(True, np.arange(5)), loss)
    labels, found = run(X.astype(dtype))
    assert run.names == ["prediction", "probabilities"]
    assert_close(found, expected, dtype)
    np.testing.assert_array_equal(labels, expected.argmax(axis=1))
    assert [each.shape for each in run(X[:0].astype(dtype))] == [(0,), (0, 5)]


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize(
    "classes",
    [
        np.array(["007", "née 猫"]),
        np.array(["", "yes"], object),
        np.array([False, True]),
        np.array([-1.0, 1.0]),
        np.array([3, 200], np.uint8),
        np.array([-5, 2**60 + 1]),
    ],
    ids=str,
)
def test_labels_keep_their_kind(exported, classes, flat):
    X = np.array([[-2.0], [1], [3]])
    run = exported([(agd.mlp([1, 2]), np.array([-1.0, 1, 0, 0]))], Encoding(flat, classes), "cross_entropy")
    labels, expected = run(X)[0], classes[[0, 1, 1] if flat else [[0], [1], [1]],]
    assert labels.tolist() == expected.tolist()
    assert labels.dtype == (object if classes.dtype.kind == "U" else classes.dtype)
    assert run.notes == {"classes": classes.tolist()}


@pytest.mark.parametrize("flagged", [False, True])
def test_a_tables_missing_values_are_imputed(exported, flagged):
    columns = (Unused("id", "an identifier"), Number("größe", flagged), Constant("plant"), Number("age"))
    features, keep = Features(columns, named=True), [0, 1, 2, 3] if flagged else [0, 2, 3]
    scaling = Scaling(np.array([1e9, 0.2, 4, 30])[keep], np.array([2, 0.4, 0, 10])[keep])
    header = Columns(("y", "id", "größe", "plant", "age"), (1, 2, 3, 4), (0,))
    encoding = Encoding(True, None, scaling, None, header, features)
    frame = pd.DataFrame(
        {"größe": [1e9 + 1, np.nan, 1e9], "plant": [4, np.inf, np.nan], "age": [9, 5, np.nan]}
    )
    members = three_networks(len(keep), 1, np.float32)[:1]
    run, rows = exported(members, encoding), encoding.select(frame, members[0][0].input_shape)[:, ...]
    assert run.notes == {"columns": ["größe", "plant", "age"], "targets": ["y"]}
    assert_close(run(frame.to_numpy()), outputs_of(members, scaling.apply(rows))[0][:, 0], np.float32)


@both_dtypes
@pytest.mark.parametrize("loss", [None, "cross_entropy", "squared"])
def test_a_blend_of_weights_embeddings_and_temperatures(exported, loss, dtype):
    parts = blend(3, 4, dtype), Encoding(False, loss and np.arange(4)), loss or "squared"
    X = (2 * np.random.default_rng(0).normal(size=(100, 3))).astype(dtype)
    model, found = model_of(*parts), exported(*parts)(X)
    assert_close(found[1] if loss else found, model.predict_proba(X) if loss else model.predict(X), dtype)


def test_each_category_column_is_a_string_input(exported):
    model, frame = table_model(), table_rows()
    run, numbers = exported(model._members, model._encoding), ["size", "plant", "age"]
    assert run.notes == {
        "columns": numbers,
        "categories": {"town": list(TOWNS), "kind": list(KINDS)},
        "targets": ["price"],
    }
    assert_close(run(frame[numbers].to_numpy(), frame[["town", "kind"]]), model.predict(frame))
    assert run(np.empty((0, 3)), {"town": [], "kind": []}).shape == (0,)


def test_categories_are_read_in_their_usual_spellings(exported):
    model = table_model((TABLE[0], TABLE[4]), marks=("unknown",))
    frame = pd.DataFrame(
        {
            "town": ["KÖLN", "new york", "Oslo", "NA", "nan", "<NA>", "Unknown", "None"],
            "kind": ["1.0", "2", "A", "a", "NA", "b", "unknown", "1"],
        }
    )
    assert_close(exported(model._members, model._encoding)(None, frame), model.predict(frame))


def test_a_category_column_may_have_any_name(exported):
    names = {
        "X": "X__",
        "X_": "X_",
        "prediction": "prediction_",
        "_constant_0": "_constant_0",
        "猫 /": "猫 /",
    }
    model = table_model((Number("age"), *(Categories(name, KINDS) for name in names)))
    frame = pd.DataFrame(np.random.default_rng(0).choice(KINDS, (9, len(names))), columns=list(names))
    found = exported(model._members, model._encoding)(np.ones((9, 1)), frame.rename(columns=names))
    assert_close(found, model.predict(frame.assign(age=1.0)))


def test_weights_may_be_in_any_library(exported, backend):
    case = SMALL["tanh"]
    run = exported([(case.net, backend.asarray(case.theta))], Encoding(flat=False))
    assert_close(run(case.X), case.net.forward(case.theta, case.X, backend="array"))


def test_a_trained_model(exported):
    X = np.random.default_rng(0).normal(size=(90, 2))
    y = np.array(["low", "middle", "high"])[np.digitize(X.sum(axis=1), [-1, 1])]
    model = agd.train(agd.mlp([2, 5, 3]), X, y, loss="cross_entropy", C=100.0, tol=1e-2)
    labels, shares = exported(model._members, model._encoding, model.loss)(X)
    assert labels.tolist() == model.predict(X).tolist()
    assert_close(shares, model.predict_proba(X))


@pytest.mark.parametrize("classify", [False, True])
def test_a_model_fit_to_a_frame_with_missing_values(exported, classify):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(200, 3)) + np.array([1e9, 0, 5]), columns=["a", "b", "c"])
    y = np.where(frame.b > 0, "up", "down") if classify else frame[["a", "c"]].to_numpy(copy=True)
    frame = frame.assign(b=frame.b.mask(frame.index < 30), c=frame.c.mask(frame.index == 50), d=7.0)
    model = prepare(frame, y, classify, hidden=["6"]).run(C=100.0, tol=1e-2).model
    assert model.net.inputs == 5
    found = exported(model._members, model._encoding, model.loss)(frame.to_numpy())
    if classify:
        assert found[0].tolist() == model.predict(frame).tolist()
        assert_close(found[1], model.predict_proba(frame), np.float32)
    else:
        np.testing.assert_allclose(found, model.predict(frame), rtol=0, atol=1e-5)


PLAIN = Encoding(True)
DATED = Features((Number("age"), Date("sold")), named=True)


def fail_to_sync(descriptor):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("encoding", "change", "error", "message"),
    [
        (replace(PLAIN, features=DATED), None, ValueError, "cannot export the dates in 'sold' to ONNX"),
        (
            PLAIN,
            (onnx_model, "MOST_WEIGHT_BYTES", 100),
            ValueError,
            "bytes of weights to ONNX; the limit is 100",
        ),
        (PLAIN, (os, "fsync", fail_to_sync), OSError, r"No space.*model\.onnx"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_old_file(
    tmp_path, monkeypatch, encoding, change, error, message
):
    path = tmp_path / "model.onnx"
    path.write_text("old")
    if change:
        monkeypatch.setattr(*change)
    with pytest.raises(error, match=message):
        model_of(three_networks(4, 1, np.float32), encoding).export(path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]
