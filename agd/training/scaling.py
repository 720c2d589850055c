"""Between the data's own units and the standard ones that a network is trained in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import NDArray

from agd.arrays import Array, widest_float
from agd.training.chunks import spans


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each column's mean and standard deviation. A constant column has deviation 0, and scales to 0."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def learn(cls, X: NDArray[Any], rows: NDArray[np.intp], columns: int) -> "Scaling":
        """Learn from these rows of X. With one column, all the values of an image share a scaling."""

        def chunks() -> Iterator[NDArray[np.float64]]:
            for span in spans(X, len(rows)):
                yield X[rows[span]].astype(np.float64, copy=False).reshape(-1, columns)

        low, high = np.full(columns, np.inf), np.full(columns, -np.inf)
        for values in chunks():
            low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
        # Squares of the values themselves could overflow or vanish.
        peak = np.maximum(high, -low)
        peak[peak == 0] = 1
        count = len(rows) * X[0].size // columns
        mean = sum((values / peak).sum(axis=0) for values in chunks()) / count
        deviation = np.sqrt(sum(((values / peak - mean) ** 2).sum(axis=0) for values in chunks()) / count)
        # 0.1 + 0.2 beside 0.3 is one value.
        constant = high / peak - low / peak <= 4 * np.finfo(np.float64).eps
        return cls(np.where(constant, low, mean * peak), np.where(constant, 0, deviation * peak))

    def apply(self, values: Array) -> Array:
        values, mean, divisor = _widened(values, self.mean, np.where(self.deviation, self.deviation, np.inf))
        return (values - mean) / divisor

    def undo(self, values: Array) -> Array:
        values, mean, deviation = _widened(values, self.mean, self.deviation)
        return values * deviation + mean


def _widened(values: Array, *statistics: NDArray[np.float64]) -> list[Array]:
    """A column such as 1e9 ± 1 needs float64 until its mean is off."""
    xp, dtype = array_namespace(values), widest_float(values)
    beside = (xp.asarray(statistic, dtype=dtype, device=device(values)) for statistic in statistics)
    return [xp.astype(values, dtype, copy=False), *beside]
