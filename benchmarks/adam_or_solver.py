"""Adam beside the solver, each to its own stop, on both sides of the rule behind `train`'s "auto".

NUMBA_NUM_THREADS=1 OMP_NUM_THREADS=1 python -m benchmarks.adam_or_solver
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

import agd
from benchmarks.allowance import Allowance
from benchmarks.images import fashion
from benchmarks.reference import data_folder
from benchmarks.smooth_fits import friedman
from benchmarks.timing import duration, print_table

TEST_ROWS = 4000
MOST_SECONDS = 4


def standard(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(axis=0)) / values.std(axis=0)).astype(np.float32)


def cases() -> Iterator[tuple[str, agd.Network, np.ndarray, np.ndarray, tuple[int, ...]]]:
    """A title, a network, the data, and the numbers of rows to train on."""
    X = np.random.default_rng(0).uniform(-1, 1, (20_000, 5))
    yield (
        "Friedman's function",
        agd.mlp([5, 64, 64, 1], "tanh"),
        standard(X),
        standard(friedman(X)),
        (16_000,),
    )
    table = pd.read_csv(data_folder() / "tables" / "housing.csv").dropna().select_dtypes("number").to_numpy()
    X, y = standard(table[:, :-1]), standard(table[:, -1])
    yield "California housing", agd.mlp([8, 64, 64, 1], "tanh"), X, y, (2000, 16_000)
    table = pd.read_csv(data_folder() / "tables" / "letter-recognition.data")
    X, y = standard(table.drop(columns="Letter").to_numpy()), pd.factorize(table["Letter"])[0]
    yield "Letters", agd.mlp([16, 64, 26], "tanh"), X, y, (2000, 16_000)
    yield "Letters", agd.mlp([16, 256, 256, 26], "relu"), X, y, (16_000,)
    yield "Fashion-MNIST", agd.mlp([784, 256, 10], "relu"), *fashion()[:2], (2000, 8000)


def compare(title: str, net: agd.Network, X: np.ndarray, y: np.ndarray, rows: int) -> list[str]:
    order = np.random.default_rng(0).permutation(len(X))
    test, train = order[:TEST_ROWS], order[TEST_ROWS:][:rows]
    X, y, test_X, test_y = X[train], y[train], X[test], y[test]
    loss = "squared" if net.outputs == 1 else "cross_entropy"
    options = {"loss": loss, "C": (10 if net.outputs == 1 else 1) * rows, "validation": 0.1}
    chosen = agd.train(net, X, y, max_iter=1, **options).result.method
    cells = [title, f"{net.size:,}", f"{rows:,}", f"{math.log10(net.size * rows):.1f}", chosen]
    for method in ("adam", "lbfgs"):
        clock = Allowance(MOST_SECONDS)
        model = agd.train(net, X, y, method=method, callback=clock, **options)
        seconds, found = clock.used(), model.predict(test_X)
        error = (
            f"{np.mean((found - test_y) ** 2) ** 0.5:.3g}"
            if net.outputs == 1
            else f"{np.mean(found != test_y):.1%}"
        )
        cells.append(f"{error} in {duration(seconds)}")
    return cells


def main() -> None:
    header = "Data", "Weights", "Rows", "log₁₀ work", '"auto"', "Adam's error", "L-BFGS's error"
    print_table(header, (compare(*case, rows) for *case, sizes in cases() for rows in sizes))


if __name__ == "__main__":
    main()
