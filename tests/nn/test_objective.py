"""Every backend's objective against the reference."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import agd
from tests.nn.cases import LARGE, SMALL, assert_close, case

ALL = SMALL | LARGE
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_dtypes
@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
def test_value_and_gradient(backend, case, dtype):
    expected_value, expected_gradient = case.reference().value_and_grad(case.theta)
    f, theta = case.astype(dtype).on(backend), backend.asarray(case.theta.astype(dtype))
    value, gradient = f.value_and_grad(theta)
    assert f.backend == backend.kernels
    assert type(value) is float
    assert (gradient.dtype, gradient.device) == (theta.dtype, theta.device)
    assert_close(value, expected_value, dtype)
    assert_close(backend.numpy(gradient), expected_gradient, dtype)
    assert f.value(theta) == value


@both_dtypes
@pytest.mark.parametrize("case", ALL.values(), ids=ALL)
def test_gauss_newton_product(backend, case, dtype):
    typed = case.astype(dtype)
    product = typed.on(backend).gauss_newton_product(backend.asarray(typed.theta), backend.asarray(typed.v))
    assert_close(backend.numpy(product), case.reference().gauss_newton_product(case.theta, case.v), dtype)


@both_dtypes
@pytest.mark.parametrize("name", [*SMALL, "many-rows"])
def test_gauss_newton_matrix(backend, name, dtype):
    typed = ALL[name].astype(dtype)
    matrix = backend.numpy(typed.on(backend).gauss_newton_matrix(backend.asarray(typed.theta)))
    assert matrix.dtype == dtype
    assert_close(matrix, ALL[name].reference().gauss_newton_matrix(ALL[name].theta), dtype)


def test_a_result_outlives_later_calls_and_repeats_exactly(backend):
    problem = SMALL["relu-weighted"]
    f, theta = problem.on(backend), backend.asarray(problem.theta)
    value, gradient = f.value_and_grad(theta)
    kept = backend.numpy(gradient)
    f.value_and_grad(backend.asarray(problem.v))
    np.testing.assert_array_equal(backend.numpy(gradient), kept)
    again = f.value_and_grad(theta)
    assert again[0] == value
    np.testing.assert_array_equal(backend.numpy(again[1]), kept)


def assert_same_objective(backend, problem, expected):
    value, gradient = problem.on(backend).value_and_grad(backend.asarray(problem.theta))
    expected_value, expected_gradient = expected.reference().value_and_grad(expected.theta)
    assert_close(value, expected_value, problem.theta.dtype)
    assert_close(backend.numpy(gradient), expected_gradient, problem.theta.dtype)


@pytest.mark.parametrize("unit", [1, 1e-300, 1e300])
@pytest.mark.parametrize("name", ["relu-weighted", "silu-cross-entropy"])
def test_weights_repeat_and_drop_rows(backend, name, unit):
    base = SMALL[name]
    counts = np.resize([2, 1, 0], len(base.X))
    repeated = replace(base, X=base.X.repeat(counts, 0), y=base.y.repeat(counts, 0), weights=None)
    assert_same_objective(backend, replace(base, weights=counts * unit), repeated)


def test_targets_may_be_flat_and_labels_a_column_of_whole_floats(backend):
    numbers, labels = SMALL["tanh"], SMALL["no-hidden-layer"]
    assert_same_objective(backend, replace(numbers, y=numbers.y[:, 0]), numbers)
    assert_same_objective(backend, replace(labels, y=labels.y[:, None].astype(float)), labels)


@pytest.mark.parametrize(("stored", "computed"), [("uint8", "float32"), ("int32", "float64")])
def test_integer_inputs(backend, stored, computed):
    base = case(agd.mlp([19, 6, 2], "tanh"), 45)
    base = replace(
        base, X=np.random.default_rng(0).integers(256, size=(45, 19)) * 1.0, theta=base.theta / 128
    )
    assert_same_objective(backend, replace(base.astype(computed), X=base.X.astype(stored)), base)


def test_labels_and_weights_may_stay_on_the_host(backend):
    problem = SMALL["silu-cross-entropy"]
    options = {"loss": problem.loss, "C": problem.C, "sample_weight": list(problem.weights)}
    f = agd.objective(problem.net, backend.asarray(problem.X), problem.y, backend=backend.kernels, **options)
    assert_close(f.value(backend.asarray(problem.theta)), problem.reference().value(problem.theta))


def test_strided_arrays(backend):
    problem = SMALL["relu-weighted"]
    X, y, weights, theta = (
        backend.asarray(a.repeat(2, axis=-1))[..., ::2]
        for a in (problem.X, problem.y, problem.weights, problem.theta)
    )
    f = agd.objective(problem.net, X, y, sample_weight=weights, backend=backend.kernels)
    assert_close(
        backend.numpy(f.value_and_grad(theta)[1]), problem.reference().value_and_grad(problem.theta)[1]
    )


def test_a_subset_is_the_objective_of_those_rows(backend):
    whole, rows = SMALL["silu-cross-entropy"], np.array([30, 2, 7, 11])
    part = replace(whole, X=whole.X[rows], y=whole.y[rows], weights=whole.weights[rows])
    value = whole.on(backend).subset(rows).value(backend.asarray(whole.theta))
    assert_close(value, part.reference().value(whole.theta))


@both_dtypes
def test_huge_logits_give_a_finite_loss(backend, dtype):
    X, theta = backend.asarray(np.ones((2, 1), dtype)), backend.asarray(np.array([1e4, -1e4, 0, 0], dtype))
    f = agd.objective(agd.mlp([1, 2]), X, [0, 1], loss="cross_entropy", backend=backend.kernels)
    value, gradient = f.value_and_grad(theta)
    assert value == 1e4
    np.testing.assert_array_equal(backend.numpy(gradient), [0.5, -0.5, 0.5, -0.5])


@both_dtypes
@pytest.mark.parametrize("name", SMALL)
def test_a_nan_weight_is_never_hidden(backend, name, dtype):
    problem = replace(SMALL[name], C=np.inf).astype(dtype)
    problem.theta[0] = np.nan
    value, gradient = problem.on(backend).value_and_grad(backend.asarray(problem.theta))
    assert np.isnan(value)
    assert np.isnan(backend.numpy(gradient)).any()


@pytest.mark.parametrize("kernels", ["cpu", "array"])
def test_a_pickled_objective_stands_alone(kernels):
    problem = SMALL["tanh"]
    X = problem.X.copy()
    f = agd.objective(problem.net, X, problem.y, backend=kernels)
    expected, copy = f.value(problem.theta), pickle.loads(pickle.dumps(f))
    X[:] = 0
    assert copy.value(problem.theta) == expected
