"""Running a fit and reporting on it, for `train` and `demo`."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.cli import scores
from agd.cli.images import shown
from agd.cli.output import INTERRUPTED, notice
from agd.training.chunks import spans
from agd.training.model import Model
from agd.training.scaled import ScaledFit
from agd.training.train import TrainingInterrupted


@dataclass(frozen=True)
class Outcome:
    fit: ScaledFit
    model: Model
    backend: str
    seconds: float
    exit_status: int

    def report(self, X: NDArray[Any], y: NDArray[Any], target: str) -> tuple[dict[str, Any], list[str]]:
        """Return the result as an object and as lines. X and y are all the data, in its own units."""
        model, result, (training, held_out) = self.model, self.model.result, self.fit.split
        rows = held_out if len(held_out) else training
        y = y[rows] if model.classes is None else np.searchsorted(model.classes, y[rows])
        predicted = np.concatenate([model.predict(X[rows[span]]) for span in spans(X, len(rows))])
        scored = scores.score(model, predicted, y, [target])
        report = {
            **scored,
            "rows": len(X),
            "held_out_rows": len(held_out),
            "backend": self.backend,
            "method": result.method,
            "iterations": result.nit,
            "stop": result.message,
            "seconds": round(self.seconds, 3),
        }
        if len(held_out):
            lines = scores.describe(scored, f"{len(rows):,} held-out rows")
            lines.append("Those rows also chose the stopping point, so new data may score a little worse.")
        else:
            lines = scores.describe(scored, f"the {len(rows):,} training rows")
            lines.append("There are too few rows to hold any out, so this says little about new data.")
        lines.append(
            f"Trained in {self.seconds:.2f} s on the {self.backend} backend: {result.nit:,} iterations."
        )
        return report, lines


def run_fit(fit: ScaledFit, backend: str, **options: Any) -> Outcome:
    """Ctrl-C ends the fit but not the command, which goes on with the best model so far."""
    net, (training, held_out) = fit.net, map(len, fit.split)
    layers = " → ".join(filter(None, [shown(net.input_shape), ",".join(fit.words), str(net.outputs)]))
    notice(f"Training {layers} ({net.size:,} weights) on {training:,} rows, with {held_out:,} held out.")
    began, status = time.perf_counter(), 0
    try:
        model = fit.run(backend=backend, progress=True, **options)
    except TrainingInterrupted as interrupt:
        # Before the first evaluation, as when the kernels are being compiled, there is nothing to keep.
        if not interrupt.model.result.history:
            raise
        model, status = interrupt.model, INTERRUPTED
    seconds, message = time.perf_counter() - began, model.result.message
    notice(
        f"{message[0].upper()}{message[1:]}. Keeping the weights of iteration {model.path[-1].iteration:,}."
    )
    return Outcome(fit, model, backend, seconds, status)
