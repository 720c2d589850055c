"""NIST's regressions from both starts, with no Jacobian, beside SciPy: python -m benchmarks.nist"""

import time
from functools import partial

import numpy as np
from scipy import optimize

import agd
from benchmarks.nist_problems import MODELS, load
from benchmarks.reference import data_folder, is_stationary

TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 100_000}
SOLVERS = {
    "agd": agd.least_squares,
    "SciPy trf": optimize.least_squares,
    "SciPy lm": partial(optimize.least_squares, method="lm"),
    "trf, tight": partial(optimize.least_squares, **TIGHT),
    "lm, tight": partial(optimize.least_squares, method="lm", **TIGHT),
}


def attempt(solver, problem, start) -> tuple[float, bool, int, float]:
    """Correct digits, whether success was false, evaluations and seconds."""
    calls = 0

    def counted(b):
        nonlocal calls
        calls += 1
        return problem.residuals(b)

    began = time.perf_counter()
    result = solver(counted, start)
    seconds = time.perf_counter() - began
    first = np.sum(problem.residuals(start) ** 2)
    false = result.success and not is_stationary(problem.residuals, result.x, first)
    return problem.digits(result.x), false, calls, seconds


def main() -> None:
    folder = data_folder()
    print("Correct digits (evaluations); ! is success away from a stationary point")
    print(f"{'':20}" + "".join(f"{name:>16}" for name in SOLVERS))
    table = []
    for problem in (load(folder, name) for name in MODELS):
        for number, start in enumerate(problem.starts, 1):
            table.append([attempt(solver, problem, start) for solver in SOLVERS.values()])
            cells = (f"{'!' * false}{digits:.1f} ({calls})" for digits, false, calls, _ in table[-1])
            print(f"{f'{problem.name} {number}':20}" + "".join(f"{cell:>16}" for cell in cells))
    digits, false, calls, seconds = np.array(table).transpose(2, 0, 1)
    for label, row in {
        f"solved of {len(table)}": np.sum(digits >= 4, axis=0),
        "false successes": np.sum(false, axis=0),
        "median evaluations": np.median(calls, axis=0),
        "median ms": np.median(seconds, axis=0) * 1e3,
    }.items():
        print(f"{label:20}" + "".join(f"{value:16.3g}" for value in row))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
