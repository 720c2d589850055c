"""The objective that tunes a Gaussian process: its negative log evidence, with a prior on its parameters.

The parameters are the kernel's, as `Kernel.of` takes them, the bend of the outputs, and the logarithms of the
two nuggets.
Each output's variance has its best value in closed form (Rasmussen and Williams 2006, chapter 5).
"""

import math
from typing import NamedTuple

import numpy as np
from array_api_compat import array_namespace

from agd.arrays import Array, from_host, to_host
from agd.arrays.matrices import inverse, log_determinant, whitener, with_diagonal
from agd.data.encoding.moments import Numbers
from agd.model.kriging.covariance import Covariance, Design
from agd.model.kriging.kernel import Kernel
from agd.model.kriging.process import Process
from agd.training.evidence.observations import Observations
from agd.training.evidence.targets import Latent, Targets


class Normal(NamedTuple):
    """A prior on one parameter of each input: they are `apart` about a level, which is `loose` about 0."""

    apart: float
    loose: float

    def covariance(self, count: int) -> Numbers:
        return self.apart**2 * np.eye(count) + self.loose**2


# Inputs are alike until the data says otherwise. Without that, a few noisy rows are overfitted. Rows with
# next to no noise can tell more, so for them the rates may be further apart.
RATES, QUIET_RATES = Normal(0.5, 1.0), Normal(1.5, 1.0)
BENDS, SHARES, OUTPUT_BEND = Normal(0.15, 0.0), Normal(1.5, 1.5), Normal(0.4, 0.0)
USUAL_LOG_NUGGET, NUGGETS = -8.0, Normal(10.0, 0.0)
# The gradient vanishes where a nugget is tiny, so a search starts from plenty of noise.
FIRST_LOG_NUGGET = -2.0
# That of a constant output, whose logarithm must be finite.
LEAST_VARIANCE = 1e-30
# The step of the differences that give the targets' derivative in their bend.
BEND_STEP = 1e-4
REFINEMENTS = 3
# What an equation typically adds to the curvature of f in a rate, a bend, a share, the outputs' bend and a
# nugget. These span three orders of magnitude, and a search that knows so takes a third of the iterations.
CURVATURES = (0.15, 0.4, 0.007, 2.0, 0.015)


class Conditioned(NamedTuple):
    """A process at some parameters: K, its whitener, the targets y, K⁻¹y, their variances, and f."""

    covariance: Covariance
    W: Array
    latent: Latent
    solution: Array
    variances: Array
    value: float


