"""A warm start beside a cold fit, after rows are added or removed: python -m benchmarks.warm_starts"""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

import agd
from benchmarks.defaults import Split, first, letters, score, uci_splits
from benchmarks.timing import print_table

CHANGES = (0.01, 0.1, -0.01, -0.1)


def compare(name: str, kind: Any, split: Split) -> Iterator[list[str]]:
    """The old model has ten elevenths of the rows, which leaves a tenth of that to add."""
    order = np.random.default_rng(0).permutation(len(split.y))
    X, y, rows = split.X[order], split.y[order], len(order) * 10 // 11
    old = kind(random_state=0, warm_start=True).fit(X[:rows], y[:rows])
    for change in CHANGES:
        count = int(rows * (1 + change))
        changed = [split._replace(X=X[:count], y=y[:count])]
        cold, warm = score(kind(random_state=0), changed), score(copy.deepcopy(old), changed)
        yield [name, f"{change:+.0%}", cold.timed(), warm.timed(), f"{warm.seconds / cold.seconds:.2f}"]


def main() -> None:
    cases = [
        ("concrete", agd.MLPRegressor, *uci_splits("concrete", 1)),
        ("kin8nm", agd.MLPRegressor, *uci_splits("kin8nm", 1)),
        ("letters", agd.MLPClassifier, *first(16_000, *letters())),
    ]
    header = "Data", "Rows", "Cold", "Warm", "Share of the time"
    print_table(header, (row for case in cases for row in compare(*case)))


if __name__ == "__main__":
    main()
