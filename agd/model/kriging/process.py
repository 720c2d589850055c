"""Gaussian processes that are conditioned on the training rows. They keep their arrays in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import Array, from_host
from agd.arrays.matrices import whitener, with_diagonal
from agd.data.encoding.moments import Numbers
from agd.model.kriging.covariance import Covariance, Design
from agd.model.kriging.kernel import Kernel, Pairs, by_input
from agd.model.kriging.warp import warp

# Rows go through in chunks with about this many factors, which fit the cache.
CHUNK_FACTORS = 2**16
# Products with the whitener, and a GPU's launches, need more rows than that to pay.
CHUNK_ROWS = 128


class Link(NamedTuple):
    """From a process's values to the outputs: add the `levels`, warp, and add the `offsets`."""

    levels: Numbers
    rates: Numbers
    bends: Numbers
    offsets: Numbers

    def apply(self, latent: Array) -> tuple[Array, Array]:
        """Return the outputs, and their slopes in the process's values."""
        levels, rates, bends, offsets = (_beside(each, latent) for each in self)
        warped = warp(latent + levels, rates, bends)
        return warped.values + offsets, warped.slopes


@dataclass(frozen=True, eq=False)
class Process:
    """One process, for outputs that share a kernel. Each output has its own entry in `variances`.

    Its values are the rows' covariance with the centres, as in `Pairs.with_centres`, times the
    `coefficients`, which are (terms, centres, outputs). The `link` turns them into the outputs.
    """

    kernel: Kernel
    nuggets: Numbers
    design: Design
    coefficients: Numbers
    variances: Numbers
    link: Link
    parameters: Numbers  # as they were tuned, for a warm start

    @cached_property
    def centres(self) -> Numbers:
        """The training rows, warped."""
        return self.kernel.warp(self.design.X).values

    def values(self, X: Array) -> Array:
        return self._in_chunks(X, self._values)

    def gradient(self, X: Array) -> Array:
        """Return the derivatives of `values`, as (rows, outputs, inputs)."""
        return self._in_chunks(X, self._gradient)

    def variance(self, X: Numbers) -> Numbers:
        """Return the variance of a new observation of weight 1 about `values`."""
        return self._in_chunks(X, self._variance, CHUNK_ROWS)

    def _in_chunks(self, X: Array, compute: Callable[[Array], Array], fewest: int = 1) -> Array:
        step = max(CHUNK_FACTORS // self.centres.size, fewest if isinstance(X, np.ndarray) else CHUNK_ROWS)
        rows = X.shape[0]
        # Far from every centre a square overflows, and its factor is then rightly at its least.
        with np.errstate(over="ignore"):
            if rows <= step:
                return compute(X)
            parts = [compute(X[start : min(start + step, rows), :]) for start in range(0, rows, step)]
        return array_namespace(X).concat(parts)

    def _pairs(self, X: Array) -> tuple[Pairs, Array]:
        """Return X's pairs with the centres, and the slopes of its warp."""
        kernel = Kernel(self.kernel.profile, *(_beside(each, X) for each in self.kernel[1:]))
        warped = kernel.warp(X)
        return Pairs(kernel, warped.values, by_input(_beside(self.centres, X))), warped.slopes

    def _values(self, X: Array) -> Array:
        pairs, _ = self._pairs(X)
        covariances = pairs.with_centres(self.design.has_gradients)
        return self._linked(covariances)[0]

    def _linked(self, covariances: Array) -> tuple[Array, Array]:
        return self.link.apply(_weighted_sums(covariances, _beside(self.coefficients, covariances)))

    def _gradient(self, X: Array) -> Array:
        pairs, slopes = self._pairs(X)
        xp, coefficients = pairs.xp, _beside(self.coefficients, X)
        correlation, covariances = (
            pairs.correlation[:, None, :],
            pairs.with_centres(self.design.has_gradients),
        )
        if not self.design.has_gradients:
            warped = (correlation * pairs.first) @ coefficients[0, ...]
        else:
            by_centre = xp.permute_dims(covariances, (2, 0, 1)) @ xp.permute_dims(coefficients, (1, 0, 2))
            curvatures = xp.permute_dims(correlation * pairs.second, (1, 0, 2)) @ coefficients[1:, ...]
            warped = pairs.first @ xp.permute_dims(by_centre, (1, 0, 2))
            warped -= xp.permute_dims(curvatures, (1, 0, 2))
        return (warped * slopes[:, :, None]).mT * self._linked(covariances)[1][:, :, None]

    @cached_property
    def _whitening(self) -> Numbers:
        """The matrix that whitens covariances with the equations. A file leaves it out, for its size."""
        covariance = Covariance(self.kernel, self.nuggets, self.design)
        # Twice the jitter, as this may be another machine than the fit's, which rounds otherwise.
        matrix = with_diagonal(covariance.matrix(), self.design.jitter * covariance.signal.diagonal())
        return (whitener(matrix) * covariance.stretches).T

    def _variance(self, X: Numbers) -> Numbers:
        equations = self.design.equations
        covariances = self._pairs(X)[0].with_centres(self.design.has_gradients)
        flat = covariances.reshape(len(X), self.coefficients[..., 0].size)
        explained = np.square(flat[:, equations] @ self._whitening).sum(axis=1, keepdims=True)
        unexplained = np.maximum(1 - explained, 0) + self.nuggets[0] + self.design.jitter
        return unexplained * self.variances * np.square(self._linked(covariances)[1])


@dataclass(frozen=True, eq=False)
class Kriging:
    """A member of a model, which counts in proportion to `weight`. Its processes take the outputs in turn."""

    processes: tuple[Process, ...]
    weight: float = 1.0

    @property
    def profile(self) -> str:
        return self.processes[0].kernel.profile

    def values(self, X: Array) -> Array:
        return self._joined(Process.values, X)

    def gradient(self, X: Array) -> Array:
        return self._joined(Process.gradient, X)

    def variance(self, X: Numbers) -> Numbers:
        return self._joined(Process.variance, X)

    def _joined(self, compute: Callable[[Process, Array], Array], X: Array) -> Array:
        xp = array_namespace(X)
        if X.dtype != xp.float64:
            raise ValueError("this model has kriging in it, which needs a device that computes in float64")
        parts = [compute(process, X) for process in self.processes]
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)


def _weighted_sums(covariances: Array, coefficients: Array) -> Array:
    """Return (rows, outputs) sums. Their terms cancel, so each row has its own product and rounds alike."""
    xp = array_namespace(covariances)
    matrix = xp.reshape(coefficients, (-1, coefficients.shape[2]))
    return (xp.reshape(covariances, (covariances.shape[0], 1, matrix.shape[0])) @ matrix)[:, 0, :]


def _beside(values: Numbers, X: Array) -> Array:
    # Other libraries refuse the read-only arrays of a file.
    return values if isinstance(X, np.ndarray) else from_host(values.copy(), X)
