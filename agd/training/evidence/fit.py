"""A whole fit by the evidence: train each candidate on all the rows, and weigh them by their evidence."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from agd.arrays import Array, from_host
from agd.arrays.checks import compute_dtype, with_dtype
from agd.data.dataset import Dataset
from agd.data.encoding.moments import Numbers
from agd.data.local import LocalSource
from agd.model.error_bars.posterior import Posterior
from agd.model.kriging.kernel import PROFILES
from agd.model.kriging.process import Kriging
from agd.model.model import Model, moved
from agd.model.records import Member, PathRecord, SolveSettings
from agd.nn import hidden
from agd.nn.network import Network
from agd.optimize import Result, Status
from agd.training.budget import FitEnded, Plan
from agd.training.evidence import choice, weighing
from agd.training.evidence.candidates import (
    BayesianCandidate,
    KrigingCandidate,
    NetworkCandidate,
    PlainCandidate,
    Scored,
    within_equations,
)
from agd.training.evidence.network import NetworkEvidence, equivalent_C
from agd.training.evidence.observations import distinct_rows, wide_like
from agd.training.evidence.units import StandardUnits
from agd.training.search.candidate import FitContext, is_linear
from agd.training.search.single_solve import usual_C
from agd.training.search.space import SearchSpace
from agd.training.solving import Solve

# Kriging, linear models and posteriors with less than this share are left out. Other networks stay, with
# at least the second, so that `return_std` has a spread to give.
LEAST_SHARE, LEAST_NETWORK_SHARE = 1e-3, 1e-12
PLAIN_ITERATIONS = 200


class EvidenceFit:
    """Runs the candidates in turn, a network first, so that a model can be made at any moment."""

    def __init__(
        self, space: SearchSpace | Network, context: FitContext, count: int | None, init: Model | None
    ) -> None:
        self.context, self.count, dataset = context, count, context.dataset
        assert isinstance(dataset.source, LocalSource)
        self.init = init
        self.keeps_all = count is not None or init is not None
        self.like = wide_like(dataset.source.like)
        observations, self.places = distinct_rows(dataset.source.block, dataset.seed)
        self.units = StandardUnits.of(observations, space)
        self.observations = self.units.apply(observations)
        self.krigings: list[KrigingCandidate] = []
        if count is None and choice.has_kriging(space, dataset):
            self.observations, options = within_equations(self.observations), context.budget.options
            self.krigings = [
                KrigingCandidate(name, self.observations, self.like, options) for name in PROFILES
            ]
        for kriging in self.krigings:
            kriging.start_from(init._krigings if init else ())
        self.networks = list(self._networks(space, init))

    def run(self) -> tuple[Model, Numbers | None]:
        """Return the model, and its scaled error at each row with weight when that row is left out."""
        budget = self.context.budget
        budget.in_turn = True
        _keep_freed_memory()
        try:
            with suppress(FitEnded):
                budget.run("evidence", [self._plan()])
        except KeyboardInterrupt:
            budget.interrupted = True
        finally:
            budget.close()
        if not any(network.outcome for network in self.networks):
            raise KeyboardInterrupt
        if self.init is not None and budget.options.max_iter == 0:
            return replace(self.init, result=self._result(self.networks[0], self.init.theta)), None
        try:
            return self._model()
        except KeyboardInterrupt:
            # Conditioning kriging on all the rows may take seconds, and the networks are ready.
            budget.interrupted, self.krigings = True, []
            return self._model()

    def _plan(self) -> Plan:
        """Train a network, then the kriging, and then the other networks while they can earn a weight."""
        first, *others = self.networks
        if self.krigings and self.init is None:
            first, *others = sorted(self.networks, key=lambda network: not is_linear(network.net))
        noises = np.zeros(1)
        yield from first.train(math.inf, noises)
        for kriging in self.krigings:
            yield from kriging.tune()
        promising = self._promising()
        for kriging in promising:
            yield from kriging.refine(self._needed())
        noises = promising[0].noises if promising else noises
        for network in others:
            yield from network.train(self._needed(), noises)

    def _needed(self) -> float:
        """Return the negative log evidence that a member must get under to matter, beside those so far."""
        values = [network.value for network in self.networks] + [kriging.value for kriging in self.krigings]
        return weighing.needed(min(values), self.observations)

    def _networks(self, space: SearchSpace | Network, init: Model | None) -> Iterator[NetworkCandidate]:
        """Yield the networks that can be afforded, or else one that is trained as on many rows."""
        context, dataset = self.context, self.context.dataset
        equations = choice.count_equations(self.observations.rows, dataset)
        starts: list[tuple[choice.Start, Numbers | None]]
        starts = [(start, None) for start in choice.starts(space, equations, self.count)]
        if init is not None:
            starts = [
                (choice.Start(member.net, choice.QUIET), self.units.theta_in(member.net, member.theta))
                for member in init._members
                if member.embedding is None
            ]
        first = starts[0][0].net
        if self.krigings and not choice.is_cheap(first, equations):
            yield self._plain(first, None if init is None else init.theta)
            return
        if not choice.is_affordable(first, equations):
            raise ValueError(
                f"C='evidence' is for small fits, but this has {equations:,} values to fit "
                f"and {first.size:,} weights; use C='auto'"
            )
        for copy, (start, theta) in enumerate(starts):
            evidence = NetworkEvidence(start.net, self.observations, self.like)
            first_vector = partial(_first_vector, evidence, start, theta, context.seed_of(copy))
            yield BayesianCandidate(evidence, first_vector, context.budget.options)

    def _plain(self, net: Network, theta: Array | None) -> NetworkCandidate:
        """Return the network that every model has, for one whose predictions are kriging's alone."""
        dataset, options = self.context.dataset, self.context.budget.options
        like = dataset.source.like
        objective = dataset.training_objective(net, "squared", usual_C("squared", dataset.rows))
        theta = net.init(dataset.seed, like) if theta is None else moved(theta, like)
        limit = PLAIN_ITERATIONS if options.max_iter is None else options.max_iter
        options = replace(options, method="lbfgs", max_iter=limit)
        return PlainCandidate(net, Solve(objective, theta, options, title=hidden.describe(net)))

    def _promising(self) -> list[KrigingCandidate]:
        """Return the kriging that did well enough on a sample of the rows to be tuned on more, best first."""
        tuned = [kriging for kriging in self.krigings if math.isfinite(kriging.sample_value)]
        tuned.sort(key=lambda kriging: kriging.sample_value)
        if not tuned:
            return []
        equations = self.observations.first(tuned[0].samples[0]).equations
        shares = weighing.by_evidence([kriging.sample_value for kriging in tuned], equations)
        return [kriging for kriging, share in zip(tuned, shares, strict=True) if share > LEAST_SHARE]

    def _model(self) -> tuple[Model, Numbers | None]:
        """Return the model of the candidates as they stand, and its errors."""
        tried = sorted((each for each in self.networks if each.outcome), key=lambda each: each.value)
        candidates: list[NetworkCandidate | KrigingCandidate] = [*tried, *self.krigings]
        scored = {each: own for each in candidates if (own := each.scored())}
        records = {each: self._record(each, scored.get(each)) for each in tried}
        networks = sorted(tried[: self.count], key=lambda each: records[each].validation_loss or 0.0)
        members = {each: own for each, own in scored.items() if each in networks or each in self.krigings}
        shares = dict(zip(members, weighing.shares([*members.values()], self.observations), strict=True))
        counted = [each for each in members if shares[each] > LEAST_SHARE]
        first, *others = networks
        kept = [
            first,
            *(each for each in others if self.keeps_all or each in counted or not is_linear(each.net)),
        ]
        model = self._of_networks({each: shares.get(each, 0.0) for each in kept}, records)
        if not counted:
            return model, None
        parts = [replace(scored[each].posterior, weight=shares[each]) for each in counted]
        krigings = tuple(part for part in parts if isinstance(part, Kriging))
        posterior = Posterior(tuple(part for part in parts if not isinstance(part, Kriging)), *self.units)
        errors = np.average([scored[each].errors for each in counted], 0, [part.weight for part in parts])
        return replace(model, _krigings=krigings, _error_bars=posterior), errors[self.places]

    def _record(self, network: NetworkCandidate, scored: Scored | None) -> PathRecord:
        """Return a network's `C`, and its loss at rows that are left out."""
        assert network.outcome is not None
        C, loss = usual_C("squared", self.context.dataset.rows), None
        if scored is not None:
            C = self.units.C_out(equivalent_C(scored.posterior))
            errors = (
                scored.errors if self.units.targets is None else scored.errors * self.units.targets.deviation
            )
            loss = float(np.average(np.square(errors).sum(axis=1), weights=self.observations.weights))
        return PathRecord(C, loss, network.outcome.result.nit, hidden.describe(network.net))

    def _of_networks(
        self, shares: dict[NetworkCandidate, float], records: dict[NetworkCandidate, PathRecord]
    ) -> Model:
        """Return the model of the networks that have `shares`, without any kriging."""
        dataset = self.context.dataset
        members = [
            Member(network.net, self._theta(network), max(share, LEAST_NETWORK_SHARE))
            for network, share in shares.items()
        ]
        settings = [SolveSettings(records[network].C, None) for network in shares]
        backend = "array" if dataset.source.backend == "array" else "auto"
        result = self._result(next(iter(shares)), members[0].theta)
        return Model._of(
            members, settings, "squared", (*records.values(),), result, dataset.encoding, backend
        )

    def _theta(self, network: NetworkCandidate) -> Array:
        """Return a network's weights for the model: in float64, or in the dtype of unscaled rows."""
        dataset = self.context.dataset
        assert network.outcome is not None
        theta = from_host(
            self.units.theta_out(network.net, network.outcome.theta[: network.net.size]), self.like
        )
        return theta if dataset.is_scaled else with_dtype(theta, compute_dtype(dataset.source.like))

    def _result(self, network: NetworkCandidate, theta: Array) -> Result:
        """Return the account of the first network's solve, with whatever ended the whole fit."""
        budget = self.context.budget
        assert network.outcome is not None
        assert budget.latest is not None
        result = replace(network.outcome.result, x=theta)
        if budget.interrupted:
            return replace(result, status=Status.CALLBACK, message="interrupted")
        if budget.has_ended:
            return replace(result, status=budget.latest.result.status, message=budget.latest.result.message)
        if result.status is Status.MAX_ITER and budget.options.max_iter is None:
            return replace(result, message=f"stopped early, after {result.nit} iterations on the evidence")
        return result


def _first_vector(
    evidence: NetworkEvidence, start: choice.Start, theta: Numbers | None, seed: int, noises: Numbers
) -> Array:
    """Return where a network's solve begins: at an earlier model's `theta`, or else at random."""
    if theta is not None:
        return evidence.warm_start(theta)
    return evidence.cold_start(seed, start.noise, start.of_measured * noises)


def without_kernels(dataset: Dataset) -> Dataset:
    """Return the dataset on the array backend, so that checking its rows waits for no compiler."""
    assert isinstance(dataset.source, LocalSource)
    return replace(dataset, source=dataset.source.without_kernels())


def _keep_freed_memory() -> None:
    """Have glibc reuse the memory of arrays up to 30 MB, which it does once it has freed one as large.

    Otherwise each evaluation gets fresh pages from the system, and that doubles the time of a fit.
    """
    np.empty(30 * 2**20, np.uint8)
