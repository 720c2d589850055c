"""The 4-layer network on 2,000 digits: `agd.train`'s defaults, and each method's accuracy against time.

python -m benchmarks.digits [--seeds 0 1 2] [--seconds 1 2 5 10] [--methods adam ...]
"""

import argparse

import agd
from benchmarks.images import Curve, Images, demo_digits, warm_up
from benchmarks.timing import duration, print_table
from benchmarks.workloads import four_layer_network

NET = four_layer_network()
METHODS = {"adam": "adam", "lbfgs": "lbfgs", "gauss-newton": agd.GaussNewton(sample=0.05)}


def with_defaults(data: Images, seed: int) -> tuple:
    clock = Curve()
    model = agd.train(NET, data.X, data.y, seed=seed)
    seconds, result = clock.seconds(), model.result
    return seed, result.method, result.nit, duration(seconds), f"{data.accuracy(NET, model.theta):.1%}"


def against_time(data: Images, name: str, marks: list[float]) -> tuple:
    """Every method trains on all the rows with the same penalty. Each mark shows the latest iterate."""

    def is_late(record) -> bool:
        return curve.add(record.iteration, lambda: data.accuracy(NET, record.x)).seconds > max(marks)

    curve = Curve()
    agd.train(NET, data.X, data.y, C=10 * len(data.X), method=METHODS[name], max_iter=10**6, callback=is_late)
    latest = (max(score for score in curve.scores if score.seconds <= mark) for mark in marks)
    return name, *(f"{score.accuracy:.1%} ({score.iteration})" for score in latest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, nargs="+", default=[1, 2, 5, 10])
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    given, data = parser.parse_args(), demo_digits()
    for method in METHODS.values():
        warm_up(NET, data, method=method)
    header = "Seed", "Method", "Iterations", "Time", "Test accuracy"
    print_table(header, (with_defaults(data, seed) for seed in given.seeds))
    header = "Accuracy (iterations) at", *(f"{mark:g} s" for mark in given.seconds)
    print_table(header, (against_time(data, name, given.seconds) for name in given.methods))


if __name__ == "__main__":
    main()
