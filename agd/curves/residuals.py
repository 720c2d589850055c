"""The residuals (f − y) / sigma and their Jacobian, as `least_squares` takes them."""

import math
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import Array, to_host
from agd.curves.conversion import broadcasts, uploaded
from agd.curves.data import CurveData, points_axes
from agd.curves.inputs import is_real_array
from agd.curves.model import CurveModel

# Correlations that differ by more than this across the diagonal are no rounding error.
ASYMMETRY = 1e-4
BROADCASTING = (
    "with batch=True each parameter reaches f as a column, (problems, 1), which must broadcast against x"
)


class CurveResiduals:
    """The residuals of one fit, at the points that are not missing."""

    args = ()

    def __init__(self, model: CurveModel, jac: CurveModel | None, data: CurveData) -> None:
        self.model = model
        self.jac = jac
        self.xp = xp = array_namespace(data.like)
        self.x = data.x.values
        self.shape = tuple(data.y.shape)
        self.y = xp.reshape(data.y, (-1,))
        # The points to pick from f's result, unless x has already been cut down to them.
        self.picked = None
        self.whitening = None
        self.sigma = None
        if data.sigma is not None and not data.is_correlated:
            self.sigma = xp.reshape(xp.broadcast_to(data.sigma, self.shape), (-1,))
        present = np.flatnonzero(~np.isnan(to_host(self.y))) if data.has_missing else None
        if data.is_correlated:
            self.whitening = uploaded(_whitening(to_host(data.sigma), present), data.like)
        if present is not None:
            self._keep(uploaded(present, data.like))

    def __call__(self, p: Array) -> Array:
        values = self.model(self.x, p)
        if values.shape != self.shape:
            values = self._broadcast(values)
        if len(self.shape) != 1:
            values = self.xp.reshape(values, (-1,))
        if self.picked is not None:
            values = self.xp.take(values, self.picked)
        residuals = values - self.y
        if self.whitening is not None:
            return self.whitening @ residuals
        return residuals if self.sigma is None else residuals / self.sigma

    def jacobian(self, p: Array) -> Array:
        assert self.jac is not None
        xp, jacobian = self.xp, self.jac(self.x, p)
        flat = math.prod(self.shape), p.shape[0]
        if tuple(jacobian.shape) not in (flat, (*self.shape, flat[1]), self.shape if flat[1] == 1 else flat):
            raise ValueError(f"jac returned shape {tuple(jacobian.shape)} but (points, parameters) is {flat}")
        jacobian = xp.reshape(xp.astype(jacobian, p.dtype, copy=False), flat)
        if self.picked is not None:
            jacobian = xp.take(jacobian, self.picked, axis=0)
        if self.whitening is not None:
            return self.whitening @ jacobian
        return jacobian if self.sigma is None else jacobian / self.sigma[:, None]

    def _keep(self, present: Array) -> None:
        xp = self.xp
        self.y = xp.take(self.y, present)
        if self.sigma is not None:
            self.sigma = xp.take(self.sigma, present)
        axes = points_axes(tuple(self.x.shape), self.shape) if is_real_array(self.x) else None
        if axes is not None and len(axes) == 1:
            self.x = xp.take(self.x, present, axis=axes[0])
            self.shape = tuple(self.y.shape)
        else:
            self.picked = present

    def _broadcast(self, values: Array) -> Array:
        """Return a constant at every point. Any other broadcasting would hide a mistake."""
        if values.ndim == 0 or (tuple(values.shape) == (1,) and np.shape(self.x)[-1:] != (1,)):
            return self.xp.broadcast_to(self.xp.reshape(values, ()), self.shape)
        is_stack = len(self.shape) > 1 and self.shape[-1:] == tuple(values.shape)
        advice = "; to fit each row of ydata, pass batch=True" if is_stack else ""
        raise ValueError(_mismatch("f", tuple(values.shape), self.shape, self.x) + advice)


