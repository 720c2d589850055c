"""What the tests of this folder share."""

from dataclasses import replace

import numpy as np
import pytest

from tests.nn.cases import assert_close

# For tests to which the order of the emulator's threads makes no difference.
one_order = pytest.mark.parametrize("backend", ["cuda", "cuda-emulated"], indirect=True)
# For tests that look inside the emulator.
emulator_only = pytest.mark.parametrize("backend", ["cuda-emulated"], indirect=True)


def assert_every_task_is_right(backend, case, dtype=np.float32, stored=None):
    """`stored` is X's dtype, if it is not the one computed in."""
    typed, reference, net = case.astype(dtype), case.reference(), case.net
    typed = replace(typed, X=typed.X.astype(stored or dtype))
    f, X = typed.on(backend), backend.asarray(typed.X)
    theta, v = backend.asarray(typed.theta), backend.asarray(typed.v)
    dZ = np.random.default_rng(0).normal(size=(len(case.X), net.outputs))

    value, gradient = f.value_and_grad(theta)
    expected_value, expected_gradient = reference.value_and_grad(case.theta)
    assert_close(value, expected_value, dtype)
    assert f.value(theta) == value
    for found, expected in [
        (gradient, expected_gradient),
        (f.gauss_newton_product(theta, v), reference.gauss_newton_product(case.theta, case.v)),
        (net.forward(theta, X), net.forward(case.theta, case.X, backend="array")),
        (net.vjp(theta, X, backend.asarray(dZ)), net.vjp(case.theta, case.X, dZ, backend="array")),
    ]:
        assert_close(backend.numpy(found), expected, dtype)
    if f.has_matrix and net.size < 200:
        matrix = backend.numpy(f.gauss_newton_matrix(theta))
        assert_close(matrix, reference.gauss_newton_matrix(case.theta), dtype)
        np.testing.assert_array_equal(matrix, matrix.T)
