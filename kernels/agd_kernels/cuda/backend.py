"""The CUDA backend: each call runs on its data's device, fused if the network fits and else layered."""

from typing import Any

import cupy

from agd_kernels.cuda.fused import Fused
from agd_kernels.cuda.launch import Targets, kernels
from agd_kernels.cuda.layered import Layered
from agd_kernels.cuda.plan import Task, plan
from agd_kernels.interface import Array, Layers, Problem


class CudaBackend:
    name = "cuda"

    def forward(self, layers: Layers, theta: Array, X: Array) -> Array:
        with X.device:
            if X.shape[0] == 0:
                return cupy.empty((0, layers[-1].outputs), theta.dtype)
            return _path(Task.FORWARD, layers, theta.dtype, X).forward(cupy.ascontiguousarray(theta))

    def vjp(self, layers: Layers, theta: Array, X: Array, dZ: Array) -> Array:
        with X.device:
            return _path(Task.VJP, layers, theta.dtype, X).vjp(cupy.ascontiguousarray(theta), dZ)

    def evaluator(self, problem: Problem) -> "CudaEvaluator":
        return CudaEvaluator(problem)


class CudaEvaluator:
    def __init__(self, problem: Problem) -> None:
        self._device, self._penalty = problem.X.device, problem.penalty
        with self._device:
            network = (problem.layers, problem.dtype, cupy.ascontiguousarray(problem.X))
            self._targets = Targets.of(problem)
            # Values take the gradient's path, with its tiles or chunks, and so its bits.
            self._gradient_path = _path(Task.GRADIENT, *network)
            self._product_path = _path(Task.PRODUCT, *network)
            self._matrix_path = Layered(kernels(problem.dtype), problem.layers, network[-1])

    def value(self, theta: Array) -> float:
        return self._evaluate(theta, with_gradient=False)[0]

    def value_and_grad(self, theta: Array) -> tuple[float, Array]:
        return self._evaluate(theta, with_gradient=True)

    def gauss_newton_product(self, theta: Array, v: Array) -> Array:
        with self._device:
            theta, v = cupy.ascontiguousarray(theta), cupy.ascontiguousarray(v)
            return self._product_path.product(theta, v, self._targets, self._penalty)

    def gauss_newton_matrix(self, theta: Array) -> Array:
        with self._device:
            return self._matrix_path.matrix(cupy.ascontiguousarray(theta), self._targets, self._penalty)

    def _evaluate(self, theta: Array, with_gradient: bool) -> tuple[float, Array]:
        with self._device:
            theta = cupy.ascontiguousarray(theta)
            value, gradient = self._gradient_path.evaluate(theta, self._targets, self._penalty, with_gradient)
            return value.item(), gradient


def _path(task: Task, layers: Layers, dtype: Any, X: Array) -> Fused | Layered:
    loaded = kernels(dtype)
    fitted = plan(layers, loaded.dtype.itemsize, task, X.shape[0], loaded.card)
    return Layered(loaded, layers, X) if fitted is None else Fused(loaded, fitted, layers, X)