class Likelihood:
    """f for outputs that share a kernel, on the first `rows` of the observations."""

    def __init__(
        self, profile: str, observations: Observations, rows: int, like: Array, is_quiet: bool = False
    ) -> None:
        self.profile, self.like, self.xp = profile, like, array_namespace(like)
        self.targets, self.is_quiet = Targets(observations, rows), is_quiet
        X, _, _, weights = observations.first(rows)
        self.design = Design(from_host(X, like), weights, self.targets.equations)
        self.rows, inputs = X.shape
        self.varies = from_host(self.targets.varies, like)
        self.varying_outputs = int(self.targets.varies.sum())
        counts = [inputs, inputs, inputs, 1, 2]
        self.size = sum(counts)
        # A typical pair of rows is then well correlated, however many inputs there are.
        self.usual = np.repeat([-math.log(4 * inputs) / 2, 0, 0, 0, USUAL_LOG_NUGGET], counts)
        normals = QUIET_RATES if is_quiet else RATES, BENDS, SHARES, OUTPUT_BEND, NUGGETS
        prior = np.zeros((self.size, self.size))
        for normal, count, end in zip(normals, counts, np.cumsum(counts), strict=True):
            prior[end - count : end, end - count : end] = normal.covariance(count)
        precision = np.linalg.inv(prior)
        self.precision = from_host(precision, like)
        curvatures = np.diag(precision) + len(self.targets.equations) * np.repeat(CURVATURES, counts)
        self.scales = from_host(np.sqrt(curvatures.min() / curvatures), like)

    def start(self) -> Array:
        return from_host(np.append(self.usual[:-2], [FIRST_LOG_NUGGET] * 2), self.like)

    def value(self, parameters: Array) -> float:
        try:
            return self.conditioned(parameters).value
        except np.linalg.LinAlgError:
            return math.inf

    def value_and_grad(self, parameters: Array) -> tuple[float, Array]:
        xp = self.xp
        try:
            covariance, W, _, solution, variances, value = self.conditioned(parameters)
        except np.linalg.LinAlgError:
            return math.inf, xp.zeros_like(parameters)
        scaled = solution / xp.sqrt(variances)
        in_kernel, in_nuggets = _in_parameters(
            covariance, (self.varying_outputs * inverse(W) - scaled @ scaled.T) / 2
        )
        above, below = (self.targets.latent(float(parameters[-3]) + step) for step in (BEND_STEP, -BEND_STEP))
        rise = xp.sum(solution / variances * from_host(above.values - below.values, solution))
        in_bend = (rise - above.log_jacobian + below.log_jacobian) / (2 * BEND_STEP)
        gradient = xp.concat([in_kernel, xp.reshape(in_bend, (1,)), in_nuggets])
        return value, gradient + self.precision @ self._offsets(parameters)

    def conditioned(self, parameters: Array) -> Conditioned:
        xp, latent = self.xp, self.targets.latent(float(parameters[-3]))
        covariance = Covariance(
            Kernel.of(self.profile, parameters[:-3]), xp.exp(parameters[-2:]), self.design
        )
        W = whitener(covariance.matrix())
        whitened = W @ from_host(latent.values, W)
        variances = xp.mean(whitened * whitened, axis=0) + LEAST_VARIANCE
        offsets = self._offsets(parameters)
        twice = (
            len(latent.values) * (self.varies @ (1 + xp.log(variances))) + offsets @ self.precision @ offsets
        )
        value = float(twice) / 2 - self.varying_outputs * log_determinant(W) - latent.log_jacobian
        return Conditioned(covariance, W, latent, W.T @ whitened, variances, value)

    def noise_share(self, parameters: Array) -> float:
        """Return the variance of the noise in a value, as a share of the targets' own."""
        _, _, latent, _, variances, _ = self.conditioned(parameters)
        spreads = latent.values[: self.rows].var(axis=0) + LEAST_VARIANCE
        return math.exp(float(parameters[-2])) * float(np.mean(to_host(variances) / spreads))

    def process(self, parameters: Array) -> tuple[Process, float, Numbers]:
        """Return the process, its −log evidence, and its error at each row when that row is left out."""
        xp, design = self.xp, self.design
        covariance, W, (latent, _, link), solution, variances, value = self.conditioned(parameters)
        # A product with the inverse of so ill-conditioned a K leaves a smooth error, which refining removes.
        matrix, targets = covariance.matrix(), from_host(latent, W)
        for _ in range(REFINEMENTS):
            solution = solution + W.T @ (W @ (targets - matrix @ solution))
        kernel = Kernel(self.profile, *map(to_host, covariance.kernel[1:]))
        coefficients = to_host(design.scatter(solution.T * covariance.stretches)).transpose(1, 2, 0).copy()
        nuggets = to_host(xp.exp(parameters[-2:]))
        on_host = design._replace(X=to_host(design.X))
        # f is about log σ for each equation, so what has flattered f has also narrowed the error bars.
        optimism = self.optimism(parameters)
        variances = to_host(variances) * math.exp(2 * optimism / (len(latent) * max(self.varying_outputs, 1)))
        process = Process(kernel, nuggets, on_host, coefficients, variances, link, to_host(parameters))
        # A row's equations leave together, so each row has its block of K⁻¹ (Sundararajan and Keerthi 2001).
        columns = xp.permute_dims(design.scatter(W), (2, 1, 0))
        blocks = to_host(columns @ columns.mT)
        is_unknown = np.linalg.diagonal(blocks) == 0
        blocks = blocks + is_unknown[:, :, None] * np.eye(blocks.shape[1])
        residuals = np.linalg.solve(blocks, to_host(design.scatter(solution.T)).T)[:, 0, :]
        values = latent[: self.rows]
        errors = link.apply(values - residuals)[0] - link.apply(values)[0]
        return process, value + optimism, errors

    def optimism(self, parameters: Array) -> float:
        """Return how much tuning has flattered f: about the number of parameters that the rows determine.

        That is about their squared distance from the prior (MacKay 1992).
        """
        offsets = self._offsets(parameters)
        return float(offsets @ self.precision @ offsets)

    def _offsets(self, parameters: Array) -> Array:
        return parameters - from_host(self.usual, parameters)


