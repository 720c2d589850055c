"""Progress on stderr: a bar on a terminal, and otherwise a plain line now and then."""

import math
import sys

from agd.optimize.result import Record

SECONDS_BETWEEN_REDRAWS = 0.1
SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, method: str, total: int | None) -> None:
        self.method = method
        self.bar = None
        self.shown: Record | None = None
        self.due = -math.inf
        if sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{desc} {bar} {n}/{total}{postfix}" if total else "{desc}: iteration {n}{postfix}"
            self.bar = tqdm(desc=method, total=total, bar_format=layout, file=sys.stderr, dynamic_ncols=True)

    def update(self, record: Record) -> None:
        if record.time >= self.due:
            self._show(record)

    def close(self, last: Record | None) -> None:
        if last is not None and last is not self.shown:
            self._show(last)
        if self.bar is not None:
            self.bar.close()

    def _show(self, record: Record) -> None:
        held_out = "" if record.validation_loss is None else f", held-out loss {record.validation_loss:.4g}"
        figures = f"f {record.fun:.6g}{held_out}, {record.time:.1f} s"
        if self.bar is None:
            print(f"{self.method}: iteration {record.iteration}, {figures}", file=sys.stderr, flush=True)
        else:
            self.bar.n = record.iteration
            self.bar.set_postfix_str(figures)
        self.shown = record
        self.due = record.time + (SECONDS_BETWEEN_LINES if self.bar is None else SECONDS_BETWEEN_REDRAWS)
