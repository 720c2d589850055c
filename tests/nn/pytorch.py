"""A case as PyTorch computes it."""

import numpy as np
import pytest

import agd
from agd.nn.layers import Rescale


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

    def forward(theta, X=None):
        X = torch.asarray(case.X) if X is None else X
        z, weights = X.reshape(-1, *case.net.input_shape), iter(case.net.unpack(theta))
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
        wanted = functions.one_hot(y, z.shape[1]).double() if y.ndim == 1 else y
        if case.loss == "cross_entropy":
            each = functions.cross_entropy(z, y, reduction="none")
        elif case.loss == "squared":
            each = ((z - wanted) ** 2).sum(dim=1)
        else:
            delta = 1.0 if case.loss == "huber" else case.loss.delta
            each = 2 * functions.huber_loss(z, wanted, reduction="none", delta=delta).sum(dim=1)
        return each @ weights / weights.sum()

    return torch, forward, mean_loss
