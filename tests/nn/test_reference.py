"""The array-API objective, which every backend is compared with, against two outside oracles."""

import numpy as np
import pytest

import agd
from agd.nn import array_backend
from agd.nn.layers import Rescale
from tests.nn.cases import LARGE_IMAGES, SMALL, SMALL_IMAGES, assert_close

CASES = SMALL | SMALL_IMAGES
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def in_pytorch(case):
    """Return θ → z, and z → the mean loss, from PyTorch's own activations and losses."""
    torch = pytest.importorskip("torch")
    functions = torch.nn.functional
    activations = {"identity": torch.clone, "logistic": torch.sigmoid, "tanh": torch.tanh}
    y = torch.asarray(case.y)
    weights = torch.asarray(np.ones(len(case.y)) if case.weights is None else case.weights)

    def padded(z, layer, value):
        """Channels first, as PyTorch has them."""
        sides = []
        for length, window, stride in zip(z.shape[1:3], layer.size, layer.stride, strict=True):
            total = max(0, window - (length % stride or stride)) if layer.padding == "same" else 0
            sides = [total // 2, total - total // 2, *sides]
        return functions.pad(z.permute(0, 3, 1, 2), sides, value=value)

    def forward(theta):
        z, weights = torch.asarray(case.X).reshape(-1, *case.net.input_shape), iter(case.net.unpack(theta))
        for layer in case.net.layers:
            if isinstance(layer, Rescale):
                z = z * layer.factor + layer.offset
            elif isinstance(layer, agd.MaxPool):
                z = functions.max_pool2d(padded(z, layer, -np.inf), layer.size, layer.stride).permute(
                    0, 2, 3, 1
                )
            else:
                W, b = next(weights)
                if isinstance(layer, agd.Conv):
                    z = functions.conv2d(padded(z, layer, 0), W.permute(3, 2, 0, 1), b, layer.stride)
                    z = z.permute(0, 2, 3, 1)
                else:
                    z = z.flatten(1) @ W + b
                z = (activations.get(layer.activation) or getattr(functions, layer.activation))(z)
        return z.flatten(1)

    def mean_loss(z):
        if case.loss == "cross_entropy":
            each = functions.cross_entropy(z, y, reduction="none")
        else:
            each = ((z - (functions.one_hot(y, z.shape[1]) if y.ndim == 1 else y)) ** 2).sum(dim=1)
        return each @ weights / weights.sum()

    return torch, forward, mean_loss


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
