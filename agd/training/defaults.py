"""The networks to try, and to average, when the user leaves that to us. See docs/defaults.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agd.nn.arguments import one_of
from agd.nn.layers import Dense, Layer, Shape
from agd.nn.network import Network
from agd.training import hidden
from agd.training.trial import Trial
from agd.training.walk import is_linear
from agd_kernels.layers import ACTIVATIONS

# Hidden layers have these widths from so many rows on. A single one is twice as wide.
WIDTHS = {0: 32, 3000: 64}
# Networks whose held-out loss is within this share of the least are averaged.
MARGIN = 0.1
MOST_AVERAGED = 5


@dataclass(frozen=True)
class Design:
    """What is settled about a network. `words` are its hidden layers, and `front` comes before them."""

    input_shape: Shape
    outputs: int
    words: Sequence[str] | None = None
    activation: str = "auto"
    front: tuple[Layer, ...] = ()

    def __post_init__(self) -> None:
        one_of("activation", self.activation, ("auto", *ACTIVATIONS))

    def networks(self, rows: int) -> list[Network]:
        """The candidates, in the order in which to try them."""
        if len(self.input_shape) > 1:
            return [self._network(hidden.for_images(self.input_shape), "relu")]
        width = max(width for fewest, width in WIDTHS.items() if rows >= fewest)
        units, wide = str(width), str(2 * width)
        usual = [([], "tanh"), ([units] * 2, "tanh"), ([wide], "relu"), ([units] * 3, "silu")]
        return list(dict.fromkeys(self._network(words, activation) for words, activation in usual))

    def allows(self, net: Network) -> bool:
        """Whether `net` has the hidden layers and the activation, as far as they are settled."""
        if self.words is None and self.activation == "auto":
            return True
        return self._network(hidden.words_of(net), hidden.activation_of(net)).layers == net.layers

    def _network(self, words: Sequence[str], activation: str) -> Network:
        """The user's choices replace these."""
        words = words if self.words is None else self.words
        activation = activation if self.activation == "auto" else self.activation
        layers = hidden.layers(words, self.input_shape, activation)
        return Network(self.input_shape, [*self.front, *layers, Dense(self.outputs)])


class Pick(NamedTuple):
    trial: Trial
    copy: int


def averaged(trials: Sequence[Trial], count: int | None) -> list[Pick]:
    """Take the best networks in turn, the very best first.

    Unless `count` is given, a copy is taken only if a fold has trained it already. Copies of a linear
    model would all be the same.
    """
    ranked = sorted((trial for trial in trials if trial.best), key=_loss)
    near = [trial for trial in ranked if _loss(trial) <= (1 + MARGIN) * _loss(ranked[0])] or ranked[:1]
    picks = [Pick(trial, copy) for copy in range(count or MOST_AVERAGED) for trial in near]
    if count is None:
        return [pick for pick in picks if pick.copy < _ready(pick.trial)][:MOST_AVERAGED]
    return picks[:count]


def _loss(trial: Trial) -> float:
    return math.inf if trial.best is None or trial.best.loss is None else trial.best.loss


def _ready(trial: Trial) -> int:
    return 1 if trial.best is None or is_linear(trial.net) else len(trial.best.outcomes)
