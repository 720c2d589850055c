"""The layers that a network is built from."""

from dataclasses import dataclass

from agd.nn.arguments import one_of, positive_integer
from agd_kernels.interface import ACTIVATIONS


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, activation(x @ W + b), with `units` outputs.

    `activation` is "identity", "relu", "tanh", "logistic" or "silu".
    """

    units: int
    activation: str = "identity"

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", positive_integer("units", self.units))
        one_of("activation", self.activation, ACTIVATIONS)
