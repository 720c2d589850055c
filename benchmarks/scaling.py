"""Time and memory at ten times the rows, and the cost of a Gauss-Newton product."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

import agd
from benchmarks import workloads
from benchmarks.contest import each_available
from benchmarks.timing import print_table, race
from benchmarks.workloads import Workload


def peak_megabytes(work: Workload, X: np.ndarray, y: np.ndarray) -> float:
    """All that building and evaluating the objective allocates. The kernels allocate nothing themselves."""
    theta = work.thetas()[0]
    tracemalloc.start()
    # A new thread has no workspace yet.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: agd.objective(work.net, X, y, loss=work.loss).value_and_grad(theta)).result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(work: Workload) -> list[str]:
    theta, v, *_ = work.thetas()
    X, y = replace(work, rows=10 * work.rows).data()
    data = {"few": (X[: work.rows], y[: work.rows]), "many": (X, y)}
    objectives = {name: agd.objective(work.net, *rows, loss=work.loss) for name, rows in data.items()}
    calls = {name: partial(f.value_and_grad, theta) for name, f in objectives.items()}
    times = race(calls | {"product": partial(objectives["few"].gauss_newton_product, theta, v)}, rounds=4)
    memory = " → ".join(f"{peak_megabytes(work, *rows):.1f}" for rows in data.values())
    return [
        str(work),
        f"{times['many'] / times['few']:.1f}×",
        memory,
        f"{times['product'] / times['few']:.2f}",
    ]


def main() -> None:
    header = ["Network", "Time at 10× the rows", "MB beyond the data", "Gauss-Newton product, in gradients"]
    print_table(header, each_available(measure, [workloads.tiny(), workloads.surrogate(), workloads.wide()]))


if __name__ == "__main__":
    main()
