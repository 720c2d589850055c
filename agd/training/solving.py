"""One solve after another: all the work of a fit passes through here."""

from dataclasses import dataclass

from agd.arrays import Array
from agd.io.atomic import FilePath
from agd.nn.objective import NetworkObjective
from agd.optimize import Options, Result, solve
from agd.training.adam import Adam
from agd.training.passes import Passes
from agd.training.selection import Selection


@dataclass(frozen=True)
class Outcome:
    """The weights to keep, their held-out loss if rows were held out, and the iteration that gave them."""

    theta: Array
    loss: float | None
    iteration: int
    result: Result

    @classmethod
    def of(cls, result: Result, selection: Selection | None) -> "Outcome":
        loss, iteration, theta = (selection and selection.best) or (None, result.nit, result.x)
        return cls(theta, loss, iteration, result)


class Solver:
    """`data` and `settings` are all that decides the fit, each under the name that its user knows."""

    def __init__(
        self, checkpoint: FilePath | None, data: dict[str, Array], settings: dict[str, object]
    ) -> None:
        self.checkpoint = checkpoint

    def solve(
        self,
        objective: NetworkObjective,
        theta: Array,
        options: Options,
        selection: Selection | None,
        seed: int | None,
    ) -> Outcome:
        """On Ctrl-C this raises `Interrupted`, and `selection` has the best weights so far."""
        if isinstance(options.method, Adam):
            result = Passes(objective, theta, options.method, options, selection, seed).finish()
        else:
            result = solve(objective, theta, options, selection)
        return Outcome.of(result, selection)

    def close(self) -> None:
        """Called once as the fit ends, in whatever way."""
