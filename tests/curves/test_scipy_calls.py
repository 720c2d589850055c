"""A call written for SciPy's curve_fit gives SciPy's answer."""

from functools import partial, wraps
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import agd
from tests.curves.decays import (
    CORRELATED,
    SIGMA,
    TRUTH,
    T,
    Y,
    assert_same_fit,
    decay,
    decay_jacobian,
    noise,
    plain,
    scipy_fit,
)

PLANE = np.stack([T, np.sin(T)])
GAPPY = np.where(np.arange(T.size) % 7 == 3, np.nan, Y)
GAPPY_T = np.where(np.arange(T.size) == 5, np.nan, T)


def with_defaults(t, a, tau=2.0, c=0.5, *, unit=1.0):
    return unit * plain(t, a, tau, c)


@wraps(plain)
def narrowed(t, a, tau):
    return plain(t, a, tau, 0.5)


class Instrument:
    def method(self, t, a, tau):
        return plain(t, a, tau, 0.5)

    __call__ = method


CALLS = {
    "no start": ((plain, T, Y), {}),
    "lists": ((plain, T.tolist(), Y.tolist(), [1, 1, 0]), {}),
    "integers": ((lambda n, a, b: a * n**-1 + b, np.arange(1, 31), np.round(100 * Y).astype(np.uint16)), {}),
    "float32": ((plain, T.astype(np.float32), Y.astype(np.float32)), {}),
    "series": ((plain, pd.Series(T), pd.Series(Y, index=range(5, 35))), {"sigma": pd.Series(SIGMA)}),
    "frame": ((lambda x, a, b: a * x.t + b * x["s"], pd.DataFrame({"t": T, "s": np.sin(T)}), Y), {}),
    "object": ((lambda x, a, tau, c: plain(x.t, a, tau, c), SimpleNamespace(t=T), Y), {}),
    "no x": ((lambda _, a, tau, c: plain(T, a, tau, c), None, Y), {}),
    "dates": ((lambda t, a, b: a * (t - 19_000) + b, np.datetime64("2022-01-01") + np.arange(30), Y), {}),
    "rows of variables": ((lambda x, a, b: a * x[0] + b * x[1], PLANE, Y), {}),
    "columns of variables": ((lambda x, a, b: x @ [a, b], PLANE.T, Y), {}),
    "tuple of variables": ((lambda x, a, b: a * x[0, :] + b * x[1, :], tuple(PLANE), Y), {}),
    "star": ((lambda t, *p: plain(t, *p), T, Y, (1, 1, 1)), {}),
    "one number for p0": ((lambda t, a: plain(t, a, 2, 0.5), T, Y, 2), {}),
    "defaults, all fitted": ((with_defaults, T, Y), {}),
    "defaults, kept": ((with_defaults, T, Y, [1, 1]), {}),
    "partial": ((partial(plain, c=0.5), T, Y), {}),
    "wrapped": ((narrowed, T, Y, [1, 1]), {}),
    "method": ((Instrument().method, T, Y), {}),
    "instance": ((Instrument(), T, Y), {}),
    "vectorized": ((np.vectorize(plain), T, Y, TRUTH), {}),
    "distribution": ((stats.norm.cdf, T, stats.norm.cdf(T, 4, 2) + noise(30), [3, 1]), {}),
    "list result": ((lambda t, a, b: [a * one + b for one in t], T, Y), {}),
    "constant": ((lambda t, c: c, T, Y), {}),
    "implicit": ((lambda x, a, b: x[1] - a * x[0] - b, (T, Y), 0), {}),
    "scalar sigma": ((plain, T, Y, None, 0.05, True), {}),
    "sigma": ((plain, T, Y, TRUTH, SIGMA), {}),
    "absolute sigma": ((plain, T, Y, TRUTH, SIGMA, True), {}),
    "covariance": ((plain, T, Y, TRUTH, CORRELATED), {}),
    "scalar bounds": ((plain, T, Y), {"bounds": (0, np.inf)}),
    "no bounds": ((plain, T, Y), {"bounds": (-np.inf, np.inf)}),
    "two parameters' bounds": ((with_defaults, T, Y, [2, 1]), {"bounds": ((1, 0), (5, 4))}),
    "mixed bounds": ((plain, T, Y), {"bounds": (0, [5, 4, 1]), "method": "dogbox"}),
    "SciPy's Bounds": ((plain, T, Y), {"bounds": optimize.Bounds([0, 0, 0], [5, 4, 1])}),
    "all by position": ((plain, T, Y, TRUTH, SIGMA, True, True, (0, 9), "trf", decay_jacobian), {}),
    "jac and covariance": ((plain, T, Y, TRUTH, CORRELATED), {"jac": decay_jacobian}),
    "jac by name": ((plain, T, Y), {"jac": "3-point", "method": "trf"}),
    "budget": ((plain, T, Y), {"maxfev": 5000, "check_finite": False, "full_output": False}),
    "omit": ((plain, GAPPY_T, GAPPY, TRUTH, SIGMA), {"nan_policy": "omit", "jac": decay_jacobian}),
    "omit from a covariance": ((plain, T, GAPPY, TRUTH, CORRELATED), {"nan_policy": "omit"}),
    "omit from variables": (
        (lambda x, a, b: a * x[0] + b * x[1], (GAPPY_T, T**2), Y),
        {"nan_policy": "omit"},
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    args, options = CALLS[name]
    popt, pcov = agd.curve_fit(*args, **options)
    assert (type(popt), popt.dtype, pcov.dtype) == (np.ndarray, np.float64, np.float64)
    assert_same_fit((popt, pcov), scipy_fit(*args, **options))


@pytest.mark.on_jax
@pytest.mark.parametrize("form", ["plain", "missing points"])
def test_every_library(backend, form):
    t, y, sigma = (T, Y, SIGMA) if form == "plain" else (GAPPY_T, GAPPY, CORRELATED)
    options = {"nan_policy": "omit", "bounds": (0, 9), "p0": [2, 1, 1]}
    arrays = [backend.asarray(values) for values in (t, y, sigma)]
    jac = None if form == "plain" else decay_jacobian
    fit = agd.curve_fit(decay, *arrays[:2], sigma=arrays[2], jac=jac, **options)
    assert_same_fit(map(backend.numpy, fit), scipy_fit(decay, t, y, sigma=sigma, **options))
    outputs = (*fit, fit.stderr, fit.residuals, fit.predict([1, 2]), *fit.interval(), *fit.band([1, 2]))
    assert all((type(array), array.device) == (type(arrays[1]), arrays[1].device) for array in outputs)
    assert_allclose(backend.numpy(fit.predict(arrays[0])), decay(t, *fit.params.values()), rtol=1e-12)


def test_other_libraries_keep_float32_unless_x_is_wider():
    torch = pytest.importorskip("torch")
    y = torch.asarray(Y, dtype=torch.float32)
    fit = agd.curve_fit(decay, torch.asarray(T, dtype=torch.float32), y, [3, 2, 0.1], fixed="c")
    assert {array.dtype for array in (*fit, *fit.interval(), *fit.band())} == {torch.float32}
    assert (fit.params["c"], fit.stderr[2]) == (float(np.float32(0.1)), 0)
    popt, pcov = fit
    assert_same_fit((popt.numpy()[:2], pcov.numpy()[:2, :2]), scipy_fit(partial(plain, c=0.1), T, Y), 2e-2)
    assert agd.curve_fit(decay, T, y).x.dtype == torch.float64


def test_start_is_scipys():
    def first_call(fitter):
        calls = []

        def cubic(t, a, b, c, d):
            calls.append((a, b, c, d))
            return np.polyval([a, b, c, d], t)

        fitter(cubic, T, Y, bounds=([2, -np.inf, 1, -np.inf], [4, 7, np.inf, np.inf]))
        return calls[0]

    assert first_call(agd.curve_fit) == first_call(optimize.curve_fit) == (3, 6, 2, 1)


def test_indexing():
    fit = agd.curve_fit(plain, T, Y)
    assert fit[0].tolist() == fit.x.tolist()
    assert fit[-1].tolist() == fit[:2][1].tolist() == fit.covariance.tolist()


@pytest.mark.parametrize(
    ("options", "most"),
    [({"maxfev": 6}, 6), ({"maxfev": 6.0}, 6), ({"max_nfev": 2}, 8), ({"maxfev": 2, "bounds": (0, 9)}, 8)],
)
def test_budgets(options, most):
    fit = agd.curve_fit(plain, T, Y, **options)
    assert (fit.status, fit.nfev) == (agd.Status.MAX_EVALS, most)


@pytest.mark.parametrize("name", ["ftol", "xtol", "gtol"])
def test_tolerances_become_tol(name):
    assert "tol = 1.0e-02" in agd.curve_fit(plain, T, Y, **{name: 0.01}).message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"full_output": True}, "full_output.*nfev, residuals, message"),
        ({"epsfcn": 1e-6}, "diff_step"),
        ({"args": (1,)}, "partial"),
        ({"x_scale": "jac"}, "max_step"),
        ({"maxiter": 3}, "no maxiter.*max_iter"),
        ({"xtol": 1e-3, "tol": 1e-3}, "xtol sets tol"),
        ({"maxfev": 9, "max_nfev": 9}, "max_nfev sets max_evals"),
    ],
)
def test_other_keywords_are_refused(options, message):
    with pytest.raises(TypeError, match=message):
        agd.curve_fit(plain, T, Y, **options)
