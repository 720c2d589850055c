"""Scaled inputs as a network learns best from a real table: clipped smoothly, and cut into bins.

The clip is that of Holzmüller et al. (2024), and the piecewise-linear bins are those of Gorishniy et
al. (2022).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace, device
from numpy.typing import NDArray

from agd.arrays import Array
from agd.arrays.chunks import converted
from agd.data.encoding.moments import Numbers

# The smooth clip tends to this, in units of an input's spread.
CLIP = 3.0
# Beyond this many spreads the clip is flat to rounding, and a square could overflow.
FLAT = 1e9


@dataclass(frozen=True, eq=False)
class Embedding:
    """Turns a row x of scaled inputs into a clipped value for each input, and then a ramp for each bin.

        clipped[i] = u / √(1 + (u / CLIP)²), where u = (x[i] − centres[i]) / spreads[i]
        ramp[k] = (x[sources[k]] − lows[k]) / widths[k], held between 0 and 1

    The network takes (clipped, ramp) · gains − offsets.
    """

    centres: Numbers
    spreads: Numbers
    sources: NDArray[np.int64]
    lows: Numbers
    widths: Numbers
    gains: Numbers
    offsets: Numbers

    @property
    def inputs(self) -> int:
        return len(self.centres)

    @property
    def outputs(self) -> int:
        return len(self.gains)

    def apply(self, X: Array) -> Array:
        """Return the embedded rows, in X's dtype and on its device."""
        return PlacedEmbedding(self, X).apply(X)

    def chain(self, X: Array, jacobian: Array) -> Array:
        """Return derivatives in X, from a (rows, outputs, embedded inputs) Jacobian."""
        xp = array_namespace(X)
        terms = jacobian * PlacedEmbedding(self, X).slopes(X)[:, None, :]
        of_source = _beside(self.sources[:, None] == np.unique(self.sources), X)
        # The sums over each input's bins, and last a zero for the inputs that have none.
        sums = xp.concat([terms[:, :, self.inputs :] @ of_source, 0 * terms[:, :, :1]], axis=2)
        places = np.full(self.inputs, of_source.shape[1])
        places[np.unique(self.sources)] = np.arange(of_source.shape[1])
        return terms[:, :, : self.inputs] + xp.take(sums, xp.asarray(places, device=device(X)), axis=2)


class PlacedEmbedding:
    """An embedding whose constants are converted once, for rows with the dtype and device of `like`."""

    def __init__(self, embedding: Embedding, like: Array) -> None:
        self.xp = array_namespace(like)
        self.sources = self.xp.asarray(embedding.sources.copy(), device=device(like))
        self.centres, self.spreads = _beside(embedding.centres, like), _beside(embedding.spreads, like)
        self.lows, self.widths = _beside(embedding.lows, like), _beside(embedding.widths, like)
        self.gains, self.offsets = _beside(embedding.gains, like), _beside(embedding.offsets, like)
        self.clip_ends = [_beside(np.array(end), like) for end in (-FLAT, FLAT)]
        self.ramp_ends = [_beside(np.array(end), like) for end in (0, 1)]

    def apply(self, X: Array) -> Array:
        u, position = self._positions(X)
        clipped = u / self.xp.sqrt(1 + (u / CLIP) ** 2)
        values = self.xp.concat([clipped, self._between(position, *self.ramp_ends)], axis=1)
        values *= self.gains
        values -= self.offsets
        return values

    def slopes(self, X: Array) -> Array:
        """Return each embedded input's derivative in its source. An edge belongs to the bin above it."""
        u, position = self._positions(X)
        clip_slopes = (1 + (u / CLIP) ** 2) ** -1.5 / self.spreads
        ramp_slopes = self.xp.astype((position >= 0) & (position < 1), X.dtype) / self.widths
        return self.xp.concat([clip_slopes, ramp_slopes], axis=1) * self.gains

    @np.errstate(over="ignore")
    def _positions(self, X: Array) -> tuple[Array, Array]:
        """Return each input's distance from its centre in spreads, and its place in each of its bins."""
        u = self._between((X - self.centres) / self.spreads, *self.clip_ends)
        position = self.xp.take(X, self.sources, axis=1)
        position -= self.lows
        position /= self.widths
        return u, position

    def _between(self, X: Array, low: Array, high: Array) -> Array:
        """Return X clipped. The array API's own `clip` is many times slower on NumPy."""
        return self.xp.minimum(self.xp.maximum(X, low), high)


def embedded(X: Array, embedding: Embedding | None) -> Array:
    """Return all the rows as a network with this embedding, or with none, takes them."""
    return X if embedding is None else converted(X, embedding.apply, embedding.outputs)


def _beside(values: NDArray[Any], X: Array) -> Array:
    return array_namespace(X).asarray(values.astype(np.float64), dtype=X.dtype, device=device(X))
