"""Fits of smooth functions in float64, beside SciPy's L-BFGS-B on the array objective.

python -m benchmarks.smooth_fits [--weights 500 2000 5000] [--seconds 10] [--methods auto] [--functions ...]
"""

import argparse
import time
from contextlib import nullcontext

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import agd
from benchmarks.timing import SETTLE_SECONDS, print_table

ROWS = 2000


def friedman(X):
    u = (X.T + 1) / 2
    return 10 * np.sin(np.pi * u[0] * u[1]) + 20 * (u[2] - 0.5) ** 2 + 10 * u[3] + 5 * u[4]


# Inputs are uniform on [-1, 1].
FUNCTIONS = {
    "chirp": (1, lambda X: np.sin(3 * (X[:, 0] + 1) ** 2)),
    "waves": (2, lambda X: np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1])),
    "bump": (3, lambda X: np.exp(-np.sum(X**2, axis=1))),
    "friedman": (5, friedman),
    "exp-sines": (8, lambda X: np.exp(np.mean(np.sin(np.pi * X / 2), axis=1))),
}


def problem(name: str, weights: int):
    """A tanh network of two equal hidden layers, its start, and the training and held-out data."""
    inputs, function = FUNCTIONS[name]
    nets = (agd.mlp([inputs, width, width, 1], activation="tanh") for width in range(2, 200))
    net = min(nets, key=lambda net: abs(net.size - weights))
    X = np.random.default_rng(0).uniform(-1, 1, (2 * ROWS, inputs))
    y = function(X)
    y = (y - y.mean()) / y.std()
    return net, net.init(seed=0, like=X), (X[:ROWS], y[:ROWS]), (X[ROWS:], y[ROWS:])


def scipy_fit(objective, theta, seconds: float):
    def stop_on_time(intermediate_result):
        if time.perf_counter() - began >= seconds:
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxiter": 10**9, "maxfun": 10**9}
    began = time.perf_counter()
    return optimize.minimize(
        objective.value_and_grad, theta, jac=True, method="L-BFGS-B", options=options, callback=stop_on_time
    )


def scipy_at_its_best(objective, theta, seconds: float):
    """NumPy and SciPy each bring a pool of BLAS threads, so one thread is often the faster."""

    def fit(serial: bool, seconds: float):
        with threadpool_limits(1, "blas") if serial else nullcontext():
            return scipy_fit(objective, theta, seconds)

    def pace(serial: bool) -> int:
        time.sleep(SETTLE_SECONDS)
        return fit(serial, 0.3).nfev

    fit(True, 0.05)
    return fit(max((True, False), key=pace), seconds)


def compare(name: str, weights: int, seconds: float, methods: list[str]):
    net, theta, train, held_out = problem(name, weights)
    fast, reference = agd.objective(net, *train), agd.objective(net, *train, backend="array")
    np.testing.assert_allclose(fast.value_and_grad(theta)[1], reference.value_and_grad(theta)[1], atol=1e-10)
    score = agd.objective(net, *held_out).value
    theirs = scipy_at_its_best(reference, theta, seconds)
    for method in methods:
        time.sleep(SETTLE_SECONDS)
        ours = agd.minimize(fast, theta, method=method, max_time=seconds)
        level = next((record.time for record in ours.history if record.fun <= theirs.fun), None)
        yield (
            *(
                f"{name} ({net.inputs})",
                net.size,
                ours.method,
                f"{theirs.fun:.1e} ({theirs.nit:,})",
                f"{ours.fun:.1e}",
            ),
            *(f"{theirs.fun / ours.fun:.2g}×", f"{seconds / level:.0f}×" if level else "never"),
            *(f"{score(theirs.x):.1e}", f"{score(ours.x):.1e}"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=int, nargs="+", default=[500, 2000, 5000])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--functions", nargs="+", default=list(FUNCTIONS), choices=list(FUNCTIONS))
    given = parser.parse_args()
    header = (
        "Function (inputs)",
        "Weights",
        "Method",
        "SciPy's loss (iterations)",
        "agd's loss",
        "Lower",
        "Sooner",
    )
    cases = ((name, weights) for weights in given.weights for name in given.functions)
    rows = (row for name, weights in cases for row in compare(name, weights, given.seconds, given.methods))
    print_table((*header, "SciPy held-out", "agd held-out"), rows)


if __name__ == "__main__":
    main()
