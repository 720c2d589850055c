"""Solves under a checkpoint: finished ones are replayed, and the first other one resumes."""

from collections.abc import Callable
from functools import partial

from agd.arrays import Array
from agd.optimize import Interrupted, Status
from agd.optimize.loop import Run
from agd.optimize.warning import warn_caller
from agd.training.checkpoint import entries, identity
from agd.training.checkpoint.entries import Entry, Outcome
from agd.training.checkpoint.journal import Journal
from agd.training.checkpoint.pace import Pace
from agd.training.checkpoint.state import Misfit
from agd.training.checkpoint.under_way import UnderWay
from agd.training.passes import Passes
from agd.training.selection import Selection

Start = Callable[[Array], Run | Passes]


class Keeper:
    def __init__(self, journal: Journal) -> None:
        self.journal, self.pace = journal, Pace()
        self.solves = 0
        # This stays set after a solve that did not finish.
        self.under_way: UnderWay | None = None
        self.unsaved = self.failing = self.interrupted = False

    def solve(self, task: dict[str, str], start: Start, theta: Array, selection: Selection | None) -> Outcome:
        """`task` tells this solve from others, and `start` makes its run from starting weights."""
        if self.under_way is not None:
            # What follows an unfinished solve is no part of the unbroken fit.
            return Outcome.of(start(theta).finish(), selection)
        saved = self._saved(task)
        if saved is not None and self.solves < len(self.journal.finished):
            self.solves += 1
            return entries.outcome_in(saved, theta)
        under_way = self._resumed(saved, task, start, theta, selection)
        self.under_way, self.journal.under_way, self.unsaved = under_way, None, True
        try:
            return self._finish(under_way)
        except KeyboardInterrupt:
            self.interrupted = True
            raise

    def close(self) -> None:
        try:
            if self.unsaved:
                self._write()
        except KeyboardInterrupt:
            # A second Ctrl-C gives up this write, but not the model that the first one is bringing out.
            if not self.interrupted:
                raise

    def _saved(self, task: dict[str, str]) -> Entry | None:
        journal = self.journal
        saved = journal.finished[self.solves] if self.solves < len(journal.finished) else journal.under_way
        if saved is None:
            return None
        if not (differences := identity.differences(saved.fields["task"], task, journal.same_release)):
            return saved
        if journal.same_release:
            raise journal.refusal("options", differences)
        warn_caller(
            f"{journal.name} is from agd {journal.saved_by}, which planned this fit otherwise: "
            f"{self.solves} of its solves are kept, and the others are done anew",
            RuntimeWarning,
        )
        journal.finished, journal.under_way = journal.finished[: self.solves], None
        return None

    def _resumed(
        self,
        saved: Entry | None,
        task: dict[str, str],
        start: Start,
        theta: Array,
        selection: Selection | None,
    ) -> UnderWay:
        under_way = UnderWay(task, start(theta), selection)
        if saved is None:
            return under_way
        try:
            under_way.resume(saved)
        except Misfit:
            warn_caller(
                f"the solver's state in {self.journal.name} is that of {saved.fields['state_of']} and cannot "
                "be used here: the fit goes on from its best weights, and will differ from an unbroken one",
                RuntimeWarning,
            )
            under_way = UnderWay(task, start(entries.placed(saved.tensors["theta"], theta)), selection)
            under_way.resumed = saved
        return under_way

    def _finish(self, under_way: UnderWay) -> Outcome:
        run = under_way.run
        result = run.finish(partial(self._pause, under_way))
        outcome = Outcome.of(result, under_way.selection)
        if result.status is Status.MAX_TIME or (result.status is Status.CALLBACK and run.history.called_off):
            return outcome
        try:
            self.journal.finished.append(entries.entry_of(under_way.task, outcome, under_way.table))
            self.under_way, self.solves = None, self.solves + 1
        except KeyboardInterrupt:
            raise Interrupted(result) from None
        return outcome

    def _pause(self, under_way: UnderWay) -> None:
        pace = self.pace
        if not (pace.copy_is_due(under_way.deadline) and under_way.has_moved()):
            return
        with pace.copying():
            try:
                under_way.take_snapshot()
            except MemoryError as error:
                self._warn(error)
        if pace.write_is_due():
            with pace.writing():
                self._write()

    def _write(self) -> None:
        # Ctrl-C may have come just as a solve was moving to the finished ones.
        under_way = self.under_way if self.solves == len(self.journal.finished) else None
        try:
            self.journal.write(None if under_way is None else under_way.entry())
            self.failing = False
        except (OSError, MemoryError) as error:
            self._warn(error)

    def _warn(self, error: Exception) -> None:
        if not self.failing:
            self.failing = True
            cause = error.strerror or error if isinstance(error, OSError) else "out of memory"
            warn_caller(
                f"the checkpoint {self.journal.name} could not be saved ({cause}): any earlier one is whole, "
                "and the fit goes on",
                RuntimeWarning,
            )
