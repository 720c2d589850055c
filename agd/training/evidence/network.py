"""A network's evidence, as a function of its weights, of their priors and of the noise.

Each input's weights share a prior variance, and so do each layer's biases and each later layer's weights.
Each output, and each derivative of one, has its own noise. A solve's vector holds the weights and then the
logarithms of those variances.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import Array, from_host, to_host
from agd.data.encoding.moments import Numbers
from agd.model.error_bars.linearised import Linearised, Ridge
from agd.nn.array_backend import ForwardPass, PassWithGradients
from agd.nn.network import Network
from agd.training.evidence.observations import Observations

# All in standard units. The first layer starts nearly linear.
FIRST_LAYER_GAIN, LAST_LAYER_GAIN = 0.25, 4.0
PRIOR_RANGE, LEAST_NOISE = (1e-9, 1e4), 1e-14
# In one update a prior and a noise change by at most these factors, so that the weights can follow.
PRIOR_CHANGE, NOISE_CHANGE = 2.0, 3.0
# Each input's prior is drawn to the typical one, as if that many of its weights had shown it.
# A linear model has one weight to judge an input by, and needs more.
POOLING, LINEAR_POOLING = 0.5, 8.0


class Variances(NamedTuple):
    """The prior variance of each group of weights, and the variance of each term's noise, on the host."""

    priors: Numbers
    noises: Numbers


class Linearisation(NamedTuple):
    """The problem at some weights, in `Ridge`'s units. `energy` is twice the negative log posterior."""

    ridge: Ridge
    residuals: Array
    weights: Array
    deviations: Array
    precisions: Array
    energy: float


