"""Methods by name, and the rule behind "auto"."""

from agd.optimize.directions.base import Method
from agd.optimize.directions.bfgs import BFGS
from agd.optimize.directions.gauss_newton import GaussNewton
from agd.optimize.directions.gd import GradientDescent
from agd.optimize.directions.lbfgs import LBFGS
from agd.optimize.directions.lm import LevenbergMarquardt
from agd.optimize.directions.newton_cg import NewtonCG
from agd.optimize.objective import Objective

METHODS: dict[str, Method] = {
    method.name: method
    for method in (GradientDescent(), LBFGS(), BFGS(), NewtonCG(), GaussNewton(), LevenbergMarquardt())
}


def named(method: str | Method) -> Method | None:
    """The method's object, or None for "auto"."""
    if isinstance(method, Method):
        return method
    expected = (
        f"method must be one of {', '.join(map(repr, ['auto', *METHODS]))} or an object such as agd.LBFGS()"
    )
    if not isinstance(method, str):
        raise TypeError(f"{expected}, got {method!r}")
    if method != "auto" and method not in METHODS:
        raise ValueError(f"{expected}, got {method!r}")
    return METHODS.get(method)


def automatic(objective: Objective) -> Method:
    return METHODS[
        "bfgs"
        if objective.box is None and objective.space.n <= 1000 and objective.may_be_badly_scaled
        else "lbfgs"
    ]
