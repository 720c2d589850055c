"""Each activation on the array API, as z → (value, slope)."""

from collections.abc import Callable

from agd.arrays import Array, Namespace


def identity(xp: Namespace, z: Array) -> tuple[Array, Array]:
    return z, xp.ones_like(z)


def relu(xp: Namespace, z: Array) -> tuple[Array, Array]:
    return xp.maximum(z, xp.zeros_like(z[:1, :1])), xp.astype(z > 0, z.dtype)


def tanh(xp: Namespace, z: Array) -> tuple[Array, Array]:
    value = xp.tanh(z)
    return value, 1 - value * value


def logistic(xp: Namespace, z: Array) -> tuple[Array, Array]:
    small = xp.exp(-xp.abs(z))  # cannot overflow
    upper = 1 / (1 + small)
    lower = small * upper
    return xp.where(z < 0, lower, upper), lower * upper


def silu(xp: Namespace, z: Array) -> tuple[Array, Array]:
    gate, slope = logistic(xp, z)
    return z * gate, gate + z * slope


BY_NAME: dict[str, Callable[[Namespace, Array], tuple[Array, Array]]] = {
    activation.__name__: activation for activation in (identity, relu, tanh, logistic, silu)
}
