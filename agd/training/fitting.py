"""A whole fit: try each candidate network, keep the best, and finish them on all the rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from agd.arrays import Array, current_device
from agd.data.dataset import Dataset
from agd.data.encoding.encoding import Encoding
from agd.data.encoding.moments import Numbers
from agd.data.files.atomic import FilePath
from agd.data.source import Source
from agd.data.splits import Fold, enough_folds
from agd.model.model import Model
from agd.model.records import Member
from agd.nn import backends, losses
from agd.nn.network import Network
from agd.nn.objective import penalty_of
from agd.optimize import Options, Result, Status
from agd.optimize.warning import warn_caller
from agd.training import gpu, methods, warm_start
from agd.training.adam.options import Adam
from agd.training.budget import FitBudget, FitEnded, Plan
from agd.training.checkpoint import identity
from agd.training.checkpoint.checkpoint_file import CheckpointFile
from agd.training.checkpoint.checkpointer import Checkpointer
from agd.training.error_bars import with_error_bars
from agd.training.evidence import choice
from agd.training.evidence.fit import EvidenceFit, without_kernels
from agd.training.search import ensemble, plan
from agd.training.search.blending import Share
from agd.training.search.candidate import Candidate, FitContext, is_linear
from agd.training.search.ensemble import Pick
from agd.training.search.single_solve import SingleSolve
from agd.training.search.space import SearchSpace
from agd.training.solving import Outcome


class Fitted(NamedTuple):
    """The model and, for each fold that was used, a model that never trained on its held-out rows.

    A fit by the evidence has no folds, but the scaled `errors` of its rows, each left out in its turn.
    """

    model: Model
    fold_models: Sequence[tuple[Model, Fold]]
    interrupted: bool
    errors: Numbers | None = None


def fit(
    space: SearchSpace | Network,
    dataset: Dataset,
    *,
    loss: str | losses.Huber | None = None,
    C: float | str = "auto",
    n_networks: int | str = "auto",
    init: Model | None = None,
    checkpoint: FilePath | None = None,
    **solver_options: Any,
) -> Fitted:
    """Fit as `agd.train` describes. Ctrl-C ends the fit with the best model so far, if there is one.

    The default `loss` is that of `init`, or else the usual one for numbers or classes.
    """
    fixed_C, count, options = checked_options(dataset.source.is_local, C, n_networks, **solver_options)
    if loss is None:
        usual_loss = "squared" if dataset.encoding.classes is None else "cross_entropy"
        loss = usual_loss if init is None else init.loss
    loss = losses.checked(loss)
    if init is not None and isinstance(space, SearchSpace):
        warm_start.check_space(init, space, count, dataset.has_gradients)
    with current_device(dataset.source.like):
        by_evidence = choice.goes_by_evidence(space, dataset, loss, C, options, count, init)
        checked = without_kernels(dataset) if by_evidence else dataset
        checked.check(space if isinstance(space, Network) else space.networks(rows=0)[0], loss)
        gpu.prepare(space, dataset, loss, options)
        if options.max_time is not None and dataset.source.is_local and not by_evidence:
            # So that none of the time goes on it.
            backends.compile_stretches(dataset.source.backend, dataset.source.like)
        checkpointer = None
        if checkpoint is not None:
            settings = {"the network": space, "loss": loss, "C": C, "n_networks": n_networks}
            checkpointer = _checkpointer(checkpoint, dataset, init, settings | identity.deciding(options))
        context = FitContext(dataset, loss, enough_folds(dataset.folds), FitBudget(options, checkpointer))
        if by_evidence:
            model, errors = EvidenceFit(space, context, count, init).run()
            return Fitted(model, [], context.budget.interrupted, errors)
        if init is not None:
            shares = [Share(member.weight, member.temperature) for member in init._members]
            return _Fit(context, [plan.warm_candidates(init, context, fixed_C)], None, shares).run()
        return _Fit(context, plan.rounds(space, context, fixed_C, count), count).run()


def checked_options(
    is_local: bool, C: Any = "auto", n_networks: Any = "auto", **solver_options: Any
) -> tuple[float | None, int | None, Options]:
    """Return `C` and `n_networks`, each None if we choose it, and the solver's options, without any rows."""
    options = methods.checked_options(is_local, **solver_options)
    if not isinstance(C, str):
        penalty_of(C)
    elif C not in ("auto", choice.NAME):
        raise ValueError(f"C must be a positive number or 'auto', or else 'evidence', not {C!r}")
    is_count = isinstance(n_networks, Integral) and not isinstance(n_networks, bool) and int(n_networks) > 0
    if not (is_count or (isinstance(n_networks, str) and n_networks == "auto")):
        raise ValueError(f"n_networks must be 'auto' or a whole number from 1, not {n_networks!r}")
    return None if isinstance(C, str) else float(C), int(n_networks) if is_count else None, options


