"""What `curve_fit` returns."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agd.arrays import Array, current_device, to_host
from agd.curves import report
from agd.curves.band import curve_error
from agd.curves.conversion import host_numbers, uploaded
from agd.curves.data import CurveData, PlottedData
from agd.curves.inputs import CurveInputs
from agd.curves.model import CurveModel
from agd.curves.parameters import Floats, Parameters
from agd.curves.statistics import Statistics, statistics_of
from agd.optimize.covariance import Uncertainty


class CurveFit:
    """A fitted curve, or a batch of them, whose leading shape every array then starts with.

    It unpacks as `popt, pcov`. Arrays are of the data's library. `result` is what `least_squares` returned.
    """

    __module__ = "agd.curves"

    def __init__(
        self, model: CurveModel, data: CurveData, parameters: Parameters, result: Any, is_absolute: bool
    ) -> None:
        self._model = model
        self._data = data
        self._parameters = parameters
        self._is_absolute = is_absolute
        self.result = result

    @property
    def names(self) -> tuple[str, ...]:
        return self._model.names

    @cached_property
    def x(self) -> Array:
        """The parameters, (..., parameters). For a fit that failed, the best point that it reached."""
        return self._exported(self._host_x)

    @property
    def params(self) -> dict[str, Any]:
        """Each parameter's value by its name: a float, or in a batch an array of the leading shape."""
        if not self._data.leading:
            return dict(zip(self.names, self._host_x.tolist(), strict=True))
        return {name: self.x[..., index] for index, name in enumerate(self.names)}

    @cached_property
    def covariance(self) -> Array:
        """(..., parameters, parameters). One that is undetermined or on a bound has an infinite variance."""
        return self._exported(self._statistics.covariance, copy=False)

    @cached_property
    def stderr(self) -> Array:
        """The standard errors: 0 if fixed, infinite if undetermined or on a bound, NaN if the fit failed."""
        return self._exported(self._statistics.stderr)

    @property
    def undetermined(self) -> Array:
        """A mask of the parameters that the data do not determine."""
        return self._exported(self._statistics.undetermined)

    @property
    def on_bound(self) -> Array:
        """A mask of the parameters that rest on a bound."""
        return self._exported(self._statistics.on_bound)

    @cached_property
    def success(self) -> Any:
        return self._per_fit(self.result.success)

    @property
    def status(self) -> Any:
        return np.reshape(np.asarray(self.result.status), self._data.leading)[()]

    @property
    def nfev(self) -> Any:
        return self._per_fit(self.result.nfev)

    @property
    def fun(self) -> Any:
        """What was minimised: χ², the sum of the squared residuals over sigma, or a robust loss's sum."""
        return self._per_fit(self.result.fun)

    @property
    def dof(self) -> Any:
        """The degrees of freedom: the points that are not missing, less the parameters that are not fixed."""
        return self._per_fit(self._statistics.dof)

    @property
    def residuals(self) -> Array:
        """`ydata` less the fitted curve, with NaN for a point that was left out."""
        return self._exported(self._observed() - self._fitted())

    @cached_property
    def message(self) -> str:
        """Why the solver stopped, and which parameters have no standard error."""
        return "; ".join(
            [report.outcome(self.result, self._data, self._statistics, self.names), *self._doubts]
        )

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and the upper ends of each parameter's confidence interval."""
        lower, upper = self._statistics.interval(level)
        return self._exported(lower), self._exported(upper)

    def predict(self, x: Any = None) -> Array:
        """Return the curve at x, or at the data's x. In a batch, x is shared or has the leading shape."""
        with current_device(self._data.like):
            return self._exported(self._fitted() if x is None else self._curve(self._data.inputs_for(x)))

    def band(self, x: Any = None, level: float = 0.95) -> tuple[Array, Array]:
        """Return the lower and the upper edge of the fitted curve's confidence band at each x.

        It is infinite if a parameter is undetermined. A parameter on a bound counts as constant.
        """
        statistics, leading = self._statistics, self._data.leading
        quantile = statistics.quantile(level)[..., None]
        limits = self._parameters.shaped(leading)
        spread, is_known = statistics.spread()
        with current_device(self._data.like):
            inputs = self._data.inputs_for(x)
            curve = self._fitted() if x is None else self._curve(inputs)

            def flat_curve(p: Floats) -> Floats:
                return np.broadcast_to(self._curve(inputs, p), curve.shape).reshape(*leading, -1)

            with np.errstate(all="ignore"):
                error = curve_error(flat_curve, statistics.x, spread, limits.lower, limits.upper)
        unknown = np.where(statistics.success, math.inf, math.nan)[..., None]
        half = np.where(is_known[..., None], quantile * error, unknown).reshape(curve.shape)
        return self._exported(curve - half), self._exported(curve + half)

    def select(self, index: Any) -> "CurveFit":
        """Return one fit of a batch, to print or to plot. `index` has an integer for each leading axis."""
        leading = self._data.leading
        rows = np.arange(math.prod(leading)).reshape(leading)[index] if leading else None
        if rows is None or rows.ndim:
            raise IndexError(
                f"index must pick one fit of a batch, got {index!r} for the leading shape {leading}"
            )
        row = int(rows)

        def cut(values: Any) -> Any:
            return values[row : row + 1, ...] if hasattr(values, "shape") else values

        uncertainty = Uncertainty(*map(cut, vars(self.result.uncertainty).values()))
        arrays = {name: cut(values) for name, values in vars(self.result).items() if name != "covariance"}
        result = replace(self.result, **{**arrays, "uncertainty": uncertainty})
        data, parameters = self._data.of_problem(row), self._parameters.of_problem(row)
        return CurveFit(self._model, data, parameters, result, self._is_absolute)

    def _plotted(self) -> PlottedData | None:
        """Return the points for `agd.plot.fit`, or None for a batch."""
        return None if self._data.leading else self._data.plotted()

    def _estimates(self) -> dict[str, str]:
        """Return each parameter's value and error in words, for `agd.plot.fit`."""
        return {name: report.estimate(self._statistics, index) for index, name in enumerate(self.names)}

    def __iter__(self) -> Iterator[Array]:
        return iter(self._unpacked())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | slice):
            raise TypeError(f"a fit is indexed as (popt, pcov), got {index!r}; use params or select")
        return self._unpacked()[index]

    def __str__(self) -> str:
        if self._data.leading:
            return report.of_batch(self._statistics, self.names, self._data, self.message)
        return report.of_one(
            self._statistics, self.names, self._data, self.result.loss, self.fun, self.message
        )

    def __repr__(self) -> str:
        return str(self)

    def __copy__(self) -> "CurveFit":
        return CurveFit(self._model, self._data, self._parameters, self.result, self._is_absolute)

    def __deepcopy__(self, memo: dict[int, Any]) -> "CurveFit":
        """A pickle's state would lose a lambda."""
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values, so that a pickle holds no path of an internal class."""
        model = self._model if self._model.is_picklable() else replace(self._model, function=None)
        data = {**vars(self._data), "x": tuple(self._data.x)}
        rest = {
            "parameters": tuple(self._parameters),
            "result": self.result,
            "is_absolute": self._is_absolute,
        }
        return {"model": vars(model), "data": data, **rest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        data = CurveData(**{**state["data"], "x": CurveInputs(*state["data"]["x"])})
        model, parameters = CurveModel(**state["model"]), Parameters(*state["parameters"])
        CurveFit.__init__(self, model, data, parameters, state["result"], state["is_absolute"])

    @cached_property
    def _statistics(self) -> Statistics:
        with current_device(self._data.like):
            return statistics_of(self.result, self._data, self._parameters, self._is_absolute)

    @cached_property
    def _host_x(self) -> Floats:
        return to_host(self.result.x).reshape(*self._data.leading, -1)

    @cached_property
    def _doubts(self) -> list[str]:
        return report.doubts(self._statistics, self.names)

    def _unpacked(self) -> tuple[Array, Array]:
        """Return `popt, pcov`. Code that unpacks reads no message, so what is wrong must show otherwise."""
        if not self._data.leading and not self.success:
            raise RuntimeError(f"Optimal parameters not found: {self.message}")
        if not self._data.leading and self._doubts:
            from scipy.optimize import OptimizeWarning

            warnings.warn("; ".join(self._doubts), OptimizeWarning, stacklevel=3)
        popt = np.where(self._statistics.success[..., None], self._host_x, math.nan)
        # Copies, since such code often scales pcov in place.
        return self._exported(popt), self._exported(self._statistics.covariance)

    def _curve(self, inputs: CurveInputs, p: Floats | None = None) -> Floats:
        """Return f on the host, with a constant spread over the points of an x of one variable."""
        data, p = self._data, self._host_x if p is None else p
        p = uploaded(p.reshape(-1, p.shape[-1]) if data.is_batch else p, data.like)
        with np.errstate(all="ignore"):
            values = np.array(host_numbers("f's result", self._model(inputs.values, p)), self._host_x.dtype)
        x = inputs.as_numbers()
        points = tuple(x.shape[-1:]) if x is not None and (x.ndim == 1 or inputs.own) else ()
        if not data.is_batch:
            return values + np.zeros(points, values.dtype) if values.ndim == 0 else values
        values = values + np.zeros((p.shape[0], *(points or (1,))), values.dtype)
        return values.reshape(data.leading if x is not None and x.ndim == 0 else (*data.leading, -1))

    def _fitted(self) -> Floats:
        curve = self._curve(self._data.x)
        return curve + np.zeros(self._observed().shape, curve.dtype)

    def _observed(self) -> NDArray[Any]:
        y = to_host(self._data.y)
        return y.reshape(*self._data.leading, -1) if self._data.is_batch else y

    def _per_fit(self, values: Any) -> Any:
        """Return a Python number for one fit, and an array of the leading shape for a batch."""
        array = host_numbers("the result", values).reshape(self._data.leading)
        return self._exported(array) if self._data.leading else array.item()

    def _exported(self, array: Any, copy: bool = True) -> Array:
        with current_device(self._data.like):
            return uploaded(np.array(array, copy=copy), self._data.like)
