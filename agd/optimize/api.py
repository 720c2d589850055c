"""The entry points: `minimize` and `least_squares` for users, and `prepared` for the layers above."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, cast, overload

from agd.arrays import Array, on_device_of
from agd.optimize.advice import KEYWORDS, with_advice
from agd.optimize.batch import BatchLeastSquaresResult, BatchResult, least_squares_batch, minimize_batch
from agd.optimize.checks import check_callable, check_flag, checked_start
from agd.optimize.choice import automatic, named, space_of
from agd.optimize.derivatives.autodiff import has_autodiff
from agd.optimize.dicts import accepts_dicts
from agd.optimize.directions.base import Method
from agd.optimize.directions.lm_residuals import ResidualLevenbergMarquardt
from agd.optimize.history import Watcher
from agd.optimize.loop import Run
from agd.optimize.objectives.autodiff import AutodiffFunction, AutodiffResiduals
from agd.optimize.objectives.base import Budget, Objective
from agd.optimize.objectives.function import FunctionObjective
from agd.optimize.objectives.network import Differentiable, ModelObjective
from agd.optimize.objectives.residuals import ResidualObjective
from agd.optimize.options import Options
from agd.optimize.result import LeastSquaresResult, Record, Result
from agd.optimize.robust import robust_loss
from agd.optimize.searches.line import Search
from agd.optimize.space import Space


@overload
def minimize(fun: Any, x0: Any, *, batch: Literal[False] = False, **options: Any) -> Result: ...
@overload
def minimize(fun: Any, x0: Any, *, batch: Literal[True], **options: Any) -> BatchResult: ...
@with_advice("minimize", KEYWORDS)  # type: ignore[misc]
@accepts_dicts(residuals=False)
@on_device_of("x0")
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
    max_step: Any = None,
    diff_step: Any = None,
    verify: bool = True,
    batch: bool = False,
) -> Result | BatchResult:
    """Minimise `fun(x, *args)`, or a network objective, from `x0`.

    `jac` is the gradient's function, True if `fun` returns (value, gradient), or None: autodiff for
    PyTorch's and JAX's arrays, and otherwise finite differences. `hessp(x, v, *args)` is the Hessian times v,
    for "newton-cg". `method` is "auto", "gd", "lbfgs", "bfgs" or "newton-cg", and on a network objective also
    "gauss-newton" or "lm". `bounds` is `agd.Bounds` or one (lower, upper) pair per variable. `x0` may be a
    dict of arrays; then every x, gradient and result is a dict like it.

    The run has converged when Newton's step would change no variable by more than `tol` of its size, and f
    by no more than `tol`² of its decrease so far. `tol` defaults to the square root of the dtype's
    precision. With `verify=False` the method's own step stands in for Newton's, which costs no evaluation.
    `max_iter` defaults to 10,000, or 1,000,000 if `max_evals` or `max_time` (seconds) is given.
    `callback(record)` is called for x0 and each iteration, and stops the run by returning True.

    `max_step` is the furthest that a variable may move in one trial, in its own units. `diff_step` sets the
    steps of finite differences to that share of |x|, and turns autodiff off. Each is a number, or an array
    that broadcasts to `x0`.

    With `batch=True` each row of `x0` starts a problem of its own. `fun` gets the (k, n) points of some k
    problems, with the same k rows of each array in `args`, and returns (k,) values.

    Bad arguments raise ValueError or TypeError. Numerical outcomes are the result's `status`. An exception
    from `fun`, or Ctrl-C, propagates with the best result so far as its `result`.
    """
    if hessp is not None and isinstance(method, str) and method == "auto":
        method = "newton-cg"
    options = Options(method, line_search, bounds, tol, max_iter, max_evals, max_time, callback, progress)
    options = replace(options, max_step=max_step, diff_step=diff_step, verify=verify)
    check_flag("batch", batch)
    if batch:
        if hessp is not None:
            raise ValueError("batch=True takes no hessp, since 'newton-cg' cannot run in a batch")
        _derivative(jac)
        return minimize_batch(fun, x0, _arguments(args), jac, options, minimize)
    if isinstance(fun, Differentiable):
        if hessp is not None or callable(jac) or _arguments(args):
            raise ValueError("a network objective has its own derivatives and takes no jac, hessp or args")
        _derivative(jac)
        return solve(fun, x0, options)
    check_callable("fun", fun)
    if hessp is not None:
        check_callable("hessp", hessp)
        if method != "newton-cg":
            raise ValueError(f"only method 'newton-cg' uses hessp, got method {method!r}")
    space, budget = space_of(checked_start(x0)), Budget(max_evals, max_time)
    objective: Objective
    if _uses_autodiff(jac, x0, options):
        objective = AutodiffFunction(fun, hessp, _arguments(args), space, budget, options)
    else:
        objective = FunctionObjective(fun, _derivative(jac), hessp, _arguments(args), space, budget, options)
    return _run(objective, options, None).finish()


@overload
def least_squares(
    residuals: Callable, x0: Any, *, batch: Literal[False] = False, **options: Any
) -> LeastSquaresResult: ...
@overload
def least_squares(
    residuals: Callable, x0: Any, *, batch: Literal[True], **options: Any
) -> BatchLeastSquaresResult: ...
@with_advice("least_squares", KEYWORDS)  # type: ignore[misc]
@accepts_dicts(residuals=True)
@on_device_of("x0")
def least_squares(
    residuals: Callable,
    x0: Any,
    *,
    args: tuple = (),
    jac: Callable | bool | None = None,
    method: str | Method = "auto",
    line_search: Search | None = None,
    bounds: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_evals: int | None = None,
    max_time: float | None = None,
    callback: Callable[[Record], Any] | None = None,
    progress: bool = False,
    max_step: Any = None,
    diff_step: Any = None,
    verify: bool = True,
    batch: bool = False,
    loss: str = "squared",
    f_scale: float = 1.0,
) -> LeastSquaresResult | BatchLeastSquaresResult:
    """Minimise f = Σ r², with no ½, where r = `residuals(x, *args)`. The default method is "lm".

    `jac` is the function for the Jacobian, (residuals, variables), True if `residuals` returns both, or None
    for autodiff or finite differences. The other options are `agd.minimize`'s. The result also has
    `residuals`, `jacobian` and `covariance`; its `jac` is f's gradient.

    A `loss` of "huber", "soft_l1" or "cauchy" grows more slowly than r² beyond |r| = `f_scale`, so that
    outliers count for less. With `batch=True`, `residuals` returns (k, m) for k problems.
    """
    check_callable("residuals", residuals)
    if isinstance(method, str) and method in ("auto", "lm"):
        method = ResidualLevenbergMarquardt()
    options = Options(method, line_search, bounds, tol, max_iter, max_evals, max_time, callback, progress)
    options = replace(options, max_step=max_step, diff_step=diff_step, verify=verify)
    args, own, robust = _arguments(args), _derivative(jac), robust_loss(loss, f_scale)
    check_flag("batch", batch)
    if batch:
        return least_squares_batch(residuals, x0, args, jac, options, least_squares, robust)
    space, budget = space_of(checked_start(x0)), Budget(max_evals, max_time)
    objective: Objective
    if _uses_autodiff(jac, x0, options):
        objective = AutodiffResiduals(residuals, args, space, budget, options, robust)
    else:
        objective = ResidualObjective(residuals, own, args, space, budget, options, loss=robust)
    return cast(LeastSquaresResult, _run(objective, options, None).finish())


def solve(objective: Any, x0: Array, options: Options, watcher: Watcher | None = None) -> Result:
    """Minimise a network objective, showing each accepted point to `watcher`."""
    return prepared(objective, x0, options, watcher).finish()


def prepared(objective: Any, x0: Array, options: Options, watcher: Watcher | None) -> Run:
    space, budget = Space(checked_start(x0)), Budget(options.max_evals, options.max_time)
    return _run(ModelObjective(objective, space, budget, options), options, watcher)


def _run(objective: Objective, options: Options, watcher: Watcher | None) -> Run:
    method = named(options.method) or automatic(objective, held_out=watcher is not None)
    return Run(objective, method, options, watcher)


def _uses_autodiff(jac: Any, x0: Any, options: Options) -> bool:
    return jac is None and options.diff_step is None and has_autodiff(x0)


def _derivative(jac: Any) -> Callable | bool | None:
    if not (jac is None or isinstance(jac, bool) or callable(jac)):
        raise TypeError(f"jac must be callable, True or None (autodiff or differences), got {jac!r:.80}")
    return None if jac is False else jac


def _arguments(args: Any) -> tuple:
    """Return `args` as a tuple. As in SciPy, anything else is one argument."""
    return args if isinstance(args, tuple) else (args,)
