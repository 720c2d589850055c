"""One value and gradient of a convolutional network, beside PyTorch at its best batch size and format."""

from functools import partial

import agd
from benchmarks import peers, workloads
from benchmarks.contest import contest, each_available, peak_product, share_of_peak
from benchmarks.timing import duration, print_table, processor, race
from benchmarks.workloads import Workload

WORKLOADS = [workloads.cnn(), workloads.cnn("tanh"), workloads.cnn(colour=True)]
BATCHES = (25, 50, 100, 250)


def measure(work: Workload) -> list[str]:
    settings = [partial(peers.pytorch, chunk=size) for size in BATCHES]
    settings.append(partial(peers.pytorch, chunk=100, channels_last=False))
    f, (theta, v, *_) = agd.objective(work.net, *work.data()), work.thetas()
    calls = contest(work, {"PyTorch": settings}) | {"product": lambda: f.gauss_newton_product(theta, v)}
    times = race(calls | {"peak": peak_product(work.dtype)}, rounds=4)
    return [
        str(work),
        duration(times["agd"]),
        duration(times["PyTorch"]),
        f"{times['PyTorch'] / times['agd']:.2f}×",
        share_of_peak(work, times["agd"], times["peak"]),
        f"{times['product'] / times['agd']:.2f}",
    ]


def main() -> None:
    print(processor())
    header = ["Network", "agd", "PyTorch", "Ratio", "Share of the peak", "Gauss-Newton product, in gradients"]
    print_table(header, each_available(measure, WORKLOADS))


if __name__ == "__main__":
    main()
