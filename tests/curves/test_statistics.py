"""Standard errors, intervals and bands are right, and there are none where the data give none."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import agd
from benchmarks.nist_problems import load
from tests.curves.decays import SIGMA, TRUTH, T, Y, decay_jacobian, decays, noise, plain, scipy_fit


def half_width(ends):
    return (ends[1] - ends[0]) / 2


def test_straight_line_has_the_textbook_intervals():
    fit, line = agd.curve_fit(lambda t, slope, level: slope * t + level, T, Y), stats.linregress(T, Y)
    quantile = stats.t.ppf(0.95, 28)
    assert_allclose(fit.stderr, [line.stderr, line.intercept_stderr], rtol=1e-7)
    assert_allclose(fit.interval(0.9), fit.x + quantile * np.outer([-1, 1], fit.stderr), rtol=1e-7)
    x = np.array([-50, 5, 7])
    half = quantile * line.stderr * np.sqrt(T.var() + (x - T.mean()) ** 2)
    assert_allclose(fit.band(x, 0.9), line.slope * x + line.intercept + np.outer([-1, 1], half), rtol=1e-6)


def test_known_noise_gives_normal_intervals():
    fit = agd.curve_fit(plain, T, Y, sigma=SIGMA, absolute_sigma=True)
    assert_allclose(half_width(fit.interval()), 1.959964 * fit.stderr, rtol=1e-6)
    jacobian = decay_jacobian(T, *fit.x)
    expected = 1.959964 * np.sqrt(np.diag(jacobian @ fit.covariance @ jacobian.T))
    assert_allclose(half_width(fit.band(T)), expected, rtol=1e-5)
    assert_allclose(fit.fun, np.sum((fit.residuals / SIGMA) ** 2))


@pytest.mark.parametrize(("offset", "unit"), [(1.7e9, 1.0), (0.0, 1e-12), (0.0, 1e12)])
def test_errors_follow_the_units_and_ignore_an_offset(offset, unit):
    def peak(t, height, centre, width):
        return height * np.exp(-(((t - centre) / width) ** 2))

    t = np.linspace(0, 600, 60)
    y = peak(t, 2, 300, 40) + noise(60)
    usual = agd.curve_fit(peak, t, y, [1, 290, 50])
    moved = agd.curve_fit(peak, offset + unit * t, y, [1, offset + unit * 290, unit * 50])
    assert_allclose(moved.stderr, usual.stderr * [1, unit, unit], rtol=1e-3)
    assert_allclose(moved.band(), usual.band(), atol=1e-4)


def test_band_of_a_model_that_computes_in_float32():
    fit = agd.curve_fit(plain, T, Y)
    narrow = agd.curve_fit(lambda t, *p: plain(*map(np.float32, (t, *p))), T, Y, TRUTH)
    assert_allclose(half_width(narrow.band()), half_width(fit.band()), rtol=1e-2)


@pytest.mark.parametrize("name", ["Misra1a", "Nelson", "MGH10", "Lanczos3", "Bennett5"])
def test_certified_deviations(reference_data, name):
    problem = load(reference_data, name)
    fit = agd.curve_fit(problem.curve, problem.inputs, problem.y, problem.starts[1])
    assert_allclose(fit.stderr, problem.deviations, rtol=1e-3)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, a, b, tau, c: plain(t, a * b, tau, c),
        lambda t, a, b, tau, c: plain(t, a + 3 * b, tau, c),
        lambda t, a, b, tau, c: plain(t - b, a, tau, c),
    ],
)
def test_redundant_parameters_are_named(f):
    fit = agd.curve_fit(f, T, Y, [1, 0.1, 1, 1])
    assert fit.success
    assert_array_equal(fit.undetermined, [True, True, False, False])
    assert_array_equal(fit.stderr[:2], np.inf)
    assert_allclose(fit.stderr[2:], agd.curve_fit(plain, T, Y).stderr[1:], rtol=0.03)
    assert_array_equal(np.array(fit.interval())[:, 0], [-np.inf, np.inf])
    assert_array_equal(fit.band(1.0), [-np.inf, np.inf])
    assert fit.message.endswith("the data do not determine a and b")
    with pytest.warns(optimize.OptimizeWarning, match="do not determine a and b") as caught:
        _, pcov = fit
    assert (caught[0].filename, pcov[0, 0]) == (__file__, np.inf)


def test_parameter_on_a_bound_is_named_and_held():
    def guarded(t, a, tau, c):
        assert tau <= 1.5
        return plain(t, a, tau, c)

    fit = agd.curve_fit(guarded, T, Y, bounds={"tau": (0.1, 1.5)}, sigma=0.05, absolute_sigma=True)
    held = agd.curve_fit(lambda t, a, c: plain(t, a, 1.5, c), T, Y, sigma=0.05, absolute_sigma=True)
    assert_array_equal(fit.on_bound, [False, True, False])
    assert_allclose(fit.stderr, np.insert(held.stderr, 1, np.inf), rtol=1e-6)
    assert_allclose(fit.band(), held.band(), rtol=1e-6)
    assert fit.message.endswith("a bound holds tau")


def test_an_amplitude_held_at_zero_leaves_its_rate_undetermined():
    fit = agd.curve_fit(plain, T, 1 - Y, bounds={"a": (0, None), "tau": (0.5, 5)})
    assert_array_equal(np.isfinite(fit.stderr), [False, False, True])
    assert "a bound holds a" in fit.message


def test_as_many_points_as_parameters():
    t, y = T[:15:5], Y[:15:5]
    fit = agd.curve_fit(plain, t, y)
    assert_array_equal(fit.stderr, np.inf)
    assert "no degrees of freedom" in fit.message
    known = {"sigma": 0.05, "absolute_sigma": True}
    assert_allclose(agd.curve_fit(plain, t, y, **known)[1], scipy_fit(plain, t, y, **known)[1], rtol=1e-4)


def test_exact_data_give_a_band_of_no_width():
    assert_allclose(agd.curve_fit(plain, T, plain(T, *TRUTH), TRUTH).band(), [plain(T, *TRUTH)] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_iter": 1}, "max_iter = 1"),
        ({"p0": [1, 0, 1]}, "sum of squares is nan at p0"),
        ({"ydata": np.where(T == 0, np.nan, Y), "check_finite": False}, "sum of squares is nan at p0"),
    ],
)
def test_a_failure_is_never_an_answer(options, message):
    fit = agd.curve_fit(**{"f": plain, "xdata": T, "ydata": Y, **options})
    assert fit.success is False
    assert np.isnan([fit.stderr, *fit.interval(), *fit.band([1, 2, 3])]).all()
    assert "FAILED" in str(fit)
    for unpack in (tuple, lambda fit: fit[0]):
        with pytest.raises(RuntimeError, match=message):
            unpack(fit)


@pytest.mark.parametrize("level", [0, 1, 95, np.nan])
def test_level_is_a_share(level):
    with pytest.raises(ValueError, match="level"):
        agd.curve_fit(plain, T, Y).interval(level)


def test_report():
    def f(t, a, tau, c, unused, slope):
        return plain(t, a, tau, c) + slope * t

    fit = agd.curve_fit(f, T, Y, {"c": 0.5}, fixed="c", bounds={"slope": (0.01, 1)})
    lower, upper = fit.interval()
    rows = {line.split()[0]: line.split()[1:] for line in str(fit).splitlines()}
    shown = [float(rows["a"][index]) for index in (0, 1, 2, 4)]
    assert_allclose(shown, [fit.x[0], fit.stderr[0], lower[0], upper[0]], rtol=0, atol=1e-4)
    assert (rows["c"], rows["unused"][1:]) == (["0.5", "fixed"], ["undetermined"])
    assert rows["slope"] == ["0.01", "on", "a", "bound"]
    assert "30 points, 26 degrees of freedom" in str(fit)


def test_report_gives_strong_correlations():
    fit = agd.curve_fit(lambda t, slope, level: slope * t + level, T + 100, Y)
    assert "slope with level -1.000" in str(fit)


@pytest.mark.parametrize("batch", [False, True])
def test_pickle(batch):
    fit = agd.curve_fit(plain, T, decays(3) if batch else Y, sigma=SIGMA, bounds=(0, 9), batch=batch)
    pickled = pickle.dumps(fit)
    assert b"agd.curves." not in pickled
    assert b"agd.optimize" not in pickled
    again = pickle.loads(pickled)
    assert str(again) == str(fit)
    assert_array_equal(again.band([1, 2]), fit.band([1, 2]))


def test_a_fit_of_a_lambda_pickles_its_numbers():
    fit = agd.curve_fit(lambda t, a, b: a * t + b, T, Y)
    again = pickle.loads(pickle.dumps(fit))
    assert_array_equal(again.interval(), fit.interval())
    assert copy.deepcopy(fit).predict(1.0) == fit.predict(1.0)
    with pytest.raises(RuntimeError, match="pickled without its function"):
        again.predict(T)


def test_a_robust_loss_is_not_called_a_sum_of_squares():
    alone = agd.curve_fit(plain, T, Y, loss="huber", f_scale=0.02)
    selected = agd.curve_fit(plain, T, decays(2), loss="huber", f_scale=0.02, batch=True).select(1)
    for fit in (alone, selected):
        assert f"freedom, huber loss {fit.fun:.6g}" in str(fit)