class StackResiduals:
    """The residuals of a batch. Those of missing points are 0, and those of `hopeless` problems are NaN."""

    def __init__(self, model: CurveModel, jac: CurveModel | None, data: CurveData, hopeless: Any) -> None:
        self.model = model
        self.jac = jac
        self.data = data
        self.xp = xp = array_namespace(data.like)
        x = own_sigma = fill = None
        if data.x.own:
            x = xp.moveaxis(data.x.values, -2, 0)
        if data.sigma is not None and data.sigma.ndim == 2:
            own_sigma = data.sigma
        if data.has_missing or np.any(hopeless):
            fill = uploaded(np.where(hopeless, math.nan, np.zeros(data.y.shape[0]))[:, None], data.like)
        # The solver cuts these down to the problems of each call.
        self.args = data.y, x, own_sigma, fill

    def __call__(self, p: Array, y: Array, x: Array, sigma: Array, fill: Array) -> Array:
        residuals = self._values(self.model, p, x, tuple(y.shape)) - y
        if fill is not None:
            residuals = self.xp.where(self.xp.isnan(y), 0.0, residuals) + fill
        return residuals if self.data.sigma is None else residuals / self._sigma(sigma, y, fill)

    def jacobian(self, p: Array, y: Array, x: Array, sigma: Array, fill: Array) -> Array:
        assert self.jac is not None
        xp, shape = self.xp, (*y.shape, p.shape[1])
        jacobian = xp.broadcast_to(xp.astype(self._values(self.jac, p, x, shape), p.dtype, copy=False), shape)
        if fill is not None:
            jacobian = xp.where(xp.isnan(y)[:, :, None], 0.0, jacobian)
        return jacobian if self.data.sigma is None else jacobian / self._sigma(sigma, y, fill)[..., None]

    def check_shapes(self, start: Array) -> None:
        """Try the functions on one problem, where no axis of a wrong result can pass for the problems'."""
        first = [None if arg is None else arg[:1, ...] for arg in self.args]
        with np.errstate(all="ignore"):
            self(start[:1, :], *first)
            if self.jac is not None:
                self.jacobian(start[:1, :], *first)

    def _values(self, function: CurveModel, p: Array, own_x: Array, shape: tuple[int, ...]) -> Array:
        x = self.data.x.values
        if own_x is not None:
            x = own_x if own_x.ndim == 2 else self.xp.moveaxis(own_x, 0, 1)
        try:
            values = function(x, p)
        except (TypeError, ValueError) as error:
            error.add_note(BROADCASTING)
            raise
        given = tuple(values.shape)
        if given != shape and not broadcasts((1,) * (len(shape) - len(given)) + given, shape):
            name = "f" if function is self.model else "jac"
            whole = (*self.data.leading, shape[1])
            advice = f"for {shape[0]} of the problems, {shape} is due"
            if name == "f" and given[-1] in self.data.leading:
                advice = "the points must run along ydata's last axis, so transpose it"
            raise ValueError(f"{_mismatch(name, given, whole, x)}; {advice}")
        return values

    def _sigma(self, own: Array, y: Array, fill: Array) -> Array:
        sigma = self.data.sigma if own is None else own
        return sigma if fill is None else self.xp.where(self.xp.isnan(y), self.xp.ones_like(sigma), sigma)


def _mismatch(name: str, returned: tuple[int, ...], expected: tuple[int, ...], x: Any) -> str:
    source = f" from xdata of shape {tuple(x.shape)}," if hasattr(x, "shape") else ""
    return f"{name} returned shape {returned}{source} but ydata has shape {expected}"


def _whitening(covariance: Any, present: Any) -> Any:
    """Return L⁻¹, where LLᵀ is the covariance of the points that are present."""
    from scipy.linalg import cholesky, solve_triangular

    if present is not None:
        covariance = covariance[np.ix_(present, present)]
    fault = "sigma, as a covariance matrix, must be finite, symmetric and positive definite"
    try:
        factor = cholesky(covariance.astype(np.float64), lower=True)
    except ValueError:
        raise ValueError(fault) from None
    deviations = np.sqrt(np.diagonal(covariance))
    if np.max(abs(covariance - covariance.T) / deviations / deviations[:, None]) > ASYMMETRY:
        raise ValueError(fault)
    return solve_triangular(factor, np.eye(len(factor)), lower=True)
