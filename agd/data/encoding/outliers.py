"""Values so far from the rest that they would set their column's scale, such as a 9999 among ones.

Such a column is scaled by its other values, and held within their range.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array, to_host
from agd.arrays.chunks import spans, take_rows
from agd.data.encoding.moments import Moments, Numbers, merged, moments_of_present
from agd.data.encoding.scaling import Scaling
from agd.data.source import RowBlock, RowNumbers, Source, Subset
from agd.optimize.warning import warn_caller

# The bulk of each column is found in a sample of about this many values, within these numbers of rows.
SAMPLED_VALUES, FEWEST_SAMPLED, MOST_SAMPLED = 2**16, 200, 5000
# With fewer sampled values than this beside its median, a column has no bulk to judge by.
FEWEST_IN_BULK = 10
# Inputs are no mistake if, in their rows, a target is this many of its deviations from its mean.
FOLLOWING = 3.0

ValuesOf = Callable[[RowBlock], Array]


class Rule(NamedTuple):
    """What counts as a column's outliers."""

    tail: float  # the share of its different values, at each end, that is not of the bulk
    reach: float  # an outlier is beyond the bulk by this many times the bulk's width
    inflation: float  # and together they multiply the deviation by at least this


# For a normal distribution the fences are at 22 deviations, and for Huber's loss at 6.
FOR_INPUTS = Rule(0.1, 8, 2)
FOR_HUBER = Rule(0.25, 4, 2)
FOR_WARNING = Rule(0.1, 8, 10)


def scalings_without_outliers(
    source: Source, inputs_of: ValuesOf, inputs: Scaling, targets: Scaling | None, robust_loss: bool
) -> tuple[Scaling, Scaling | None]:
    """Return the scalings of the inputs and of any targets, with limits where a column has outliers.

    `inputs_of` gives a block's inputs, with NaN for any that is missing. Without a
    `robust_loss` the targets stay as they are, and so does an input whose outliers they follow.
    """
    limited = _limited(source, inputs_of, inputs, FOR_INPUTS)
    if targets is None:
        return limited, None
    if robust_loss:
        return limited, _limited(source, _targets_of, targets, FOR_HUBER)
    usual = _limited(source, _targets_of, targets, FOR_WARNING)
    followed = _followed(source, inputs_of, limited, replace(usual, limits=None))
    if usual.limits is not None and not followed.any():
        _warn_of_targets(usual)
    return _chosen(followed, inputs, limited), targets


def _targets_of(block: RowBlock) -> Array:
    return block.y


def _warn_of_targets(targets: Scaling) -> None:
    assert targets.limits is not None
    assert targets.extremes is not None
    column, side = np.argwhere(np.isfinite(targets.limits.T))[0]
    low, high = np.clip(targets.extremes[:, column], *targets.limits[:, column])
    name = "the target" if len(targets.mean) == 1 else f"target {column + 1}"
    warn_caller(
        f"{name} has outliers, such as {targets.extremes[side, column]:g} where the rest lie from {low:g} to "
        f"{high:g}, which will dominate the squared loss; correct them, or choose the loss 'huber'"
    )


