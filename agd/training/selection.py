"""Keeping the iterate with the least held-out loss, and stopping once that no longer falls."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from agd.arrays import Array
from agd.nn.objective import NetworkObjective

# Training goes on for this many iterations after the last gain, or for this share of the iterations
# up to it if that is more: the held-out loss wanders for longer as the fit slows down.
PATIENCE = 80
PATIENCE_SHARE = 0.4
# A fall smaller than this share of the held-out loss is no gain.
GAIN = 0.01


@dataclass(frozen=True)
class PathRecord:
    """One value of `C`: the iteration whose weights were kept, and their loss on any held-out rows."""

    C: float
    validation_loss: float | None
    iteration: int


class Candidate(NamedTuple):
    loss: float
    iteration: int
    theta: Array


class Selection:
    """The solver's watcher."""

    def __init__(self, held_out: NetworkObjective, stops_early: bool) -> None:
        self.held_out, self.stops_early = held_out, stops_early
        self.best: Candidate | None = None
        self.iteration = -1
        self.last_gain = 0
        self.loss_to_beat = math.inf

    def validation_loss(self, x: Array) -> float:
        self.iteration += 1
        loss = self.held_out.value(x)
        if loss < (self.best.loss if self.best else math.inf):
            self.best = Candidate(loss, self.iteration, x)
        if loss < self.loss_to_beat:
            self.last_gain, self.loss_to_beat = self.iteration, (1 - GAIN) * loss
        return loss

    def stop_reason(self) -> str | None:
        waited = self.iteration - self.last_gain
        if self.stops_early and waited >= max(PATIENCE, PATIENCE_SHARE * self.last_gain):
            return f"stopped early: the held-out loss fell by less than {GAIN:.0%} in {waited} iterations"
        return None
