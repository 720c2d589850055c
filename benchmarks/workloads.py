"""The networks and data that value and gradient are timed on."""

import gzip
import os
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

import agd

# Where Debian's dataset-fashion-mnist puts it.
FASHION_MNIST = Path(os.environ.get("AGD_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@cache
def fashion_mnist() -> tuple[np.ndarray, np.ndarray]:
    """Zalando's 60,000 training images, scaled and centred, and their labels."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)

    X = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784) / np.float32(255)
    return X - X.mean(axis=0), read("train-labels-idx1-ubyte.gz", 8).astype(np.int64)


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]
    activation: str
    loss: str
    rows: int
    dtype: str

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.widths))} {self.activation}, {self.rows:,} rows, {self.dtype}"

    @property
    def net(self) -> agd.Network:
        return agd.mlp(self.widths, self.activation)

    @property
    def available(self) -> bool:
        return self.loss == "squared" or FASHION_MNIST.is_dir()

    @property
    def flops(self) -> int:
        """In the matrix products of one value and gradient. The first layer needs two, the others three."""
        products = [inputs * outputs for inputs, outputs in pairwise(self.widths)]
        return 2 * self.rows * (3 * sum(products) - products[0])

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        if self.loss == "squared":
            X = np.random.default_rng(0).standard_normal((self.rows, self.widths[0])).astype(self.dtype)
            return X, np.sin(X).sum(axis=1, keepdims=True)
        X, y = fashion_mnist()
        return np.resize(X, (self.rows, 784)).astype(self.dtype, copy=False), np.resize(y, self.rows)

    def thetas(self) -> list[np.ndarray]:
        """Weights to take in turn, so that nobody can reuse work from the last call."""
        return [self.net.init(seed).astype(self.dtype) for seed in range(4)]


def tiny(dtype: str = "float32", rows: int = 1_000) -> Workload:
    return Workload((8, 50, 1), "tanh", "squared", rows, dtype)


def surrogate(dtype: str = "float32", rows: int = 10_000) -> Workload:
    return Workload((8, 64, 64, 1), "tanh", "squared", rows, dtype)


def wide(dtype: str = "float32", rows: int = 60_000) -> Workload:
    return Workload((784, 256, 10), "relu", "cross_entropy", rows, dtype)


def require_agreement(name: str, found: tuple[float, np.ndarray], expected: tuple[float, np.ndarray]) -> None:
    """Compare a value and a flat gradient with agd's."""
    # Rounding can put a ReLU on the other side of its kink, which float32 shows in the gradient.
    tolerance = 1e-3 if expected[1].dtype == np.float32 else 1e-10
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]
    if not all(error <= tolerance for error in errors):
        raise AssertionError(f"{name} disagrees with agd: relative errors of value and gradient are {errors}")
