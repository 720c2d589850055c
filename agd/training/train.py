"""`agd.train`."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

from agd.arrays import Array, on_device_of
from agd.nn.network import Network
from agd.optimize import Interrupted, Options, Record, Result, Status, solve
from agd.training import choice
from agd.training.adam import quieter
from agd.training.dataset import Dataset
from agd.training.model import Model
from agd.training.passes import Passes, patience_in_passes
from agd.training.selection import FULL_BATCH_PATIENCE, PathRecord, Selection

# Cross-entropy grows overconfident under a weak penalty, where squared loss only gains from one.
# docs/training.md has the measurements.
C_PER_ROW = {"cross_entropy": 1.0, "squared": 10.0}
# Counting fewer rows than this, the penalty flattens even a pattern that has no noise.
FEWEST_ROWS_FOR_C = 1000


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `model` is the best one so far."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.model = model

    def __str__(self) -> str:
        return "the best model so far is this exception's .model"


@on_device_of("X")
def train(
    net: Network,
    X: Array,
    y: Array,
    *,
    loss: str = "squared",
    C: float | str = "auto",
    method: Any = "auto",
    validation: tuple[Array, Array] | float | None = None,
    seed: int | None = 0,
    sample_weight: Array = None,
    backend: str = "auto",
    line_search: Any = None,
    bounds: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Record], Any] | None = None,
    progress: bool = False,
) -> Model:
    """Fit `net` to the data as given, in X's dtype and on its device, and return the model.

    It minimises `agd.objective(net, X, y, loss=loss, C=C, sample_weight=sample_weight)`. For a network
    of several outputs, a `y` of one value a row holds class labels: whole numbers or text.
    `C="auto"` is the number of training rows (at least 1,000), times 10 for squared loss.

    `validation` is `(X, y)`, a fraction of the rows, or None, which holds rows out only when `C="auto"`.
    With held-out rows the model is the iterate that does best on them, and training stops once their
    loss no longer falls, unless `max_iter` or `tol` is given. `seed` draws those rows and the starting
    weights. The remaining options are `agd.minimize`'s.

    `method` may also be "adam" or an `agd.Adam`, which trains on shuffled batches and which "auto" picks
    for convolutions and large data. Its iterations are passes over the rows and its evaluations are
    batches. It takes no `tol`, `bounds` or `line_search`, and never reports convergence.

    On Ctrl-C the KeyboardInterrupt has the best model so far as its `model`.
    """
    method = choice.named(method)
    options = Options(method, line_search, bounds, tol, max_iter, max_evals, max_time, callback, progress)
    choice.check(options)
    _check(net, C, seed)
    dataset = Dataset(net, X, y, validation, sample_weight, loss, backend)
    held_out = dataset.hold_out(seed) if validation is not None or isinstance(C, str) else None
    C = automatic_C(loss, len(dataset.training_rows)) if isinstance(C, str) else C
    objective = dataset.training(C)
    theta, adam = net.init(seed, like=dataset.X), choice.adam_for(net, objective, options)
    patience = FULL_BATCH_PATIENCE if adam is None else patience_in_passes(adam, objective.rows)
    stops_early = max_iter is None and tol is None
    selection = None if held_out is None else Selection(held_out, patience if stops_early else math.inf)
    try:
        if adam is None:
            result = solve(objective, theta, options, selection)
        else:
            result = Passes(objective, quieter(net, theta), adam, options, selection, seed).finish()
    except Interrupted as interrupt:
        raise TrainingInterrupted(_model(dataset, float(C), interrupt.result, selection)) from None
    if result.status is Status.NON_FINITE:
        warnings.warn(f"the network was not trained: {result.message}; scale the data", RuntimeWarning, 3)
    return _model(dataset, float(C), result, selection)


def automatic_C(loss: str, training_rows: int) -> float:
    return C_PER_ROW[loss] * max(training_rows, FEWEST_ROWS_FOR_C)


def _check(net: Network, C: object, seed: object) -> None:
    if not isinstance(net, Network):
        raise TypeError(f"net must be an agd.Network, such as agd.mlp returns, not {type(net).__name__}")
    if isinstance(C, str) and C != "auto":
        raise ValueError(f"C must be a positive number or 'auto', not {C!r}")
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral)):
        raise TypeError(f"seed must be an integer or None, not {seed!r}")
    if seed is not None and int(seed) < 0:
        raise ValueError(f"seed must be at least 0, not {seed}")


def _model(dataset: Dataset, C: float, result: Result, selection: Selection | None) -> Model:
    loss, iteration, theta = (selection and selection.best) or (None, result.nit, result.x)
    # Any other backend serves one library, and a model predicts on all of them.
    backend = "array" if dataset.backend == "array" else "auto"
    path = (PathRecord(C, loss, iteration),)
    return Model(dataset.net, theta, dataset.loss, C, path, result, dataset.encoding, backend)
