"""What a batch reports."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array, from_host
from agd.optimize.covariance import Uncertainty
from agd.optimize.result import pickle_by_fields


@dataclass(frozen=True, eq=False)
class BatchResult:
    """Each problem's best point `x` and its value `fun`, and how its run went. The problems' axis is first.

    `status` is a NumPy array of `Status`, and the other arrays are of x0's library. `message` counts the
    statuses. A problem that was never begun has its start for `x`, and NaN for `fun`.
    """

    x: Array
    fun: Array
    success: Array
    status: NDArray[np.object_] = field(repr=False)
    nit: Array = field(repr=False)
    nfev: Array = field(repr=False)
    message: str
    method: str


@dataclass(frozen=True, eq=False)
class BatchLeastSquaresResult(BatchResult):
    """A `BatchResult` whose problems have `points` residuals each."""

    uncertainty: Uncertainty = field(repr=False)
    points: int = field(repr=False)
    loss: str = field(default="squared", repr=False)

    @cached_property
    def covariance(self) -> Array:
        """s²(JᵀJ)⁻¹, (problems, n, n). It is NaN for a problem that failed."""
        variance = self.uncertainty.residual_variance(self.points)
        return from_host(self.uncertainty.covariance(variance), self.x)


pickle_by_fields("batch", BatchResult)
pickle_by_fields("batch_least_squares", BatchLeastSquaresResult)
