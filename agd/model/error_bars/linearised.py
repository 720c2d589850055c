"""The Gaussian posterior of a network that is linearised in its weights (MacKay 1992)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from agd.arrays import Array, from_host
from agd.arrays.matrices import log_determinant, lower_inverse, with_diagonal
from agd.data.encoding.moments import Numbers
from agd.nn.array_backend import chunks, residuals_and_jacobian
from agd.nn.network import Network


class Ridge:
    """The problem ‖r + Aδ‖² + ‖φ + δ‖², in units in which the noise and the prior have variance 1.

    With fewer equations than weights it is solved in its dual form, on AAᵀ, and otherwise on AᵀA.
    """

    def __init__(self, jacobian: Array, precisions: Array, deviations: Array) -> None:
        """Take a (rows, terms, weights) Jacobian, 1/σ of each residual, and σ of each weight's prior."""
        self.xp = xp = array_namespace(jacobian)
        self.rows = jacobian.shape[0]
        A = jacobian * deviations
        A *= precisions[:, :, None]
        self.A = A = xp.reshape(A, (-1, deviations.shape[0]))
        self.is_dual = A.shape[0] < A.shape[1]
        self.gram = A @ A.T if self.is_dual else A.T @ A
        # The penalty's curvature, kept above the rounding in the Gram matrix.
        self.ridge = max(1.0, 8 * math.ulp(1.0) * float(xp.sum(xp.linalg.diagonal(self.gram))))

    def step(self, residuals: Array, weights: Array, damping: float) -> Array:
        """Return Levenberg and Marquardt's δ, for flat residuals r and weights φ."""
        A, solve, ridge = self.A, self.xp.linalg.solve, self.ridge + damping
        matrix = with_diagonal(self.gram, ridge)
        if self.is_dual:
            return -weights / ridge - solve(matrix, residuals - A @ weights / ridge) @ A
        return -solve(matrix, residuals @ A + weights)

    @cached_property
    def W(self) -> Array:
        """The `whitener` of the undamped system."""
        return lower_inverse(self._factor)

    @cached_property
    def _factor(self) -> Array:
        return self.xp.linalg.cholesky(with_diagonal(self.gram, self.ridge))

    def log_occam_factor(self) -> float:
        """Return the logarithm of the share of the prior's volume that the posterior keeps."""
        return -log_determinant(self._factor)

    def determined(self) -> tuple[Array, Array]:
        """Return how far the data determines each weight, and each equation's leverage; all are in [0, 1]."""
        xp, W = self.xp, self.W
        direct = 1 - self.ridge * xp.sum(W * W, axis=0)
        other = xp.sum(xp.square(W @ (self.A if self.is_dual else self.A.T)), axis=0)
        return (other, direct) if self.is_dual else (direct, other)

    def left_out(self, residuals: Array, weights: Array) -> Array:
        """Return the (rows, terms) residuals that each row would have, had it been left out."""
        xp, A, W = self.xp, self.A, self.W
        if self.is_dual:
            residuals = (W @ (residuals - A @ weights / self.ridge)) @ W
        else:
            residuals = residuals + A @ self.step(residuals, weights, 0.0)
        columns = W.T if self.is_dual else A @ W.T
        columns = xp.reshape(columns, (self.rows, -1, columns.shape[1]))
        blocks = columns @ columns.mT
        if not self.is_dual:
            blocks = from_host(np.eye(blocks.shape[1]), blocks) - blocks
        return xp.linalg.solve(blocks, xp.reshape(residuals, (self.rows, -1, 1)))[:, :, 0]

    def variance(self, rows: Array) -> Array:
        """Return the posterior's variance along each row of derivatives in φ."""
        xp = self.xp
        if not self.is_dual:
            return xp.sum(xp.square(rows @ self.W.T), axis=-1)
        unexplained = xp.sum(rows * rows, axis=-1) - xp.sum(xp.square(rows @ self.A.T @ self.W.T), axis=-1)
        return xp.abs(unexplained)


@dataclass(frozen=True, eq=False)
class Linearised:
    """A network's posterior, in NumPy. `priors` has a variance for each weight, `noises` for each term.

    The terms are those of `residuals_and_jacobian`. `unknown` marks the gradients that the rows lacked.
    """

    net: Network
    theta: Numbers
    priors: Numbers
    noises: Numbers
    X: Numbers
    row_weights: Numbers
    unknown: NDArray[np.bool_] | None
    weight: float = 1.0  # among the model's members

    def values(self, X: Numbers) -> Numbers:
        return self.net.forward(self.theta, X, backend="array")

    def variance(self, X: Numbers) -> Numbers:
        """Return the variance of a new observation of weight 1 about `values`."""
        net, deviations = self.net, np.sqrt(self.priors)
        variance = np.empty((len(X), net.outputs))
        for span in chunks(net._shapes, len(X), extra_per_row=4 * net.outputs * net.size):
            derivatives = self._jacobian(X[span]).reshape(-1, net.size) * deviations
            variance[span] = self._ridge.variance(derivatives).reshape(-1, net.outputs)
        return variance + self.noises[: net.outputs]

    @cached_property
    def _ridge(self) -> Ridge:
        gradients = None if self.unknown is None else np.where(self.unknown, np.nan, 0.0)
        precisions = np.sqrt(self.row_weights[:, None] / self.noises)
        return Ridge(self._jacobian(self.X, gradients), precisions, np.sqrt(self.priors))

    def _jacobian(self, X: Numbers, gradients: Numbers | None = None) -> Numbers:
        y = np.zeros((len(X), self.net.outputs))
        return residuals_and_jacobian(self.net._shapes, self.theta, X, y, gradients)[1]
