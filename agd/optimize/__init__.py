"""The solver. It uses the array API alone and knows nothing of networks."""

from agd.optimize.api import minimize, solve
from agd.optimize.bounds import Bounds
from agd.optimize.directions.lbfgs import LBFGS
from agd.optimize.history import Watcher
from agd.optimize.options import Options
from agd.optimize.result import Interrupted, Record, Result, Status
from agd.optimize.searches.backtracking import Backtracking

__all__ = [
    "LBFGS",
    "Backtracking",
    "Bounds",
    "Interrupted",
    "Options",
    "Record",
    "Result",
    "Status",
    "Watcher",
    "minimize",
    "solve",
]
