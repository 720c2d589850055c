"""Train neural networks and minimise smooth functions, with no learning rate to tune."""

from agd.nn.layers import Dense
from agd.nn.network import Network, mlp
from agd.nn.objective import objective

__version__ = "0.1.0"

__all__ = [
    "Dense",
    "Network",
    "mlp",
    "objective",
]
