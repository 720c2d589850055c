"""The correlation of two rows, as a product with a factor for each input.

    R(x, x′) = Π F(Δ),   F(Δ) = 1 − share + share · profile(Δ),   Δ = warp(x) − warp(x′)

A small share lets an input act additively, as in the ANOVA kernels of Stitson et al. (1999).
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from array_api_compat import array_namespace

from agd.arrays import Array, Namespace
from agd.model.kriging.warp import LEAST_BEND, Warped, warp


def rational(xp: Namespace, delta: Array) -> Iterator[Array]:
    """Yield the rational quadratic (1 + Δ²/8)⁻⁴, and then its derivatives."""
    base = 8 / (8 + xp.square(delta))
    power = xp.square(xp.square(base))
    yield power
    power = power * base
    yield -delta * power
    stretch = delta * delta * base
    yield power * (1.25 * stretch - 1)
    yield 1.875 * delta * power * base * (2 - stretch)


def matern(xp: Namespace, delta: Array) -> Iterator[Array]:
    """Yield Matérn's (1 + |Δ|)·exp(−|Δ|), of order 3/2, and then its derivatives."""
    distance = xp.abs(delta)
    decay = xp.exp(-distance)
    yield (1 + distance) * decay
    yield -delta * decay
    yield (distance - 1) * decay
    yield xp.sign(delta) * (2 - distance) * decay


PROFILES: dict[str, Callable[[Namespace, Array], Iterator[Array]]] = {"rational": rational, "matern": matern}


class Kernel(NamedTuple):
    """The name of a profile, and a rate, a bend and a share for each input."""

    profile: str
    rates: Array
    bends: Array
    shares: Array

    @classmethod
    def of(cls, profile: str, parameters: Array) -> "Kernel":
        """Return the kernel for a flat vector of the rates' logarithms, the bends and the shares' logits."""
        xp = array_namespace(parameters)
        logarithms, bends, logits = xp.unstack(xp.reshape(parameters, (3, -1)))
        bends = xp.where(xp.abs(bends) < LEAST_BEND, xp.full_like(bends, LEAST_BEND), bends)
        # A share short of 1 keeps each factor above 0.
        shares = (1 - math.ulp(1.0)) / (1 + xp.exp(-logits))
        return cls(profile, xp.exp(logarithms), bends, shares)

    def warp(self, X: Array) -> Warped:
        return warp(X, self.rates, self.bends)


class Pairs:
    """The kernel between warped rows and warped centres, the latter as `by_input` gives them.

    `correlation` is (rows, centres). `factors` holds F, and `first`, `second` and `third` the derivatives
    of log F in Δ, each as (rows, inputs, centres).
    """

    def __init__(self, kernel: Kernel, rows: Array, centres: Array) -> None:
        self.xp = array_namespace(rows)
        self._shares = kernel.shares[:, None]
        self._profile = PROFILES[kernel.profile](self.xp, rows[:, :, None] - centres)
        self._derivatives: list[Array] = []
        self.factors = self._shares * next(self._profile)
        self.factors += 1 - self._shares

    @cached_property
    def correlation(self) -> Array:
        return self.xp.prod(self.factors, axis=1)

    @cached_property
    def first(self) -> Array:
        return self._over_factors(1)

    @cached_property
    def second(self) -> Array:
        return self._over_factors(2) - self.first * self.first

    @cached_property
    def third(self) -> Array:
        return self._over_factors(3) - self.first * (3 * self.second + self.first * self.first)

    def with_centres(self, has_gradients: bool) -> Array:
        """Return the rows' covariance with the centres' values and slopes, as (rows, terms, centres)."""
        values = self.correlation[:, None, :]
        return self.xp.concat([values, -values * self.first], axis=1) if has_gradients else values

    def gradients(self, in_logs: Array) -> tuple[Array, Array]:
        """Return the gradients in each Δ and in the shares' logits, from the one in log `correlation`.

        To save passes, the first is divided by its input's share, and the second by 1 − share.
        """
        in_factors = in_logs[:, None, :] / self.factors
        in_shares = self.xp.sum(in_logs) - self.xp.sum(in_factors, axis=(0, 2))
        in_factors *= self._derivative(1)
        return in_factors, in_shares

    def _derivative(self, order: int) -> Array:
        """Return the profile's derivative of this order, from 1."""
        while len(self._derivatives) < order:
            self._derivatives.append(next(self._profile))
        return self._derivatives[order - 1]

    def _over_factors(self, order: int) -> Array:
        return self._shares * self._derivative(order) / self.factors


def by_input(centres: Array) -> Array:
    """Return the centres as a contiguous (inputs, centres), so that the pairs' long axis is contiguous."""
    xp = array_namespace(centres)
    return xp.reshape(xp.reshape(centres.T, (-1,)), centres.T.shape)
