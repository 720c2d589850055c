"""One solve after another: all the work of a fit passes through here."""

from agd.arrays import Array
from agd.io.atomic import FilePath
from agd.nn.objective import NetworkObjective
from agd.optimize import Options
from agd.optimize.api import prepared
from agd.optimize.loop import Run
from agd.training.adam import Adam
from agd.training.checkpoint import identity
from agd.training.checkpoint.entries import Outcome
from agd.training.checkpoint.journal import Journal
from agd.training.checkpoint.keeper import Keeper
from agd.training.passes import Passes
from agd.training.selection import Selection

__all__ = ["Outcome", "Solver"]

# The options that decide a solve. The others may differ between the runs of one fit.
DECIDING = ("method", "line_search", "bounds", "tol", "max_iter", "max_evals")


class Solver:
    """`data` and `settings` are all that decides the fit, each under the name that its user knows."""

    def __init__(
        self, checkpoint: FilePath | None, data: dict[str, Array], settings: dict[str, object]
    ) -> None:
        self.keeper = None if checkpoint is None else Keeper(Journal(checkpoint, data, settings))

    def solve(
        self,
        objective: NetworkObjective,
        theta: Array,
        options: Options,
        selection: Selection | None,
        seed: int | None,
    ) -> Outcome:
        """On Ctrl-C this raises `Interrupted`, and `selection` has the best weights so far.

        A solve that is replayed from the checkpoint calls no callback and leaves `selection` as it is.
        """

        def start(theta: Array) -> Run | Passes:
            if isinstance(options.method, Adam):
                return Passes(objective, theta, options.method, options, selection, seed)
            return prepared(objective, theta, options, selection)

        if self.keeper is None:
            return Outcome.of(start(theta).finish(), selection)
        task = {name: getattr(options, name) for name in DECIDING}
        task |= {"seed": seed, "weights": objective.size, "training rows": objective.rows}
        task["held-out rows"] = 0 if selection is None else selection.held_out.rows
        return self.keeper.solve(identity.of_settings(task), start, theta, selection)

    def close(self) -> None:
        """Called once as the fit ends, in whatever way."""
        if self.keeper is not None:
            self.keeper.close()
