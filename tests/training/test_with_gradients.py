"""Whole fits on gradients, on the routes that hold rows out or are given a C."""

from itertools import count

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import agd
from tests.fits import prepare

NET = agd.mlp([2, 10, 1])


def wave(rows, seed=0):
    """Return X in units far apart, y and its gradients."""
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1]
    G = np.column_stack([3 * np.cos(3 * X[:, 0]) * X[:, 1], np.sin(3 * X[:, 0])])
    return X * [1000, 0.01] + [5e4, 0], 70 * y, 70 * G / [1000, 0.01]


def unit_wave(rows, seed=0):
    X, y, G = wave(rows, seed)
    return (X - [5e4, 0]) / [1000, 0.01], y / 70, G * [1000, 0.01] / 70


def error(model, make=wave):
    X, y, _ = make(300, seed=1)
    return np.sqrt(np.mean((np.asarray(model.predict(X)) - y) ** 2)) / y.std()


@pytest.mark.parametrize(("method", "iterations"), [("lbfgs", 600), ("lm", 60), ("gauss-newton", 60)])
def test_gradients_cut_the_error_with_each_method(method, iterations):
    X, y, G = unit_wave(20)
    options = {"C": 1e6, "method": method, "max_iter": iterations}
    with_them, without = (agd.train(NET, X, y, gradients=given, **options) for given in (G, None))
    assert error(with_them, unit_wave) < 0.5 * error(without, unit_wave)


def test_adam_learns_from_gradients_alone(backend):
    X = np.zeros((64, 2), np.float32)
    G = np.tile(np.float32([0.5, -0.25]), (64, 1))
    options = {"method": agd.Adam(32), "max_iter": 40, "C": 1e6, "backend": backend.kernels}
    model = agd.train(agd.mlp([2, 1]), backend.asarray(X), X[:, 0], gradients=G, **options)
    assert backend.numpy(model.theta) == pytest.approx([0.5, -0.25, 0], abs=0.05)


def test_a_row_of_weight_0_is_absent_and_one_of_2_is_doubled():
    X, y, G = unit_wave(12)
    weights, rows = np.array([0, 2, *[1] * 10]), [1, *range(1, 12)]
    G[0] = 1e3
    weighted = agd.train(NET, X, y, gradients=G, sample_weight=weights, C=100, max_iter=10)
    repeated = agd.train(NET, X[rows], y[rows], gradients=G[rows], C=100, max_iter=10)
    np.testing.assert_allclose(weighted.theta, repeated.theta, atol=1e-8)


def test_held_out_rows_neither_lend_their_gradients_nor_are_scored_on_them():
    X, y, G = wave(40)
    prepared = prepare(X, y, False, gradients=G, validation=0.25, hidden=["6"])
    [fold] = prepared.dataset.folds
    G[fold.held_out.rows_of(prepared.dataset.source.block)] *= -50
    other = prepare(X, y, False, gradients=G, validation=0.25, hidden=["6"])
    first, second = (each.run(C=1e4, max_iter=20).model for each in (prepared, other))
    assert first.path == second.path


@pytest.mark.parametrize(("noise", "factor"), [(0, 2.0), (0.5, 0.1)])
def test_held_out_values_choose_whether_gradients_are_trusted(tmp_path, noise, factor):
    X, y, G = wave(60)
    G *= 1 + noise * np.random.default_rng(0).normal(size=G.shape)
    regressor = agd.MLPRegressor((10,), "tanh", random_state=0, max_iter=200)
    regressor.fit(X, y, validation=0.25, gradients=G).save(tmp_path / "model.agd")
    assert regressor.model_._settings[0].gradient_factor == factor
    assert error(regressor) < 0.1

    # A warm start weighs them as before.
    again = agd.load(tmp_path / "model.agd").set_params(warm_start=True).fit(X, y, gradients=G)
    assert again.model_.result.fun == pytest.approx(regressor.model_.result.fun, rel=0.5)


