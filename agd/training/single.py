"""A network trained in one solve, at one value of C."""

import math
from typing import Any

from agd.arrays import Array
from agd.nn import losses
from agd.nn.network import Network
from agd.training import choice
from agd.training.adam import quieter
from agd.training.passes import patience_in_passes
from agd.training.selection import FULL_BATCH_PATIENCE, Recipe, Selection
from agd.training.solving import Outcome
from agd.training.trial import Context, Trial
from agd.training.walk import limited

# Where no walk chooses C. Cross-entropy grows overconfident under a weak penalty, where squared loss
# only gains from one.
C_PER_ROW = {"cross_entropy": 1.0, "squared": 10.0, "huber": 10.0}
# Counting fewer rows than this, the penalty flattens even a pattern that has no noise.
FEWEST_ROWS_FOR_C = 1000


def usual_C(loss: str | losses.Huber, rows: int) -> float:
    return C_PER_ROW[losses.name_of(loss)] * max(rows, FEWEST_ROWS_FOR_C)


class Single(Trial):
    """If rows are held out, the iterate that does best on them is kept, and there is no refit."""

    def __init__(self, net: Network, context: Context, recipe: Recipe, theta: Array = None) -> None:
        super().__init__(net, context)
        self._recipe, self.theta = recipe, theta

    @property
    def recipe(self) -> Recipe:
        return self._recipe

    def explore(self, rivals: list[Trial]) -> None:
        self.adopt(self._solve(0))

    def weights(self, fold: int) -> Array | None:
        """A warm start is as good as it was, until it is trained."""
        return self.theta if self.best is None else super().weights(fold)

    def finish(self, copy: int) -> Outcome:
        return self._solve(copy) if copy or self.best is None else self.best.outcomes[0]

    def _solve(self, copy: int) -> Outcome:
        net, context, options = self.net, self.context, self.context.course.options
        fold = next(iter(context.folds), None)
        objective = context.dataset.training(net, self.recipe.C, fold)
        theta = context.start(net, copy) if self.theta is None else self.theta
        changes: dict[str, Any] = {}
        patience: float = FULL_BATCH_PATIENCE
        if context.dataset.has_batches and (adam := choice.adam_for(net, objective.rows, options)):
            changes, patience = {"method": adam}, patience_in_passes(adam, objective.rows)
            theta = quieter(net, theta) if self.theta is None else theta
        elif self.recipe.iterations is not None:
            changes = limited(options, options.max_iter or self.recipe.iterations)
        if options.max_iter is not None or options.tol is not None:
            patience = math.inf
        selection = None if fold is None else Selection(context.dataset.held_out(net, fold), patience)
        return context.course.solve(
            self.name, net, objective, theta, selection, context.seed_of(copy), **changes
        )
