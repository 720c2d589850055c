"""The members that a fit by the evidence tries. Any solve may be the last, so each keeps its latest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from agd.arrays import Array, from_host
from agd.data.encoding.moments import Numbers
from agd.model.kriging.process import Kriging
from agd.nn import hidden
from agd.nn.network import Network
from agd.optimize import Options
from agd.training.budget import FitEnded, Plan
from agd.training.evidence.likelihood import Likelihood
from agd.training.evidence.network import NetworkEvidence
from agd.training.evidence.observations import Observations
from agd.training.evidence.runs import SETTLING, EvidenceSolve, NetworkTask, ProcessTask
from agd.training.evidence.stopping import Stopping
from agd.training.search.candidate import is_linear
from agd.training.solving import Outcome, Solve

NETWORK_ITERATIONS = 100
# The iterations to wait for a gain, and those over which the pace is measured. A network's evidence may
# stand still for a while, until its weights find the next feature.
NETWORK_PATIENCE, NETWORK_WINDOW = 30, 10
LINEAR_PATIENCE, PROCESS_PATIENCE, PROCESS_WINDOW = 4, 3, 3
# A process is tuned on a sample of the rows, and then briefly on more. These are the equations of each
# stage, without gradients and with them; a slope costs less than a row does.
STAGES = {False: (200, 1000), True: (400, 900)}
STAGE_ITERATIONS = (50, 20)
# Noise with less than this share of the targets' variance is next to none.
QUIET_SHARE = 0.02
# Beyond this many equations, only some rows keep their gradients.
MOST_EQUATIONS = 3600
# Up to this many outputs each get their own process. More share one, as the points of a field can.
MOST_SEPARATE_OUTPUTS = 4
# The largest change of a process's parameter in one trial.
LONGEST_STEP = 2.0


class Scored(NamedTuple):
    """A posterior, its negative log evidence, and its error at each row when that row is left out."""

    posterior: Any
    value: float
    errors: Numbers


class NetworkCandidate(ABC):
    """One start of one network. `outcome` is None until its solve has begun."""

    def __init__(self, net: Network) -> None:
        self.net = net
        self.outcome: Outcome | None = None

    @property
    def value(self) -> float:
        """The negative log evidence so far, or infinity if there is none."""
        return math.inf

    @abstractmethod
    def train(self, needed: float, noises: Numbers) -> Plan:
        """Train the network. `needed` is the value that would earn a weight, and `noises` are kriging's."""

    def scored(self) -> Scored | None:
        """Return the posterior, if there is one."""
        return None

    def _keep(self, outcome: Outcome) -> None:
        self.outcome = outcome


class PlainCandidate(NetworkCandidate):
    """A network that an ordinary solve trains. It has no evidence, and so earns no weight."""

    def __init__(self, net: Network, solve: Solve) -> None:
        super().__init__(net)
        self.solve = solve

    def train(self, needed: float, noises: Numbers) -> Plan:
        return _solved(self.solve, self._keep)


class BayesianCandidate(NetworkCandidate):
    """A network that is trained by the evidence. `start` makes its first vector, from each output's noise."""

    def __init__(
        self, evidence: NetworkEvidence, start: Callable[[Numbers], Array], options: Options
    ) -> None:
        super().__init__(evidence.net)
        self.evidence, self.start, self.options = evidence, start, options

    @property
    def value(self) -> float:
        return math.inf if self.outcome is None else self.outcome.result.fun

    def train(self, needed: float, noises: Numbers) -> Plan:
        limit = NETWORK_ITERATIONS if self.options.max_iter is None else self.options.max_iter
        equations = self.evidence.observations.equations
        patience = LINEAR_PATIENCE if is_linear(self.net) else NETWORK_PATIENCE
        stopping = Stopping(equations, limit, SETTLING + 2, patience, NETWORK_WINDOW, needed)
        task: Any = NetworkTask(self.evidence, stopping)
        options, title = replace(self.options, max_iter=limit), hidden.describe(self.net)
        return _solved(EvidenceSolve(task, self.start(noises), options, title=title), self._keep)

    def scored(self) -> Scored | None:
        return None if self.outcome is None else Scored(*self.evidence.posterior(self.outcome.theta))


class Tuned(NamedTuple):
    """A process's parameters, the likelihood that they were tuned on, and its value there."""

    parameters: Array
    likelihood: Likelihood
    value: float


