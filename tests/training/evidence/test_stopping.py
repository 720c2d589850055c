"""The rules that end a member's training, replayed from a few numbers."""

import numpy as np
import pytest

from agd.optimize.result import Stop
from agd.training.evidence.stopping import Stopping

RULES = Stopping(equations=500, limit=100, grace=8, patience=20, window=10)


def first_stop(rules, values):
    """Return the iteration after which the rules stop, and why; or None."""
    for iteration in range(len(values)):
        try:
            rules.check(list(values[: iteration + 1]))
        except Stop as stop:
            return iteration, stop.message
    return None


@pytest.mark.parametrize(
    ("rules", "values", "iteration", "reason"),
    [
        (RULES, -0.04 * np.arange(50), 20, "rose by less than 1 in 20"),
        (RULES, 3 * np.abs(np.arange(50) - 10), 14, "past its peak"),
        (RULES, 30 * np.arange(50), 8, "past its peak"),
        (RULES._replace(needed=-201), -2 * np.arange(101), 10, "another member"),
    ],
)
def test_each_rule_stops_in_its_turn(rules, values, iteration, reason):
    found, message = first_stop(rules, values)
    assert found == iteration
    assert reason in message


def test_a_member_goes_on_while_it_can_catch_up_or_only_pauses():
    assert first_stop(RULES._replace(needed=-199), -2 * np.arange(101)) is None
    assert first_stop(RULES, [*range(0, -100, -10), *[-85] * 18, -200]) is None
