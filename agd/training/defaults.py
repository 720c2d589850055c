"""The networks to try when the user leaves the choice to us."""

from collections.abc import Sequence
from dataclasses import dataclass

from agd.nn.layers import Dense, Layer, Shape
from agd.nn.network import Network
from agd.training import hidden


@dataclass(frozen=True)
class Design:
    """What is settled about a network. `words` are its hidden layers, and `front` comes before them."""

    input_shape: Shape
    outputs: int
    words: Sequence[str] | None = None
    activation: str = "auto"
    front: tuple[Layer, ...] = ()

    def network(self) -> Network:
        words = hidden.default(self.input_shape) if self.words is None else self.words
        layers = hidden.layers(words, self.input_shape)
        return Network(self.input_shape, [*self.front, *layers, Dense(self.outputs)])
