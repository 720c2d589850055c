"""The functions of a batch, as its methods see them. x is (k, n), and `rows` says whose points these are."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from agd.arrays import Array
from agd.arrays.chunks import take_rows
from agd.optimize.batch.jax_calls import JaxCalls
from agd.optimize.batch.layout import Layout, Rows
from agd.optimize.objectives.function import checked_pair, own_copy


class UserFunction:
    """The user's function and `jac`, called on some problems with their rows of `args`."""

    def __init__(self, fun: Callable, jac: Callable | bool | None, args: tuple, layout: Layout) -> None:
        self.fun = fun
        self.jac = jac
        self.layout = layout
        self.given_args = self.args = args
        self.invoke: Callable = operator.call
        if layout.is_jax:
            self.invoke = calls = JaxCalls(layout.space, args, list(map(is_cut, args)))
            self.args = calls.host_args
        # Autodiff's stand-in for the function, which returns the derivatives too.
        self.tape: Callable | None = None
        # Rows count from this problem, the first of the present block.
        self.offset = 0

    @property
    def has_derivatives(self) -> bool:
        return bool(self.jac or self.tape)

    def arguments(self, rows: Rows) -> list[Any]:
        return cut(self.args, self.offset + rows)

    def call(self, x: Array, args: list[Any]) -> Any:
        """Return the function's value. It may overwrite x."""
        returned = self.invoke(self.fun, x, *args)
        return checked_pair(returned, "(value, derivatives)")[0] if self.jac is True else returned

    def call_with_derivatives(self, x: Array, args: list[Any]) -> tuple[Any, Any]:
        if callable(self.jac):
            return self.invoke(self.fun, self.copy(x), *args), self.invoke(self.jac, x, *args)
        return checked_pair(self.invoke(self.tape or self.fun, x, *args), "(value, derivatives)")

    def alone(self, row: int) -> tuple[Callable, Callable | bool]:
        """Return the function and `jac` of one problem, as the ordinary solver takes them."""
        args = self.arguments(np.array([row]))
        fun = of_one(partial(self.invoke, self.tape or self.fun), args)
        if callable(self.jac):
            return fun, of_one(partial(self.invoke, self.jac), args)
        return fun, self.has_derivatives

    def copy(self, x: Array) -> Array:
        return self.layout.xp.asarray(x, copy=True)


def cut(args: tuple, rows: Rows) -> list[Any]:
    """Return the arguments of some problems."""
    first, last = int(rows[0]), int(rows[-1])
    if last - first + 1 == len(rows):
        return [arg[first : last + 1, ...] if is_cut(arg) else arg for arg in args]
    return [take_rows(arg, rows) if is_cut(arg) else arg for arg in args]


def of_one(function: Callable, args: list[Any]) -> Callable[[Array], Any]:
    """Return a batch's function as that of the one problem which has these arguments."""

    def call(x: Array) -> Any:
        returned = function(x[None, :], *args)
        return tuple(map(_first_row, returned)) if isinstance(returned, tuple) else _first_row(returned)

    return call


def _first_row(returned: Any) -> Any:
    shape = tuple(np.shape(returned))
    if shape[:1] != (1,):
        raise ValueError(
            f"with batch=True the function must return a row for each row of x, got {shape} for 1"
        )
    return returned[0, ...] if hasattr(returned, "shape") else returned[0]


def is_cut(arg: Any) -> bool:
    """Return whether an argument has a row for each problem. Anything else is passed as it is."""
    return len(getattr(arg, "shape", ())) > 0


class BatchFunction(UserFunction):
    """The function of `minimize`: its values are (k,), and its gradients (k, n)."""

    # Differences call the function many times on the same rows, whose arguments are gathered once.
    gathered: tuple[Rows, list[Any]] | None = None

    def arguments(self, rows: Rows) -> list[Any]:
        if self.gathered is None or self.gathered[0] is not rows:
            self.gathered = rows, super().arguments(rows)
        return self.gathered[1]

    def values(self, x: Array, rows: Rows) -> Array:
        return self._values(self.call(self.copy(x), self.arguments(rows)), len(rows))

    def values_and_gradients(self, x: Array, rows: Rows) -> tuple[Array, Array]:
        values, gradients = self.call_with_derivatives(self.copy(x), self.arguments(rows))
        gradients = own_copy("the gradients", gradients, self.layout.space)
        if tuple(gradients.shape) != tuple(x.shape):
            raise ValueError(f"the gradients have shape {tuple(gradients.shape)} but x has {tuple(x.shape)}")
        return self._values(values, len(rows)), gradients

    def _values(self, returned: Any, count: int) -> Array:
        if isinstance(returned, tuple):
            raise TypeError(
                "fun must return an array, got a tuple; pass jac=True if it is (values, gradients)"
            )
        values = own_copy("fun's values", returned, self.layout.space)
        if tuple(values.shape) != (count,):
            raise ValueError(
                f"with batch=True fun must return a value for each row of x, shape ({count},), "
                f"got shape {tuple(values.shape)}"
            )
        return values
