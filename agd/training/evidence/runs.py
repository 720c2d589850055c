"""The solves of a fit by the evidence. They share the budget and the checkpoint as all other solves do."""

import math
from collections.abc import Callable
from typing import Any

from agd.arrays import Array
from agd.optimize import Options, Result, Status
from agd.optimize.api import prepared
from agd.optimize.history import History
from agd.optimize.loop import Run
from agd.optimize.objectives.base import Budget, Point
from agd.optimize.objectives.network import ModelObjective
from agd.optimize.space import Space
from agd.training.calls import Steps
from agd.training.evidence.likelihood import Likelihood
from agd.training.evidence.network import Linearisation, NetworkEvidence, Variances
from agd.training.evidence.stopping import Stopping, stop_early
from agd.training.solving import Outcome, Solve

# The weights have this many iterations to themselves at first, and then between updates of the variances.
SETTLING, UPDATE_EVERY = 6, 2
# The trials of one iteration. A search in a likelihood that takes more than the second is lost in rounding.
MOST_TRIALS, MOST_PROCESS_TRIALS = 12, 6
# The share of a step at which its second derivative is taken (Transtrum and Sethna 2012).
PROBE = 0.1


class ProcessTask:
    """A likelihood as a function of the parameters over their `scales`, and when to stop tuning it."""

    def __init__(self, likelihood: Likelihood, stopping: Stopping) -> None:
        self.likelihood, self.stopping = likelihood, stopping
        self.rows, self.size = likelihood.rows, likelihood.size
        self.trials = 0

    def value(self, scaled: Array) -> float:
        self._count_trial()
        return self.likelihood.value(scaled * self.likelihood.scales)

    def value_and_grad(self, scaled: Array) -> tuple[float, Array]:
        self._count_trial()
        value, gradient = self.likelihood.value_and_grad(scaled * self.likelihood.scales)
        return value, gradient * self.likelihood.scales

    def start(self, scaled: Array, options: Options) -> Run:
        return prepared(self, scaled, options, None)

    def check(self, values: list[float]) -> None:
        self.trials = 0
        self.stopping.check(values)

    def _count_trial(self) -> None:
        self.trials += 1
        if self.trials > MOST_PROCESS_TRIALS:
            raise stop_early("rounding hides any further rise in the evidence")


class NetworkTask:
    """A network's evidence, and when to stop training it."""

    def __init__(self, evidence: NetworkEvidence, stopping: Stopping) -> None:
        self.evidence, self.check = evidence, stopping.check
        self.rows, self.size = evidence.rows, evidence.size

    def start(self, vector: Array, options: Options) -> Run:
        return NetworkRun(self.evidence, vector, options)


class EvidenceSolve(Solve):
    """A solve whose f is a negative log evidence. Its objective is one of the tasks above."""

    objective: Any

    def start(self) -> Run:
        run = self.objective.start(self.theta, self.options)
        run.history.progress = self.display
        return run

    def steps(self, run: Any = None, pause: Callable[[], None] | None = None) -> Steps[Outcome]:
        run = run or self.start()

        def between_iterations() -> None:
            if pause is not None:
                pause()
            self.objective.check([record.fun for record in run.history.records])

        yield from ()
        return self.outcome(run.finish(between_iterations), run.stop_reason)


class NetworkRun(Run):
    """Levenberg-Marquardt on the weights, in turn with updates of their priors and of the noise.

    A record's f is the negative log evidence, which need not fall: the result is the `best` iterate. Its
    x is the whole vector of a `NetworkEvidence`, and its gradient is that of the negative log posterior.
    """

    transient = ("history", "max_iter", "evidence", "objective", "space", "linearisation")

    def __init__(self, evidence: NetworkEvidence, vector: Array, options: Options) -> None:
        self.evidence = evidence
        theta, variances = evidence.unpacked(vector)
        self.variances: Variances = variances
        self.space = Space(theta)
        self.budget = Budget(options.max_evals, options.max_time)
        self.objective = ModelObjective(evidence, self.space, self.budget, None)  # type: ignore[arg-type]
        self.history = History(self.objective, "lm", options, None)
        self.max_iter = options.iteration_limit
        self.point = Point(theta, math.nan)
        self.best = Point(vector, math.inf, math.nan * theta)
        self.nit = 0
        self.damping = 1.0
        self.linearisation: Linearisation | None = None

    def allocate(self) -> None:
        """Do nothing, as a new run has all its attributes."""

    @property
    def iterate(self) -> Array:
        return self.best.x

    def begin(self) -> None:
        self.budget.spend()
        self._record(step=0.0)

    def advance(self) -> None:
        self._check_iterations()
        at = self.linearisation or self.evidence.linearised(self.point.x, self.variances)
        if self.nit >= SETTLING and self.nit % UPDATE_EVERY == 0:
            self.variances = self.evidence.reestimated(at, self.variances)
            at = self.evidence.linearised(self.point.x, self.variances)
        step = self._take_step(at)
        self.nit += 1
        self._record(step)

    def result(self, status: Status, message: str) -> Result:
        best, budget, records = self.best, self.budget, self.history.records
        return Result(
            best.x, best.value, best.jac, self.nit, budget.nfev, budget.njev, status, message, "lm", records
        )

    def _take_step(self, at: Linearisation) -> float:
        """Move the weights by a step with a geodesic correction, damped until it helps. Return 1, or 0."""
        xp, first_damping = self.evidence.xp, self.damping

        def residuals(weights: Array) -> Array:
            return xp.reshape(self.evidence.residuals(weights * at.deviations) * at.precisions, (-1,))

        for _ in range(MOST_TRIALS):
            self.budget.spend()
            step = at.ridge.step(at.residuals, at.weights, self.damping)
            slope = (residuals(at.weights + PROBE * step) - at.residuals) / PROBE
            bend = (slope - at.ridge.A @ step) / PROBE
            weights = at.weights + step + at.ridge.step(bend, xp.zeros_like(step), self.damping)
            trial = residuals(weights)
            if float(trial @ trial + weights @ weights) < at.energy:
                self.point = Point(weights * at.deviations, math.nan)
                self.damping /= 3
                return 1.0
            self.damping = 4 * self.damping + 0.1
        self.damping = first_damping
        return 0.0

    def _record(self, step: float) -> None:
        """Linearise at the new weights, keep them if their evidence is the best, and record them."""
        evidence, theta = self.evidence, self.point.x
        at = self.linearisation = evidence.linearised(theta, self.variances)
        self.budget.njev += 1
        gradient = (at.residuals @ at.ridge.A + at.weights) / at.deviations
        self.point = Point(theta, evidence.negative_log_evidence(at, self.variances), gradient)
        if self.point.value < self.best.value:
            self.best = Point(evidence.packed(theta, self.variances), self.point.value, gradient)
        self.history.add(self.point, self.space.norm(gradient), step)
