"""What a backend is given and what it computes.

θ is flat. Each layer in turn contributes W, (inputs, outputs) by rows, and then b. Callers have
checked every shape, dtype and label, and θ, v, dZ and the arrays of a `Problem` are on one device.
Any of them may be strided or read-only.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

Array = Any

# Kernels know these by position.
ACTIVATIONS = ("identity", "relu", "tanh", "logistic", "silu")
LOSSES = ("squared", "cross_entropy")


class DenseLayer(NamedTuple):
    inputs: int
    outputs: int
    activation: str

    @property
    def size(self) -> int:
        return (self.inputs + 1) * self.outputs


Layers = tuple[DenseLayer, ...]


@dataclass(frozen=True)
class Problem:
    """f(θ) = penalty · θᵀθ / 2 + scale · Σᵢ wᵢ ξ(z(θ; xᵢ), yᵢ), over at least one row."""

    layers: Layers
    dtype: Any  # θ's: float32 or float64, in X's library
    X: Array  # (rows, inputs) of `dtype`, or uint8 when `dtype` is float32
    y: Array  # (rows, outputs) of `dtype`, or (rows,) int32 class numbers; always those for cross-entropy
    weights: Array | None  # (rows,) of `dtype`, at most 1; None is all ones
    loss: str
    scale: float
    penalty: float

    @property
    def has_labels(self) -> bool:
        return bool(self.y.ndim == 1)


class Evaluator(Protocol):
    """One `Problem`, ready to be evaluated from any thread. Every result is a new array."""

    def value(self, theta: Array) -> float:
        """The same bits as `value_and_grad` gives, on every call."""

    def value_and_grad(self, theta: Array) -> tuple[float, Array]: ...

    def gauss_newton_product(self, theta: Array, v: Array) -> Array:
        """(penalty · I + scale · Σᵢ wᵢ JᵢᵀBᵢJᵢ) v, with Jᵢ = ∂z/∂θ and Bᵢ the loss's Hessian in z."""

    def gauss_newton_matrix(self, theta: Array) -> Array:
        """That matrix, whole and symmetric, summed over chunks of rows."""


class Backend(Protocol):
    name: str

    def forward(self, layers: Layers, theta: Array, X: Array) -> Array:
        """z for each row of X, which is as in a `Problem` but may have no rows."""

    def vjp(self, layers: Layers, theta: Array, X: Array, dZ: Array) -> Array:
        """Σᵢ dZᵢᵀ Jᵢ, over at least one row."""

    def evaluator(self, problem: Problem) -> Evaluator: ...
