"""How often 95% prediction intervals hold the test rows of real tables: python -m benchmarks.intervals"""

import warnings
from statistics import fmean

import agd
from benchmarks.suite import Table, tables
from benchmarks.timing import print_table


def coverage(table: Table) -> float:
    with warnings.catch_warnings(action="ignore"):
        model = agd.MLPRegressor(random_state=0).fit(table.training.iloc[:, :-1], table.training.iloc[:, -1])
        lower, upper = model.predict_interval(table.test.iloc[:, :-1], level=0.95)
    return float(table.test.iloc[:, -1].between(lower, upper).mean())


if __name__ == "__main__":
    shares = {table.name: coverage(table) for table in tables() if not table.classify}
    shares["Mean"] = fmean(shares.values())
    print_table(["Table", "Coverage"], ([name, f"{share:.1%}"] for name, share in shares.items()))
