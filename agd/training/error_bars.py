"""Measuring a regression's error bars on the rows that its folds held out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from agd.arrays import to_host
from agd.arrays.chunks import spans, take_rows
from agd.data.dataset import Dataset
from agd.data.encoding.moments import Numbers
from agd.data.encoding.scaling import learn_scaling
from agd.data.source import RowBlock, Subset
from agd.data.splits import Fold
from agd.model.error_bars.held_out import HeldOut, between_knots
from agd.model.model import Model
from agd.nn.inputs import as_inputs

# Fewer residuals give no error bars, and more are sampled.
FEWEST_ROWS, MOST_ROWS = 5, 5000
# The residuals are grouped by their predictions, to find where the error is larger.
ROWS_PER_KNOT, MOST_KNOTS = 150, 8
# No knot's variance is below this share of the mean, since its few rows may have missed the rare errors.
LEAST_VARIANCE_SHARE = 0.1
# At most this share of the variance follows the networks' spread, which is itself a noisy estimate.
MOST_SPREAD_SHARE = 0.5
MOST_LEVELS = 500


class Residuals(NamedTuple):
    """For held-out rows: a fold's predictions, the targets, the whole model's spread, and the weights."""

    values: Numbers
    y: Numbers
    spreads: Numbers
    weights: Numbers


def with_error_bars(model: Model, dataset: Dataset, fold_models: Sequence[tuple[Model, Fold]]) -> Model:
    """Return the model with error bars, if it is a regression and enough rows were held out."""
    if model.classes is not None or not fold_models:
        return model
    source = dataset.validation_rows(fold_models[0][1])[0]
    scored = [(own, dataset.validation_rows(fold)[1]) for own, fold in fold_models]
    rows = sum(len(subset) for _, subset in scored)
    if rows < FEWEST_ROWS:
        return model
    stride = -(-rows // MOST_ROWS)
    by_block = source.each(partial(_residuals, model, scored, stride, source.largest_weight))
    parts = zip(*(part for parts in by_block for part in parts), strict=True)
    residuals = Residuals(*(np.concatenate(each, dtype=np.float64) for each in parts))
    with np.errstate(all="ignore"):
        bars = _measured(residuals)
    if not np.isfinite(bars.quantiles).all():
        return model
    inputs = learn_scaling(dataset.source, dataset.source.weighted, "X") if dataset.source.ndim == 2 else None
    return replace(model, _error_bars=replace(bars, inputs=inputs))


def _residuals(
    model: Model, scored: Sequence[tuple[Model, Subset]], stride: int, largest_weight: float, block: RowBlock
) -> list[Residuals]:
    """Return the residuals of every `stride`-th held-out row of one block, in parts."""
    weights = block.relative_weights(largest_weight)
    parts = []
    for own, subset in scored:
        rows = subset.sample_of(block, stride)
        width = max(member.net.inputs for member in model._members)
        for chosen in (rows[span] for span in spans(block.X, len(rows), width) if len(rows)):
            X = as_inputs(take_rows(block.X, chosen), model.net.input_shape)
            values, spreads = to_host(own._mean(X)), to_host(model._beside(X).spread(X))
            y = to_host(take_rows(block.y, chosen)).reshape(values.shape)
            parts.append(
                Residuals(values, y, spreads, np.ones(len(y)) if weights is None else weights[chosen])
            )
    return parts


def _measured(residuals: Residuals) -> HeldOut:
    values, y, spreads, weights = residuals
    squares = np.square(values - y)
    mean_square = np.average(squares, 0, weights) + np.finfo(np.float64).tiny
    mean_spread = np.average(np.square(spreads), 0, weights)
    gains = np.minimum(1, MOST_SPREAD_SHARE * mean_square / mean_spread)

    count = min(max(len(y) // ROWS_PER_KNOT, 1), MOST_KNOTS)
    groups = np.array_split(np.argsort(values, axis=0), count)
    knots, variances = (
        np.array([np.average(np.take_along_axis(each, group, 0), 0, weights[group]) for group in groups])
        for each in (values, squares)
    )
    variances = np.maximum(variances, LEAST_VARIANCE_SHARE * mean_square)

    # A row's own spread is left out here: the networks that trained on it were drawn towards its target.
    scores = np.sqrt(squares / between_knots(values, knots, variances))
    levels = np.linspace(0, len(y) / (len(y) + 1), min(len(y) + 1, MOST_LEVELS))
    # A new row is one more among the residuals, so the largest of n stands for the level n / (n + 1).
    shares = np.clip(levels / levels[-1] - 1e-9, 0, 1)
    quantiles = np.quantile(scores, shares, axis=0, method="inverted_cdf", weights=weights)
    quantiles[0] = 0
    variances *= 1 - gains * mean_spread / mean_square
    return HeldOut(knots, variances, gains, levels, quantiles, None, y.std(axis=0))
