"""The covariance of a Gaussian process's observations: its values and, where they are known, its slopes.

Each observation is an equation, numbered `term · rows + row`. Term 0 is the value, and term 1 + i the
derivative in input i.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from agd.arrays import Array, from_host
from agd.arrays.chunks import take_along
from agd.arrays.matrices import with_diagonal
from agd.model.kriging.kernel import Kernel, Pairs, by_input

# Each variance is raised by this share of itself, times the root of equations × inputs, so that rounding
# leaves K positive definite: nearly singular ones needed about 3 ulps. It limits how close a fit can be.
JITTER = 7 * math.ulp(1.0)
# Pairs of rows go through in strips with about this many factors: NumPy's fit the cache, and other
# libraries' are large enough to pay for a call.
STRIP_FACTORS, DEVICE_STRIP_FACTORS = 2**15, 2**22


class Design(NamedTuple):
    """The rows, their weights, and the rising numbers of their equations. Every row has its value."""

    X: Array
    weights: NDArray[np.float64]
    equations: NDArray[np.int64]

    @property
    def has_gradients(self) -> bool:
        return len(self.equations) > len(self.weights)

    @property
    def terms(self) -> NDArray[np.int64]:
        return self.equations // len(self.weights)

    @property
    def rows(self) -> NDArray[np.int64]:
        return self.equations % len(self.weights)

    @property
    def jitter(self) -> float:
        return JITTER * math.sqrt(len(self.equations) * self.X.shape[1])

    def scatter(self, values: Array) -> Array:
        """Return (…, equations) values as (…, terms, rows), with 0 for what is not known."""
        xp = array_namespace(values)
        shape = (1 + self.X.shape[1] if self.has_gradients else 1, len(self.weights))
        places = np.full(math.prod(shape), len(self.equations))
        places[self.equations] = np.arange(len(self.equations))
        padded = xp.concat([values, xp.zeros_like(values[..., :1])], axis=-1)
        return xp.reshape(take_along(padded, places, -1), (*values.shape[:-1], *shape))


class Covariance:
    """K for a process of variance 1. `nuggets` are the variances of the noise in a value and in a slope."""

    def __init__(self, kernel: Kernel, nuggets: Array, design: Design) -> None:
        self.xp = xp = array_namespace(design.X)
        self.kernel, self.design = kernel, design
        self.warped = kernel.warp(design.X)
        self._centres = by_input(self.warped.values)
        slopes = xp.concat([xp.ones_like(design.X[:, 0]), xp.reshape(self.warped.slopes.T, (-1,))])
        # From a derivative in the warped input to one in the input.
        self.stretches = take_along(slopes, design.equations, 0)
        self.signal = self._with_gradients() if design.has_gradients else self._without_gradients()
        kinds = np.minimum(design.terms, 1)
        self.noise = take_along(nuggets, kinds, 0) / from_host(design.weights[design.rows], nuggets)

    @cached_property
    def pairs(self) -> Pairs:
        """The pairs of all the rows."""
        return Pairs(self.kernel, self.warped.values, self._centres)

    def strips(self) -> Iterator[tuple[slice, Pairs]]:
        """Yield spans of rows, each with its pairs with the rows up to its end. Symmetry gives the rest."""
        rows, inputs = self.design.X.shape
        area = (STRIP_FACTORS if isinstance(self._centres, np.ndarray) else DEVICE_STRIP_FACTORS) // inputs
        start = 0
        while start < rows:
            # The stop at which (stop − start) · stop is the area.
            stop = min(rows, math.ceil(start / 2 + math.sqrt(start * start / 4 + area)))
            pairs = Pairs(self.kernel, self.warped.values[start:stop, :], self._centres[:, :stop])
            yield slice(start, stop), pairs
            start = stop

    def matrix(self) -> Array:
        return with_diagonal(
            self.signal, self.noise + self.design.jitter * self.xp.linalg.diagonal(self.signal)
        )

    def correlations(self) -> Array:
        """Return R between the rows of each two equations."""
        rows = self.design.rows
        return take_along(take_along(self.pairs.correlation, rows, 0), rows, 1)

    def first_factors(self) -> Array:
        """Return, for each two equations, what the second's derivative multiplies R by."""
        return self._by_equation(-self.pairs.first, 1.0)

    def same_input(self) -> Array:
        """Return, for each two equations of one term, the first's stretch; for any others 0."""
        terms = from_host(self.design.terms, self.stretches)
        return self.xp.astype(terms[:, None] == terms, terms.dtype) * self.stretches[:, None]

    def _without_gradients(self) -> Array:
        xp, rows = self.xp, self.design.X.shape[0]
        zeros = from_host(np.zeros((1, rows)), self._centres)
        padded = []
        for span, pairs in self.strips():
            beyond = xp.broadcast_to(zeros[:, : rows - span.stop], (span.stop - span.start, rows - span.stop))
            padded.append(xp.concat([pairs.correlation, beyond], axis=1))
        lower = xp.concat(padded)
        # No correlation is negative, so this fills in the zeros.
        return xp.maximum(lower, lower.T)

    def _with_gradients(self) -> Array:
        signal = self.first_factors()
        signal = signal * signal.T
        signal -= self.same_input() * self._by_equation(self.pairs.second, 0.0)
        signal *= self.correlations()
        return signal

    def _by_equation(self, entries: Array, for_values: float) -> Array:
        """Return (rows, inputs, rows) entries for each equation's row and each equation's term and row."""
        xp = self.xp
        by_term = xp.concat([xp.full_like(entries[:, :1, :], for_values), entries], axis=1)
        columns = take_along(xp.reshape(by_term, (by_term.shape[0], -1)), self.design.equations, 1)
        return take_along(columns * self.stretches, self.design.rows, 0)
