import numpy as np
import pytest
from numpy.testing import assert_allclose

import agd
from tests.backends import BACKENDS
from tests.optimize.problems import METHODS, ROSENBROCK_START, bowl, minimize, rosenbrock

NUMPY = BACKENDS["numpy"]()
SEARCHES = [agd.Backtracking(), agd.Wolfe(), agd.ExactSearch()]


def steps(function, x0, **options):
    """Each iteration's (x, next x, α)."""
    seen = []
    minimize(NUMPY, function, x0, callback=seen.append, **options)
    assert len(seen) > 5
    return [(seen[k].x, seen[k + 1].x, seen[k + 1].step) for k in range(len(seen) - 1)]


@pytest.mark.parametrize("search", SEARCHES, ids=repr)
@pytest.mark.parametrize("method", METHODS)
def test_any_search_pairs_with_any_direction(backend, method, search):
    result, x = minimize(backend, bowl, [2.0, -1.0, 0.5], method=method, line_search=search, tol=1e-4)
    assert result.success
    assert_allclose(x, 1, atol=2e-4)


@pytest.mark.parametrize("search", SEARCHES, ids=repr)
def test_searches_reject_nan_and_give_up_on_a_rise(search):
    result, x = minimize(
        NUMPY, lambda x: (np.sum(100 * x - np.log(x)), 100 - 1 / x), [0.5], line_search=search
    )
    assert_allclose(x, 0.01, rtol=1e-6)
    result, x = minimize(NUMPY, lambda x: (x @ x, -x), [0.5], line_search=search)
    assert (result.status, x[0]) == (agd.Status.NO_DESCENT, 0.5)


@pytest.mark.parametrize("search", SEARCHES, ids=repr)
def test_searches_grow_until_an_unbounded_function_is_named(search):
    result, _ = minimize(NUMPY, lambda x: (np.sum(x), np.ones(2)), [0.0, 1.0], line_search=search)
    assert result.status is agd.Status.UNBOUNDED


@pytest.mark.parametrize(
    ("search", "beta", "nu"), [(None, 0.5, 1e-4), (agd.Backtracking(0.3, 0.4), 0.3, 0.4)]
)
def test_gd_is_normalised_steepest_descent_with_backtracking(search, beta, nu):
    for x, following, step in steps(
        rosenbrock, ROSENBROCK_START, method="gd", line_search=search, max_iter=250
    ):
        value, gradient = rosenbrock(x)
        direction, alpha = -gradient / np.linalg.norm(gradient), 1.0
        while not rosenbrock(x + alpha * direction)[0] < value + nu * alpha * gradient @ direction:
            alpha *= beta
        assert step == alpha
        assert_allclose(following, x + alpha * direction, rtol=1e-13)


@pytest.mark.parametrize("eta", [0.01, 0.9])
@pytest.mark.parametrize("method", ["gd", "lbfgs"])
def test_wolfe_steps_meet_the_strong_conditions(method, eta):
    for x, following, _ in steps(
        rosenbrock, ROSENBROCK_START, method=method, line_search=agd.Wolfe(eta=eta), max_iter=15
    ):
        (before, slope), (after, next_slope), step = rosenbrock(x), rosenbrock(following), following - x
        assert after < before + 1e-4 * slope @ step
        assert abs(next_slope @ step) <= eta * abs(slope @ step)


@pytest.mark.parametrize("x0", [ROSENBROCK_START, [30.0, -200.0]])
def test_exact_steps_end_at_right_angles_to_the_gradient(x0):
    for x, following, _ in steps(rosenbrock, x0, method="gd", line_search=agd.ExactSearch(), max_iter=8):
        step = following - x
        assert abs(rosenbrock(following)[1] @ step) <= 1e-4 * abs(rosenbrock(x)[1] @ step)
