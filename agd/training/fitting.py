"""A whole fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from agd.arrays import Array
from agd.nn.network import Network
from agd.training import holdout
from agd.training.defaults import Design
from agd.training.holdout import Rows
from agd.training.model import Model
from agd.training.train import TrainingInterrupted, train


class Judged(NamedTuple):
    """A model from before the refit, and the rows of X that it never saw; None is the `validation` pair."""

    model: Model
    rows: Rows | None


class Fitted(NamedTuple):
    """`judged` has an entry for each fold, and none if no rows were held out."""

    model: Model
    judged: Sequence[Judged]
    interrupted: bool


def fit(
    design: Design | Network,
    X: Array,
    y: Array,
    *,
    n_networks: int | str = "auto",
    init: Model | None = None,
    checkpoint: Any = None,
    **options: Any,
) -> Fitted:
    """`options` are `train`'s. Ctrl-C ends the fit with the best model so far, if there is one."""
    net, interrupted = design.network() if isinstance(design, Design) else design, False
    try:
        model = train(net, X, y, **options)
    except TrainingInterrupted as interrupt:
        model, interrupted = interrupt.model, True
    if isinstance(options.get("validation"), tuple):
        return Fitted(model, [Judged(model, None)], interrupted)
    strata = None if model.classes is None else y
    split = holdout.split(np.arange(len(X)), holdout.default_count(len(X)), strata, options.get("seed", 0))
    return Fitted(model, [Judged(model, split.held_out)] * bool(len(split.held_out)), interrupted)
