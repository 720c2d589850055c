"""Which candidates a fit tries, and whether each follows the regularisation path or takes one solve."""

import math
from collections.abc import Iterator
from dataclasses import replace

from agd.data.encoding.bins import learn_embedding
from agd.data.encoding.embedding import Embedding
from agd.data.splits import MOST_ROWS_TO_PARTITION
from agd.model.model import Model, moved
from agd.model.records import SolveSettings
from agd.nn.network import Network
from agd.training import methods
from agd.training.search import bagging, with_gradients
from agd.training.search.candidate import Candidate, FitContext, is_linear
from agd.training.search.regularisation_path import RegularisationPath, affordable_iterations, constant_loss
from agd.training.search.single_solve import SingleSolve, usual_C
from agd.training.search.space import SearchSpace

# However costly its epochs are, a candidate that Adam trains may take this many.
FEWEST_EPOCHS = 30
# Of wider rows, a second copy would cost more than their clip gains, and no input would have bins.
MOST_EMBEDDED_INPUTS = 2048
# The hidden layers and activation of the one network on bins, where the recipes cannot run.
ON_BINS_WITHOUT_RECIPES = ["32", "32"], "silu"
# With this many rows for each input, a linear model's penalty hardly matters, so it takes one solve.
ROWS_PER_INPUT, LINEAR_ITERATIONS = 20, 40
# As fractions of a constant prediction's loss: where longer runs pay, and where regularisation paths do.
LITTLE_NOISE, NO_NOISE = 0.3, 0.02
# Plain inputs are ahead if the loss on bins is this many times theirs.
AHEAD = 1.1


def rounds(
    space: SearchSpace | Network, context: FitContext, C: float | None, count: int | None
) -> Iterator[list[Candidate]]:
    """Yield the candidates of each round, which may depend on how the earlier ones did."""
    dataset, options = context.dataset, context.budget.options
    if not (C is None and count != 1 and isinstance(space, SearchSpace) and _may_embed(space, context)):
        yield plain_candidates(space, context, C)
        return
    linear = space.network([], "tanh")
    baseline, embedding = constant_loss(context, linear), learn_embedding(dataset.source)
    if options.method == "auto" and context.adam_for(linear, dataset.rows, preferred=True):
        yield from _bagged_rounds(space, context, baseline, embedding)
        return
    net = space.network(*ON_BINS_WITHOUT_RECIPES, embedding)
    on_bins: Candidate = RegularisationPath(net, context, None, baseline, embedding)
    if context.adam_for(net, dataset.rows):
        settings = SolveSettings(usual_C(context.loss, dataset.rows), None, adam=True)
        on_bins = SingleSolve(net, _with_one_fold(context, by_default=True), settings, embedding=embedding)
    yield [*plain_candidates(space, context, None, baseline), on_bins]


def _may_embed(space: SearchSpace, context: FitContext) -> bool:
    """Return whether the data is a table, with rows held out, and its networks are left to us."""
    dataset = context.dataset
    is_table = len(space.input_shape) == 1 and space.input_shape[0] <= MOST_EMBEDDED_INPUTS
    return space.is_open and is_table and bool(context.folds) and not dataset.has_gradients


def _bagged_rounds(
    space: SearchSpace, context: FitContext, baseline: float, embedding: Embedding
) -> Iterator[list[Candidate]]:
    """Yield the short recipes and a linear model, and then the costlier candidates that have a chance."""
    dataset = context.dataset
    plain, binned = (recipe.candidate(space, context, embedding) for recipe in bagging.SHORT)
    linear, *networks = plain_candidates(space, context, None, baseline)
    has_many_rows = dataset.rows >= ROWS_PER_INPUT * space.input_shape[0]
    if has_many_rows and not context.adam_for(linear.net, dataset.rows):
        settings = SolveSettings(usual_C(context.loss, dataset.rows), LINEAR_ITERATIONS)
        linear = SingleSolve(linear.net, replace(context, folds=dataset.folds), settings)
    yield [plain, binned, linear]
    unexplained = min(plain.loss, binned.loss) / (baseline or 1.0)
    if not (unexplained < LITTLE_NOISE or dataset.rows > MOST_ROWS_TO_PARTITION):
        return
    longer_plain, longer_binned = (recipe.candidate(space, context, embedding) for recipe in bagging.LONG)
    following: list[Candidate] = [longer_binned] if binned.loss < AHEAD * plain.loss else []
    if unexplained < NO_NOISE or not following:
        following += [longer_plain if each.net == longer_plain.net else each for each in networks]
    yield following


def plain_candidates(
    space: SearchSpace | Network, context: FitContext, C: float | None, baseline: float | None = None
) -> list[Candidate]:
    """Return those on plain inputs, in order. Adam, and a fit with nothing to choose, take one solve.

    `baseline` is the `constant_loss`, if that is known already.
    """
    rows = context.dataset.rows
    one_C = C or usual_C(context.loss, rows)

    def single(net: Network, context: FitContext) -> SingleSolve:
        by_adam = context.adam_for(net, rows) is not None
        return SingleSolve(net, context, SolveSettings(one_C, None, by_adam))

    may_use_adam = context.dataset.source.is_local and methods.allows_adam(context.budget.options)
    has_gradients = context.dataset.has_gradients
    nets = [space] if isinstance(space, Network) else space.networks(rows, may_use_adam, has_gradients)
    if C is not None and len(nets) == 1:
        return [single(nets[0], _with_one_fold(context, by_default=False))]
    first = next((net for net in nets if not is_linear(net)), nets[0])
    if context.folds and context.adam_for(first, rows):
        return [single(net, _with_one_fold(context, by_default=True)) for net in nets]
    if baseline is None:
        baseline = constant_loss(context, nets[0]) if context.folds else math.inf
    if not math.isfinite(baseline):
        return [single(first, context)]
    if has_gradients and isinstance(space, Network):
        return [with_gradients.PathWithGradients(space, context, C)]
    if has_gradients:
        return with_gradients.candidates(nets, context, C)
    with_paths = nets[: nets.index(first) + 1] if may_use_adam and rows >= methods.FEWEST_ROWS else nets
    *candidates, last = list[Candidate](RegularisationPath(net, context, C, baseline) for net in with_paths)
    for net in nets[len(with_paths) :]:
        settings = SolveSettings(one_C, affordable_iterations(net, rows, FEWEST_EPOCHS), adam=True)
        candidates.append(SingleSolve(net, context, settings, is_cheap=True))
    # Adam's results come sooner, and may show that the last path is hopeless.
    return [*candidates, last]


def warm_candidates(init: Model, context: FitContext, C: float | None) -> list[Candidate]:
    """Return a solve for each of the model's networks. No rows are held out unasked, as it saw them."""
    context = _with_one_fold(context, by_default=False)
    settings = (
        old if C in (None, old.C) else SolveSettings(C, None, old.adam, gradient_factor=old.gradient_factor)
        for old in init._settings
    )
    return [
        SingleSolve(
            member.net,
            context.weighting(own.gradient_factor),
            own,
            moved(member.theta, context.dataset.source.like),
            embedding=member.embedding,
        )
        for member, own in zip(init._members, settings, strict=True)
    ]


def _with_one_fold(context: FitContext, by_default: bool) -> FitContext:
    """Return the context with its first fold alone, or with none unless one is wanted."""
    wanted = by_default or context.dataset.validation is not None
    return replace(context, folds=context.folds[:1] if wanted else [])
