"""The members' weights. No member is the truth, so the plain evidence would trust the best one too far."""

import math
from collections.abc import Sequence

import numpy as np

from agd.data.encoding.moments import Numbers
from agd.training.evidence.candidates import Scored
from agd.training.evidence.observations import Observations

# The evidence counts to this power, over the root of the number of equations.
EVIDENCE_POWER = 0.35
# The mean square of the errors at rows that are left out counts to this one. It is blind to how sure a
# member is, so it checks one whose evidence rests on a few rows that it fits exactly.
ERROR_POWER = -0.75
# A member has one weight for all the outputs, and one output that it fits exactly would swamp its evidence.
# So several go by their errors alone, of which any under this share of the hardest output's are alike.
ERROR_POWER_ALONE, NEGLIGIBLE = -2.0, 1e-4
# A member is not worth more training if its evidence cannot earn it this share of the best one's weight.
SHARE_THAT_MATTERS = 0.01


def by_evidence(values: Sequence[float], equations: int) -> Numbers:
    """Return shares that sum to 1, for these negative log evidences."""
    return _normalised(_tempered(values, equations))


def needed(best: float, observations: Observations) -> float:
    """Return the negative log evidence that a member must get under to matter, beside one with the `best`."""
    if observations.y.shape[1] > 1:
        return math.inf
    return best - math.log(SHARE_THAT_MATTERS) * math.sqrt(observations.equations) / EVIDENCE_POWER


def shares(members: Sequence[Scored], observations: Observations) -> list[float]:
    """Return each member's share of the model."""
    if not members:
        return []
    squares = np.array([np.average(np.square(each.errors), 0, observations.weights) for each in members])
    # A member that fits a row exactly may have no error there that can be told.
    squares = np.clip(np.nan_to_num(squares, nan=math.inf), 1e-300, 1e300)
    if squares.shape[1] > 1 and observations.varies.any():
        squares = squares[:, observations.varies]
        floor = NEGLIGIBLE * squares.min(axis=0).max()
        return _normalised(ERROR_POWER_ALONE * np.log(squares + floor).mean(axis=1)).tolist()
    logarithms = _tempered([member.value for member in members], observations.equations)
    return _normalised(logarithms + ERROR_POWER * np.log(squares[:, 0])).tolist()


def _tempered(values: Sequence[float], equations: int) -> Numbers:
    return -EVIDENCE_POWER * np.array(values) / math.sqrt(equations)


def _normalised(logarithms: Numbers) -> Numbers:
    weights = np.exp(logarithms - logarithms.max())
    return weights / weights.sum()
