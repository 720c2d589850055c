"""The outputs' derivatives in the inputs."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import agd
from agd.nn import array_backend
from agd.nn.sensitivity import input_jacobian
from tests.nn.cases import SMALL, SMALL_IMAGES, assert_close
from tests.nn.pytorch import in_pytorch

CASES = SMALL | SMALL_IMAGES


@cache
def from_pytorch(name):
    case = CASES[name]
    torch, forward, _ = in_pytorch(case)
    # Rows do not meet, so the sum over them keeps each one's derivatives.
    by_output = torch.autograd.functional.jacobian(
        lambda X: forward(torch.tensor(case.theta), X).sum(dim=0), torch.tensor(case.X)
    )
    return by_output.numpy().transpose(1, 0, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_pytorch(backend, name, dtype):
    case = CASES[name].astype(dtype)
    X = backend.asarray(case.X.reshape(-1, *case.net.input_shape))
    jacobian = input_jacobian(case.net, backend.asarray(case.theta), X)
    assert (type(jacobian), jacobian.dtype, jacobian.device) == (type(X), X.dtype, X.device)
    assert_close(backend.numpy(jacobian), from_pytorch(name), dtype)


@pytest.mark.parametrize("name", ["deep", "conv-strided"])
def test_chunks_join_up(name, monkeypatch):
    monkeypatch.setattr(array_backend, "CHUNK_VALUES", 150)
    case = CASES[name]
    assert_close(input_jacobian(case.net, case.theta, case.X), from_pytorch(name))


def test_working_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(array_backend, "CHUNK_VALUES", 2**14)
    net, X = agd.mlp([1, 200, 4]), np.ones((3000, 1))
    tracemalloc.start()
    jacobian = input_jacobian(net, net.init(), X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * jacobian.nbytes + 8 * 8 * 2**14


def test_pixels_may_be_bytes(backend):
    case = CASES["conv-last"].astype(np.float32)
    case = replace(case, X=np.arange(case.X.size, dtype=np.float32).reshape(case.X.shape) % 3)
    found = input_jacobian(case.net, backend.asarray(case.theta), backend.asarray(case.X.astype(np.uint8)))
    assert_close(backend.numpy(found), input_jacobian(case.net, case.theta, case.X), np.float32)


def test_no_rows(backend):
    net = agd.mlp([3, 4, 2])
    assert input_jacobian(net, backend.asarray(net.init()), backend.asarray(np.ones((0, 3)))).shape == (
        0,
        2,
        3,
    )


def test_mismatches_are_named():
    net = agd.mlp([3, 4, 2])
    with pytest.raises(ValueError, match=r"takes \(rows, 3\)"):
        input_jacobian(net, net.init(), np.ones(3))
    with pytest.raises(TypeError, match="theta is float64 but X is float32"):
        input_jacobian(net, net.init(), np.ones((1, 3), np.float32))
