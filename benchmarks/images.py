"""Images with test rows of their own, and a fit's accuracy on those against time."""

import gzip
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.io import loadmat

import agd
from benchmarks.reference import data_folder
from benchmarks.timing import SETTLE_SECONDS
from benchmarks.workloads import FASHION_MNIST


class Images(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray

    def accuracy(self, net: agd.Network, theta: np.ndarray) -> float:
        return float(np.mean(net.forward(theta, self.test_X).argmax(axis=1) == self.test_y))


def _centred(X: np.ndarray, y: np.ndarray, test_X: np.ndarray, test_y: np.ndarray) -> Images:
    X, test_X = (np.ascontiguousarray(a.reshape(-1, 784), np.float32) / 255 for a in (X, test_X))
    mean = X.mean(axis=0)
    return Images(X - mean, y.ravel().astype(np.int64), test_X - mean, test_y.ravel().astype(np.int64))


def fashion() -> Images:
    """Zalando's 60,000 and 10,000 images."""
    files = (
        (FASHION_MNIST / f"{part}-{kind}-ubyte.gz", header)
        for part in ("train", "t10k")
        for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return _centred(*(np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=h) for f, h in files))


def demo_digits() -> Images:
    """The 2,000 and 1,000 MNIST digits that come with simpleNN."""
    files = (loadmat(data_folder() / "mnist-demo" / name) for name in ("mnist-demo.mat", "mnist-demo.t.mat"))
    return _centred(*(file[name] for file in files for name in "Zy"))


class Score(NamedTuple):
    iteration: int
    seconds: float
    accuracy: float


class Curve:
    """Scores from the moment it is made, on a clock that stands still while they are taken."""

    def __init__(self) -> None:
        self.scores: list[Score] = []
        time.sleep(SETTLE_SECONDS)
        self.began = time.perf_counter()

    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def add(self, iteration: int, accuracy: Callable[[], float]) -> Score:
        seconds = self.seconds()
        self.scores.append(Score(iteration, seconds, accuracy()))
        self.began = time.perf_counter() - seconds
        return self.scores[-1]


def warm_up(net: agd.Network, data: Images, **options: Any) -> None:
    """Load the compiled kernels, which is no part of a fit's time."""
    model = agd.train(net, data.X[:100], data.y[:100], max_iter=1, **options)
    data.accuracy(net, model.theta)
