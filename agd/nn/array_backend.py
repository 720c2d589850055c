"""The backend for any array-API library, and the reference that the kernels are tested against."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np
from array_api_compat import array_namespace, device

from agd.arrays import Array, on_device_of, widest_float
from agd.nn import activations, losses
from agd_kernels.interface import Layers, Problem

# Rows go through in chunks of about this many activations, so memory does not grow with the data.
CHUNK_VALUES = 2**22

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def quietly(compute: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """A line search tries steps that overflow. That shows in the result, as it does from the kernels."""

    @wraps(compute)
    def without_warnings(*args: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with np.errstate(all="ignore"):
            return compute(*args, **options)

    return without_warnings


def unpack(layers: Layers, theta: Array) -> list[tuple[Array, Array]]:
    xp, pairs, start = array_namespace(theta), [], 0
    for layer in layers:
        end = start + layer.size
        W = xp.reshape(theta[start : end - layer.outputs], (layer.inputs, layer.outputs))
        pairs.append((W, theta[end - layer.outputs : end]))
        start = end
    return pairs


def chunks(layers: Layers, rows: int, extra_per_row: int = 0) -> Iterator[slice]:
    per_row = layers[0].inputs + sum(layer.outputs for layer in layers) + extra_per_row
    step = max(1, CHUNK_VALUES // per_row)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class Pass:
    """The forward pass over a chunk of rows, and the derivatives that follow from it."""

    def __init__(self, layers: Layers, theta: Array, X: Array) -> None:
        self.xp = xp = array_namespace(theta)
        self.layers, self.weights = layers, unpack(layers, theta)
        self.inputs, self.slopes = [], []
        self.z = xp.astype(X, theta.dtype, copy=False)
        for layer, (W, b) in zip(layers, self.weights, strict=True):
            self.inputs.append(self.z)
            self.z, slope = activations.BY_NAME[layer.activation](xp, self.z @ W + b)
            self.slopes.append(slope)

    def jvp(self, v: Array) -> Array:
        tangent = None
        for a, slope, (W, _), (V, c) in zip(
            self.inputs, self.slopes, self.weights, unpack(self.layers, v), strict=True
        ):
            tangent = slope * (a @ V + c if tangent is None else a @ V + c + tangent @ W)
        return tangent

    def vjp(self, dZ: Array) -> Array:
        parts = []
        for a, delta in zip(self.inputs, self._deltas(dZ), strict=True):
            parts += [self.xp.reshape(a.T @ delta, (-1,)), self.xp.sum(delta, axis=0)]
        return self.xp.concat(parts)

    def vjp_by_row(self, dZ: Array) -> Array:
        parts = []
        for a, delta in zip(self.inputs, self._deltas(dZ), strict=True):
            parts += [self.xp.reshape(a[:, :, None] * delta[:, None, :], (a.shape[0], -1)), delta]
        return self.xp.concat(parts, axis=1)

    def _deltas(self, dZ: Array) -> list[Array]:
        """The gradient in each layer's x @ W + b."""
        deltas = [dZ * self.slopes[-1]]
        for (W, _), slope in zip(self.weights[:0:-1], self.slopes[-2::-1], strict=True):
            deltas.append((deltas[-1] @ W.T) * slope)
        return deltas[::-1]


class ArrayBackend:
    name = "array"

    @quietly
    def forward(self, layers: Layers, theta: Array, X: Array) -> Array:
        xp = array_namespace(theta)
        no_rows = xp.empty((0, layers[-1].outputs), dtype=theta.dtype, device=device(theta))
        return xp.concat([no_rows, *(Pass(layers, theta, X[c, :]).z for c in chunks(layers, X.shape[0]))])

    @quietly
    def vjp(self, layers: Layers, theta: Array, X: Array, dZ: Array) -> Array:
        return sum(Pass(layers, theta, X[c, :]).vjp(dZ[c, :]) for c in chunks(layers, X.shape[0]))

    def evaluator(self, problem: Problem) -> "ArrayEvaluator":
        return ArrayEvaluator(problem)


class ArrayEvaluator:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.device = problem, device(problem.X)
        self.xp = xp = array_namespace(problem.X)
        self.classes = xp.arange(problem.layers[-1].outputs, dtype=xp.int32, device=self.device)
        self.sum_dtype = widest_float(problem.X)

    @quietly
    @on_device_of("theta")
    def value(self, theta: Array) -> float:
        return self._f(theta, sum(self._total(loss, w) for _, loss, w in self._passes(theta)))

    @quietly
    @on_device_of("theta")
    def value_and_grad(self, theta: Array) -> tuple[float, Array]:
        total, gradient = 0.0, 0.0
        for forward, loss, w in self._passes(theta):
            total = total + self._total(loss, w)
            gradient = gradient + forward.vjp(loss.gradient() * (self.problem.scale * w))
        return self._f(theta, total), gradient + self.problem.penalty * theta

    @quietly
    @on_device_of("theta")
    def gauss_newton_product(self, theta: Array, v: Array) -> Array:
        product = self.problem.penalty * v
        for forward, loss, w in self._passes(theta):
            product = product + forward.vjp(loss.hessian_product(forward.jvp(v)) * (self.problem.scale * w))
        return product

    @quietly
    @on_device_of("theta")
    def gauss_newton_matrix(self, theta: Array) -> Array:
        xp, size = self.xp, theta.shape[0]
        matrix = self.problem.penalty * xp.eye(size, dtype=theta.dtype, device=self.device)
        for forward, loss, w in self._passes(theta, extra_per_row=size):
            for output in range(self.classes.shape[0]):
                unit = xp.astype(self.classes == output, theta.dtype)
                root = forward.vjp_by_row(loss.hessian_root_product(unit) * xp.sqrt(self.problem.scale * w))
                matrix += root.T @ root
        return matrix

    def _passes(self, theta: Array, extra_per_row: int = 0) -> Iterator[tuple[Pass, losses.Loss, Array]]:
        """For each chunk: its forward pass, its loss, and its weights as a column."""
        xp, problem = self.xp, self.problem
        for rows in chunks(problem.layers, problem.X.shape[0], extra_per_row):
            forward, y = Pass(problem.layers, theta, problem.X[rows, :]), problem.y[rows, ...]
            if problem.has_labels:
                y = xp.astype(y[:, None] == self.classes, theta.dtype)
            w = xp.ones_like(y[:, 0]) if problem.weights is None else problem.weights[rows]
            yield forward, losses.BY_NAME[problem.loss](xp, forward.z, y), w[:, None]

    def _total(self, loss: losses.Loss, w: Array) -> Array:
        return self.xp.sum(self.xp.astype(loss.values * w[:, 0], self.sum_dtype))

    def _f(self, theta: Array, total: Array) -> float:
        f = self.problem.scale * total
        if self.problem.penalty:
            wide = self.xp.astype(theta, self.sum_dtype, copy=False)
            f = f + self.problem.penalty / 2 * (wide @ wide)
        return float(f)
