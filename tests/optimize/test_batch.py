"""A batch finds what the ordinary solver finds, on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import agd
from agd.optimize.checks import detached
from tests.conftest import load_backend
from tests.optimize.batches import (
    alone,
    decay,
    decay_jacobian,
    decays,
    least_squares,
    minimize,
    never,
    valley,
    valley_gradient,
    valleys,
)

TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}


def with_derivatives(function, derivatives, form):
    if form == "together":
        return (lambda *args: (function(*args), derivatives(*args))), True
    return function, derivatives if form == "apart" else False


def scipy_fits(x0, y, lower=-np.inf, upper=np.inf, **options):
    lower, upper = np.broadcast_to(lower, x0.shape), np.broadcast_to(upper, x0.shape)
    return [
        optimize.least_squares(alone(decay, row), x, alone(decay_jacobian, row), ends, **TIGHT, **options)
        for x, row, *ends in zip(np.clip(x0, lower, upper), y, lower, upper, strict=True)
    ]


@pytest.mark.on_jax
@pytest.mark.parametrize("form", ["differences", "apart", "together"])
def test_fits_and_covariances_agree_with_scipy(backend, form):
    x0, y, _ = decays(8)
    fun, jac = with_derivatives(decay, decay_jacobian, form)
    start = backend.asarray(x0)
    result = least_squares(fun, start, (backend.asarray(y),), jac, solve=never)
    fits = scipy_fits(x0, y)
    assert backend.numpy(result.success).all()
    assert {type(array) for array in (result.x, result.fun, result.nit, result.covariance)} == {type(start)}
    assert_allclose(backend.numpy(result.x), [fit.x for fit in fits], rtol=1e-6)
    assert_allclose(backend.numpy(result.fun), [2 * fit.cost for fit in fits], rtol=1e-12)
    expected = [np.linalg.inv(fit.jac.T @ fit.jac) * 2 * fit.cost / (30 - 3) for fit in fits]
    assert_allclose(backend.numpy(result.covariance), expected, rtol=1e-3, atol=1e-7)
    assert_array_equal(backend.numpy(start), x0)


def test_each_problem_has_its_own_bounds(backend):
    x0, y, truth = decays(8)
    lower = truth * np.random.default_rng(1).uniform(0.7, 1.1, truth.shape)
    upper = [9.0, 4.5, 1.2]

    def inside(x, y, lower):
        seen = backend.numpy(detached(x))
        assert np.all((seen >= backend.numpy(lower)) & (seen <= upper))
        return decay(x, y)

    args = backend.asarray(y), backend.asarray(lower)
    result = least_squares(inside, backend.asarray(x0), args, bounds=agd.Bounds(args[1], upper), solve=never)
    x = backend.numpy(result.x)
    assert backend.numpy(result.success).all()
    assert_allclose(x, [fit.x for fit in scipy_fits(x0, y, lower, upper)], rtol=1e-6)
    assert 3 < np.sum(x == lower) < 20
    assert_array_equal(np.isinf(np.diagonal(backend.numpy(result.covariance), axis1=1, axis2=2)), x == lower)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_robust_losses_agree_with_scipy(backend, loss):
    x0, y, _ = decays(4)
    y[:, ::7] += 3
    result = least_squares(
        decay, backend.asarray(x0), (backend.asarray(y),), loss=loss, f_scale=0.2, solve=never
    )
    fits = scipy_fits(x0, y, loss=loss, f_scale=0.2)
    assert backend.numpy(result.success).all()
    assert_allclose(backend.numpy(result.x), [fit.x for fit in fits], rtol=1e-5)
    assert_allclose(backend.numpy(result.fun), [2 * fit.cost for fit in fits], rtol=1e-11)


@pytest.mark.parametrize("method", ["lbfgs", "bfgs"])
@pytest.mark.parametrize("form", ["differences", "apart", "together"])
def test_functions_reach_their_minima(backend, method, form):
    x0, a, minima = valleys(8)
    fun, jac = with_derivatives(valley, valley_gradient, form)
    result = minimize(fun, backend.asarray(x0), (backend.asarray(a),), jac, method=method, solve=never)
    assert backend.numpy(result.success).all()
    assert result.method == method
    assert_allclose(backend.numpy(result.x), minima, rtol=1e-7)


@pytest.mark.on_jax
def test_functions_stop_on_their_bounds(backend):
    x0, a, _ = valleys(8)
    bounds = [(None, 1.0), (None, None)]
    result = minimize(valley, backend.asarray(x0), (backend.asarray(a),), bounds=bounds, solve=never)
    assert backend.numpy(result.success).all()
    assert_allclose(backend.numpy(result.x), np.minimum(a, 1)[:, None] ** [1, 2], rtol=1e-7)


def test_float32_stays_float32(backend):
    x0, y, _ = decays(8)
    result = least_squares(decay, backend.asarray(x0.astype("f")), (backend.asarray(y.astype("f")),))
    assert backend.numpy(result.success).all()
    assert backend.numpy(result.x).dtype == backend.numpy(result.covariance).dtype == np.float32
    assert_allclose(backend.numpy(result.x), [fit.x for fit in scipy_fits(x0, y)], rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"line_search": agd.Backtracking(0.3, 0.2)}, {"bounds": [(-1, 0.6)] * 2}]
)
def test_gd_takes_the_ordinary_solvers_steps(options):
    x0, a, _ = valleys(4)
    result = minimize(valley, x0, (a,), valley_gradient, method="gd", max_iter=15, **options)
    for row in range(4):
        fun, jac = alone(valley, a[row]), alone(valley_gradient, a[row])
        single = agd.minimize(fun, x0[row], jac=jac, method="gd", max_iter=15, **options)
        assert_allclose(result.x[row], single.x, rtol=1e-10)
        assert (result.nit[row], result.status[row]) == (single.nit, single.status)


@pytest.fixture(params=["torch", "jax"])
def differentiable(request):
    loaded = load_backend(request)
    with loaded.context():
        yield loaded


def test_autodiff_spares_the_differences(differentiable):
    x0, y, _ = decays(20)
    args = (differentiable.asarray(y),)
    result = least_squares(decay, differentiable.asarray(x0), args, solve=never)
    plain = least_squares(decay, x0, (y,))
    assert_allclose(differentiable.numpy(result.x), plain.x, rtol=1e-5)
    assert differentiable.numpy(result.nfev).sum() < plain.nfev.sum() / 2


def test_a_doubtful_problem_keeps_its_autodiff(differentiable):
    x0 = differentiable.asarray([[0.0], [0.5]])
    result = minimize(lambda x: (x[:, 0] * x[:, 0] - 1) ** 2, x0)
    assert differentiable.numpy(result.success).all()
    assert_allclose(abs(differentiable.numpy(result.x)), 1, rtol=1e-7)


def test_a_function_that_autodiff_cannot_follow_gets_differences(differentiable):
    def detour(x, a):
        return valley(differentiable.numpy(detached(x)), a)

    x0, a, minima = valleys(3)
    with pytest.warns(UserWarning, match="using finite differences"):
        result = minimize(detour, differentiable.asarray(x0), (a,), solve=never)
    assert_allclose(differentiable.numpy(result.x), minima, rtol=1e-7)


def test_many_variables_are_verified_one_problem_at_a_time():
    centres = np.random.default_rng(0).uniform(1, 2, (3, 40))
    weights = np.linspace(1, 20, 40)

    def bowl(x, centre):
        return np.cosh(x - centre) @ weights, np.sinh(x - centre) * weights

    result = minimize(bowl, np.zeros((3, 40)), (centres,), True)
    assert result.success.all()
    assert_allclose(result.x, centres, rtol=1e-6)
