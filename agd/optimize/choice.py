"""Methods by name, the rule behind "auto", and the library that does a run's algebra."""

from array_api_compat import is_jax_array

from agd.arrays import Array
from agd.optimize.advice import advice_on_method
from agd.optimize.directions.base import Method
from agd.optimize.directions.bfgs import BFGS
from agd.optimize.directions.gauss_newton import GaussNewton
from agd.optimize.directions.gd import GradientDescent
from agd.optimize.directions.lbfgs import LBFGS
from agd.optimize.directions.lm import LevenbergMarquardt
from agd.optimize.directions.newton_cg import NewtonCG
from agd.optimize.objectives.base import Objective
from agd.optimize.objectives.network import ModelObjective
from agd.optimize.space import Space

METHODS: dict[str, Method] = {
    method.name: method
    for method in (GradientDescent(), LBFGS(), BFGS(), NewtonCG(), GaussNewton(), LevenbergMarquardt())
}


def named(method: str | Method) -> Method | None:
    """Return the method's object, or None for "auto"."""
    if isinstance(method, Method):
        return method
    expected = (
        f"method must be one of {', '.join(map(repr, ['auto', *METHODS]))} or an object such as agd.LBFGS()"
    )
    if not isinstance(method, str):
        raise TypeError(f"{expected}, got {method!r}")
    if method == "adam":
        raise ValueError("method 'adam' trains a network on batches of rows; use it in agd.train")
    if method != "auto" and method not in METHODS:
        raise ValueError(f"{expected}, got {method!r}; {advice_on_method(method)}")
    return METHODS.get(method)


def space_of(start: Array, always_on_host: bool = False) -> Space:
    """Return the space of a user's function. JAX's has its algebra in NumPy, on a CPU or `always_on_host`."""
    if is_jax_array(start) and (always_on_host or [device.platform for device in start.devices()] == ["cpu"]):
        from agd.optimize.jax_space import JaxSpace

        return JaxSpace(start)
    return Space(start)


def automatic(objective: Objective, held_out: bool) -> Method:
    return METHODS["bfgs" if objective.space.n <= _most_for_bfgs(objective, held_out) else "lbfgs"]


def _most_for_bfgs(objective: Objective, held_out: bool) -> int:
    """Return the most variables for which BFGS's fast final convergence repays its n² an iteration."""
    if objective.box is not None:
        return 0
    if not isinstance(objective, ModelObjective):
        return 1000
    model, space = objective.model, objective.space
    if not model.has_residuals:
        return 0
    # Held-out rows and float32 both end a fit before the fast phase has paid for a large matrix.
    if held_out or space.dtype != space.xp.float64:
        return 1000
    return min(max(1000, 3 * model.rows), 6000)
