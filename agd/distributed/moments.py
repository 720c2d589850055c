"""Weighted means and deviations of columns, in one pass and without gathering the rows."""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array, on_device_of, to_host
from agd.distributed.blocks import Block, Blocks
from agd.distributed.parts import Part
from agd.nn import data

Values = NDArray[np.float64]


class _Moments(NamedTuple):
    """`mean` and `variance` are in `unit`s, since squares of the values could overflow or vanish."""

    weight: float
    low: Values
    high: Values
    mean: Values
    variance: Values

    @property
    def unit(self) -> Values:
        return _unit(self.low, self.high)


def mean_and_deviation(
    blocks: Blocks, name: str, columns: int, part: Part, largest_weight: float
) -> tuple[Values, Values]:
    """Of the blocks' array of this name. A constant column has deviation 0."""
    whole = _merged(blocks.each(partial(_of_block, name, columns, part, largest_weight)))
    if whole is None:
        raise ValueError(f"no row of {name} is left to learn its scaling from")
    low, high, unit = whole.low, whole.high, whole.unit
    peak = np.where(np.maximum(high, -low), np.maximum(high, -low), 1)
    # 0.1 + 0.2 beside 0.3 is one value.
    constant = high / peak - low / peak <= 4 * np.finfo(np.float64).eps
    return np.where(constant, low, whole.mean * unit), np.where(constant, 0, np.sqrt(whole.variance) * unit)


def _of_block(name: str, columns: int, part: Part, largest_weight: float, block: Block) -> _Moments | None:
    values, chosen = data.as_array(name, getattr(block, name)), np.zeros(block.rows)
    chosen[part.rows_of(block)] = 1
    weights = chosen if block.weights is None else chosen * block.weights / largest_weight
    step = max(1, data.SCAN_VALUES // math.prod(values.shape[1:]))
    return _merged(
        _of_rows(
            _finite(name, values, start, min(start + step, block.rows)),
            weights[start : start + step],
            columns,
        )
        for start in range(0, block.rows, step)
    )


@on_device_of("values")
def _finite(name: str, values: Array, start: int, stop: int) -> NDArray[Any]:
    rows = to_host(values[start:stop, ...])
    data.require_finite(name, rows, start)
    return rows


def _of_rows(rows: NDArray[Any], weights: Values, columns: int) -> _Moments | None:
    if not weights.any():
        return None
    values = rows[weights > 0].astype(np.float64, copy=False).reshape(-1, columns)
    weights = np.repeat(weights[weights > 0], rows[:1].size // columns)
    low, high, shares = values.min(axis=0), values.max(axis=0), (weights / weights.sum())[:, None]
    values /= _unit(low, high)
    # From the middle of their range, values such as 1e9 ± 1 lose nothing in the sum.
    middle = (low / _unit(low, high) + high / _unit(low, high)) / 2
    mean = middle + ((values - middle) * shares).sum(axis=0)
    return _Moments(float(weights.sum()), low, high, mean, ((values - mean) ** 2 * shares).sum(axis=0))


def _merged(some: Iterable[_Moments | None]) -> _Moments | None:
    present = [moments for moments in some if moments is not None]
    return reduce(_pair, present) if present else None


def _pair(a: _Moments, b: _Moments) -> _Moments:
    """The variance of a mixture: the mean of the variances, and the variance of the means."""
    low, high, weight = np.minimum(a.low, b.low), np.maximum(a.high, b.high), a.weight + b.weight
    share_a, share_b, unit = a.weight / weight, b.weight / weight, _unit(low, high)
    scale_a, scale_b = a.unit / unit, b.unit / unit
    mean_a, mean_b = a.mean * scale_a, b.mean * scale_b
    within = share_a * a.variance * scale_a**2 + share_b * b.variance * scale_b**2
    gap = mean_b - mean_a
    return _Moments(weight, low, high, mean_a + share_b * gap, within + share_a * share_b * gap**2)


def _unit(low: Values, high: Values) -> Values:
    """A power of two near the largest size, so that dividing by it rounds nothing."""
    peak = np.maximum(np.maximum(high, -low), np.finfo(np.float64).smallest_normal)
    return np.ldexp(0.5, np.frexp(peak)[1])
