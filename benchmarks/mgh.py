"""The Moré-Garbow-Hillstrom problems with exact gradients, beside SciPy: python -m benchmarks.mgh [METHOD]"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

import agd
from benchmarks.mgh_problems import Problem, load
from benchmarks.reference import data_folder, is_stationary

TIGHT = {"ftol": 0, "gtol": 0, "maxiter": 100_000, "maxfun": 100_000}


class Outcome(NamedTuple):
    solved: bool
    false_success: bool
    false_failure: bool
    values: np.ndarray  # f at each evaluation
    fun: float

    def evaluations_to(self, level: float) -> int:
        return int(np.argmax(self.values <= level)) + 1


def attempt(solver, problem: Problem) -> Outcome:
    values = []

    def recorded(x):
        value, gradient = problem.value_and_grad(x)
        values.append(value)
        return value, gradient

    result = solver(recorded, problem.x0, jac=True)
    solved = problem.is_at_minimum(result.fun)
    false_success = result.success and not is_stationary(problem.residuals, result.x, values[0])
    return Outcome(solved, false_success, solved and not result.success, np.array(values), result.fun)


def cost_ratios(ours: Outcome, theirs: Outcome) -> tuple[float, float]:
    """Our evaluations over theirs to the accuracy that both reach, and with our whole run counted."""
    level = max(ours.fun, theirs.fun) * (1 + 1e-10)
    needed = theirs.evaluations_to(level)
    return ours.evaluations_to(level) / needed, ours.values.size / needed


def main(method: str = "auto") -> None:
    solvers = {
        "agd": partial(agd.minimize, method=method),
        "L-BFGS-B": partial(optimize.minimize, method="L-BFGS-B"),
        "L-BFGS-B, tight": partial(optimize.minimize, method="L-BFGS-B", options=TIGHT),
        "SciPy BFGS": partial(optimize.minimize, method="BFGS"),
    }
    problems = load(data_folder())
    print("f (evaluations); ? is not a listed minimum, ! is success away from a stationary point")
    print(f"{'':34}" + "".join(f"{name:>22}" for name in solvers))
    table = []
    for problem in problems:
        np.testing.assert_allclose(problem.value(problem.x0), problem.listed_first_value, rtol=1e-6)
        table.append([attempt(solver, problem) for solver in solvers.values()])
        cells = (
            f"{'!' * o.false_success}{'?' * (not o.solved)}{o.fun:.5g} ({o.values.size})" for o in table[-1]
        )
        print(
            f"{problem.number:2} {problem.name[:24]:25}n={problem.x0.size:<4}"
            + "".join(f"{c:>22}" for c in cells)
        )
    for name, outcomes in zip(solvers, zip(*table, strict=True), strict=True):
        missed = {problem.number for problem, o in zip(problems, outcomes, strict=True) if not o.solved}
        print(
            f"{name}: {35 - len(missed)} of 35 solved at every listed size; in {len(outcomes)} runs, "
            f"{sum(o.false_success for o in outcomes)} false successes and "
            f"{sum(o.false_failure for o in outcomes)} failures reported at a minimum"
        )
    both = [(ours, tight) for ours, _, tight, _ in table if ours.solved and tight.solved]
    ratios = [cost_ratios(a, b) for a, b in both if np.isclose(a.fun, b.fun, rtol=1e-4, atol=1e-10)]
    equal, whole = stats.gmean(ratios)
    print(
        f"Evaluations over tight L-BFGS-B's at equal accuracy (geometric mean of {len(ratios)}): {equal:.2f}"
    )
    print(f"The same, counting agd's whole run with its convergence test: {whole:.2f}")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(*sys.argv[1:])
