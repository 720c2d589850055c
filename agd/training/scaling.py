"""Between the data's own units and the standard ones that a network is trained in."""

from dataclasses import dataclass

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import NDArray

from agd.arrays import Array, widest_float


@dataclass(frozen=True, eq=False)
class Scaling:
    """Each column's mean and standard deviation. A constant column has deviation 0, and scales to 0."""

    mean: NDArray[np.float64]
    deviation: NDArray[np.float64]

    @classmethod
    def learn(cls, values: NDArray[np.float64]) -> "Scaling":
        # Squares of the values themselves could overflow or vanish.
        peak = np.abs(values).max(axis=0)
        peak[peak == 0] = 1
        relative = values / peak
        deviation = relative.std(axis=0)
        # 0.1 + 0.2 beside 0.3 is one value.
        deviation[np.ptp(relative, axis=0) <= 4 * np.finfo(np.float64).eps] = 0
        return cls(relative.mean(axis=0) * peak, deviation * peak)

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