def _checkpointer(
    path: FilePath, dataset: Dataset, init: Model | None, settings: dict[str, object]
) -> Checkpointer:
    """Open the checkpoint, which knows the fit by its settings, its dataset and its starting weights."""
    fraction = None if isinstance(dataset.validation, Source) else dataset.validation
    settings |= {"seed": dataset.seed, "backend": dataset.source.backend, "validation": fraction}
    starts = {f"init's network {k}": each.theta for k, each in enumerate(init._members if init else ())}
    return Checkpointer(CheckpointFile(path, dataset.identity() | starts, settings, dataset.is_scaled))


class _Fit:
    """Runs the candidates. Any solve may be the last, so a model can be made from the state at any moment.

    A warm start keeps each of its one round's candidates, with the shares that they `came_with`.
    """

    def __init__(
        self,
        context: FitContext,
        rounds: Iterable[list[Candidate]],
        count: int | None,
        came_with: Sequence[Share] = (),
    ) -> None:
        self.context, self.rounds, self.count, self.came_with = context, rounds, count, came_with
        self.candidates: list[Candidate] = []
        self.finished: dict[Pick, Outcome] = {}

    def run(self) -> Fitted:
        """Tune each candidate and finish those that are picked, until the budget or Ctrl-C ends that."""
        budget, is_complete = self.context.budget, False
        try:
            for number, candidates in enumerate(self.rounds):
                self._tune(f"round {number + 1}, candidate" if number else "candidate", candidates)
            budget.run("network", [self._finish(pick) for pick in self._picks])
            is_complete = True
        except FitEnded:
            pass
        except KeyboardInterrupt:
            budget.interrupted = True
        finally:
            budget.close()
        if budget.latest is None or not (kept := self._kept()):
            raise KeyboardInterrupt
        if is_complete:
            result = self._explained(self.finished[next(iter(self._picks))].result)
        else:
            result = self._cut_short(budget.latest.result)
        if result.status is Status.NON_FINITE:
            warn_caller(f"the network was not trained: {result.message}; scale the data", RuntimeWarning)
        fold_models = [
            (self._model(of_fold, result), fold)
            for number, fold in enumerate(self.context.dataset.folds)
            if (of_fold := self._of_fold(number))
        ]
        model = self._model(kept, result)
        try:
            if not budget.interrupted:
                model = with_error_bars(model, self.context.dataset, fold_models)
        except KeyboardInterrupt:
            budget.interrupted = True
        return Fitted(model, fold_models, budget.interrupted)

    def _tune(self, stage: str, candidates: list[Candidate]) -> None:
        budget, earlier = self.context.budget, self.candidates
        self.candidates = earlier + candidates
        # When time may run out, one network that is trained is worth more than several that are begun.
        if budget.options.max_time is not None and any(isinstance(each, SingleSolve) for each in candidates):
            budget.in_turn = True
        tuning = [each.tune(earlier + candidates[:k]) for k, each in enumerate(candidates)]
        budget.run(stage, [*tuning, *map(self._finish, self._certain_picks())])

    def _finish(self, pick: Pick) -> Plan:
        if pick not in self.finished:
            self.finished[pick] = yield from pick.candidate.finish(pick.copy)

    def _certain_picks(self) -> list[Pick]:
        """Return the further copies that need not wait for the folds, as there is nothing to choose."""
        only, *others = self.candidates
        if others or not isinstance(only, SingleSolve):
            return []
        return [Pick(only, copy) for copy in range(max(1, len(only.context.folds)), self.count or 0)]

    @cached_property
    def _picks(self) -> dict[Pick, Share]:
        """The model's networks. This is first read once no more tuning will be done."""
        if self.came_with:
            return {Pick(each, 0): share for each, share in zip(self.candidates, self.came_with, strict=True)}
        with np.errstate(all="ignore"):
            return ensemble.choose(self.candidates, self.count)

    def _cut_short(self, result: Result) -> Result:
        if self.context.budget.interrupted:
            return replace(result, status=Status.CALLBACK, message="interrupted")
        return result

    def _explained(self, result: Result) -> Result:
        """Return the result, reworded if the limit that it reached was the fit's own and not the user's."""
        if result.status is not Status.MAX_ITER or result.nit == self.context.budget.options.iteration_limit:
            return result
        steps = "epochs that were planned" if result.method == Adam.name else "iterations that go with this C"
        message = f"stopped early, after the {result.nit} {steps}"
        return replace(result, message=message)

    def _kept(self) -> list[tuple[Candidate, Member]]:
        """Return the model's networks. One that was not finished counts as its fold left it."""
        kept = []
        for pick, share in self._picks.items():
            theta = self.finished[pick].theta if pick in self.finished else pick.candidate.weights(pick.copy)
            if theta is not None:
                kept.append(_member(pick.candidate, theta, share))
        return kept

    def _of_fold(self, number: int) -> list[tuple[Candidate, Member]]:
        """Return this fold's network of each candidate in the blend, or none unless it trained them all."""
        shares = {pick.candidate: share for pick, share in self._picks.items() if share.weight}
        if any(number >= len(each.context.folds) or each.weights(number) is None for each in shares):
            return []
        copies = Counter(pick.candidate for pick in self._picks)
        return [
            _member(each, each.weights(number), share._replace(weight=share.weight * copies[each]))
            for each, share in shares.items()
        ]

    def _model(self, kept: list[tuple[Candidate, Member]], result: Result) -> Model:
        """Return the model that averages these networks. Before them goes one on plain inputs, if none is."""
        dataset, loss = self.context.dataset, self.context.loss
        if kept[0][0].embedding is not None:
            first, member = self._kept()[0]
            kept = [(first, member._replace(weight=0.0)), *kept]
        members = [member for _, member in kept]
        path = tuple(dict.fromkeys(record for candidate in self.candidates for record in candidate.path))
        settings = tuple(candidate.settings for candidate, _ in kept)
        # Any other backend serves one library, and a model predicts on all of them.
        backend = "array" if dataset.source.backend == "array" else "auto"
        return Model._of(members, settings, loss, path, result, self._encoding(members), backend)

    def _encoding(self, members: Sequence[Member]) -> Encoding:
        """Return the model's encoding. That of a table's default holds far inputs, unless it is linear.

        A deep network's output is unbounded, so one far row could have most of the error on new data.
        """
        encoding = self.context.dataset.encoding
        is_default = any(candidate.embedding for candidate in self.candidates)
        if not is_default or encoding.inputs is None or all(is_linear(m.net) for m in members if m.weight):
            return encoding
        return replace(encoding, inputs=encoding.inputs.held_at_far_bounds())


def _member(candidate: Candidate, theta: Array, share: Share) -> tuple[Candidate, Member]:
    return candidate, Member(candidate.net, theta, share.weight, candidate.embedding, share.temperature)
