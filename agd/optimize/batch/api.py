"""What `agd.minimize` and `agd.least_squares` call when `batch=True`.

`solve` is the ordinary solver, which finishes doubtful problems. It is called as
`solve(fun, x0, jac=jac, **options)`, so `agd.minimize` and `agd.least_squares` themselves will do.
`jac` is as the user gave it, with False for differences in place of autodiff, and `args` is a tuple.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from array_api_compat import is_array_api_obj
from numpy.typing import NDArray

from agd.arrays import to_host
from agd.optimize.batch.batch import BatchRun
from agd.optimize.batch.families import FunctionFamily, LeastSquaresFamily
from agd.optimize.batch.layout import Layout
from agd.optimize.batch.objectives import BatchFunction, is_cut
from agd.optimize.batch.residuals import BatchResiduals
from agd.optimize.batch.result import BatchLeastSquaresResult, BatchResult
from agd.optimize.checks import check_callable, checked_start
from agd.optimize.choice import METHODS, named
from agd.optimize.directions.base import refuse_large
from agd.optimize.objectives.network import Differentiable
from agd.optimize.options import Options
from agd.optimize.result import Result
from agd.optimize.robust import RobustLoss, loss_options
from agd.optimize.searches.backtracking import Backtracking

# A batch rewrites BFGS's whole matrix in each round, so L-BFGS overtakes it sooner than in one problem.
MOST_FOR_BFGS = 100
MOST_FOR_LM = 1000


def minimize_batch(
    fun: Callable,
    x0: Any,
    args: tuple,
    jac: Callable | bool | None,
    options: Options,
    solve: Callable[..., Result],
) -> BatchResult:
    """Minimise a function from each row of `x0`. `fun(x, *args)` takes (k, n) points and returns (k,)."""
    if isinstance(fun, Differentiable):
        raise ValueError("a network objective is one problem, and cannot run with batch=True")
    check_callable("fun", fun)
    if not (options.line_search is None or isinstance(options.line_search, Backtracking)):
        raise ValueError(
            f"with batch=True line_search must be agd.Backtracking(), got {options.line_search!r}"
        )
    layout, x, args = _checked(x0, args, options)
    is_small = options.bounds is None and layout.n <= MOST_FOR_BFGS
    method = named(options.method) or METHODS["bfgs" if is_small else "lbfgs"]
    family = FunctionFamily(BatchFunction(fun, jac, args, layout), options, method)
    return BatchRun(family, x, options, solve).finish()


def least_squares_batch(
    residuals: Callable,
    x0: Any,
    args: tuple,
    jac: Callable | bool | None,
    options: Options,
    solve: Callable[..., Result],
    loss: RobustLoss | None = None,
) -> BatchLeastSquaresResult:
    """Minimise Σ r² from each row of `x0`. `residuals(x, *args)` takes (k, n) points and returns (k, m).

    A Jacobian is (k, m, n).
    """
    method = named(options.method)
    if method is not None and method.name != "lm":
        raise ValueError(f"with batch=True least_squares has only method 'lm', got {method.name!r}")
    if options.line_search is not None:
        raise ValueError("with batch=True least_squares takes no line_search: damping shortens its steps")
    layout, x, args = _checked(x0, args, options)
    refuse_large("lm", layout.n, MOST_FOR_LM)
    family = LeastSquaresFamily(BatchResiduals(residuals, jac, args, layout, loss), options)
    solve = partial(solve, **loss_options(loss))
    return cast(BatchLeastSquaresResult, BatchRun(family, x, options, solve).finish())


def _checked(x0: Any, args: tuple, options: Options) -> tuple[Layout, NDArray[np.floating], tuple]:
    """Return the batch's layout, a copy of its starts on the host, and `args` with tables as arrays."""
    if options.callback is not None:
        raise ValueError("batch=True takes no callback; use progress=True, max_time or Ctrl-C")
    start = checked_start(x0)
    if start.ndim != 2:
        raise ValueError(f"with batch=True x0 must be (problems, variables), got shape {tuple(start.shape)}")
    args = tuple(np.asarray(arg) if _is_table(arg) else arg for arg in args)
    for position, arg in enumerate(args):
        if is_cut(arg) and arg.shape[0] != start.shape[0]:
            raise ValueError(
                f"args[{position}] has {arg.shape[0]} rows but x0 has {start.shape[0]} problems; with "
                "batch=True each array in args has a row for each problem, and the function closes over "
                "what they share"
            )
    layout = Layout(checked_start(start[0, :]))
    return layout, start if isinstance(start, np.ndarray) else np.array(to_host(start)), args


def _is_table(arg: Any) -> bool:
    """Return whether this is a frame or a series, of pandas or polars, which indexes in its own way."""
    return is_cut(arg) and hasattr(arg, "__array__") and not is_array_api_obj(arg)
