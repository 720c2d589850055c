"""The likelihoods, posteriors and errors at rows left out, against their definitions."""

import numpy as np
import pytest

import agd
from agd.arrays.matrices import inverse, log_determinant, whitener
from agd.model.error_bars.linearised import Ridge
from agd.model.kriging import covariance
from agd.model.kriging.kernel import PROFILES
from agd.training.evidence.likelihood import Likelihood
from agd.training.evidence.network import NetworkEvidence
from agd.training.evidence.observations import Observations

random = np.random.default_rng(0)
# Some rows lie beyond the reach of the warp.
X, Y = 2 * random.normal(size=(12, 3)), random.normal(size=(12, 2))
G = np.where(random.random((12, 2, 3)) < 0.2, np.nan, random.normal(size=(12, 2, 3)))
WEIGHTS = random.uniform(0.5, 2, 12)
NEW = 2 * random.normal(size=(5, 3))


@pytest.fixture(params=[(name, G) for name in PROFILES] + [(name, None) for name in PROFILES])
def tuned(request):
    profile, gradients = request.param
    likelihood = Likelihood(profile, Observations(X, Y, gradients, WEIGHTS), len(X), X)
    return likelihood, likelihood.start() + 0.3 * np.random.default_rng(1).normal(size=likelihood.size)


def differences(function, at):
    steps = 1e-6 * np.eye(at.shape[-1])
    return np.stack([(function(at + step) - function(at - step)) / 2e-6 for step in steps], axis=-1)


def test_the_whitener_inverts_a_matrix():
    root = np.random.default_rng(0).normal(size=(230, 280))
    matrix = root @ root.T
    W = whitener(matrix)
    np.testing.assert_allclose(W @ matrix @ W.T, np.eye(230), atol=1e-11)
    np.testing.assert_allclose(inverse(W) @ matrix, np.eye(230), atol=1e-11)
    assert -log_determinant(W) == pytest.approx(np.linalg.slogdet(matrix)[1] / 2)


def test_the_gradient_of_the_likelihood(tuned):
    likelihood, parameters = tuned
    value, gradient = likelihood.value_and_grad(parameters)
    assert value == likelihood.value(parameters)
    np.testing.assert_allclose(gradient, differences(likelihood.value, parameters), atol=1e-5)


@pytest.mark.parametrize("profile", PROFILES)
def test_the_likelihood_does_not_depend_on_its_strips(profile, backend, monkeypatch):
    def evaluated(asarray):
        likelihood = Likelihood(profile, Observations(X, Y, None, WEIGHTS), len(X), asarray(X))
        return likelihood.value_and_grad(likelihood.start() + 0.2)

    value, gradient = evaluated(np.asarray)
    monkeypatch.setattr(covariance, "STRIP_FACTORS", 40)
    monkeypatch.setattr(covariance, "DEVICE_STRIP_FACTORS", 40)
    in_strips = evaluated(backend.asarray)
    assert in_strips[0] == pytest.approx(value)
    np.testing.assert_allclose(backend.numpy(in_strips[1]), gradient)


def test_the_gradient_of_a_process(tuned):
    likelihood, parameters = tuned
    process, _, _ = likelihood.process(parameters)
    np.testing.assert_allclose(process.gradient(NEW), differences(process.values, NEW), atol=1e-6)


@pytest.mark.parametrize("profile", PROFILES)
def test_a_process_without_noise_interpolates_values_and_slopes(profile):
    likelihood = Likelihood(profile, Observations(X, Y, G, WEIGHTS), len(X), X)
    parameters = likelihood.start() + 0.2
    parameters[:3], parameters[-2:] = 1, -40
    process, _, _ = likelihood.process(parameters)
    is_known = np.broadcast_to(~np.isnan(G).any(axis=1, keepdims=True), G.shape)
    np.testing.assert_allclose(process.values(X), Y, atol=1e-6)
    np.testing.assert_allclose(process.gradient(X)[is_known], G[is_known], atol=1e-6)
    assert process.variance(X).max() < 1e-6 * process.variance(NEW).min()


def test_a_nearly_singular_process_is_as_close_as_its_variance_says():
    rows, new = np.random.default_rng(0).uniform(-1.7, 1.7, size=(2, 300, 2))
    y, truth = (np.cos(3 * each[:, :1]) + each[:, 1:] ** 2 for each in (rows, new))
    likelihood = Likelihood("rational", Observations(rows, y, None, np.ones(300)), 300, rows)
    process, _, _ = likelihood.process(np.array([-0.3, -1.3, 0, 0, 11, 11, 0, -40, -2]))
    assert np.mean(np.abs(process.values(new) - truth) < 2 * np.sqrt(process.variance(new))) > 0.85


@pytest.mark.parametrize("gradients", [None, G])
def test_a_process_knows_its_error_at_a_row_that_is_left_out(gradients):
    # The last row has the mean of the others, so that the level is the same without it.
    y = np.vstack([Y[:-1], Y[:-1].mean(axis=0)])
    whole, rest = (Likelihood("matern", Observations(X, y, gradients, WEIGHTS), n, X) for n in (12, 11))
    errors = whole.process(whole.start())[2]
    np.testing.assert_allclose(errors[-1:], rest.process(whole.start())[0].values(X[-1:]) - y[-1:], rtol=1e-4)


@pytest.mark.parametrize("size", [5, 40], ids=["primal", "dual"])
def test_both_forms_of_the_ridge_agree_with_the_normal_equations(size):
    random = np.random.default_rng(0)
    jacobian, residuals, weights = (random.normal(size=shape) for shape in ((8, 2, size), 16, size))
    ridge, A = Ridge(jacobian, np.ones((8, 2)), np.ones(size)), jacobian.reshape(16, size)
    covariance = np.linalg.inv(A.T @ A + np.eye(size))

    damped = -np.linalg.solve(A.T @ A + 3 * np.eye(size), residuals @ A + weights)
    np.testing.assert_allclose(ridge.step(residuals, weights, 2.0), damped)
    assert ridge.log_occam_factor() == pytest.approx(np.linalg.slogdet(covariance)[1] / 2)
    determined, leverages = ridge.determined()
    np.testing.assert_allclose(determined, 1 - np.diag(covariance))
    np.testing.assert_allclose(leverages, np.diag(A @ covariance @ A.T))
    np.testing.assert_allclose(ridge.variance(np.eye(size)), np.diag(covariance))
    step = -np.linalg.solve(A[2:].T @ A[2:] + np.eye(size), residuals[2:] @ A[2:] + weights)
    np.testing.assert_allclose(ridge.left_out(residuals, weights)[0], residuals[:2] + A[:2] @ step)


def test_the_evidence_of_a_linear_model_is_the_density_of_its_targets():
    evidence = NetworkEvidence(agd.mlp([3, 1]), Observations(X, Y[:, :1], None, np.ones(12)), X)
    _, variances = evidence.unpacked(evidence.cold_start(0, noise=0.5))
    rows = np.column_stack([X, np.ones(12)])
    covariance = rows * variances.priors @ rows.T + 0.5 * np.eye(12)
    solution = np.linalg.solve(covariance, Y[:, 0])
    at = evidence.linearised(variances.priors * (solution @ rows), variances)
    expected = (Y[:, 0] @ solution + np.linalg.slogdet(covariance)[1]) / 2
    assert evidence.negative_log_evidence(at, variances) == pytest.approx(expected)
