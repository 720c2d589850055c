"""One full-batch value and gradient of a dense network, beside PyTorch, JAX and scikit-learn."""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from benchmarks import peers, workloads
from benchmarks.contest import contest, each_available, peak_product, share_of_peak
from benchmarks.timing import duration, print_table, processor, race
from benchmarks.workloads import Workload

WORKLOADS = {
    "tiny": workloads.tiny(),
    "tiny64": workloads.tiny("float64"),
    "surrogate": workloads.surrogate(),
    "surrogate64": workloads.surrogate("float64"),
    "wide": workloads.wide(),
}
PEERS: dict[str, Callable[..., peers.Contender]] = {
    "PyTorch": peers.pytorch,
    "PyTorch compiled": partial(peers.pytorch, compiled=True),
    "JAX": peers.jax_jit,
    "scikit-learn": peers.scikit_learn,
}
CHUNKS = (1_000, 2_000, 5_000)


def measure(work: Workload) -> list[str]:
    sizes = [size for size in CHUNKS if size < work.rows] + [work.rows]
    calls = contest(work, {name: [partial(build, chunk=n) for n in sizes] for name, build in PEERS.items()})
    times = race(calls | {"peak": peak_product(work.dtype)}, rounds=7)
    return [
        str(work),
        *(duration(times[name]) for name in calls),
        f"{min(times[name] for name in PEERS) / times['agd']:.2f}×",
        share_of_peak(work, times["agd"], times["peak"]),
    ]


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
    print_table(
        ["Network", "agd", *PEERS, "Against the fastest", "Share of the peak"],
        each_available(measure, [WORKLOADS[name] for name in arguments.only]),
    )


if __name__ == "__main__":
    main()
