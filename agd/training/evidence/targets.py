"""A process's targets, taken back through the warp of its outputs."""

import math
from typing import NamedTuple

import numpy as np

from agd.data.encoding.moments import Numbers
from agd.model.kriging.process import Link
from agd.model.kriging.warp import LEAST_BEND
from agd.training.evidence.observations import Observations

# The targets' range is that of the process from −HALF_RANGE to HALF_RANGE, which is within the warp's reach.
HALF_RANGE = 2.0
# The evidence grows without limit as the warp squeezes one extreme row, so the bend has a limit.
MOST_BEND = 1.2


class Latent(NamedTuple):
    """A row of values for each equation, the logarithm of their Jacobian in the targets, and the way back."""

    values: Numbers
    log_jacobian: float
    link: Link


class Targets:
    """The values and known slopes of the first `rows` observations. A slope must be known for all outputs."""

    def __init__(self, observations: Observations, rows: int) -> None:
        y, self.varies = observations.y, observations.varies
        self.low, high = y.min(axis=0), y.max(axis=0)
        self.span = np.where(high > self.low, high - self.low, 1.0)
        # Rows that share an extreme, as at a limit, would have a density that only a bend makes infinite.
        self.may_bend = all(((y == end).sum(axis=0)[self.varies] == 1).all() for end in (self.low, high))
        _, y, gradients, _ = observations.first(rows)
        self.shares = (y - self.low) / self.span
        terms = y if gradients is None else np.concatenate([y, *gradients.transpose(2, 0, 1)])
        self.equations = np.flatnonzero(~np.isnan(terms).any(axis=1))
        self.slopes = terms[self.equations[len(y) :]]

    def latent(self, parameter: float) -> Latent:
        """Return the targets for the bend that this unbounded parameter stands for."""
        bend = MOST_BEND * math.tanh(parameter / MOST_BEND) if self.may_bend else 0.0
        bend = bend if abs(bend) >= LEAST_BEND else LEAST_BEND
        growth = math.expm1(2 * HALF_RANGE * bend)
        values = np.log1p(growth * self.shares) / bend - HALF_RANGE
        stretches = growth / (bend * self.span * (1 + growth * self.shares))
        stretches = stretches[self.equations % len(values)]
        levels = values.mean(axis=0)
        rates = self.span * bend / (2 * math.sinh(HALF_RANGE * bend))
        offsets = self.low - rates * math.expm1(-HALF_RANGE * bend) / bend
        link = Link(levels, rates, np.full(len(rates), bend), offsets)
        latent = np.concatenate([values - levels, self.slopes * stretches[len(values) :]]) * self.varies
        return Latent(latent, float(np.log(stretches[:, self.varies]).sum()), link)
