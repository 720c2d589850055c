"""The one loop of a batch: each round tries one point for every problem that is still running.

A problem whose trial is rejected stays where it is and shortens its next one, so none waits for another's
line search. Nothing that a problem does depends on the others.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from agd.arrays import Array, to_host
from agd.optimize.batch.layout import Layout, Rows
from agd.optimize.batch.region import Region
from agd.optimize.batch.tally import UNDECIDED, Tally
from agd.optimize.result import Status


class Points(NamedTuple):
    """A point for each problem. For least squares `hessian` is 2JᵀJ."""

    x: Array
    value: Array = None
    first_value: Array = None  # f at x0
    gradient: Array = None
    hessian: Array = None


class Events(NamedTuple):
    """What a round did to each problem, as masks."""

    moved: Array
    settled: Array  # the method's own model finds that it has converged
    stalled: Array  # the method can go no further
    unbounded: Array


class Stepper(Protocol):
    """A method for many problems. Its state is a named tuple of arrays, and is never written to."""

    axis: int  # along which the problems lie
    cost: int  # the most evaluations that a round takes

    def begin(self, start: Points, region: Region, rows: Rows) -> tuple[Any, Events]:
        """Evaluate at `start.x`. The state has the result as its `points`."""

    def advance(self, state: Any, rows: Rows) -> tuple[Any, Events]: ...


class Lockstep:
    """One run of some problems, each of which leaves when it has a status, settles, stalls or takes too long.

    Those that leave without a status in the tally are the caller's to verify.
    """

    def __init__(
        self, stepper: Stepper, layout: Layout, tally: Tally, start: Points, region: Region, rows: Rows
    ) -> None:
        self.stepper = stepper
        self.layout = layout
        self.tally = tally
        self.rows = rows
        self.settled = np.zeros(len(rows), bool)
        state, self.events = stepper.begin(start, region, rows)
        # One attribute, so that Ctrl-C cannot part them: the state, its problems' positions in `rows`, and
        # the positions and points of those that have left.
        self.standing: tuple[Any, Rows, list[tuple[Rows, Points]]] = state, np.arange(len(rows)), []

    def finish(self, pause: Callable[[int], None], patience: float) -> None:
        """Run for at most `patience` rounds. `pause` is told between them how many problems are running."""
        rounds = 0
        while running := self._dismiss():
            pause(running)
            if rounds >= patience:
                return
            state, positions, kept = self.standing
            state, self.events = self.stepper.advance(state, self.rows[positions])
            self.standing = state, positions, kept
            rounds += 1

    def points(self) -> Points:
        """Return the best point so far of each problem."""
        state, positions, kept = self.standing
        if not kept:
            return state.points
        return self.layout.merged([*kept, (positions, state.points)], self.stepper.axis)

    def _dismiss(self) -> int:
        """Read the last round's events, in the one wait that a round needs. Return how many go on."""
        layout, tally = self.layout, self.tally
        state, positions, kept = self.standing
        moved, settled, stalled, unbounded = to_host(layout.xp.stack(list(self.events)))
        rows = self.rows[positions]
        tally.nit[rows] += moved
        tally.decide(rows[unbounded], Status.UNBOUNDED)
        self.settled[positions] = settled
        going = ~(settled | stalled)
        tally.require_iteration(rows[going])
        tally.require_evaluations(rows[going], self.stepper.cost)
        going &= tally.codes[rows] == UNDECIDED
        staying, leaving = np.flatnonzero(going), np.flatnonzero(~going)
        if len(staying) and len(leaving):
            kept = [*kept, (positions[leaving], layout.take(state.points, leaving, self.stepper.axis))]
            self.standing = layout.take(state, staying, self.stepper.axis), positions[staying], kept
        return len(staying)