class NetworkEvidence:
    """One network on the observations, which it holds beside `like`."""

    def __init__(self, net: Network, observations: Observations, like: Array) -> None:
        self.net, self.observations, self.xp = net, observations, array_namespace(like)
        X, y, gradients, _ = observations
        self.rows, self.size = observations.rows, net.size
        self.X, self.y = from_host(X, like), from_host(y, like)
        self.gradients = None if gradients is None else from_host(gradients, like)
        terms = y if gradients is None else np.hstack([y, gradients.reshape(self.rows, -1)])
        self.counts = (~np.isnan(terms)).sum(axis=0)
        varies = observations.varies
        varies = varies if gradients is None else np.append(varies, varies.repeat(X.shape[1]))
        # A constant output keeps plenty of noise, or the other outputs would give way to it.
        self.least_noises = np.where(varies, LEAST_NOISE, 1.0)
        self.groups, self.usual_priors = _groups(net)

    def cold_start(self, seed: int, noise: float, in_values: Numbers | float = 0.0) -> Array:
        """Return a solve's first vector, with weights drawn from the prior and outputs near 0.

        Each term has this `noise`, or each output's values that `in_values`, if that is more.
        """
        theta = np.random.default_rng(seed).normal(size=self.size) * np.sqrt(self.usual_priors[self.groups])
        theta[-self.net._shapes[-1].size :] *= 0.1
        noises, outputs = np.maximum(noise, self.least_noises), self.net.outputs
        noises[:outputs] = np.maximum(noises[:outputs], in_values)
        return self.packed(from_host(theta, self.X), Variances(self.usual_priors, noises))

    def warm_start(self, theta: Numbers) -> Array:
        """Return a solve's first vector, with these weights and the variances that they suggest."""
        squares = np.bincount(self.groups, theta * theta) / np.bincount(self.groups)
        weights = from_host(theta, self.X)
        noises = np.square(to_host(self.residuals(weights))).mean(axis=0)
        # New rows may show an effect of an input that the earlier fit had switched off.
        priors = np.maximum(squares, self.usual_priors / 100)
        return self.packed(weights, Variances(priors, np.maximum(noises, self.least_noises)))

    def packed(self, theta: Array, variances: Variances) -> Array:
        return self.xp.concat([theta, from_host(np.log(np.concatenate(variances)), theta)])

    def unpacked(self, vector: Array) -> tuple[Array, Variances]:
        priors, noises = np.split(np.exp(to_host(vector[self.size :])), [len(self.usual_priors)])
        return vector[: self.size], Variances(priors, noises)

    def residuals(self, theta: Array) -> Array:
        """Return the (rows, terms) residuals."""
        return self._forward(theta)[1]

    def linearised(self, theta: Array, variances: Variances) -> Linearisation:
        forward, residuals = self._forward(theta)
        deviations = from_host(np.sqrt(variances.priors)[self.groups], theta)
        precisions = from_host(np.sqrt(self.observations.weights[:, None] / variances.noises), theta)
        residuals, weights = self.xp.reshape(residuals * precisions, (-1,)), theta / deviations
        energy = float(residuals @ residuals + weights @ weights)
        ridge = Ridge(forward.jacobian(), precisions, deviations)
        return Linearisation(ridge, residuals, weights, deviations, precisions, energy)

    def negative_log_evidence(self, at: Linearisation, variances: Variances) -> float:
        """Return Laplace's approximation, without the terms that are the same for every model."""
        return (at.energy + self.counts @ np.log(variances.noises)) / 2 - at.ridge.log_occam_factor()

    def reestimated(self, at: Linearisation, variances: Variances) -> Variances:
        """Return the variances moved towards MacKay's: each sum of squares over its degrees of freedom."""
        (priors, noises), inputs = variances, self.net.inputs
        determined, leverages = map(to_host, at.ridge.determined())
        squares = priors * np.bincount(self.groups, to_host(at.weights) ** 2)
        freedom: Any = np.bincount(self.groups, determined)
        pooling = LINEAR_POOLING if len(self.net.layers) == 1 else POOLING
        squares[:inputs] += pooling * _geometric_mean(priors[:inputs])
        freedom[:inputs] += pooling
        wanted = squares / np.maximum(freedom, 1e-9)
        # One bias for each output says nothing of their spread.
        wanted[-1] = priors[-1]
        priors = np.clip(np.clip(wanted, priors / PRIOR_CHANGE, priors * PRIOR_CHANGE), *PRIOR_RANGE)
        squares = noises * np.square(to_host(at.residuals)).reshape(self.rows, -1).sum(axis=0)
        wanted = squares / np.maximum(self.counts - leverages.reshape(self.rows, -1).sum(axis=0), 1e-3)
        noises = np.clip(wanted, noises / NOISE_CHANGE, noises * NOISE_CHANGE)
        return Variances(priors, np.maximum(noises, self.least_noises))

    def posterior(self, vector: Array) -> tuple[Linearised, float, Numbers]:
        """Return the posterior, its −log evidence, and its error at each row when that row is left out."""
        theta, variances = self.unpacked(vector)
        at = self.linearised(theta, variances)
        errors = to_host(at.ridge.left_out(at.residuals, at.weights) / at.precisions)[:, : self.net.outputs]
        X, _, gradients, weights = self.observations
        unknown = None if gradients is None else np.isnan(gradients)
        priors, noises = variances.priors[self.groups], variances.noises
        posterior = Linearised(self.net, to_host(theta).copy(), priors, noises, X, weights, unknown)
        return posterior, self.negative_log_evidence(at, variances), errors

    def _forward(self, theta: Array) -> tuple[ForwardPass, Array]:
        if self.gradients is None:
            forward = ForwardPass(self.net._shapes, theta, self.X)
            return forward, forward.z - self.y
        both = PassWithGradients(self.net._shapes, theta, self.X, self.y, self.gradients, 1.0)
        return both, both.z - both.targets


def equivalent_C(posterior: Linearised) -> float:
    """Return the geometric mean of the `C` that would give each input's weights their penalty."""
    net = posterior.net
    priors = net.unpack(posterior.priors)[0][0]
    return len(posterior.X) * _geometric_mean(priors) / (2 * _geometric_mean(posterior.noises[: net.outputs]))


def _groups(net: Network) -> tuple[Array, Numbers]:
    """Return the group of each weight, and each group's first prior variance."""
    sizes: list[int] = []
    priors: list[float] = []
    for number, layer in enumerate(net._shapes):
        inputs, units = layer.inputs, layer.outputs
        gain = LAST_LAYER_GAIN if layer is net._shapes[-1] else 1.0
        sizes += [inputs * units, units] if number else [units] * (inputs + 1)
        priors += [gain / inputs, gain] if number else [FIRST_LAYER_GAIN / inputs] * inputs + [gain]
    return np.repeat(np.arange(len(sizes)), sizes), np.array(priors)


def _geometric_mean(values: Numbers) -> float:
    return math.exp(np.log(values).mean())
