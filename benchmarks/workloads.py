"""The networks and data that value and gradient are timed on."""

import gzip
import math
import os
from dataclasses import dataclass
from functools import cache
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
    title: str
    net: agd.Network
    loss: str
    rows: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.title}, {self.rows:,} rows, {self.dtype}"

    @property
    def takes_images(self) -> bool:
        return self.net.outputs > 1

    @property
    def available(self) -> bool:
        return not self.takes_images or FASHION_MNIST.is_dir()

    @property
    def flops(self) -> int:
        """In the dense products of one value and gradient: two for the first layer, three for the others."""
        products = [x.outputs * math.prod(x.weight_shape[:-1]) for x in self.net._with_weights]
        return 2 * self.rows * (3 * sum(products) - products[0])

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Flat rows. The targets are labels for cross-entropy, and otherwise one column for each output."""
        if not self.takes_images:
            X = np.random.default_rng(0).standard_normal((self.rows, self.net.inputs)).astype(self.dtype)
            return X, np.sin(X).sum(axis=1, keepdims=True)
        X, y = fashion_mnist()
        if self.net.inputs != 784:
            # Three images with a margin stand in for the channels of a colour one.
            planes = np.resize(X, (self.rows, 3, 28, 28)).transpose(0, 2, 3, 1)
            X = np.pad(planes, [(0, 0), (2, 2), (2, 2), (0, 0)], mode="reflect")
        X, y = (
            np.resize(X, (self.rows, self.net.inputs)).astype(self.dtype, copy=False),
            np.resize(y, self.rows),
        )
        return X, np.eye(10, dtype=self.dtype)[y] if self.loss == "squared" else y

    def thetas(self) -> list[np.ndarray]:
        """Weights to take in turn, so that nobody can reuse work from the last call."""
        return [self.net.init(seed).astype(self.dtype) for seed in range(4)]


def tiny(dtype: str = "float32", rows: int = 1_000) -> Workload:
    return Workload("8-50-1 tanh", agd.mlp([8, 50, 1], "tanh"), "squared", rows, dtype)


def surrogate(dtype: str = "float32", rows: int = 10_000) -> Workload:
    return Workload("8-64-64-1 tanh", agd.mlp([8, 64, 64, 1], "tanh"), "squared", rows, dtype)


def wide(dtype: str = "float32", rows: int = 60_000) -> Workload:
    return Workload("784-256-10 ReLU", agd.mlp([784, 256, 10], "relu"), "cross_entropy", rows, dtype)


def four_layer_network(activation: str = "relu", colour: bool = False) -> agd.Network:
    """Wang, Tan and Lin's network: three convolutions, each pooled, and a dense layer."""
    shape, sizes = ((32, 32, 3), (5, 5, 5)) if colour else ((28, 28, 1), (5, 3, 3))
    layers: list[agd.Conv | agd.MaxPool | agd.Dense] = []
    for filters, size in zip((32, 64, 64), sizes, strict=True):
        layers += [agd.Conv(filters, size, padding="same", activation=activation), agd.MaxPool(2)]
    return agd.Network(shape, [*layers, agd.Dense(10)])


def cnn(activation: str = "relu", colour: bool = False, rows: int = 2_000) -> Workload:
    title = f"4-layer {activation.replace('relu', 'ReLU')}, {'32×32×3, 5×5' if colour else '28×28×1'}"
    return Workload(title, four_layer_network(activation, colour), "squared", rows, "float32")


def require_agreement(name: str, found: tuple[float, np.ndarray], expected: tuple[float, np.ndarray]) -> None:
    """Compare a value and a flat gradient with agd's."""
    # Rounding can put a ReLU on the other side of its kink, which float32 shows in the gradient.
    tolerance = 1e-3 if expected[1].dtype == np.float32 else 1e-10
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]
    if not all(error <= tolerance for error in errors):
        raise AssertionError(f"{name} disagrees with agd: relative errors of value and gradient are {errors}")
