"""Weighted means and variances of columns, which blocks of rows compute apart and then merge."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace
from numpy.typing import NDArray

from agd.arrays import Array, from_host, to_host, widest_float
from agd.arrays.chunks import spans, take_rows

Numbers = NDArray[np.float64]

# One mean and one deviation need no more images than this.
MOST_IMAGES_FOR_SCALING = 2000
# So that memory does not grow with the number of chunks.
MOST_MERGED_AT_ONCE = 64


class Moments(NamedTuple):
    """Each column's range, and its mean and variance in units of `peak`, so that no square overflows."""

    weight: float | Numbers  # one for each column, if values may be missing
    low: Numbers
    high: Numbers
    mean: Numbers
    variance: Numbers

    @property
    def peak(self) -> Numbers:
        return _peak(self.low, self.high)


def moments_of(X: Array, rows: NDArray[np.intp], columns: int, weights: Numbers | None) -> Moments | None:
    """Return the moments of these rows of X, if there are any, computed on its device.

    `weights` has one for each row of X. With one column, all the values of an image count as that column's.
    """
    if not len(rows):
        return None

    def chunks() -> Iterator[tuple[Array, Numbers | None]]:
        for span in spans(X, len(rows)):
            values = take_rows(X, rows[span])
            xp = array_namespace(values)
            values = xp.reshape(xp.astype(values, widest_float(values), copy=False), (-1, columns))
            repeats = values.shape[0] // len(rows[span])
            yield values, None if weights is None else np.repeat(weights[rows[span]], repeats)

    low, high = np.full(columns, np.inf), np.full(columns, -np.inf)
    for values, _ in chunks():
        xp = array_namespace(values)
        low = np.minimum(low, to_host(xp.min(values, axis=0)))
        high = np.maximum(high, to_host(xp.max(values, axis=0)))
    return merged(_of_chunk(values, some, low, high) for values, some in chunks())


def moments_of_present(values: Numbers, weights: Numbers | None) -> Moments:
    """Return the moments of (columns, rows) on the host, without the values that are NaN."""
    present = ~np.isnan(values)
    low, high = (
        np.fmin.reduce(values, axis=1, initial=np.inf),
        np.fmax.reduce(values, axis=1, initial=-np.inf),
    )
    if weights is not None or not present.all():
        weights = present if weights is None else present * weights
        values = np.where(present, values, 0)
    total = (present if weights is None else weights).sum(axis=1, dtype=np.float64)

    def average(terms: Numbers) -> Numbers:
        return (terms if weights is None else terms * weights).sum(axis=1) / _nonzero(total)

    values = values / _peak(low, high)[:, None]
    mean = average(values)
    values -= mean[:, None]
    return Moments(total, low, high, mean, average(np.square(values, out=values)))


def pixel_moments(
    images: Array, rows: NDArray[np.intp], weights: Numbers | None, total: int
) -> Moments | None:
    """Return the moments of all the values in a sample of these rows, which are some of `total`."""
    return moments_of(images, rows[:: -(-total // MOST_IMAGES_FOR_SCALING)], 1, weights)


def merged(groups: Iterable[Moments | None]) -> Moments | None:
    """Return the moments of a mixture: the mean of the variances, plus the variance of the means."""
    waiting: list[Moments] = []
    for group in filter(None, groups):
        waiting = [_mixture(waiting), group] if len(waiting) == MOST_MERGED_AT_ONCE else [*waiting, group]
    return _mixture(waiting) if waiting else None


def _mixture(present: list[Moments]) -> Moments:
    low = reduce(np.minimum, (group.low for group in present))
    high = reduce(np.maximum, (group.high for group in present))
    total = sum(group.weight for group in present)
    peak = _peak(low, high)

    def terms() -> Iterator[tuple[Numbers, Numbers, Numbers]]:
        for group in present:
            # Not its `peak`, which for a group that is all zeros is 1.
            unit = np.maximum(group.high, -group.low).clip(0) / peak
            yield group.weight / _nonzero(total), group.mean * unit, group.variance * unit * unit

    mean = sum(share * own for share, own, _ in terms())
    variance = sum(share * (within + (own - mean) ** 2) for share, own, within in terms())
    return Moments(total, low, high, np.asarray(mean, np.float64), np.asarray(variance, np.float64))


def _of_chunk(values: Array, weights: Numbers | None, low: Numbers, high: Numbers) -> Moments:
    """Return the moments of a chunk, in units of the whole columns' range from `low` to `high`."""
    xp = array_namespace(values)
    values = values / from_host(_peak(low, high), values)
    total = values.shape[0] if weights is None else float(weights.sum())

    def average(terms: Array) -> Array:
        weighted = terms if weights is None else terms * from_host(weights[:, None], terms)
        return xp.sum(weighted, axis=0) / total

    mean = average(values)
    return Moments(total, low, high, to_host(mean), to_host(average((values - mean) ** 2)))


def _peak(low: Numbers, high: Numbers) -> Numbers:
    return _nonzero(np.maximum(high, -low))


def _nonzero(divisors: float | Numbers) -> Numbers:
    """Return the divisors, with 1 for those of a column that has no values or only zeros."""
    return np.where(divisors > 0, divisors, 1.0)