def test_a_frame_has_an_entry_for_each_column_in_its_own_order():
    X, y, G = wave(30)
    frame = pd.DataFrame({"kind": list("ab") * 15, "fixed": 1.0, "a": X[:, 0], "b": X[:, 1]})
    entries = np.column_stack([np.full(30, np.nan), np.ones(30), G])
    first = prepare(frame, y, False, gradients=entries, hidden=[])
    init = first.run(C=1.0, max_iter=1).model
    backwards = prepare(frame.iloc[:, ::-1], y, False, gradients=entries[:, ::-1], init=init)
    expected = np.column_stack([np.full((30, 3), np.nan), G * X.std(axis=0) / y.std()])
    for prepared in (first, backwards):
        np.testing.assert_allclose(prepared.dataset.source.block.gradients[:, 0], expected)
    with pytest.raises(ValueError, match="entries for the column 'kind'"):
        prepare(frame, y, False, gradients=np.nan_to_num(entries))


def test_estimators_refuse_relu_and_classes():
    X, y, G = wave(20)
    with pytest.raises(ValueError, match="slope of 'relu' jumps"):
        agd.MLPRegressor(activation="relu").fit(X, y, gradients=G)
    with pytest.raises(ValueError, match="y holds classes"):
        agd.MLPClassifier().fit(X, y > 0, gradients=G)


def test_a_checkpoint_resumes_to_the_same_bits_and_knows_its_gradients(tmp_path):
    X, y, G = unit_wave(30)
    call = {"gradients": G, "max_iter": 15, "checkpoint": tmp_path / "fit.agdc"}
    calls = count()
    agd.train(NET, X, y, **call, callback=lambda _: next(calls) == 100)
    unbroken = agd.train(NET, X, y, gradients=G, max_iter=15)
    np.testing.assert_array_equal(agd.train(NET, X, y, **call).theta, unbroken.theta)
    for other in (2 * G, None):
        with pytest.raises(ValueError, match="gradients was"):
            agd.train(NET, X, y, **call | {"gradients": other})


def test_dask_gives_what_local_rows_do(monkeypatch):
    array = pytest.importorskip("dask.array")
    monkeypatch.setattr("agd.distributed.loading.JOINED_VALUES", 1)
    X, y, G = unit_wave(30)
    G[::4, 0] = np.nan
    theta, weights = NET.init(), 1 + X[:, 0] ** 2
    local = agd.objective(NET, X, y, gradients=G, sample_weight=weights, C=9)
    chunks = {"gradients": array.from_array(G, (7, 1)), "sample_weight": weights}
    spread = agd.objective(NET, array.from_array(X, (11, 2)), y, **chunks, C=9)
    np.testing.assert_allclose(spread.value_and_grad(theta)[1], local.value_and_grad(theta)[1])
    np.testing.assert_allclose(
        spread.gauss_newton_matrix(theta), local.gauss_newton_matrix(theta), atol=1e-12
    )

    X, y, G = wave(30)
    regressor = agd.MLPRegressor((4,), "tanh", C=100, max_iter=5, random_state=0)
    expected = regressor.fit(X, y, gradients=G).predict(X)
    found = regressor.fit(array.from_array(X, (11, 2)), y, gradients=G).predict(X)
    np.testing.assert_allclose(found, expected, atol=0.01)
    G[25, 1] = np.inf
    with pytest.raises(ValueError, match=r"infinity .* in row 25"):
        regressor.fit(array.from_array(X, (11, 2)), y, gradients=G)


@pytest.mark.parametrize("frame_of", [pd.DataFrame, lambda table: dd.from_pandas(table, npartitions=2)])
def test_a_frame_of_gradients_goes_by_its_names(frame_of):
    random = np.random.default_rng(0)
    rows, slopes = (pd.DataFrame(random.normal(size=(12, 2)), columns=["a", "b"]) for _ in range(2))
    net, y = agd.mlp([2, 3, 1]), random.normal(size=12)
    theta = net.init(like=rows.to_numpy())
    expected = agd.objective(net, rows.to_numpy(), y, gradients=slopes.to_numpy()).value(theta)
    X, swapped = frame_of(rows), frame_of(slopes[["b", "a"]])
    assert agd.objective(net, X, y, gradients=swapped).value(theta) == pytest.approx(expected)
    first, second = (
        agd.train(net, X, y, gradients=each, C=1e3, max_iter=3) for each in (frame_of(slopes), swapped)
    )
    np.testing.assert_allclose(first.theta, second.theta)
