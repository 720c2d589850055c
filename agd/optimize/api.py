"""The ways in: `minimize` for users, and `solve` for the layers above."""

from collections.abc import Callable
from typing import Any

from agd.arrays import Array
from agd.optimize.checks import check_callable, checked_start
from agd.optimize.choice import automatic, named
from agd.optimize.directions.base import Method
from agd.optimize.function import FunctionObjective
from agd.optimize.history import Watcher
from agd.optimize.line import Search
from agd.optimize.loop import Run
from agd.optimize.model import Differentiable, ModelObjective
from agd.optimize.objective import Budget, Objective
from agd.optimize.options import Options
from agd.optimize.result import Record, Result
from agd.optimize.space import Space


def minimize(
    fun: Any,
    x0: Any,
    *,
    args: tuple = (),
    jac: Callable | bool | None = None,
    hessp: Callable | None = None,
    method: str | Method = "auto",
    line_search: Search | None = None,
    bounds: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Record], Any] | None = None,
    progress: bool = False,
) -> Result:
    """Minimise `fun(x, *args)`, or a network objective, from `x0`."""
    options = Options(method, line_search, bounds, tol, max_iter, max_evals, max_time, callback, progress)
    if isinstance(fun, Differentiable):
        return solve(fun, x0, options)
    check_callable("fun", fun)
    budget = Budget(max_evals, max_time)
    objective = FunctionObjective(fun, jac, hessp, args, Space(checked_start(x0)), budget, bounds)
    return _run(objective, options, None)


def solve(objective: Any, x0: Array, options: Options, watcher: Watcher | None = None) -> Result:
    """Minimise a network objective, showing each accepted point to `watcher`."""
    budget = Budget(options.max_evals, options.max_time)
    return _run(ModelObjective(objective, Space(checked_start(x0)), budget, options.bounds), options, watcher)


def _run(objective: Objective, options: Options, watcher: Watcher | None) -> Result:
    return Run(objective, named(options.method) or automatic(objective), options, watcher).finish()
