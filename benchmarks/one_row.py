"""Predicting one row, as an optimiser calls a surrogate: python -m benchmarks.one_row"""

from functools import partial

import numpy as np

import agd
from benchmarks.timing import duration, print_table, race


def main() -> None:
    X = np.random.default_rng(0).normal(size=(100, 8))
    y, row = X.sum(axis=1), X[:1]
    one, five = (
        agd.MLPRegressor((32, 32), "tanh", C=1.0, n_networks=n, max_iter=1).fit(X, y) for n in (1, 5)
    )
    table = np.random.default_rng(1).normal(size=(2000, 8))
    surrogate = agd.MLPRegressor(random_state=0).fit(X, np.abs(X[:, 0]) * X[:, 1])
    binned = agd.MLPRegressor(random_state=0).fit(table, np.floor(2 * table[:, 0]) % 2 + table[:, 1])
    assert surrogate.model_._krigings
    assert any(member.embedding for member in binned.model_._members)
    models = {
        "`agd.train`, 8-64-64-1": agd.train(agd.mlp([8, 64, 64, 1]), X, y, C=1.0, max_iter=1),
        "One scaled 8-32-32-1, as `model_`": one.model_,
        "The average of five, as `model_`": five.model_,
        "The same through the estimator": five,
        "A default with kriging, from 100 runs": surrogate,
        "A default with bins, from 2,000 rows": binned,
    }
    times = race({name: partial(model.predict, row) for name, model in models.items()})
    print_table(["Model", "One row"], ((name, duration(seconds)) for name, seconds in times.items()))


if __name__ == "__main__":
    main()
