"""A new process's time to its first gradient, imports included, with an empty cache and a full one."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import duration, print_table

NETWORKS = {
    "dense": "agd.mlp([16, 50, 1])",
    "convolutional": "agd.Network((4, 4, 1), [agd.Conv(2, 3), agd.Dense(1)])",
}


def first_gradient(net: str, cache: str) -> float:
    code = (
        f"import agd, numpy; net = {net}; X = numpy.ones((9, 16), 'float32');"
        "agd.objective(net, X, X[:, 0]).value_and_grad(net.init(like=X))"
    )
    start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (first_gradient(NETWORKS[name], cache) for _ in range(4))
    return [name, duration(first), duration(min(later))]


if __name__ == "__main__":
    print_table(["Network", "First process", "Later processes"], map(measure, NETWORKS))
