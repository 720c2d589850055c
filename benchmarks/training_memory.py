"""Peak memory of a fit to all of Fashion-MNIST's images, on Linux: python -m benchmarks.training_memory"""

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import agd
from benchmarks.timing import print_table
from benchmarks.workloads import fashion_mnist, four_layer_network, wide

NETWORKS = {"784-256-10": wide().net, "4-layer": four_layer_network()}


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def fit(folder: Path, name: str, method: str) -> tuple[str, ...]:
    """In a process of its own. Loading numba and the kernels counts as part of the fit."""
    interpreter = peak_megabytes()
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    loaded = peak_megabytes()
    agd.train(NETWORKS[name], X, y, loss="cross_entropy", C=6e4, validation=0.1, method=method, max_iter=1)
    parts = interpreter, loaded - interpreter, peak_megabytes() - loaded
    return name, method, *(f"{part:.0f} MB" for part in parts)


def main() -> None:
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for name, array in zip("Xy", fashion_mnist(), strict=True):
            np.save(Path(folder) / name, array)
        cases = ((Path(folder), name, method) for name in NETWORKS for method in ("adam", "lbfgs"))
        rows = (pool.submit(fit, *case).result() for case in cases)
        print_table(("Network", "Method", "Interpreter", "Data", "Peak beyond those"), rows)


if __name__ == "__main__":
    main()
