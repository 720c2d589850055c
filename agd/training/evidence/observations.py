"""The rows as a fit by the evidence takes them: few, in float64, and each of them once."""

from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import NDArray

from agd.arrays import Array, to_host
from agd.data.encoding.moments import Numbers
from agd.data.source import RowBlock, RowNumbers

# As a share of the mean weight. A lighter row would overflow its variance, and says as little.
LEAST_WEIGHT = 1e-12
# Values are the same to this share of their column's range, as are those of a run that was written twice
# to six digits. Runs that close tell a fit nothing of the slope, and spoil its conditioning.
RESOLUTION = 2.0**-15


class Observations(NamedTuple):
    """Distinct rows in NumPy. `gradients` is (rows, outputs, inputs) with NaN for an unknown entry, or None.

    A row's noise has a variance in inverse proportion to its weight, and the weights' mean is 1.
    """

    X: Numbers
    y: Numbers
    gradients: Numbers | None
    weights: Numbers

    @property
    def rows(self) -> int:
        return len(self.X)

    @property
    def equations(self) -> int:
        """The number of values and of known derivatives."""
        return self.y.size + (0 if self.gradients is None else int((~np.isnan(self.gradients)).sum()))

    @property
    def varies(self) -> NDArray[np.bool_]:
        """Whether each output has anything to fit. A constant one must not pass for a perfect fit."""
        has_slopes = self.gradients is not None and (np.abs(self.gradients) > 0).any(axis=(0, 2))
        return (np.ptp(self.y, axis=0) > 0) | has_slopes

    def first(self, count: int) -> "Observations":
        return Observations(*(None if each is None else each[:count] for each in self))  # type: ignore[arg-type]

    def of_outputs(self, outputs: slice) -> "Observations":
        gradients = None if self.gradients is None else self.gradients[:, outputs]
        return self._replace(y=self.y[:, outputs], gradients=gradients)

    def with_gradients_of(self, count: int) -> "Observations":
        """Return the same rows, of which only the first `count` have their gradients."""
        if self.gradients is None or count >= self.rows:
            return self
        is_kept = np.arange(self.rows)[:, None, None] < count
        return self._replace(gradients=np.where(is_kept, self.gradients, np.nan))


def distinct_rows(block: RowBlock, seed: int) -> tuple[Observations, RowNumbers]:
    """Return the block's distinct rows that have weight, shuffled, and each such row's place among them.

    Copies of a row add up their weights. Left apart, they would pass for proof that there is no noise.
    But where the same inputs have given other targets too, the noise is plain and each row is a measurement.
    """
    rows = block.rows_with_weight()
    X = block.X if block.precise_X is None else block.precise_X
    X, y = (to_host(each).reshape(block.rows, -1)[rows].astype(np.float64) for each in (X, block.y))
    _, firsts, places = np.unique(_keys(X, y), axis=0, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(firsts))
    firsts, places = firsts[order], np.argsort(order)[places.ravel()]
    relative = None if block.weights is None else block.relative_weights(block.weights.max())
    given = np.ones(len(X)) if relative is None else relative[rows]
    weights = np.bincount(places, given)
    weights = np.maximum(weights / weights.mean(), LEAST_WEIGHT)
    gradients = None
    if block.gradients is not None and not np.isnan(known := to_host(block.gradients)[rows]).all():
        gradients = _merged(known.astype(np.float64), given, places)
    return Observations(X[firsts], y[firsts], gradients, weights), places


def _keys(X: Numbers, y: Numbers) -> Numbers:
    """Return a row of numbers for each row, which only its copies share."""
    both = np.hstack([X, y])
    cells = np.round((both - both.min(axis=0)) / np.maximum(np.ptp(both, axis=0) * RESOLUTION, 1e-300))
    points = np.unique(cells[:, : X.shape[1]], axis=0, return_inverse=True)[1].ravel()
    firsts = np.unique(cells, axis=0, return_index=True)[1]
    is_replicate = np.bincount(points[firsts])[points] > 1
    return np.column_stack([cells, np.where(is_replicate, np.arange(len(X)), 0)])


def _merged(gradients: Numbers, weights: Numbers, places: RowNumbers) -> Numbers:
    """Return each distinct row's gradients, as the weighted mean of those that its copies know."""
    counts = np.maximum(weights, LEAST_WEIGHT)[:, None, None] * ~np.isnan(gradients)
    sums, totals = np.zeros((2, places.max() + 1, *gradients.shape[1:]))
    np.add.at(sums, places, counts * np.nan_to_num(gradients))
    np.add.at(totals, places, counts)
    return sums / np.where(totals > 0, totals, np.nan)


def wide_like(X: Array) -> Array:
    """Return an empty float64 array in X's library and on its device."""
    xp = array_namespace(X)
    return xp.empty(0, dtype=xp.float64, device=device(X))
