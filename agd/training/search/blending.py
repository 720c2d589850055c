"""Weighting the candidates, and calibrating their probabilities, by their predictions for held-out rows."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agd.arrays import to_host
from agd.arrays.chunks import spans, take_rows
from agd.data.source import RowBlock, Subset
from agd.model.blend import Blend
from agd.model.records import Member
from agd.nn import backends, losses
from agd.training.search.candidate import Candidate

# A fold's held-out rows are thinned until a network has at most this many outputs on them.
MOST_VALUES = 2**17
# The blend is the mean of at most this many candidates, which may repeat. So no weight is tiny.
PARTS = 12
TEMPERATURES = np.geomspace(0.5, 4, 19)
# A temperature of e or 1/e must save this much log-loss in all, so that a few rows cannot move it far.
TEMPERATURE_PRIOR = 4.0

Floats = NDArray[np.float64]


class Share(NamedTuple):
    """A candidate's part in the model."""

    weight: float = 1.0
    temperature: float = 1.0


class Predictions(NamedTuple):
    """Held-out rows: their targets and weights, and the outputs of each of some networks."""

    y: NDArray[Any]
    weights: Floats
    outputs: list[Floats]


def shares(candidates: Sequence[Candidate]) -> dict[Candidate, Share]:
    """Return the share of each candidate that has one. All must have a finite held-out loss.

    They are compared on the folds that all have trained, and again if those without a share had fewer.
    """
    folds = min(len(each.best) for each in candidates)
    loss = losses.of(candidates[0].context.loss)
    held_out = _joined([_predictions(candidates, fold) for fold in range(folds)])
    weights = held_out.weights / held_out.weights.sum()
    if loss.needs_labels:
        calibrated = [_calibrated(z, held_out.y, weights) for z in held_out.outputs]
        temperatures, predictions = zip(*calibrated, strict=True)
        parts = _select(predictions, lambda likelihoods: -weights @ np.log(likelihoods))
    else:
        y = held_out.y
        if y.dtype.kind in "iu" and y.ndim == 1:
            y = np.eye(held_out.outputs[0].shape[1])[y]
        y = y.reshape(len(y), -1)
        temperatures = (1.0,) * len(candidates)
        parts = _select(held_out.outputs, lambda z: weights @ loss.terms(np, z, y, loss.delta or 0).values)
    found = zip(candidates, parts, temperatures, strict=True)
    chosen = {candidate: Share(part, temperature) for candidate, part, temperature in found if part}
    return chosen if min(len(each.best) for each in chosen) == folds else shares(list(chosen))


def _select(predictions: Sequence[Floats], loss_of: Callable[[Floats], float]) -> list[float]:
    """Return each prediction's weight, by Caruana et al.'s (2004) selection with replacement."""
    total, counts = 0 * predictions[0], np.zeros(len(predictions), int)
    best = math.inf, counts
    for size in range(1, PARTS + 1):
        scores = np.nan_to_num([loss_of((total + each) / size) for each in predictions], nan=math.inf)
        total = total + predictions[chosen := int(np.argmin(scores))]
        counts = counts + (np.arange(len(counts)) == chosen)
        if scores[chosen] < best[0] or size == 1:
            best = scores[chosen], counts / size
    return best[1].tolist()


def _calibrated(z: Floats, labels: NDArray[Any], weights: Floats) -> tuple[float, Floats]:
    """Return the temperature of least log-loss, and with it each row's probability of its own class."""
    logits = np.ascontiguousarray((z - z.max(axis=1, keepdims=True)).T, np.float32)
    own = logits[labels, np.arange(len(labels))].astype(np.float64)

    def log_likelihoods(temperature: float) -> Floats:
        return own / temperature - np.log(np.exp(logits / temperature).sum(axis=0))

    def cost(temperature: float) -> float:
        prior = TEMPERATURE_PRIOR * math.log(temperature) ** 2 / len(labels)
        return prior - float(weights @ log_likelihoods(temperature))

    temperature = min(TEMPERATURES.tolist(), key=cost)
    return temperature, np.exp(log_likelihoods(temperature)) + np.finfo(np.float64).tiny


def _predictions(candidates: Sequence[Candidate], fold: int) -> Predictions:
    """Return what each candidate's network of this fold predicts for the rows that it held out."""
    context = candidates[0].context
    source, subset = context.dataset.validation_rows(context.dataset.folds[fold])
    members = [Member(each.net, each.best[fold].theta, embedding=each.embedding) for each in candidates]
    stride = math.ceil(len(subset) * members[0].net.outputs / MOST_VALUES)
    blend = Blend(members, losses.of(context.loss), source.backend)
    return _joined(source.each(partial(_block_predictions, blend, subset, stride, source.largest_weight)))


def _block_predictions(
    blend: Blend, subset: Subset, stride: int, largest_weight: float, block: RowBlock
) -> Predictions | None:
    rows = subset.sample_of(block, stride)
    if not len(rows):
        return None
    members = [each._replace(theta=backends.place("theta", each.theta, block.X)) for each in blend.members]
    blend = Blend(members, blend.loss, blend.backend)
    width = max(member.net.inputs for member in members)
    chunks = [blend.outputs(take_rows(block.X, rows[span])) for span in spans(block.X, len(rows), width)]
    outputs = [np.concatenate(list(map(to_host, own)), dtype=np.float64) for own in zip(*chunks, strict=True)]
    weights = block.relative_weights(largest_weight)
    return Predictions(
        to_host(block.y)[rows], np.ones(len(rows)) if weights is None else weights[rows], outputs
    )


def _joined(parts: Sequence[Predictions | None]) -> Predictions:
    y, weights, outputs = zip(*filter(None, parts), strict=True)
    joined = [np.concatenate(own) for own in zip(*outputs, strict=True)]
    return Predictions(np.concatenate(y), np.concatenate(weights), joined)
