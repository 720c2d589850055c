"""Train neural networks and minimise smooth functions, with no learning rate to tune."""

from agd import plot
from agd.nn.layers import Conv, Dense, MaxPool
from agd.nn.losses import Huber
from agd.nn.network import Network, mlp
from agd.nn.objective import objective
from agd.optimize import (
    LBFGS,
    Backtracking,
    Bounds,
    ExactSearch,
    GaussNewton,
    Result,
    Status,
    Wolfe,
    least_squares,
    minimize,
)
from agd.training.adam import Adam
from agd.training.model import Model, load
from agd.training.train import train

__version__ = "0.1.0"

__all__ = [
    "LBFGS",
    "Adam",
    "Backtracking",
    "Bounds",
    "Conv",
    "Dense",
    "ExactSearch",
    "GaussNewton",
    "Huber",
    "MaxPool",
    "Model",
    "Network",
    "Result",
    "Status",
    "Wolfe",
    "least_squares",
    "load",
    "minimize",
    "mlp",
    "objective",
    "plot",
    "train",
]
