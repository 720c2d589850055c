"""Training on a table in its own units, with the network and the scaling chosen here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.nn.network import Network, mlp
from agd.training import holdout
from agd.training.encoding import Columns, Encoding
from agd.training.model import Model
from agd.training.scaling import Scaling
from agd.training.train import TrainingInterrupted, train

# docs/command.md has the measurements behind these, and behind float32.
HIDDEN = (64, 64)
ACTIVATION = "tanh"


@dataclass(frozen=True)
class ScaledFit:
    """Scaling is learnt on `split.training` alone, so the held-out rows are as new data would be."""

    net: Network
    split: holdout.Split
    encoding: Encoding
    X: NDArray[np.float32]
    y: NDArray[Any]
    seed: int

    def run(self, **options: Any) -> Model:
        """Return a model that takes and gives the table's own units. `options` are `train`'s."""
        training, held_out = self.split
        loss = "squared" if self.encoding.classes is None else "cross_entropy"
        try:
            model = train(
                self.net,
                self.X[training],
                self.y[training],
                loss=loss,
                validation=(self.X[held_out], self.y[held_out]) if len(held_out) else None,
                seed=self.seed,
                **options,
            )
        except TrainingInterrupted as interrupt:
            raise TrainingInterrupted(replace(interrupt.model, _encoding=self.encoding)) from None
        return replace(model, _encoding=self.encoding)


def prepare(
    X: NDArray[np.float64],
    y: NDArray[Any],
    classify: bool,
    hidden: Sequence[int] | None = None,
    seed: int = 0,
    columns: Columns | None = None,
) -> ScaledFit:
    """`y` has one label or one number a row."""
    classes, y = np.unique(y, return_inverse=True) if classify else (None, y)
    split = holdout.split(np.arange(len(X)), holdout.default_count(len(X)), y if classify else None, seed)
    targets = None if classify else Scaling.learn(y[split.training, None].astype(np.float64))
    encoding = Encoding(True, classes, Scaling.learn(X[split.training]), targets, columns)
    widths = [X.shape[1], *(HIDDEN if hidden is None else hidden), 1 if classes is None else len(classes)]
    net = mlp(widths, ACTIVATION)
    y = y if targets is None else targets.apply(y[:, None])
    return ScaledFit(net, split, encoding, encoding.encode(X, net, float32=True), y, seed)
