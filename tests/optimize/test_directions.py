from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der, rosen_hess_prod

import agd
from tests.backends import BACKENDS
from tests.optimize.problems import NETWORK_METHODS, ROSENBROCK_START, minimize, network, rosenbrock

NUMPY = BACKENDS["numpy"]()


def path(backend, n, **options):
    """The points, gradients and proposed directions of a run on a convex function."""
    weights = np.logspace(0, 3, n)

    def function(x):
        return weights @ np.cosh(x), weights * np.sinh(x)

    seen = []
    minimize(backend, function, np.linspace(1, 2, n), callback=seen.append, **options)
    x = np.array([backend.numpy(record.x) for record in seen])
    alphas = np.array([record.step for record in seen[1:]])
    return x, weights * np.sinh(x), np.diff(x, axis=0) / alphas[:, None]


def updated(inverse, s, y):
    left = np.eye(s.size) - np.outer(s, y) / (s @ y)
    return left @ inverse @ left.T + np.outer(s, s) / (s @ y)


@pytest.mark.parametrize("memory", [1, 4])
def test_lbfgs_matches_the_dense_update_of_its_last_pairs(backend, memory):
    x, g, directions = path(backend, 12, method=agd.LBFGS(memory=memory), max_iter=15)
    s, y = np.diff(x, axis=0), np.diff(g, axis=0)
    for k in range(1, 15):
        inverse = np.eye(12) * (s[k - 1] @ y[k - 1]) / (y[k - 1] @ y[k - 1])
        for i in range(max(0, k - memory), k):
            inverse = updated(inverse, s[i], y[i])
        assert_allclose(directions[k], -inverse @ g[k], rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("n", [40, 523])
def test_bfgs_matches_the_dense_self_scaled_update(backend, n):
    x, g, directions = path(backend, n, method="bfgs", max_iter=20)
    s, y = np.diff(x, axis=0), np.diff(g, axis=0)
    inverse = updated(np.eye(n) * (s[0] @ y[0]) / (y[0] @ y[0]), s[0], y[0])
    for k in range(1, 20):
        assert_allclose(directions[k], -inverse @ g[k], rtol=1e-6, atol=1e-10)
        alpha = np.linalg.norm(s[k]) / np.linalg.norm(directions[k])
        inverse = updated(inverse * max(1, -alpha * (s[k] @ g[k]) / (s[k] @ y[k])), s[k], y[k])


def test_large_matrices_are_refused():
    with pytest.raises(ValueError, match=r"at most 10,000 variables, got 10,001; use 'lbfgs'"):
        agd.minimize(rosen, np.zeros(10_001), jac=rosen_der, method="bfgs")
    with pytest.raises(ValueError, match="use 'lbfgs'"):
        agd.minimize(*network(NUMPY, (2, 3000, 1)), method="lm")


def test_lm_refuses_convolutions_before_any_work():
    net = agd.Network((4, 4, 1), [agd.Conv(2, 3), agd.Dense(1)])
    f, records = agd.objective(net, np.ones((3, 16)), np.ones(3), backend="array"), []
    with pytest.raises(ValueError, match="use 'gauss-newton'"):
        agd.minimize(f, net.init(0), method="lm", callback=records.append)
    assert records == []


def test_newton_uses_hessp(backend):
    products = []

    def hessp(x, v):
        products.append(v)
        return backend.asarray(rosen_hess_prod(backend.numpy(x), backend.numpy(v)))

    result, x = minimize(backend, rosenbrock, ROSENBROCK_START, hessp=hessp)
    assert (result.method, result.success) == ("newton-cg", True)
    assert len(products) >= result.nit
    assert_allclose(x, 1, atol=1e-7)


@pytest.mark.parametrize("factor", [np.nan, 0.0, 1e30])
def test_a_useless_hessp_neither_hangs_nor_feigns_convergence(backend, factor):
    def sphere(x):
        return np.sum((x - 1) ** 2), 2 * (x - 1)

    result, x = minimize(backend, sphere, [3.0, -4.0], hessp=lambda x, v: v * factor)
    assert result.success
    assert_allclose(x, 1, atol=1e-7)


@pytest.mark.parametrize(
    "method", [*NETWORK_METHODS, agd.GaussNewton(sample=0.5), agd.GaussNewton(sample=30)], ids=str
)
@pytest.mark.parametrize("loss", ["squared", "cross_entropy"])
def test_every_method_finds_a_linear_models_minimum(backend, method, loss):
    f, theta = network(backend, (2, 1 if loss == "squared" else 2), loss=loss, C=3.0)
    result = agd.minimize(f, theta, method=method)
    assert result.success
    assert result.fun == f.value(result.x)
    assert_allclose(backend.numpy(f.value_and_grad(result.x)[1]), 0, atol=1e-6)


@pytest.mark.parametrize("method", NETWORK_METHODS[1:])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_penalised_network_converges(method, dtype):
    f, theta = network(NUMPY, (2, 10, 1), dtype=dtype, C=1000.0)
    result = agd.minimize(f, theta, method=method)
    assert result.success
    assert result.history[-1].grad_norm < 10 * np.finfo(dtype).eps ** 0.5


@pytest.mark.parametrize("method", ["gauss-newton", "lm"])
def test_more_weights_than_rows(backend, method):
    result = agd.minimize(*network(backend, (8, 50, 1), rows=20), method=method)
    assert result.success
    assert result.fun < 1e-15


@pytest.mark.parametrize("method", [agd.LBFGS(memory=3), agd.GaussNewton(sample=0.5)], ids=str)
def test_threads_may_share_a_method(method):
    f, theta = network(NUMPY)
    alone = agd.minimize(f, theta, method=method, max_iter=30).x
    with ThreadPoolExecutor(4) as pool:
        for x in pool.map(lambda _: agd.minimize(f, theta, method=method, max_iter=30).x, range(4)):
            assert_array_equal(x, alone)
