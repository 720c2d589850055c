"""SciPy's keywords, as options of `least_squares`."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from agd.optimize import Options
from agd.optimize.advice import KEYWORDS
from agd.optimize.checks import check_between, check_count

OPTIONS = {field.name for field in fields(Options)}
METHODS = (None, "lm", "trf", "dogbox")
DIFFERENCES = ("2-point", "3-point", "cs")
TOLERANCES = ("ftol", "xtol", "gtol")
BUDGETS = ("maxfev", "max_nfev")
ADVICE = {
    **KEYWORDS,
    "full_output": "use the result's members nfev, residuals, message and success",
    **dict.fromkeys(("args", "kwargs"), "give f its constants with functools.partial, or name them in fixed"),
}


def solver_options(
    keywords: Mapping[str, Any], method: Any, trial_cost: int, bounded: bool
) -> dict[str, Any]:
    """Return the options that the keywords mean. A trial and its Jacobian call f `trial_cost` times."""
    options = {} if method in METHODS else {"method": method}
    given = {}
    for name, value in keywords.items():
        if name in OPTIONS:
            options[name] = value
        elif name in (*TOLERANCES, *BUDGETS):
            given[name] = value
        elif name != "full_output" or value:
            advice = ADVICE.get(name, f"beside its own arguments it takes {', '.join(sorted(OPTIONS))}")
            raise TypeError(f"curve_fit takes no {name}; {advice}")
    tolerances = [name for name in TOLERANCES if given.get(name) is not None]
    for name in tolerances:
        check_between(name, given[name], 0, 1, closed=True)
    if tolerances:
        _set(options, "tol", min(given[name] for name in tolerances), tolerances[0])
    for name in BUDGETS:
        # To SciPy a maxfev of 0 means the default.
        if given.get(name) is not None and (given[name] or name == "max_nfev"):
            # Of SciPy's methods only MINPACK's, which takes no bounds, counts the calls for differences.
            calls = 1 if name == "maxfev" and not bounded else trial_cost
            _set(options, "max_evals", calls * _count(name, given[name]), name)
    return options


def checked_jac(jac: Any) -> Any:
    """Return the user's function, None for autodiff or differences, or False for differences."""
    if isinstance(jac, str) and jac in DIFFERENCES:
        return False
    if jac is None or jac is False or callable(jac):
        return jac
    forms = ", ".join(map(repr, DIFFERENCES))
    raise ValueError(f"jac must be a function such as f, None, False, or one of {forms}, got {jac!r:.80}")


def _count(name: str, value: Any) -> int:
    # People write maxfev=1e5.
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    check_count(name, value, 1)
    return value


def _set(options: dict[str, Any], option: str, value: Any, keyword: str) -> None:
    if options.get(option) is not None:
        raise TypeError(f"{keyword} sets {option}, which another keyword has set too; give only one")
    options[option] = value
