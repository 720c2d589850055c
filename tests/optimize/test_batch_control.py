"""A batch's problems do not affect each other; its budgets, interruptions, progress and errors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import agd
from agd.optimize import Status
from agd.optimize.batch.layout import WorkSizes
from tests.optimize.batches import decay, decays, least_squares, minimize, never, valley, valleys

FIELDS = ("x", "fun", "nit", "nfev", "status")


def fits(count):
    x0, y, _ = decays(count)
    return least_squares, decay, x0, y


def descents(count):
    x0, a, _ = valleys(count)
    return minimize, valley, x0, a


def wide_fits(count):
    """Nine variables, of which NumPy sums those of a lone problem in another order."""
    random = np.random.default_rng(0)
    design = random.normal(size=(9, 20))

    def residuals(x, y):
        return np.sinh(sum(x[:, [index]] * row for index, row in enumerate(design)) / 9) - y

    return least_squares, residuals, np.ones((count, 9)), random.normal(0, 0.1, (count, 20))


both = pytest.mark.parametrize("problems", [fits, descents])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("agd.optimize.batch.layout.NUMPY_SIZES", WorkSizes(block=1, chunk=200))


@pytest.mark.parametrize("problems", [fits, descents, wide_fits])
def test_a_problem_gets_the_same_bits_in_any_company(problems, request):
    solve, fun, x0, data = problems(40)
    whole = solve(fun, x0, (data,))
    lone = solve(fun, x0[7:8], (data[7:8],))
    request.getfixturevalue("small_blocks")
    spoilt = data.copy()
    spoilt[::3] = np.nan
    among_failures = solve(fun, x0, (spoilt,))
    others = np.arange(40) % 3 > 0
    for name in (*FIELDS, *["covariance"] * (solve is least_squares)):
        assert_array_equal(getattr(among_failures, name)[others], getattr(whole, name)[others])
        assert_array_equal(getattr(lone, name), getattr(whole, name)[7:8])
    assert set(among_failures.status[::3]) == {Status.NON_FINITE}
    assert_array_equal(among_failures.x[::3], x0[::3])
    assert among_failures.message == "26 of 40 problems succeeded; 14 ended with non_finite"


@both
def test_finished_problems_leave_and_each_counts_its_evaluations(problems):
    solve, fun, x0, data = problems(30)
    seen = np.zeros(30, int)

    def counted(x, data, numbers, shared):
        assert shared == "as it is"
        np.add.at(seen, numbers, 1)
        return fun(x, data)

    result = solve(counted, x0, (data, np.arange(30), "as it is"))
    assert_array_equal(result.nfev, seen)
    assert seen.min() < seen.max()


@pytest.mark.parametrize(("problems", "options"), [(fits, {}), (fits, {"loss": "huber"}), (descents, {})])
def test_max_evals_is_each_problems_own(problems, options):
    solve, fun, x0, data = problems(6)
    before = np.inf
    for budget in (1, 2, 5, 9, 14, 20, 25, 26, 30, 60, 400):
        result = solve(fun, x0, (data,), max_evals=budget, **options)
        assert result.nfev.max() <= budget
        assert set(result.status[~result.success]) <= {Status.MAX_EVALS}
        assert np.all(result.fun <= before)
        before = result.fun
        if not options:
            values = fun(result.x, data)
            assert_allclose(result.fun, values if values.ndim == 1 else np.sum(values**2, axis=1))
    assert result.success.all()


@both
@pytest.mark.parametrize("limit", [0, 2])
def test_max_iter(problems, limit):
    solve, fun, x0, data = problems(6)
    result = solve(fun, x0, (data,), max_iter=limit)
    assert set(result.nit) == {limit}
    assert set(result.status) == {Status.MAX_ITER}


@both
def test_max_time_is_the_whole_batchs(problems, small_blocks):
    solve, fun, x0, data = problems(40)
    result = solve(fun, x0, (data,), max_time=0)
    assert set(result.status) == {Status.MAX_TIME}
    assert_array_equal(result.x, x0)


@both
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interruption_keeps_the_finished_problems(problems, error, small_blocks):
    solve, fun, x0, data = problems(32)

    def failing(x, data, numbers):
        if numbers[0] >= 16 and np.any(x != x0[numbers]):
            raise error
        return fun(x, data)

    with pytest.raises(error) as raised:
        solve(failing, x0, (data, np.arange(32)))
    result = raised.value.result
    assert result.success.tolist() == [True] * 16 + [False] * 16
    assert result.message.endswith("16 were interrupted")


@both
def test_max_step_limits_every_trial(problems):
    solve, fun, x0, data = problems(4)
    trials = [[start] for start in x0]

    def watched(x, data, numbers):
        for point, number in zip(x, numbers, strict=True):
            assert np.min(np.max(abs(point - trials[number]), axis=1)) <= 0.2 * (1 + 1e-9)
            trials[number].append(point.copy())
        return fun(x, data)

    assert solve(watched, x0, (data, np.arange(4)), max_step=0.2, solve=never).success.all()


@both
def test_diff_step_is_the_share_by_which_differences_move(problems):
    solve, fun, x0, data = problems(2)
    calls = []
    solve(
        lambda x, data: calls.append(x.copy()) or fun(x, data),
        x0,
        (data,),
        diff_step=[[1e-3], [1e-5]],
        max_iter=0,
    )
    assert_allclose(abs(calls[1] / x0 - 1)[:, 0], [1e-3, 1e-5])


@both
def test_without_verification_the_message_says_so(problems):
    solve, fun, x0, data = problems(5)
    quick, verified = solve(fun, x0, (data,), verify=False, solve=never), solve(fun, x0, (data,))
    assert quick.message == "5 of 5 problems succeeded; nothing was verified"
    assert_allclose(quick.x, verified.x, rtol=1e-5)


@both
def test_a_function_may_reuse_its_buffer_and_write_into_x(problems):
    solve, fun, x0, data = problems(5)
    buffer = np.empty_like(fun(x0, data))

    def careless(x, data):
        buffer[: len(x)] = fun(x, data)
        x[...] = np.nan
        return buffer[: len(x)]

    assert_array_equal(solve(careless, x0, (data,)).x, solve(fun, x0, (data,)).x)


def test_a_problem_with_no_minimum_is_unbounded():
    result = minimize(lambda x, a: a * x[:, 0] ** 2 - x[:, 0], np.ones((2, 1)), (np.array([0.0, 2.0]),))
    assert result.status[0] is Status.UNBOUNDED
    assert result.success.tolist() == [False, True]


def test_a_data_frame_is_cut_like_an_array():
    x0, y, _ = decays(5)
    assert_array_equal(least_squares(decay, x0, (pd.DataFrame(y),)).x, least_squares(decay, x0, (y,)).x)


def test_memory_beyond_the_results_does_not_grow_with_the_problems(monkeypatch):
    monkeypatch.setattr("agd.optimize.batch.layout.NUMPY_SIZES", WorkSizes(block=60_000, chunk=2**14))

    def excess(count):
        x0, y, _ = decays(count)
        tracemalloc.start()
        result = least_squares(decay, x0, (y,))
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert result.success.all()
        return peak - kept

    assert excess(10_000) < 1.2 * excess(1000)


def test_progress_counts_the_problems(capsys):
    x0, y, _ = decays(5)
    least_squares(decay, x0, (y,), progress=True)
    assert capsys.readouterr().err.splitlines()[-1].startswith("lm: 5/5 problems")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x0": np.ones(3)}, r"x0 must be \(problems, variables\), got shape \(3,\)"),
        ({"x0": {"a": np.ones((4, 3))}}, "not a dict"),
        ({"args": (np.ones((5, 30)),)}, r"args\[0\] has 5 rows but x0 has 4 problems"),
        ({"fun": lambda x, y: x[:1]}, "for each row of x"),
        ({"fun": lambda x, y: x.sum()}, "for each row of x"),
        ({"jac": lambda x, y: np.ones((4, 5))}, r"ha(s|ve) shape \(4, 5\)"),
        (
            {"bounds": agd.Bounds(np.zeros((5, 1)))},
            r"bounds.lower has shape \(5, 1\), which does not broadcast",
        ),
        ({"bounds": agd.Bounds(1, 0)}, "lower <= upper"),
        ({"max_step": -1}, "max_step must be"),
        ({"diff_step": np.ones(7)}, r"diff_step has shape \(7,\)"),
        ({"callback": print}, "takes no callback"),
        ({"method": "newton-cg"}, "'newton-cg'"),
        ({"line_search": agd.Wolfe()}, "line_search"),
    ],
)
@both
def test_bad_input(problems, options, message):
    solve, fun, x0, data = problems(4)
    given = {"fun": fun, "x0": x0, "args": (data,), **options}
    with pytest.raises(ValueError, match=message):
        solve(given.pop("fun"), **given)


def test_a_polars_frame_in_args_is_cut_like_an_array():
    polars = pytest.importorskip("polars")
    centres = polars.DataFrame({"centre": [1.0, 2.0, 3.0]})
    result = agd.minimize(lambda x, a: ((x - a) ** 2).sum(axis=1), np.zeros((3, 1)), args=centres, batch=True)
    np.testing.assert_allclose(result.x, [[1], [2], [3]])
