"""Each loss ξ on the array API, for outputs z and targets y (one-hot for classes) of one shape."""

import math
from dataclasses import dataclass

from agd.arrays import Array, Namespace


@dataclass(frozen=True)
class Huber:
    """A loss that is squared for residuals up to `delta`, and grows linearly beyond."""

    delta: float = 1.0


class Squared:
    """ξ = ‖z − y‖²."""

    def __init__(self, xp: Namespace, z: Array, y: Array) -> None:
        self.residual = z - y
        self.values = xp.sum(self.residual * self.residual, axis=1)

    def gradient(self) -> Array:
        return 2 * self.residual

    def hessian_product(self, u: Array) -> Array:
        return 2 * u

    def hessian_root_product(self, u: Array) -> Array:
        """L u, where L Lᵀ is the Hessian."""
        return math.sqrt(2) * u


class CrossEntropy:
    """ξ = −log softmax(z)[y]."""

    def __init__(self, xp: Namespace, z: Array, y: Array) -> None:
        shifted = z - xp.max(z, axis=1, keepdims=True)
        powers = xp.exp(shifted)
        total = xp.sum(powers, axis=1, keepdims=True)
        self.xp, self.y, self.probabilities = xp, y, powers / total
        self.values = xp.log(total[:, 0]) - xp.sum(shifted * y, axis=1)

    def gradient(self) -> Array:
        return self.probabilities - self.y

    def hessian_product(self, u: Array) -> Array:
        return self._centred(self.probabilities * u)

    def hessian_root_product(self, u: Array) -> Array:
        """L u, where L = (I − p 1ᵀ) diag(√p), so that L Lᵀ = diag(p) − p pᵀ."""
        return self._centred(self.xp.sqrt(self.probabilities) * u)

    def _centred(self, u: Array) -> Array:
        return u - self.probabilities * self.xp.sum(u, axis=1, keepdims=True)


Loss = Squared | CrossEntropy
BY_NAME: dict[str, type[Loss]] = {"squared": Squared, "cross_entropy": CrossEntropy}
