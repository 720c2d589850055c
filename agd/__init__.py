"""Train neural networks and minimise smooth functions, with no learning rate to tune."""

from typing import TYPE_CHECKING, Any

from agd import plot
from agd.loading import load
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
from agd.training.model import Model
from agd.training.train import train

if TYPE_CHECKING:
    from agd.estimators import MLPClassifier, MLPRegressor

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
    "MLPClassifier",
    "MLPRegressor",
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


def __getattr__(name: str) -> Any:
    """The estimators bring in scikit-learn, which takes a second, so they wait until they are asked for."""
    if name in ("MLPClassifier", "MLPRegressor"):
        from agd import estimators

        return getattr(estimators, name)
    raise AttributeError(f"module 'agd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
