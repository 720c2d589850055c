import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import agd
from tests.optimize.problems import ROSENBROCK_START, minimize, network, rosenbrock


def guarded(function, lower, upper):
    def checked(x):
        assert np.all((np.float64(x) >= lower) & (np.float64(x) <= upper)), x
        return function(x)

    return checked


@pytest.mark.parametrize("method", ["gd", "lbfgs"])
@pytest.mark.parametrize("differences", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_f_is_never_evaluated_outside(backend, method, differences, dtype):
    lower, upper = np.array([0.7, -np.inf, 2, -1, 0]), np.array([1, 0.1, 2, 1, 1e-7])
    target = np.array([0.0, 1, 5, 0.5, 1])
    function = guarded(lambda x: (np.sum((x - target) ** 2), 2 * (x - target)), lower, upper)
    result, x = minimize(
        backend,
        function,
        [9, -3, 0, 1, 0],
        dtype,
        differences,
        method=method,
        bounds=agd.Bounds(lower, upper),
    )
    assert result.success
    assert_allclose(x, [0.7, 0.1, 2, 0.5, 1e-7], atol=5e-3 if dtype is np.float32 else 1e-7)


@pytest.mark.parametrize("search", [None, agd.Wolfe(), agd.ExactSearch()], ids=repr)
def test_every_way_of_giving_bounds(backend, search):
    pairs = np.array([[-2, 0.5], [-1, 2]])
    on_device = agd.Bounds(backend.asarray(pairs[:, 0]), backend.asarray(pairs[:, 1]))
    for bounds in (
        [(None, 0.5), (-1, None)],
        backend.asarray(pairs),
        on_device,
        agd.Bounds(upper=[0.5, np.inf]),
    ):
        result, x = minimize(backend, rosenbrock, [0.0, 1.0], bounds=bounds, line_search=search)
        assert (result.method, result.success, x[0]) == ("lbfgs", True, 0.5)
        assert_allclose(x[1], 0.25, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("n", [6, 60])
def test_bounded_linear_fits_agree_with_scipy(seed, n):
    random = np.random.default_rng(seed)
    A, b = random.normal(size=(2 * n, n)) * np.logspace(0, 1, n) + 1, 10 * random.normal(size=2 * n)
    expected = optimize.lsq_linear(A, b, (-0.1, 0.2), method="bvls").x
    residuals, bounds = guarded(lambda x: A @ x - b, -0.1, 0.2), agd.Bounds(-0.1, 0.2)
    for method in "lm", "lbfgs":
        result = agd.least_squares(residuals, np.zeros(n), jac=lambda x: A, bounds=bounds, method=method)
        assert result.success
        assert_allclose(result.x, expected, atol=1e-6)


def test_a_networks_weights_can_be_bounded(backend):
    f, theta = network(backend, C=10.0)
    result = agd.minimize(f, theta, bounds=agd.Bounds(0.05, 0.3))
    assert result.success
    assert backend.numpy(result.x).min() == 0.05


def test_every_variable_may_be_fixed():
    result = agd.minimize(lambda x: x @ x, np.ones(2, np.float32), bounds=[(0.1, 0.1), (3, 3)])
    assert (result.success, result.nit) == (True, 0)
    assert_allclose(result.x, [0.1, 3], rtol=2e-7)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ([(0, 1)], "each of the 2 variables, got 1"),
        ((0, 1), "one .lower, upper. pair"),
        ([(0, 1), (2, 1)], r"\(2.0, 1.0\) at position 1"),
        ([(0, np.nan), (0, 1)], "position 0"),
        (agd.Bounds(np.inf), "finite"),
        (agd.Bounds(np.zeros(3)), r"bounds.lower has shape \(3,\)"),
    ],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(ValueError, match=message):
        agd.minimize(rosenbrock, ROSENBROCK_START, jac=True, bounds=bounds)


def test_scipys_bounds_are_taken():
    result = agd.minimize(rosenbrock, [0, 0], jac=True, bounds=optimize.Bounds(-1, 0.5))
    assert_allclose(result.x, [0.5, 0.25])


@pytest.mark.parametrize("ends", [([0, 1], [2, 3]), (np.zeros(2), np.ones(2)), (0, [2, 3])])
def test_scipys_lowers_and_uppers_are_not_read_as_pairs(ends):
    with pytest.raises(ValueError, match=r"agd.Bounds\(lowers, uppers\)"):
        agd.least_squares(lambda x: x - 5, [0, 0], bounds=ends)
    assert agd.least_squares(lambda x: x - 5, [0, 0], bounds=((0, 1), (2, 3))).x.tolist() == [1, 3]


@pytest.mark.parametrize("jac", [True, None])
def test_narrow_bounds_give_a_variable_its_size(jac):
    units = np.array([1e9, 1e-9])

    def f(x):
        value, gradient = rosenbrock(x / units)
        return (value, gradient / units) if jac else value

    result = agd.minimize(f, [0, 0], jac=jac, bounds=agd.Bounds(0, 3 * units))
    assert result.success
    assert_allclose(result.x, units, rtol=1e-6)
