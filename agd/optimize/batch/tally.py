"""Each problem's counts, limits and status. They live on the host, which decides who stays in the batch."""

import math

import numpy as np
from numpy.typing import NDArray

from agd.optimize.batch.layout import Rows
from agd.optimize.result import Status

# A status is stored as its position in this list.
STATUSES = list(Status)
UNDECIDED = -1


def code(status: Status) -> int:
    return STATUSES.index(status)


def is_success(codes: NDArray[np.int8]) -> NDArray[np.bool_]:
    return (codes == code(Status.CONVERGED)) | (codes == code(Status.PRECISION_LIMIT))


class Tally:
    def __init__(self, problems: int, max_iter: int, max_evals: int | None) -> None:
        self.nit = np.zeros(problems, np.int64)
        self.nfev = np.zeros(problems, np.int64)
        self.codes = np.full(problems, UNDECIDED, np.int8)
        self.max_iter = max_iter
        self.max_evals = math.inf if max_evals is None else max_evals

    def undecided(self) -> Rows:
        return np.flatnonzero(self.codes == UNDECIDED)

    def decide(self, rows: Rows, status: Status) -> None:
        """Give the status to those of the rows that have none yet."""
        if len(rows):
            self.codes[rows[self.codes[rows] == UNDECIDED]] = code(status)

    def may_step(self, rows: Rows) -> NDArray[np.bool_]:
        return self.nit[rows] < self.max_iter

    def require_iteration(self, rows: Rows) -> None:
        self.decide(rows[~self.may_step(rows)], Status.MAX_ITER)

    def require_evaluations(self, rows: Rows, count: int) -> None:
        if self.max_evals < math.inf:
            self.decide(rows[self.nfev[rows] + count > self.max_evals], Status.MAX_EVALS)
