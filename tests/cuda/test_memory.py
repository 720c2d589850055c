"""The layered path when memory is short."""

from contextlib import contextmanager

import numpy as np
import pytest

import agd
from tests.cuda.checks import one_order
from tests.nn.cases import assert_close, case, images

pytestmark = one_order
# Too wide to fuse on any card. In float64 a row takes 16 kB, and θ takes 64 kB.
PROBLEM = case(agd.mlp([5, 1000, 2], "tanh"), 120, C=5.0)


@pytest.fixture
def spare(cupy):
    """Leave only this many bytes free."""

    @contextmanager
    def limited(size):
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(size=size)
        with cupy.cuda.using_allocator(pool.malloc):
            yield

    return limited


def test_chunks_shrink_with_one_warning(backend, spare):
    f, theta = PROBLEM.on(backend), backend.asarray(PROBLEM.theta)
    with spare(600_000):
        with pytest.warns(RuntimeWarning, match=r"out of memory.* \d+ at a time instead of 120") as warned:
            value, gradient = f.value_and_grad(theta)
        assert f.value(theta) == value
    assert len(warned) == 1
    expected_value, expected_gradient = PROBLEM.reference().value_and_grad(PROBLEM.theta)
    assert_close(value, expected_value)
    assert_close(backend.numpy(gradient), expected_gradient)


def test_chunks_of_images_shrink(backend, spare):
    problem = images((8, 8, 1), [agd.Conv(8, 3, activation="relu"), agd.MaxPool(2), agd.Dense(2)], 24)
    f, theta = problem.on(backend), backend.asarray(problem.theta)
    with spare(60_000), pytest.warns(RuntimeWarning, match="out of memory.* instead of 24"):
        gradient = f.value_and_grad(theta)[1]
    assert_close(backend.numpy(gradient), problem.reference().value_and_grad(problem.theta)[1])


def test_a_batch_takes_memory_for_its_own_rows_alone(backend, spare):
    problem = case(agd.mlp([500, 60, 2]), 2000)
    theta, rows = backend.asarray(problem.theta), np.arange(0, 2000, 200)
    (batch,), (expected,) = (f.batches(rows, 1) for f in (problem.on(backend), problem.reference()))
    with spare(problem.X.nbytes // 20):
        gradient = batch(theta)[1]
    assert_close(backend.numpy(gradient), expected(problem.theta)[1])


def test_a_shortage_in_a_product_leaves_the_value_as_it_was(backend, spare):
    f, theta, v = PROBLEM.on(backend), backend.asarray(PROBLEM.theta), backend.asarray(PROBLEM.v)
    value = f.value(theta)
    with spare(600_000), pytest.warns(RuntimeWarning, match="out of memory"):
        product = f.gauss_newton_product(theta, v)
    assert_close(backend.numpy(product), PROBLEM.reference().gauss_newton_product(PROBLEM.theta, PROBLEM.v))
    assert f.value(theta) == value


def test_no_room_for_one_row_is_an_error_with_the_sizes(backend, spare):
    f, theta = PROBLEM.on(backend), backend.asarray(PROBLEM.theta)
    with spare(1_000), pytest.raises(MemoryError, match=r"one row .* 16,032 bytes, with 64,016 more"):
        f.value_and_grad(theta)
    assert_close(f.value(theta), PROBLEM.reference().value(PROBLEM.theta))


def test_memory_is_bounded_by_a_chunk(backend, spare, monkeypatch):
    monkeypatch.setattr("agd_kernels.cuda.chunks.CHUNK_BYTES", 200_000)
    f, theta, X = PROBLEM.on(backend), backend.asarray(PROBLEM.theta), backend.asarray(PROBLEM.X)
    with spare(400_000):
        value, z = f.value_and_grad(theta)[0], PROBLEM.net.forward(theta, X)
    assert_close(value, PROBLEM.reference().value(PROBLEM.theta))
    assert_close(backend.numpy(z), PROBLEM.net.forward(PROBLEM.theta, PROBLEM.X, backend="array"))


def test_the_normal_equations_never_hold_the_whole_jacobian(backend, spare, monkeypatch):
    monkeypatch.setattr("agd_kernels.cuda.chunks.CHUNK_BYTES", 100_000)
    problem = case(agd.mlp([8, 10, 1], "tanh"), 1000)
    f, theta = problem.on(backend), backend.asarray(problem.theta)
    with spare(1000 * problem.net.size * 8 // 3):
        matrix = f.gauss_newton_matrix(theta)
    assert_close(backend.numpy(matrix), problem.reference().gauss_newton_matrix(problem.theta))
