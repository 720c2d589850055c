"""Train neural networks and minimise smooth functions, with no learning rate to tune."""

from agd.nn.layers import Dense
from agd.nn.network import Network, mlp
from agd.nn.objective import objective
from agd.optimize import LBFGS, Backtracking, Bounds, Result, Status, minimize

__version__ = "0.1.0"

__all__ = [
    "LBFGS",
    "Backtracking",
    "Bounds",
    "Dense",
    "Network",
    "Result",
    "Status",
    "minimize",
    "mlp",
    "objective",
]
