"""One full-batch value and gradient of a dense network, beside PyTorch, JAX and scikit-learn."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import cycle

import numpy as np

import agd
from benchmarks import peers, workloads
from benchmarks.timing import duration, print_table, processor, race
from benchmarks.workloads import Workload

WORKLOADS = {
    "tiny": workloads.tiny(),
    "tiny64": workloads.tiny("float64"),
    "surrogate": workloads.surrogate(),
    "surrogate64": workloads.surrogate("float64"),
    "wide": workloads.wide(),
}
PEERS = {
    "PyTorch": peers.pytorch,
    "PyTorch compiled": partial(peers.pytorch, compiled=True),
    "JAX": peers.jax_jit,
    "scikit-learn": peers.scikit_learn,
}
CHUNKS = (1_000, 2_000, 5_000)
PEAK_ORDER = 2048


def checked(name: str, contender: peers.Contender, work: Workload, f: Callable) -> Callable[[], object]:
    thetas = work.thetas()
    prepared = [contender.prepare(theta) for theta in thetas]
    for theta, weights in zip(thetas[:2], prepared, strict=False):
        workloads.require_agreement(name, contender.flatten(contender.evaluate(weights)), f(theta))
    turns = cycle(prepared)
    return lambda: contender.evaluate(next(turns))


def measure(work: Workload) -> list[str]:
    X, y = work.data()
    f, thetas = agd.objective(work.net, X, y, loss=work.loss).value_and_grad, cycle(work.thetas())
    calls = {"agd": lambda: f(next(thetas))}
    for name, build in PEERS.items():
        sizes = [size for size in CHUNKS if size < work.rows] + [work.rows]
        options = {str(size): checked(name, build(work, X, y, size), work, f) for size in sizes}
        trial = race(options, rounds=2)
        calls[name] = options[min(trial, key=trial.__getitem__)]
    square = np.random.default_rng(0).standard_normal((PEAK_ORDER, PEAK_ORDER)).astype(work.dtype)
    times = race(calls | {"peak": lambda: square @ square}, rounds=7)
    peak = 2 * PEAK_ORDER**3 / times["peak"]
    return [
        str(work),
        *(duration(times[name]) for name in calls),
        f"{min(times[name] for name in PEERS) / times['agd']:.2f}×",
        f"{work.flops / times['agd'] / peak:.0%} of {peak / 1e9:.0f} GFLOP/s",
    ]


def rows(names: list[str]) -> Iterator[list[str]]:
    for work in map(WORKLOADS.__getitem__, names):
        yield measure(work) if work.available else [str(work), f"not run: no {workloads.FASHION_MNIST}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="CPU workloads")
    arguments = parser.parse_args()
    if arguments.device == "cuda":
        from benchmarks import gpu

        gpu.main()
        return
    packages = ", ".join(f"{name} {version(name)}" for name in ("numba", "torch", "jax", "scikit-learn"))
    print(f"{processor()}; {packages}")
    print_table(["Network", "agd", *PEERS, "Against the fastest", "Share of the peak"], rows(arguments.only))


if __name__ == "__main__":
    main()
