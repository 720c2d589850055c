"""What curve_fit takes beyond SciPy's call, and what it refuses."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import agd
from tests.curves.decays import CORRELATED, SIGMA, TRUTH, T, Y, assert_same_fit, noise, plain, scipy_fit

MISSING = np.arange(T.size) % 7 == 3


@pytest.mark.parametrize(
    ("f", "p0", "names"),
    [
        (plain, {"c": 0, "a": 2}, ("a", "tau", "c")),
        (lambda t, a, *rest: plain(t, a, *rest), TRUTH, ("a", "rest[0]", "rest[1]")),
        (lambda *both: plain(*both), TRUTH, ("p[0]", "p[1]", "p[2]")),
        (lambda t, *p: plain(t, *p), {"height": 3, "life": 2, "floor": 0}, ("height", "life", "floor")),
        (lambda t, **p: plain(t, **p), {"a": 3, "tau": 2, "c": 0}, ("a", "tau", "c")),
        (lambda t, a, /, tau, *, c: plain(t, a, tau, c), None, ("a", "tau", "c")),
        (lambda t, a, unit=1, tau=1, c=0: unit * plain(t, a, tau, c), {"tau": 1, "c": 0}, ("a", "tau", "c")),
        (partial(lambda t, a, b, tau, c: plain(t, a * b, tau, c), b=1), TRUTH, ("a", "tau", "c")),
    ],
)
def test_names(f, p0, names):
    fit = agd.curve_fit(f, T, Y, p0)
    assert fit.names == names
    assert fit.params == dict(zip(names, fit.x, strict=True))
    assert_same_fit(fit, scipy_fit(plain, T, Y))


@pytest.mark.parametrize(
    "bounds",
    [
        {"tau": (None, 1.5)},
        {"a": (0, np.inf), "tau": [0, 1.5]},
        agd.Bounds(upper=[9, 1.5, 9]),
        (None, [None, 1.5, None]),
        np.array([[0, 0, 0], [9, 1.5, 9]]),
    ],
)
def test_forms_of_bounds(bounds):
    expected, _ = scipy_fit(plain, T, Y, bounds=(0, [9, 1.5, 9]))
    assert_allclose(agd.curve_fit(plain, T, Y, TRUTH, bounds=bounds).x, expected, rtol=1e-6)


@pytest.mark.parametrize("fixed", ["tau", ["tau"], {"tau"}])
def test_fixed_parameter(fixed):
    fit = agd.curve_fit(plain, T, Y, {"tau": 2.1}, fixed=fixed, bounds=(0, 9))
    popt, pcov = fit
    assert (popt[1], fit.stderr[1], fit.dof) == (2.1, 0, 28)
    assert not pcov[1].any()
    assert_same_fit((popt[::2], pcov[::2, ::2]), scipy_fit(lambda t, a, c: plain(t, a, 2.1, c), T, Y))


def test_a_fixed_parameter_needs_no_point():
    assert agd.curve_fit(plain, T[:2], Y[:2], TRUTH, fixed=["tau", "c"]).dof == 1


@pytest.mark.parametrize("loss", ["linear", "huber", "soft_l1", "cauchy"])
def test_robust_losses(loss):
    y = Y + 5 * (np.arange(T.size) == 12)
    options = {"p0": TRUTH, "sigma": SIGMA, "loss": loss, "f_scale": 1.5, "method": "trf"}
    fit = agd.curve_fit(plain, T, y, **options)
    assert_allclose(fit.x, scipy_fit(plain, T, y, **options)[0], rtol=1e-5)
    clean = agd.curve_fit(plain, T, Y, TRUTH, SIGMA)
    assert (fit.stderr < 1.5 * clean.stderr).all() == (loss != "linear")


@pytest.mark.parametrize(
    "data",
    [
        {"ydata": np.ma.array(Y + 9 * MISSING, mask=MISSING)},
        {"xdata": np.ma.array(T + 9 * MISSING, mask=MISSING)},
        {"sigma": np.where(MISSING, np.nan, SIGMA)},
        {"ydata": np.where(MISSING, np.nan, Y), "sigma": np.where(MISSING, 0, SIGMA)},
        {"ydata": [None if gone else y for y, gone in zip(Y, MISSING, strict=True)]},
        {"ydata": pd.Series(Y, dtype="Float64").mask(MISSING)},
        {"xdata": pd.Series(T).mask(MISSING)},
    ],
)
def test_missing_points(data):
    data = {"xdata": T, "ydata": Y, "sigma": SIGMA, **data}
    fit = agd.curve_fit(plain, **data, nan_policy="omit")
    assert_same_fit(fit, scipy_fit(plain, T[~MISSING], Y[~MISSING], sigma=SIGMA[~MISSING]))
    assert_array_equal(np.isnan(fit.residuals), MISSING)
    with pytest.raises(ValueError, match='nan_policy="omit"'):
        agd.curve_fit(plain, **data)


def test_masked_variable_in_a_tuple():
    def f(x, a, b):
        return a * x[0] + b * x[1]

    fit = agd.curve_fit(f, (np.ma.array(T, mask=MISSING), T**2), Y, nan_policy="omit")
    assert_same_fit(fit, scipy_fit(f, (T[~MISSING], T[~MISSING] ** 2), Y[~MISSING]))


def test_an_image_is_one_fit():
    def peak(grid, height, u, v):
        return height * np.exp(-((grid[0] - u) ** 2) - (grid[1] - v) ** 2)

    grid = np.array(np.meshgrid(np.linspace(-2, 2, 7), np.linspace(-2, 2, 6)))
    image = peak(grid, 2, 0.3, -0.2) + noise(6, 7)
    image[2, 3] = np.nan
    fit = agd.curve_fit(peak, list(grid), image, [1, 0, 0], nan_policy="omit")
    assert_same_fit(fit, scipy_fit(peak, grid.reshape(2, -1), image.ravel(), [1, 0, 0], nan_policy="omit"))
    assert fit.residuals.shape == fit.band()[0].shape == (6, 7)


def test_dates_in_another_unit_predict_the_same():
    days = np.datetime64("2022-01-01") + np.arange(T.size)
    fit = agd.curve_fit(lambda t, a, b: a * (t - 19_000) + b, days, Y)
    assert_allclose(fit.predict(days.astype("datetime64[s]")), fit.predict())


def test_later_changes_to_the_data_do_not_reach_the_fit():
    t, y = T.copy(), Y.copy()
    fit = agd.curve_fit(plain, t, y)
    t[:] = y[:] = 0
    assert_allclose(fit.residuals, Y - plain(T, *fit.x))


def test_the_solvers_options_go_by_name_too():
    points = []
    agd.curve_fit(plain, T, Y, max_step={"a": 0.25}, callback=lambda record: points.append(record.x))
    assert 0.2 < abs(np.diff(points, axis=0))[:, 0].max() <= 0.25 + 1e-12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xdata": T[:2], "ydata": Y[:2]}, "2 points, fewer than the 3 free parameters"),
        ({"ydata": np.where(T > 0.5, np.nan, Y), "nan_policy": "omit"}, "2 points that are not missing"),
        ({"xdata": [], "ydata": []}, "at least one point"),
        ({"xdata": T[1:]}, r"xdata of shape \(29,\), but ydata has shape \(30,\)"),
        ({"xdata": T[:1]}, r"xdata of shape \(1,\), but ydata has shape \(30,\)"),
        ({"ydata": Y[:, None]}, r"shape \(30,\).* ydata has shape \(30, 1\)"),
        ({"ydata": [Y, Y]}, "batch=True"),
        ({"ydata": np.where(T == 0, np.inf, Y), "nan_policy": "omit"}, r"ydata\[0\] is infinite"),
        ({"xdata": np.where(T == 10, np.inf, T)}, r"xdata\[29\] is NaN, masked or infinite"),
        ({"sigma": 0}, "sigma must be positive and finite, got 0"),
        ({"sigma": -SIGMA}, "sigma must be positive and finite, got -0.03"),
        ({"sigma": np.inf}, "sigma must be positive and finite, got inf"),
        ({"sigma": SIGMA[1:]}, r"sigma has shape \(29,\).*\(30,\)"),
        ({"sigma": -CORRELATED}, "positive definite"),
        ({"sigma": np.tril(CORRELATED)}, "symmetric"),
        ({"p0": [1, 1]}, "p0 has 2 values but f's parameters are a, tau and c"),
        ({"p0": [1, 1, 1, 1]}, "p0 has 4 values"),
        ({"p0": [1, np.nan, 1]}, "p0 must be finite, got nan for tau"),
        ({"p0": {"tua": 1}}, "p0 names 'tua', but the parameters are a, tau and c"),
        ({"f": lambda t, *p: t}, "give p0"),
        ({"bounds": {"b": (0, 1)}}, "bounds names 'b'"),
        ({"bounds": {"a": 1}}, "bounds must be"),
        ({"bounds": [(0, 9)] * 3}, r"bounds must be \(lowers, uppers\)"),
        ({"bounds": ([0, 0], [1, 1])}, "bounds has 2 values"),
        ({"bounds": {"tau": (3, 1)}}, r"got \(3.0, 1.0\) for tau"),
        ({"fixed": ["b"], "p0": TRUTH}, "fixed names 'b'"),
        ({"fixed": ["c"]}, "c is fixed, so p0 must give its value"),
        ({"fixed": ["c"], "p0": TRUTH, "bounds": (1, 9)}, "c is fixed at a p0 that is outside its bounds"),
        ({"jac": lambda t, *p: np.ones((3, 30))}, r"jac returned shape \(3, 30\).*\(30, 3\)"),
        ({"jac": "4-point"}, "jac must be"),
        ({"nan_policy": "propagate"}, "nan_policy must be"),
        ({"loss": "arctan"}, "loss must be"),
        ({"method": "simplex"}, "method"),
    ],
)
def test_wrong_values(options, message):
    with pytest.raises(ValueError, match=message):
        agd.curve_fit(**{"f": plain, "xdata": T, "ydata": Y, **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": "decay"}, "f must be callable"),
        ({"f": lambda t, a: None}, "got None"),
        ({"f": lambda t, a: 1j * a * t}, "real numbers"),
        ({"ydata": Y + 1j}, "ydata must hold real numbers"),
        ({"ydata": ["a"] * 30}, "ydata must hold real numbers"),
        ({"fixed": {"c": 0.5}}, "values go in p0"),
        ({"absolute_sigma": "no"}, "absolute_sigma"),
    ],
)
def test_wrong_types(options, message):
    with pytest.raises(TypeError, match=message):
        agd.curve_fit(**{"f": plain, "xdata": T, "ydata": Y, **options})


def test_labelled_values_go_by_name_in_any_order():
    start = pd.Series({"c": 0.5, "a": 3.0, "tau": 2.0})
    uppers = pd.Series({"tau": 1.5, "a": 9.0, "c": 9.0})
    fit = agd.curve_fit(plain, T, Y, start, fixed="c", bounds=(0, uppers))
    assert (fit.params["c"], fit.params["tau"]) == (0.5, 1.5)
    starts = pd.DataFrame({"c": [0.4, 0.6], "a": 3.0, "tau": 2.0})
    assert agd.curve_fit(plain, T, [Y, Y], starts, fixed="c", batch=True).params["c"].tolist() == [0.4, 0.6]
    assert agd.curve_fit(plain, T, Y, pd.Series(TRUTH), fixed="c").params["c"] == 0.5


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "float32", "UInt8"])
def test_narrow_or_unsigned_pandas_columns_fit_as_an_array_does(dtype):
    steps = np.arange(T.size)
    expected, frame = agd.curve_fit(plain, steps, Y), pd.DataFrame({"t": steps}, dtype=dtype)
    assert_array_equal(agd.curve_fit(plain, frame.t, Y).x, expected.x)
    assert_array_equal(agd.curve_fit(lambda x, *p: plain(x.t, *p), frame, Y, [1, 1, 1]).x, expected.x)


def test_changing_popt_and_pcov_leaves_the_fit_alone():
    fit, untouched = agd.curve_fit(plain, T, Y), agd.curve_fit(plain, T, Y)
    popt, pcov = fit
    popt *= 2
    pcov *= 4
    assert_array_equal(fit.x, untouched.x)
    assert_array_equal(fit.covariance, untouched.covariance)
    assert_array_equal(fit.stderr, untouched.stderr)
