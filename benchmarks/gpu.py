"""One full-batch value and gradient on a GPU, beside PyTorch and agd's array backend on CuPy.

Every contender starts with data and weights on the device, and ends with the value on the host and
the gradient complete on the device. Nobody uses TF32.
"""

import os
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

import agd
from agd.nn import backends
from benchmarks import workloads
from benchmarks.peers import Contender
from benchmarks.timing import duration, print_table, race
from benchmarks.workloads import Workload

# How many times faster than the fastest peer agd aims to be.
TARGETS = {workloads.tiny(): 5.0, workloads.surrogate(rows=1_000_000): 3.0, workloads.wide(): 1.1}
# Enough for torch.compile and cuBLAS to finish setting up before a graph is captured.
WARM_UP_CALLS = 3


def on_cupy(work: Workload, X: np.ndarray, y: np.ndarray, backend: str) -> Contender:
    import cupy

    f = agd.objective(work.net, cupy.asarray(X), y, loss=work.loss, backend=backend)
    return Contender(f.value_and_grad, cupy.asarray, lambda result: (result[0], result[1].get()))


def pytorch(work: Workload, X: np.ndarray, y: np.ndarray, compiled: bool, graphed: bool) -> Contender:
    import torch

    inputs, targets = torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda")
    activation = getattr(torch, work.activation)
    loss = torch.nn.functional.mse_loss if work.loss == "squared" else torch.nn.functional.cross_entropy

    def value(parts: list[Any], z: Any, targets: Any) -> Any:
        for W, b in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            z = activation(torch.addmm(b, z, W))
        return loss(torch.addmm(parts[-1], z, parts[-2]), targets, reduction="sum") / work.rows

    forward = torch.compile(value, dynamic=False) if compiled else value

    def prepare(theta: np.ndarray) -> Callable[[], tuple[Any, Any]]:
        """Each θ gets a graph of its own, so that a replay has nothing to copy."""
        pairs = work.net.unpack(theta)
        parts = [torch.tensor(part, device="cuda", requires_grad=True) for pair in pairs for part in pair]

        def step() -> tuple[Any, Any]:
            found = forward(parts, inputs, targets)
            return found.detach(), torch.autograd.grad(found, parts)

        return captured(step) if graphed else step

    def evaluate(step: Callable[[], tuple[Any, Any]]) -> tuple[float, Any]:
        found, gradients = step()
        return found.item(), gradients

    def flatten(result: tuple[float, Any]) -> tuple[float, np.ndarray]:
        return result[0], torch.cat([part.ravel() for part in result[1]]).cpu().numpy()

    return Contender(evaluate, prepare, flatten)


def captured(step: Callable[[], Any]) -> Callable[[], Any]:
    import torch

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            step()
    with torch.cuda.graph(graph, stream=stream):
        result = step()

    # The graph holds only the addresses of the weights; `step` keeps them alive.
    def replay(_keep: object = step) -> Any:
        graph.replay()
        return result

    return replay


PEERS = {
    "PyTorch": partial(pytorch, compiled=False, graphed=False),
    "PyTorch compiled": partial(pytorch, compiled=True, graphed=False),
    "PyTorch, CUDA graph": partial(pytorch, compiled=False, graphed=True),
    "PyTorch compiled, CUDA graph": partial(pytorch, compiled=True, graphed=True),
    "agd's array backend": partial(on_cupy, backend="array"),
}


def data(work: Workload) -> tuple[np.ndarray, np.ndarray]:
    """Random numbers stand in for images, which a GPU server may have no way to fetch."""
    if work.loss == "squared":
        return work.data()
    random = np.random.default_rng(0)
    X = random.standard_normal((work.rows, work.widths[0]), dtype=work.dtype)
    return X, random.integers(work.widths[-1], size=work.rows)


def timed_call(
    name: str, contender: Contender, thetas: list[np.ndarray], expected: list
) -> Callable[[], None]:
    import cupy

    prepared = [contender.prepare(theta) for theta in thetas]
    for weights, result in zip(prepared, expected, strict=True):
        workloads.require_agreement(name, contender.flatten(contender.evaluate(weights)), result)
    turns, device = cycle(prepared), cupy.cuda.Device()

    def call() -> None:
        contender.evaluate(next(turns))
        device.synchronize()

    return call


def measure(work: Workload) -> list[str]:
    X, y = data(work)
    ours, thetas = on_cupy(work, X, y, "cuda"), work.thetas()
    expected = [ours.flatten(ours.evaluate(ours.prepare(theta))) for theta in thetas]
    contenders = {"agd": ours} | {name: build(work, X, y) for name, build in PEERS.items()}
    times = race({name: timed_call(name, each, thetas, expected) for name, each in contenders.items()})
    ratio, target = min(times[name] for name in PEERS) / times["agd"], TARGETS[work]
    return [
        str(work),
        *map(duration, times.values()),
        f"{ratio:.2f}×",
        f"{target:g}×, {'met' if ratio >= target else 'missed'}",
        f"{work.flops / times['agd'] / 1e12:.2f}",
    ]


def main() -> None:
    os.environ.update(CUPY_TF32="0", NVIDIA_TF32_OVERRIDE="0")
    found = backends.describe("cuda")
    if not found.startswith("available"):
        raise SystemExit(f"The CUDA backend is {found}")
    import torch

    torch.set_float32_matmul_precision("highest")
    print(f"PyTorch {torch.__version__}; the CUDA backend is {found}")
    header = ["Network", "agd", *PEERS, "Against the fastest", "Target", "agd's TFLOP/s"]
    print_table(header, map(measure, TARGETS))
