"""When to stop training a member, judged by its negative log evidence at each iteration so far."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from agd.optimize import Status
from agd.optimize.result import Stop

# A rise in the log evidence is no gain under the first, or under the second for each equation: that is
# what an error smaller by 0.2% would give.
LEAST_GAIN, GAIN_PER_EQUATION = 0.1, 2e-3
# A network overfits once its log evidence is this far under its best, and has not gained for so long.
OVERFITTED, OVERFITTED_PATIENCE = 10.0, 4


class Stopping(NamedTuple):
    """The rules for one solve of at most `limit` iterations.

    After its first `grace` iterations it waits `patience` for a gain. It also gives up if, at the pace of the
    last `window`, it would not get down to the value that is `needed` for a weight in the model.
    """

    equations: int
    limit: int
    grace: int
    patience: int
    window: int
    needed: float = math.inf

    def check(self, values: Sequence[float]) -> None:
        """Raise `Stop` if the solve that has had these values should end."""
        if len(values) <= self.grace:
            return
        bests = list(accumulate(values, min))
        gain = max(LEAST_GAIN, GAIN_PER_EQUATION * self.equations)

        def rise(iterations: int) -> float:
            return bests[-1 - iterations] - bests[-1] if iterations < len(bests) else math.inf

        if rise(self.patience) < gain:
            raise stop_early(f"the log evidence rose by less than {gain:.2g} in {self.patience} iterations")
        if rise(OVERFITTED_PATIENCE) < gain and values[-1] > bests[-1] + OVERFITTED:
            raise stop_early(f"the log evidence is past its peak by more than {OVERFITTED:g}")
        remaining = self.limit + 1 - len(values)
        if remaining > 0 and bests[-1] - remaining * rise(self.window) / self.window > self.needed:
            raise stop_early("another member of the model fits far better")


def stop_early(reason: str) -> Stop:
    return Stop(Status.CALLBACK, f"stopped early: {reason}")
