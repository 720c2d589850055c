"""The solver's methods for equal time, on both sides of the rule behind `minimize`'s "auto".

NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1 python -m benchmarks.methods [SECONDS]
"""

import sys

import numpy as np

import agd
from benchmarks.allowance import Allowance
from benchmarks.smooth_fits import FUNCTIONS
from benchmarks.timing import duration, print_table

METHODS = "lbfgs", "bfgs", "lm"
# The loss, dtype, rows and the width of two hidden layers.
FITS = [
    ("squared", "float64", 2000, 20),
    ("squared", "float64", 2000, 42),
    ("squared", "float64", 200, 42),
    ("squared", "float32", 2000, 20),
    ("squared", "float32", 2000, 42),
    ("cross_entropy", "float64", 2000, 20),
    ("cross_entropy", "float64", 2000, 42),
]


def fit(loss: str, dtype: str, rows: int, width: int, seconds: float) -> list[str]:
    """Classes have a penalty, without which f has no minimum."""
    inputs, function = FUNCTIONS["waves"]
    X = np.random.default_rng(0).uniform(-1, 1, (rows, inputs)).astype(dtype)
    y, squared = function(X), loss == "squared"
    net = agd.mlp([inputs, width, width, 1 if squared else 2], "tanh")
    f = agd.objective(net, X, y if squared else (y > 0).astype(int), loss=loss, C=np.inf if squared else rows)
    theta = net.init(seed=0, like=X)
    cells = [loss, dtype, f"{rows:,}", f"{net.size:,}", agd.minimize(f, theta, max_iter=1).method]
    for method in METHODS:
        clock = Allowance(seconds)
        result = agd.minimize(f, theta, method=method, callback=clock, max_iter=10**6)
        ended = "" if result.status is agd.Status.CALLBACK else f" in {duration(clock.used())}"
        cells.append(f"{result.fun:.{1 if squared else 4}e}{ended}")
    return cells


def valley(n: int) -> list[str]:
    """A function that costs next to nothing, so the time is the method's own."""
    curvatures = np.logspace(0, 4, n)

    def f(x):
        return curvatures @ np.cosh(x - 1) - curvatures.sum(), curvatures * np.sinh(x - 1)

    def cost(method: str) -> str:
        clock = Allowance(np.inf)
        result = agd.minimize(f, np.zeros(n), jac=True, method=method)
        np.testing.assert_allclose(result.x, 1, atol=1e-3)
        return f"{result.nfev:,} in {duration(clock.used())}"

    return [f"{n:,}", *map(cost, METHODS[:2])]


def main(seconds: float = 1.5) -> None:
    header = "Loss", "dtype", "Rows", "Weights", '"auto"', *METHODS
    print_table(header, (fit(*case, seconds) for case in FITS))
    print_table(("Variables", *METHODS[:2]), map(valley, (30, 300, 1000, 3000)))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
