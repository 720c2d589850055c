"""What a run reports."""

from dataclasses import dataclass, field
from enum import Enum

from agd.arrays import Array


class Status(Enum):
    """Why a run ended. Only `CONVERGED` and `PRECISION_LIMIT` are success."""

    CONVERGED = "converged"
    PRECISION_LIMIT = "precision_limit"
    MAX_ITER = "max_iter"
    MAX_EVALS = "max_evals"
    MAX_TIME = "max_time"
    CALLBACK = "callback"
    NO_DESCENT = "no_descent"
    NON_FINITE = "non_finite"
    UNBOUNDED = "unbounded"


# Not frozen, which would cost a small network's iteration several microseconds.
@dataclass(slots=True)
class Record:
    """One iteration. `step` is α and `time` is seconds since the call. Only a callback's record has `x`."""

    iteration: int
    fun: float
    grad_norm: float
    step: float
    nfev: int
    time: float
    validation_loss: float | None = None
    x: Array | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, eq=False)
class Result:
    """The best accepted point `x`, its value `fun` and gradient `jac`, and how the run went."""

    x: Array
    fun: float
    jac: Array = field(repr=False)
    nit: int
    nfev: int
    njev: int
    status: Status
    message: str
    method: str
    history: list[Record] = field(repr=False)

    @property
    def success(self) -> bool:
        """Whether `x` is a stationary point, to `tol` or to the precision of f."""
        return self.status in (Status.CONVERGED, Status.PRECISION_LIMIT)


@dataclass(frozen=True, eq=False)
class LeastSquaresResult(Result):
    """A `Result` with the flat `residuals` at `x` and their `jacobian`, (residuals, variables)."""

    residuals: Array = field(repr=False)
    jacobian: Array = field(repr=False)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds the best point accepted so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.message)
        self.result = result


class Stop(Exception):
    """Ends a run from any depth. The loop turns it into a `Result`."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