def _in_parameters(covariance: Covariance, in_matrix: Array) -> tuple[Array, Array]:
    """Return the gradients in the kernel's parameters and in the nuggets', from the symmetric one in K."""
    xp, kernel, design = covariance.xp, covariance.kernel, covariance.design
    warped, X = covariance.warped, design.X
    diagonal = xp.linalg.diagonal(in_matrix)
    in_noise = diagonal * covariance.noise
    in_nuggets = xp.stack([xp.sum(in_noise[: X.shape[0]]), xp.sum(in_noise) - xp.sum(in_noise[: X.shape[0]])])
    if design.has_gradients:
        in_signal = with_diagonal(in_matrix, design.jitter * diagonal)
        in_deltas, in_shares, in_log_slopes = _through_gradients(covariance, in_signal)
        in_warped = xp.sum(in_deltas, axis=2) - xp.sum(in_deltas, axis=0).T
    else:
        in_warped, in_shares = _through_values(covariance, in_matrix)
        in_log_slopes = xp.zeros_like(X)
    line = warped.slopes * (X - warped.held)
    by_bend = (warped.held * warped.slopes - warped.values + line) / kernel.bends + warped.held * line
    in_rates = xp.sum(in_warped * warped.values + in_log_slopes, axis=0)
    in_bends = xp.sum(in_warped * by_bend + in_log_slopes * warped.held, axis=0)
    return xp.concat([in_rates, in_bends, in_shares * (1 - kernel.shares)]), in_nuggets


def _through_values(covariance: Covariance, in_signal: Array) -> tuple[Array, Array]:
    """Return the gradients in the warped rows, and in the shares' logits over 1 − share."""
    xp = covariance.xp
    # A strip may hold a pair in both orders. Only the lower counts, twice.
    in_logs = xp.tril(in_signal * covariance.signal, k=-1)
    in_rows, in_centres, in_shares = [], xp.zeros_like(covariance.warped.values.T), 0.0
    for span, pairs in covariance.strips():
        in_deltas, own = pairs.gradients(in_logs[span, : span.stop])
        in_shares = in_shares + own
        in_rows.append(xp.sum(in_deltas, axis=2))
        earlier = in_centres[:, : span.stop] + xp.sum(in_deltas, axis=0)
        in_centres = xp.concat([earlier, in_centres[:, span.stop :]], axis=1)
    return 2 * covariance.kernel.shares * (xp.concat(in_rows) - in_centres.T), 2 * in_shares


def _through_gradients(covariance: Covariance, in_signal: Array) -> tuple[Array, Array, Array]:
    """Return the gradients in each Δ, in the shares' logits over 1 − share, and in the warp's log slopes."""
    xp, design, pairs = covariance.xp, covariance.design, covariance.pairs
    sum_by_row = from_host(np.arange(len(design.weights))[:, None] == design.rows, in_signal)

    def by_input(by_equation: Array) -> Array:
        return design.scatter(sum_by_row @ by_equation * covariance.stretches)[:, 1:, :]

    in_log_signal = in_signal * covariance.signal
    in_logs = (sum_by_row @ in_log_signal @ sum_by_row.T)[:, None, :]
    in_factors = in_signal * covariance.correlations()
    in_first = -2 * by_input(in_factors * covariance.first_factors().T)
    in_second = -by_input(in_factors * covariance.same_input())
    first, second = pairs.first, pairs.second
    in_deltas = in_logs * first + in_first * second + in_second * pairs.third
    in_shares = in_logs + (in_first * first + in_second * (second - first * first) - in_logs) / pairs.factors
    in_log_slopes = 2 * design.scatter(xp.sum(in_log_signal, axis=1))[1:, :].T
    return in_deltas, xp.sum(in_shares, axis=(0, 2)), in_log_slopes