class KrigingCandidate:
    """Kriging with one profile. `tuned` has the latest of each process that has had a solve."""

    def __init__(self, profile: str, observations: Observations, like: Array, options: Options) -> None:
        self.profile, self.like, self.options = profile, like, options
        self.rows, outputs = observations.y.shape
        width = 1 if outputs <= MOST_SEPARATE_OUTPUTS else outputs
        self.parts = [observations.of_outputs(slice(k, k + width)) for k in range(0, outputs, width)]
        has_gradients = observations.gradients is not None
        terms = 1 + observations.X.shape[1] if has_gradients else 1
        self.samples = [min(self.rows, count // terms) for count in STAGES[has_gradients]]
        self.starts: list[Array] = []
        self.tuned: dict[int, Tuned] = {}
        # Each process's noise on the first sample, as a share of its targets' variance.
        self.noises = np.zeros(len(self.parts))

    @property
    def sample_value(self) -> float:
        """The negative log evidence on the rows that it was last tuned on."""
        is_whole = len(self.tuned) == len(self.parts)
        return sum(each.value for each in self.tuned.values()) if is_whole else math.inf

    @property
    def value(self) -> float:
        """The negative log evidence of all the rows, if it has been tuned on them."""
        if any(each.likelihood.rows < self.rows for each in self.tuned.values()):
            return math.inf
        return self.sample_value + sum(
            each.likelihood.optimism(each.parameters) for each in self.tuned.values()
        )

    def start_from(self, krigings: Sequence[Kriging]) -> None:
        """Have the tuning start from the parameters of an earlier model's kriging, if it has this kind."""
        for kriging in krigings:
            if kriging.profile == self.profile:
                self.starts = [
                    from_host(process.parameters.copy(), self.like) for process in kriging.processes
                ]

    def tune(self) -> Plan:
        """Tune each process on a sample of the rows."""
        for number, part in enumerate(self.parts):
            likelihood = Likelihood(self.profile, part, self.samples[0], self.like)
            start = self.starts[number] if self.starts else likelihood.start()
            yield from self._solve(number, likelihood, start, STAGE_ITERATIONS[0], math.inf)

    def refine(self, needed: float) -> Plan:
        """Tune each process on more rows, and with the prior that its noise allows."""
        rows = self.samples[1]
        for number, part in enumerate(self.parts):
            parameters, earlier, _ = self.tuned[number]
            self.noises[number] = earlier.noise_share(parameters)
            is_quiet = bool(self.noises[number] < QUIET_SHARE)
            if is_quiet or rows > earlier.rows:
                likelihood = Likelihood(self.profile, part, rows, self.like, is_quiet)
                goal = needed if rows == self.rows else math.inf
                yield from self._solve(number, likelihood, parameters, STAGE_ITERATIONS[1], goal)

    def _solve(self, number: int, likelihood: Likelihood, start: Array, usual: int, needed: float) -> Plan:
        def keep(outcome: Outcome) -> None:
            self.tuned[number] = Tuned(outcome.theta * likelihood.scales, likelihood, outcome.result.fun)

        limit = usual if self.options.max_iter is None else self.options.max_iter
        options = replace(self.options, method="lbfgs", max_iter=limit, max_step=LONGEST_STEP, verify=False)
        equations = len(likelihood.targets.equations)
        task: Any = ProcessTask(
            likelihood, Stopping(equations, limit, 0, PROCESS_PATIENCE, PROCESS_WINDOW, needed)
        )
        title = f"{self.profile} kriging"
        return _solved(EvidenceSolve(task, start / likelihood.scales, options, title=title), keep)

    def scored(self) -> Scored | None:
        """Return the kriging conditioned on all the rows, unless a process was never tuned or is singular."""
        if not math.isfinite(self.sample_value):
            return None
        found = []
        for part, (parameters, earlier, _) in zip(self.parts, self.tuned.values(), strict=True):
            likelihood = Likelihood(self.profile, part, self.rows, self.like, earlier.is_quiet)
            try:
                found.append(likelihood.process(parameters))
            except np.linalg.LinAlgError:
                return None
        processes, values, errors = zip(*found, strict=True)
        # CuPy's factorisation fails with NaN, and not with an error.
        return (
            Scored(Kriging(processes), sum(values), np.hstack(errors)) if math.isfinite(sum(values)) else None
        )


def within_equations(observations: Observations) -> Observations:
    """Return the observations with as many rows' gradients as kriging can afford."""
    rows, inputs = observations.X.shape
    return observations.with_gradients_of((MOST_EQUATIONS - rows) // inputs)


def _solved(solve: Solve, keep: Callable[[Outcome], None]) -> Plan:
    """Have the solve run, and pass its outcome to `keep`, even if the fit ends before it does."""
    try:
        keep(*(yield [solve]))
    except FitEnded as ended:
        if ended.begun:
            keep(*ended.begun)
        raise
