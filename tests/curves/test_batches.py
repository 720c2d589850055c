"""A batch of curves gives what a loop over them gives."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import agd
from tests.curves.decays import (
    SIGMA,
    TRUTH,
    T,
    assert_same_fit,
    decay,
    decay_jacobian,
    decays,
    noise,
    scipy_fit,
)

RANDOM = np.random.default_rng(2)
STACK = decays(2, 3)
OWN_T = T * RANDOM.uniform(0.8, 1.2, (2, 3, 1))
OWN_SIGMA = SIGMA * RANDOM.uniform(0.5, 2, STACK.shape)
OWN_START = TRUTH * RANDOM.uniform(0.8, 1.2, (2, 3, 3))
MISSING = RANDOM.random(STACK.shape) < 0.1


def assert_like_a_loop(fit, one_fit, convert=np.asarray):
    x, covariance = map(convert, fit)
    for index in np.ndindex(x.shape[:-1]):
        assert_same_fit((x[index], covariance[index]), one_fit(index), 1e-3)


@pytest.mark.parametrize("leading", [(), (1,), (3,), (30,), (2, 1, 2)])
def test_any_leading_shape(leading):
    y = decays(*leading)
    fit = agd.curve_fit(decay, T, y, batch=True)
    assert fit.x.shape == fit.stderr.shape == fit.interval()[0].shape == (*leading, 3)
    assert {np.shape(array) for array in (fit.success, fit.status, fit.nfev, fit.dof)} == {leading}
    assert np.shape(fit.params["tau"]) == fit.predict(1.0).shape == leading
    assert fit.predict([1, 2]).shape == fit.band([1, 2])[0].shape == (*leading, 2)
    assert_allclose(fit.residuals, y - decay(T, *np.moveaxis(fit.x, -1, 0)[..., None]))
    assert_like_a_loop(fit, lambda index: scipy_fit(decay, T, y[index]))


@pytest.mark.parametrize("jac", [pytest.param(None, marks=pytest.mark.on_jax), decay_jacobian])
def test_own_x_sigma_start_and_missing_points_in_every_library(backend, jac):
    y, sigma = np.where(MISSING, np.nan, STACK), np.where(MISSING, 0, OWN_SIGMA)
    arrays = [backend.asarray(values) for values in (OWN_T, y, OWN_START, sigma)]
    fit = agd.curve_fit(decay, *arrays, jac=jac, nan_policy="omit", batch=True)
    outputs = (*fit, fit.success, fit.params["a"], fit.predict(arrays[0]), fit.select((1, 2)).band([1, 2])[0])
    assert all((type(array), array.device) == (type(arrays[1]), arrays[1].device) for array in outputs)

    def one_fit(index):
        return scipy_fit(decay, OWN_T[index], y[index], TRUTH, sigma[index], nan_policy="omit")

    assert_like_a_loop(fit, one_fit, backend.numpy)


@pytest.mark.parametrize("own", [False, True])
def test_missing_x(backend, own):
    t = np.where(MISSING, np.nan, OWN_T) if own else np.where(MISSING[0, 0], np.nan, T)
    fit = agd.curve_fit(decay, backend.asarray(t), backend.asarray(STACK), nan_policy="omit", batch=True)
    t = np.broadcast_to(t, STACK.shape)
    assert_like_a_loop(fit, lambda i: scipy_fit(decay, t[i], STACK[i], nan_policy="omit"), backend.numpy)


@pytest.mark.parametrize("sigma", [0.05, SIGMA, SIGMA[None], OWN_SIGMA[..., :1], OWN_SIGMA[:1]])
def test_forms_of_sigma(sigma):
    fit = agd.curve_fit(decay, T, STACK, None, sigma, True, batch=True)
    sigma = np.broadcast_to(sigma, STACK.shape)
    assert_like_a_loop(fit, lambda index: scipy_fit(decay, T, STACK[index], None, sigma[index], True))


def test_a_square_sigma_is_no_covariance_matrix():
    y, sigma = decays(30), np.random.default_rng(3).uniform(0.5, 2, (30, 30))
    fit = agd.curve_fit(decay, T, y, sigma=sigma, batch=True)
    assert_like_a_loop(fit, lambda index: scipy_fit(decay, T, y[index], sigma=sigma[index]))


@pytest.mark.parametrize(
    "x",
    [
        (OWN_T, np.sin(T)),
        np.stack(np.broadcast_arrays(OWN_T, np.sin(T))),
        np.stack(np.broadcast_arrays(OWN_T, np.sin(T)), axis=-2),
    ],
)
def test_several_variables_reach_f_along_the_first_axis(x):
    def f(x, a, tau, b):
        t, wave = x
        return decay(t, a, tau, 0.5) + b * wave

    fit = agd.curve_fit(f, x, STACK, batch=True)
    assert_like_a_loop(fit, lambda index: scipy_fit(f, (OWN_T[index], np.sin(T)), STACK[index]))
    assert_allclose(fit.predict(x), fit.predict())


def test_a_tuple_of_as_many_variables_as_problems_is_shared():
    def f(x, a, b):
        return a * x[0] + b * x[1]

    fit = agd.curve_fit(f, (T, np.sin(T)), STACK[0, :2], batch=True)
    assert_like_a_loop(fit, lambda index: scipy_fit(f, (T, np.sin(T)), STACK[0][index]))


def test_counts_and_pandas():
    counts = np.round(100 * STACK[0]).astype(np.uint16)
    fit = agd.curve_fit(decay, pd.Series(T), pd.DataFrame(counts), [300, 2, 50], batch=True)
    assert_like_a_loop(fit, lambda index: scipy_fit(decay, T, counts[index], [300, 2, 50]))


def test_constant_model():
    fit = agd.curve_fit(lambda t, level: level, T, STACK, batch=True)
    assert_allclose(fit.params["level"], STACK.mean(axis=-1))
    assert fit.predict([1, 2]).shape == (2, 3, 2)


@pytest.mark.parametrize("by_name", [False, True])
def test_each_curve_has_its_own_fixed_value_and_bounds(by_name):
    floors, limits = OWN_START[..., 2], np.array([[1.2, 9, 9], [9, 9, 9]])
    p0, bounds = ({"c": floors}, {"tau": (0, limits)}) if by_name else ([1, 1, floors], (0, [9, limits, 9]))
    fit = agd.curve_fit(decay, T, STACK, p0, bounds=bounds, fixed="c", batch=True)
    assert_array_equal(fit.params["c"], floors)
    assert_array_equal(fit.on_bound[..., 1], limits < 9)
    assert fit.message.endswith("a bound holds tau (in 1 fit)")
    for index in np.ndindex(2, 3):
        own = {"p0": [1, 1, floors[index]], "bounds": {"tau": (0, limits[index])}}
        one = agd.curve_fit(decay, T, STACK[index], **own, fixed="c")
        assert_allclose(fit.stderr[index], one.stderr, rtol=1e-3)
        assert_allclose(np.array(fit.band(T))[:, *index], one.band(T), rtol=1e-4)
        assert_allclose(fit.select(index).band(T), one.band(T), rtol=1e-4)


def test_f_never_sees_a_start_outside_the_bounds():
    def guarded(t, a, tau, c):
        assert (tau >= 1).all()
        return decay(t, a, tau, c)

    assert agd.curve_fit(guarded, T, STACK, [1, -1, 1], bounds={"tau": (1, 9)}, batch=True).success.all()


def test_bad_curves_fail_alone():
    y = STACK.copy()
    y[0, 0], y[0, 1, 2:], y[0, 2, 4] = np.nan, np.nan, np.inf
    fit = agd.curve_fit(decay, T, y, nan_policy="omit", batch=True)
    popt, _ = fit
    assert_array_equal(fit.success, [[False] * 3, [True] * 3])
    assert np.isnan([popt[0], fit.stderr[0]]).all()
    assert_array_equal(popt[1], agd.curve_fit(decay, T, STACK, batch=True).x[1])
    assert "3 of 6 problems succeeded" in str(fit)
    assert "2 had fewer points than free parameters" in fit.message
    with pytest.raises(RuntimeError, match="fewer points"):
        tuple(fit.select((0, 1)))


@pytest.mark.parametrize("guessed", ["p0", "bounds"])
def test_a_guess_that_is_nan_costs_one_curve(guessed):
    peaks = np.where([[False, True, False]] * 2, np.nan, STACK[..., 0])
    options = {"p0": {"a": peaks}} if guessed == "p0" else {"bounds": {"a": (0, 2 * peaks)}}
    fit = agd.curve_fit(decay, T, STACK, batch=True, **options)
    assert_array_equal(fit.success, ~np.isnan(peaks))
    assert_allclose(fit.x[:, ::2], agd.curve_fit(decay, T, STACK[:, ::2], batch=True).x, rtol=1e-5)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("level", [0.0, 255.0])
def test_a_dark_or_saturated_pixel_has_no_lifetime(level, batch, jac):
    fit = agd.curve_fit(decay, T, np.full(T.size, level), jac=jac, batch=batch)
    assert not np.isfinite(fit.stderr[1])
    assert "tau" in fit.message or not fit.success


def test_undetermined_parameters_are_counted():
    fit = agd.curve_fit(lambda t, a, b, tau: decay(t, a * b, tau, 0.5), T, STACK, batch=True)
    assert_array_equal(np.isfinite(fit.stderr), np.broadcast_to([False, False, True], (2, 3, 3)))
    assert "do not determine a (in 6 fits) and b (in 6 fits)" in fit.message


def test_robust_loss_with_missing_points():
    y = np.where(MISSING, np.nan, STACK + 3 * (np.arange(T.size) == 9))
    options = {"p0": TRUTH, "loss": "soft_l1", "f_scale": 0.1, "nan_policy": "omit"}
    fit = agd.curve_fit(decay, T, y, batch=True, **options)
    assert_like_a_loop(fit, lambda index: agd.curve_fit(decay, T, y[index], **options))


def test_intervals_and_bands_cover_the_truth():
    t = T[::4]
    fit = agd.curve_fit(decay, t, decay(t, *TRUTH) + noise(4000, t.size), TRUTH, batch=True)
    for (lower, upper), truth in ((fit.interval(), TRUTH), (fit.band(T[:3]), decay(T[:3], *TRUTH))):
        assert_allclose(np.mean((lower < truth) & (truth < upper), axis=0), 0.95, atol=0.012)


def test_progress(capsys):
    agd.curve_fit(decay, T, STACK, batch=True, progress=True)
    assert "6/6 problems" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ydata": np.where(T == 10, np.nan, STACK)}, r"ydata\[0, 0, 29\] is NaN"),
        ({"xdata": T[:2], "ydata": STACK[..., :2]}, "2 points, fewer than the 3 free"),
        ({"xdata": T[1:]}, r"xdata of shape \(29,\), but ydata has shape \(2, 3, 30\)"),
        ({"xdata": OWN_T[0]}, r"xdata of shape \(3, 30\)"),
        ({"sigma": np.eye(30)}, r"sigma has shape \(30, 30\)"),
        ({"sigma": np.where(MISSING, 0, OWN_SIGMA)}, "sigma must be positive"),
        ({"p0": OWN_START[0]}, r"\(2, 3, parameters\), got \(3, 3\)"),
        ({"p0": {"a": np.ones(6)}}, r"an array of shape \(2, 3\)"),
        ({"jac": lambda t, *p: np.moveaxis(decay_jacobian(t, *p), -1, 0).T}, "jac returned shape"),
    ],
)
def test_wrong_values(options, message):
    with pytest.raises(ValueError, match=message):
        agd.curve_fit(**{"f": decay, "xdata": T, "ydata": STACK, "batch": True, **options})


@pytest.mark.filterwarnings("ignore:Conversion of an array with ndim > 0:DeprecationWarning")
def test_a_model_that_cannot_broadcast_is_told_why():
    with pytest.raises(TypeError, match="each parameter reaches f as a column"):
        agd.curve_fit(lambda t, a: math.exp(a) * t, T, STACK, batch=True)


@pytest.mark.parametrize("index", [0, (2, 0), (0, slice(None))])
def test_select_takes_one_fit(index):
    with pytest.raises(IndexError):
        agd.curve_fit(decay, T, STACK, batch=True).select(index)


def test_a_frame_with_a_column_for_each_curve_is_told_to_transpose():
    with pytest.raises(ValueError, match="so transpose it"):
        agd.curve_fit(decay, T, pd.DataFrame(decays(4).T), batch=True)


def test_as_many_curves_as_parameters():
    maps = [np.full((3, 2), value) for value in TRUTH]
    assert_array_equal(agd.curve_fit(decay, T, decays(3, 2), maps, batch=True, max_iter=0).x[2, 1], TRUTH)
    assert_array_equal(agd.curve_fit(decay, T, decays(3), [TRUTH] * 3, batch=True, max_iter=0).x[2], TRUTH)
    with pytest.raises(ValueError, match="one for each curve or one for each parameter"):
        agd.curve_fit(decay, T, decays(3), [each[:, 0] for each in maps], batch=True)
