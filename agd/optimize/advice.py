"""What to write here in place of SciPy's keywords and methods, for the errors that refuse them."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

from agd.arrays import Function

KEYWORDS = {
    "options": "give max_iter, max_evals, tol and progress by name, or see agd.scipy_method",
    "constraints": "the solver honours bounds alone",
    "hess": "use hessp=lambda x, v: hess(x) @ v",
    "kwargs": "give the function its constants with functools.partial",
    "maxiter": "use max_iter",
    "Dfun": "use jac",
    "col_deriv": "let jac return a row for each point",
    "epsfcn": "use diff_step, which is its square root",
    "workers": "use batch=True to solve many problems at once",
    **dict.fromkeys(("ftol", "xtol", "gtol"), "use tol, which is relative"),
    **dict.fromkeys(("maxfev", "max_nfev"), "use max_evals, which counts the calls for differences too"),
    **dict.fromkeys(("verbose", "disp"), "use progress=True, or print the result"),
    **dict.fromkeys(
        ("x_scale", "diag", "factor"), "the solver scales the variables itself; max_step limits their moves"
    ),
    **dict.fromkeys(("tr_solver", "tr_options", "jac_sparsity"), "the solver takes exact, dense steps"),
}
# SciPy's names, in lower case, since it takes any.
METHODS = {"l-bfgs-b": "lbfgs", "bfgs": "bfgs", "newton-cg": "newton-cg", "trf": "lm", "dogbox": "lm"}


def advice_on_method(name: str) -> str:
    """Return what to use in place of a method that the solver lacks."""
    if own := METHODS.get(name.lower()):
        return f"its name here is {own!r}"
    return "leave it out, and the solver chooses"


def with_advice(subject: str, advice: Mapping[str, str]) -> Callable[[Function], Function]:
    """Let a function refuse each keyword of `advice` by saying what to use in its place."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def checked(*args: Any, **keywords: Any) -> Any:
            for name in keywords:
                if name in advice:
                    raise TypeError(f"{subject} takes no {name}; {advice[name]}")
            return function(*args, **keywords)

        return cast(Function, checked)

    return decorate
