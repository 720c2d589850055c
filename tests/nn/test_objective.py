"""Every backend's objective against the reference."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import agd
from tests.nn.cases import LARGE, LARGE_IMAGES, SMALL, SMALL_IMAGES, assert_close, case

ALL = SMALL | LARGE | SMALL_IMAGES | LARGE_IMAGES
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


def only(problem, rows):
    weights = None if problem.weights is None else problem.weights[rows]
    return replace(problem, X=problem.X[rows], y=problem.y[rows], weights=weights)


some_kinds = pytest.mark.parametrize(
    "name", ["silu-cross-entropy", "rescaled", "many-inputs", "conv-strided"]
)


@some_kinds
def test_a_subset_of_a_subset_is_the_objective_of_those_rows(backend, name):
    whole, outer, inner = ALL[name], np.arange(27)[::-1], np.resize([20, 2, 7, 11, 0], 53)
    f, expected = whole.on(backend).subset(outer).subset(inner), only(whole, outer[inner]).reference()
    theta, v = backend.asarray(whole.theta), backend.asarray(whole.v)
    value, gradient = f.value_and_grad(theta)
    assert f.rows == 53
    assert f.value(theta) == value
    assert_close(value, expected.value(whole.theta))
    assert_close(backend.numpy(gradient), expected.value_and_grad(whole.theta)[1])
    product = f.gauss_newton_product(theta, v)
    assert_close(backend.numpy(product), expected.gauss_newton_product(whole.theta, whole.v))
    if name in SMALL:
        assert_close(backend.numpy(f.gauss_newton_matrix(theta)), expected.gauss_newton_matrix(whole.theta))


@some_kinds
def test_batches_average_to_the_objective(backend, name):
    whole, kept = ALL[name], np.arange(3, 27)
    order, theta = np.random.default_rng(0).permutation(24), backend.asarray(whole.theta)
    values, gradients = zip(
        *(b(theta) for b in whole.on(backend).subset(kept).batches(order, 3)), strict=True
    )
    value, gradient = only(whole, kept).reference().value_and_grad(whole.theta)
    assert len({float(each) for each in values}) == 3
    assert_close(np.mean([float(each) for each in values]), value)
    assert_close(np.mean([backend.numpy(each) for each in gradients], axis=0), gradient)


@pytest.mark.parametrize("rows", [[], [-1], [0, 53]])
def test_rows_that_do_not_exist_are_refused(rows):
    with pytest.raises(ValueError, match="from 0 to 52"):
        SMALL["tanh"].reference().subset(np.array(rows, int))


@pytest.mark.parametrize("name", ["rescaled", "conv-last"])
def test_rescaled_pixels_stay_uint8(backend, name):
    base = ALL[name]
    base = replace(
        base, X=np.random.default_rng(0).integers(256, size=base.X.shape) * 1.0, theta=base.theta / 64
    )
    assert_same_objective(backend, replace(base.astype("float32"), X=base.X.astype("uint8")), base)


@pytest.mark.parametrize("channels", [1, 40])
def test_a_tie_in_a_pool_goes_to_the_first_position_by_rows(backend, channels):
    # The filter sums two of the channels, which ties three of the four positions.
    image = np.zeros((1, 2, 2, channels + 1))
    image[..., 0], image[..., 1] = [[0, 1], [2, 3]], [[0, 4], [3, 2]]
    net = agd.Network(image.shape[1:], [agd.Conv(1, 1, activation="relu"), agd.MaxPool(2)])
    theta = backend.asarray(np.ones(net.size))
    gradient = net.vjp(theta, backend.asarray(image), backend.asarray(np.ones(1)), backend=backend.kernels)
    np.testing.assert_array_equal(backend.numpy(gradient), [*image[0, 0, 1], 1])


@pytest.mark.parametrize("place", range(4))
def test_a_pool_passes_nan_on_from_any_position(backend, place):
    net, image = agd.Network((2, 2, 1), [agd.MaxPool(2), agd.Dense(1)]), np.array([[1.0, 4, 2, 3]])
    image[0, place] = np.nan
    z = net.forward(backend.asarray(net.init()), backend.asarray(image), backend=backend.kernels)
    assert np.isnan(backend.numpy(z)).all()


@both_dtypes
def test_huge_logits_give_a_finite_loss(backend, dtype):
    X, theta = backend.asarray(np.ones((2, 1), dtype)), backend.asarray(np.array([1e4, -1e4, 0, 0], dtype))
    f = agd.objective(agd.mlp([1, 2]), X, [0, 1], loss="cross_entropy", backend=backend.kernels)
    value, gradient = f.value_and_grad(theta)
    assert value == 1e4
    np.testing.assert_array_equal(backend.numpy(gradient), [0.5, -0.5, 0.5, -0.5])


@both_dtypes
@pytest.mark.parametrize("name", SMALL | SMALL_IMAGES)
def test_a_nan_weight_is_never_hidden(backend, name, dtype):
    problem = replace(ALL[name], C=np.inf).astype(dtype)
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
