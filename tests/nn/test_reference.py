"""The array-API objective, which every backend is compared with, against two outside oracles."""

import numpy as np
import pytest

from agd.nn import array_backend
from tests.nn.cases import LARGE_IMAGES, SMALL, SMALL_IMAGES, assert_close
from tests.nn.pytorch import in_pytorch

CASES = SMALL | SMALL_IMAGES
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@every_case
def test_gradient_matches_central_differences(case):
    f, h = case.reference(), 1e-6
    differences = [(f.value(case.theta + e) - f.value(case.theta - e)) / (2 * h) for e in h * np.eye(f.size)]
    np.testing.assert_allclose(f.value_and_grad(case.theta)[1], differences, atol=1e-7)


@pytest.mark.parametrize("case", (CASES | LARGE_IMAGES).values(), ids=CASES | LARGE_IMAGES)
def test_value_and_gradient_match_pytorch(case):
    torch, forward, mean_loss = in_pytorch(case)
    theta = torch.tensor(case.theta, requires_grad=True)
    expected = theta @ theta / (2 * case.C) + mean_loss(forward(theta))
    expected.backward()
    value, gradient = case.reference().value_and_grad(case.theta)
    assert_close(value, expected.item())
    assert_close(gradient, theta.grad.numpy())


@every_case
def test_gauss_newton_matches_pytorch(case):
    torch, forward, mean_loss = in_pytorch(case)
    theta, f = torch.tensor(case.theta), case.reference()
    J = torch.autograd.functional.jacobian(forward, theta).reshape(-1, f.size).numpy()
    B = torch.autograd.functional.hessian(mean_loss, forward(theta)).reshape(len(J), len(J)).numpy()
    expected = np.eye(f.size) / case.C + J.T @ B @ J
    if f.has_matrix:
        assert_close(f.gauss_newton_matrix(case.theta), expected)
    assert_close(f.gauss_newton_product(case.theta, case.v), expected @ case.v)


@every_case
def test_chunks_add_up_to_the_whole(case, monkeypatch):
    def results():
        f, z = case.reference(), case.net.forward(case.theta, case.X, backend="array")
        return (
            *f.value_and_grad(case.theta),
            f.gauss_newton_product(case.theta, case.v),
            *([f.gauss_newton_matrix(case.theta)] if f.has_matrix else []),
            z,
            case.net.vjp(case.theta, case.X, z, backend="array"),
        )

    whole = results()
    monkeypatch.setattr(array_backend, "CHUNK_VALUES", 150)
    for chunked, expected in zip(results(), whole, strict=True):
        assert_close(chunked, expected)
