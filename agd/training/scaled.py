"""Training on a table or on images in their own units, with the network and the scaling chosen here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.nn.layers import Dense, Rescale
from agd.nn.network import Network
from agd.training import hidden, holdout
from agd.training.chunks import converted
from agd.training.encoding import Columns, Encoding
from agd.training.model import Model
from agd.training.scaling import Scaling
from agd.training.train import TrainingInterrupted, train

# One mean and one deviation need no more images than this.
MOST_IMAGES_FOR_SCALING = 2000


@dataclass(frozen=True)
class ScaledFit:
    """Scaling is learnt on `split.training` alone, so the held-out rows are as new data would be."""

    net: Network
    words: Sequence[str]  # the hidden layers, as they are written
    split: holdout.Split
    encoding: Encoding
    X: NDArray[Any]
    y: NDArray[Any]
    seed: int

    def run(self, **options: Any) -> Model:
        """Return a model that takes and gives the data's own units. `options` are `train`'s."""
        loss = "squared" if self.encoding.classes is None else "cross_entropy"
        try:
            # From the same seed it draws the same split, as an index: no rows are copied.
            model = train(self.net, self.X, self.y, loss=loss, seed=self.seed, **options)
        except TrainingInterrupted as interrupt:
            raise TrainingInterrupted(replace(interrupt.model, _encoding=self.encoding)) from None
        return replace(model, _encoding=self.encoding)


def prepare(
    X: NDArray[Any],
    y: NDArray[Any],
    classify: bool,
    words: Sequence[str] | None = None,
    seed: int = 0,
    columns: Columns | None = None,
) -> ScaledFit:
    """`X` is (rows, columns) or (rows, height, width, channels). `y` has one label or one number a row."""
    shape = X.shape[1:]
    words = hidden.default(shape) if words is None else words
    classes, y = np.unique(y, return_inverse=True) if classify else (None, y)
    layers = [*hidden.layers(words, shape), Dense(1 if classes is None else len(classes))]
    net = Network(shape, layers)
    split = holdout.split(np.arange(len(X)), holdout.default_count(len(X)), y if classify else None, seed)
    targets = None if classify else Scaling.learn(y, split.training, 1)
    inputs = Scaling.learn(X, split.training, net.inputs) if X.ndim == 2 else None
    encoding = Encoding(True, classes, inputs, targets, columns)
    if inputs is None:
        mean, deviation = pixel_statistics(X, split.training)
        if not deviation:
            raise ValueError(f"every pixel of the training images is {mean:g}, so there is nothing to learn")
        net = Network(shape, [Rescale(1 / deviation, -mean / deviation), *layers])
        X = _as_kernels_read(X, mean, deviation)
    else:
        X = converted(X, lambda rows: encoding.encode(rows, net, float32=True))
    return ScaledFit(
        net, words, split, encoding, X, y if targets is None else targets.apply(y[:, None]), seed
    )


def pixel_statistics(images: NDArray[Any], rows: holdout.Rows) -> tuple[float, float]:
    """Return the mean and the deviation of all values in a sample of these rows."""
    scaling = Scaling.learn(images, rows[:: -(-len(rows) // MOST_IMAGES_FOR_SCALING)], 1)
    return scaling.mean.item(), scaling.deviation.item()


def _as_kernels_read(images: NDArray[Any], mean: float, deviation: float) -> NDArray[Any]:
    """Bytes, float32 and mapped float64 stay as they are. The rest becomes float32 if that can hold it."""
    dtype = images.dtype
    if not (dtype in (np.uint8, np.float32) or (dtype == np.float64 and isinstance(images, np.memmap))):
        narrow = 1e-30 < deviation < 1e30 and abs(mean) < 1e4 * deviation
        dtype = np.dtype(np.float32 if narrow else np.float64)
    if dtype == images.dtype and images[0].flags.c_contiguous:
        return images
    return converted(images, lambda rows: rows.astype(dtype, copy=False))