def _limited(source: Source, values_of: ValuesOf, scaling: Scaling, rule: Rule) -> Scaling:
    """Return the scaling with limits for the columns that have outliers by this rule."""
    assert scaling.extremes is not None
    rows = source.weighted
    sampled = min(MOST_SAMPLED, max(FEWEST_SAMPLED, SAMPLED_VALUES // len(scaling.mean)))
    # A sample from many blocks has to travel.
    sampled = sampled if source.is_local else FEWEST_SAMPLED
    sample = np.concatenate(source.each(partial(_sample, values_of, rows, -(-len(rows) // sampled))))
    chunks = np.array_split(sample.T, min(sample.shape[1], 1 + sample.size // SAMPLED_VALUES))
    fences = np.hstack([_fences(np.sort(chunk.astype(np.float64, order="C")), rule) for chunk in chunks])
    suspects = np.flatnonzero(_is_outside(scaling.extremes, fences).any(axis=0))
    if not len(suspects):
        return scaling
    found = source.each(partial(_inliers, values_of, suspects, fences[:, suspects], source.largest_weight))
    inliers = Scaling.of(merged(moments for moments, _ in found)).with_equal_indicators()
    assert inliers.extremes is not None
    are_few = sum(outliers for _, outliers in found) <= rule.tail * len(rows)
    is_dirty = are_few & (scaling.deviation[suspects] > rule.inflation * inliers.deviation)
    if not is_dirty.any():
        return scaling
    mean, deviation, limits = scaling.mean.copy(), scaling.deviation.copy(), _no_limits(len(scaling.mean))
    dirty = suspects[is_dirty]
    mean[dirty], deviation[dirty] = inliers.mean[is_dirty], inliers.deviation[is_dirty]
    ends = inliers.extremes[:, is_dirty]
    limits[:, dirty] = np.where(ends != scaling.extremes[:, dirty], ends, limits[:, dirty])
    return Scaling(mean, deviation, scaling.extremes, limits)


def _sample(values_of: ValuesOf, rows: Subset, stride: int, block: RowBlock) -> Numbers:
    """Return a block's share of every `stride`-th row, as each column's sorted values."""
    return np.sort(to_host(take_rows(values_of(block), rows.sample_of(block, stride))), axis=0)


def _fences(ordered: Numbers, rule: Rule) -> Numbers:
    """Return (2, columns): the values beyond which outliers lie, from each column's sorted sample.

    Each different value counts once, so neither many zeros nor a repeated 9999 moves the bulk.
    """
    present = ~np.isnan(ordered)
    is_new = present & np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 0)), constant_values=True)
    distinct, counts = np.append(ordered[is_new], np.nan), is_new.sum(axis=1)
    first = np.cumsum(counts) - counts
    last = first + np.maximum(counts - 1, 0)
    # The end that is judged loses at least one value.
    near, far = (rounded(rule.tail * (last - first)).astype(np.intp) for rounded in (np.ceil, np.floor))
    inner, outer = distinct[[first + near, last - near],], distinct[[last - far, first + far],]
    median = ordered[np.arange(len(ordered)), present.sum(axis=1) // 2]
    has_bulk = (present & (ordered != median[:, None])).sum(axis=1) >= FEWEST_IN_BULK
    with np.errstate(over="ignore"):
        fences = inner + rule.reach * (inner - outer)
    return np.where(has_bulk & (inner != outer), fences, _no_limits(len(ordered)))


def _inliers(
    values_of: ValuesOf, columns: RowNumbers, fences: Numbers, largest_weight: float, block: RowBlock
) -> tuple[Moments | None, NDArray[np.intp]]:
    """Return the moments of these columns within their fences, and how many values are beyond them."""
    X, rows, weights = values_of(block), block.rows_with_weight(), block.relative_weights(largest_weight)
    moments, outliers = [], np.zeros(len(columns), np.intp)
    for span in spans(X, len(rows)):
        values = _host_rows(X, rows[span])[:, columns]
        outside = _is_outside(values, fences)
        outliers += outside.sum(axis=0)
        some_weights = None if weights is None else weights[rows[span]]
        moments.append(moments_of_present(np.where(outside, np.nan, values).T, some_weights))
    return merged(moments), outliers


def _followed(source: Source, inputs_of: ValuesOf, inputs: Scaling, targets: Scaling) -> NDArray[np.bool_]:
    """Return whether each input has outliers in whose rows a target is far out too, on average."""
    if inputs.limits is None:
        return np.zeros(len(inputs.mean), bool)
    excess = sum(source.each(partial(_excess_of_targets, inputs_of, inputs.limits, targets)))
    return np.asarray(excess > 0)


def _excess_of_targets(inputs_of: ValuesOf, limits: Numbers, targets: Scaling, block: RowBlock) -> Numbers:
    """Return for each input the sum, over its outliers' rows, of the targets' distance beyond `FOLLOWING`."""
    X, rows, total = inputs_of(block), block.rows_with_weight(), np.zeros(limits.shape[1])
    for span in spans(X, len(rows)):
        distances = np.abs(targets.apply(_host_rows(block.y, rows[span]))).max(axis=1)
        total += (distances - FOLLOWING) @ _is_outside(_host_rows(X, rows[span]), limits)
    return total


def _chosen(is_plain: NDArray[np.bool_], plain: Scaling, limited: Scaling) -> Scaling:
    """Return the `plain` scaling for these columns, and the `limited` one for the others."""
    if limited.limits is None:
        return plain
    limits = np.where(is_plain, _no_limits(len(is_plain)), limited.limits)
    return Scaling(
        np.where(is_plain, plain.mean, limited.mean),
        np.where(is_plain, plain.deviation, limited.deviation),
        plain.extremes,
        limits if np.isfinite(limits).any() else None,
    )


def _host_rows(X: Array, rows: RowNumbers) -> Numbers:
    return to_host(take_rows(X, rows)).astype(np.float64, copy=False)


def _is_outside(values: Numbers, limits: Numbers) -> NDArray[np.bool_]:
    return np.asarray((values < limits[0]) | (values > limits[1]))


def _no_limits(columns: int) -> Numbers:
    return np.outer([-np.inf, np.inf], np.ones(columns))
