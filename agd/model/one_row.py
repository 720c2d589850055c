"""A regression's prediction for one row of NumPy, with its fixed costs paid once.

Surrogates are called in loops, where the general path's checks would cost ten times the networks.
"""

from itertools import groupby
from operator import le

import numpy as np

from agd.arrays import Array
from agd.data.encoding.embedding import PlacedEmbedding
from agd.data.encoding.encoding import Encoding
from agd.data.encoding.scaling import Scaling
from agd.model.blend import Blend
from agd.model.kriging.process import Kriging
from agd.nn import backends

# Well within float32, and within float64 even after a mean is taken off.
LARGEST_SCALED, LARGEST_RAW = 1e37, 1e300


class OneRow:
    """Predicts one row with the general path's bits, or returns None for an X that must take that path."""

    def __init__(self, blend: Blend, encoding: Encoding) -> None:
        self.blend, members = blend, blend.members
        net, theta = members[0].net, members[0].theta
        inputs = members[0].embedding.inputs if members[0].embedding else net.inputs
        features = encoding.features
        self.shape: tuple[int, int] | None = None
        if encoding.classes is not None or (features and not features.is_plain) or len(net.input_shape) > 1:
            return
        if blend.backend != "auto" or not isinstance(theta, np.ndarray):
            return
        self.shape = 1, inputs
        self.weights = np.array([[member.weight] for member in members], theta.dtype)
        self.total = theta.dtype.type(sum(member.weight for member in members))
        self.groups = [
            (
                embedding and PlacedEmbedding(embedding, theta),
                backends.row_predictor([(member.net._shapes, member.theta) for member in group]),
            )
            for embedding, group in groupby(members, lambda member: member.embedding)
        ]
        self.inputs, self.targets, self.flat = encoding.inputs, encoding.targets, encoding.flat
        self.lows, self.highs = _ordinary_range(self.inputs, inputs).tolist()
        # Unscaled rows compute in their own dtype.
        self.dtypes = (theta.dtype,) if self.inputs is None else (np.dtype(float), np.dtype(np.float32))
        if self.inputs is not None:
            self.mean, self.divisor = self.inputs.mean[None], self.inputs.divisor[None]

    def __call__(self, X: Array) -> Array | None:
        if type(X) is not np.ndarray or X.shape != self.shape or X.dtype not in self.dtypes:
            return None
        # NaN fails this too, and gets the general path's error.
        [row] = X.tolist()
        if not (all(map(le, self.lows, row)) and all(map(le, row, self.highs))):
            return None
        X = X if self.inputs is None else (X - self.mean) / self.divisor
        z = self._outputs(X)
        values = z[0] if len(z) == 1 else np.add.accumulate(z * self.weights)[-1] / self.total
        if self.blend.krigings:
            values = self.blend.with_kriging(values, Kriging.values, X)[0]
        if self.targets is not None:
            values = values * self.targets.deviation + self.targets.mean
        return values if self.flat else values[None]

    def _outputs(self, X: Array) -> Array:
        """Return a row of outputs for each member."""
        parts = [
            predict(X if embedding is None else embedding.apply(X.astype(self.weights.dtype)))
            for embedding, predict in self.groups
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _ordinary_range(scaling: Scaling | None, inputs: int) -> Array:
    """Return (2, inputs): the values between which an input needs no error, no warning and no limit."""
    signs = np.outer([-1.0, 1.0], np.ones(inputs))
    if scaling is None:
        return signs * LARGEST_SCALED
    room = np.minimum(LARGEST_RAW / LARGEST_SCALED, scaling.divisor) * LARGEST_SCALED - np.abs(scaling.mean)
    ranges = [signs * room, *(each for each in (scaling.far_bounds, scaling.limits) if each is not None)]
    return signs * np.min(signs * np.array(ranges), axis=0)
