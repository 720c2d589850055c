"""The CPU backend: describes a computation as jobs, and runs them."""

import threading
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from agd_kernels.cpu import threads
from agd_kernels.cpu.images import image_worker
from agd_kernels.cpu.job import FORWARD, GRADIENT, JOB, MATRIX, MATRIX_STRIPE, PRODUCT, VALUE, VJP
from agd_kernels.cpu.planning import CACHE_LINE, plan
from agd_kernels.cpu.worker import worker
from agd_kernels.interface import LOSSES, Array, Problem
from agd_kernels.layers import Layers

NOTHING = np.empty(0, np.uint8)


class _Workspace(threading.local):
    """One for each calling thread, kept because fresh pages would cost more than a small network."""

    size = 0

    def address(self, size: int) -> int:
        if size > self.size:
            self.memory, self.size = np.empty(size + CACHE_LINE, np.uint8), size
            self.start: int = -(-self.memory.ctypes.data // CACHE_LINE) * CACHE_LINE
        return self.start


_workspace = _Workspace()


def _source(array: Array | None) -> tuple[int, int, int, int]:
    if array is None:
        return 0, 0, 0, 0
    return array.ctypes.data, array.strides[0], array.strides[-1], array.itemsize


def _bytes(array: Array) -> Array:
    return array.ravel().view(np.uint8)


class _Jobs:
    """One computation on a problem's rows. It keeps alive all that its records point at."""

    def __init__(self, problem: Problem, mode: int) -> None:
        dtype, indexed = np.dtype(problem.dtype), problem.index is not None
        self.problem, self.plan, self.work = problem, plan(problem.layers, dtype), worker(dtype).address
        self.index = _bytes(problem.index) if indexed else NOTHING
        sources = _source(problem.X), _source(problem.y), _source(problem.weights)
        images = image_worker(dtype).address if self.plan.stages else 0
        choices = images, mode, LOSSES.index(problem.loss), problem.has_labels, indexed
        details = *sources, *choices, *self.plan.rescaling, problem.delta, problem.scale
        splits, penalties = self.plan.splits(problem.rows, mode), chain([problem.penalty], repeat(0.0))
        self.records = np.array([(self.plan.layout, s, *details, next(penalties)) for s in splits], JOB)
        start = self.records.ctypes.data
        self.addresses = range(start, start + self.records.nbytes, JOB.itemsize)
        self.workspace = max(s.scratch + min(s.blocks, threads.MOST_THREADS) * s.scratch_step for s in splits)

    def run(self, theta: Array, out: Array, v: Array | None = None, index: Array | None = None) -> float:
        """Add the result to `out`, and return f. An `index` replaces the problem's, and is as long."""
        theta, out, total = _bytes(theta), _bytes(out), 0.0
        v, index = theta if v is None else _bytes(v), self.index if index is None else _bytes(index)
        workspace = _workspace.address(self.workspace)
        for job in self.addresses:
            total += threads.run(self.work, job, workspace, theta, v, out, index)
        return total


class CpuEvaluator:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.values, self.gradients = _Jobs(problem, VALUE), _Jobs(problem, GRADIENT)
        self.batches: dict[int, _Jobs] = {}

    @cached_property
    def products(self) -> _Jobs:
        return _Jobs(self.problem, PRODUCT)

    def value(self, theta: Array) -> float:
        return self.values.run(theta, NOTHING)

    def value_and_grad(self, theta: Array) -> tuple[float, Array]:
        gradient = np.zeros(theta.size, theta.dtype)
        return self.gradients.run(theta, gradient), gradient

    def batch_value_and_grad(self, theta: Array, index: Array) -> tuple[float, Array]:
        if index.size not in self.batches:
            self.batches[index.size] = _Jobs(self.problem.batch(index.copy()), GRADIENT)
        gradient = np.zeros(theta.size, theta.dtype)
        return self.batches[index.size].run(theta, gradient, index=index), gradient

    def gauss_newton_product(self, theta: Array, v: Array) -> Array:
        product = np.zeros(theta.size, theta.dtype)
        self.products.run(theta, product, v)
        return product

    def gauss_newton_matrix(self, theta: Array) -> Array:
        matrix = np.zeros((theta.size, theta.size), theta.dtype)
        _Jobs(self.problem, MATRIX).run(theta, matrix)
        # The kernels fill the lower triangle, as far as the end of each stripe.
        for top in range(0, theta.size, MATRIX_STRIPE):
            matrix[:top, top : top + MATRIX_STRIPE] = matrix[top : top + MATRIX_STRIPE, :top].T
        matrix.flat[:: theta.size + 1] += self.problem.penalty
        return matrix


def _without_loss(layers: Layers, theta: Array, X: Array, outputs: Array) -> Problem:
    return Problem(layers, theta.dtype, X, outputs, None, LOSSES[0], scale=1.0, penalty=0.0)


class CpuBackend:
    name = "cpu"

    def forward(self, layers: Layers, theta: Array, X: Array) -> Array:
        z = np.empty((X.shape[0], layers[-1].outputs), theta.dtype)
        if z.size:
            _Jobs(_without_loss(layers, theta, X, z), FORWARD).run(theta, z)
        return z

    def vjp(self, layers: Layers, theta: Array, X: Array, dZ: Array) -> Array:
        gradient = np.zeros(theta.size, theta.dtype)
        _Jobs(_without_loss(layers, theta, X, dZ), VJP).run(theta, gradient)
        return gradient

    def evaluator(self, problem: Problem) -> CpuEvaluator:
        return CpuEvaluator(problem)
