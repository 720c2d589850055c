"""The emulator catches faults planted in the shipped kernels, and is no more lenient than CuPy."""

import inspect
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest

import agd
from agd_kernels.cuda import source
from tests.backends import EMULATED
from tests.cuda.checks import assert_every_task_is_right, emulator_only, one_order
from tests.cuda.emulator import MODULES, library
from tests.cuda.emulator.module import KernelFault
from tests.nn.cases import case

PROBLEM = case(agd.mlp([5, 18, 7, 3], "silu"), 331, loss="cross_entropy", weighted=True, C=9.0)
RACE, WRONG_RESULT = "race in shared memory|unwritten shared memory", "Not equal to tolerance"

# The path that shows it, the text, what replaces it, and the report.
FAULTS = {
    "no barrier after the inputs": ("fused", "__syncthreads();  // the inputs", "//", RACE),
    "no barrier after a layer": ("fused", "__syncthreads();  // this layer's A", "//", RACE),
    "no barrier before a gradient": ("fused", "__syncthreads();  // this layer's D", "//", RACE),
    "no barrier after a gradient": ("fused", "__syncthreads();  // A_below", "//", RACE),
    "no barrier before reuse": ("fused", "__syncthreads();  // shared memory", "//", RACE),
    "no barrier in a sum": ("layered", "value;\n  __syncthreads();", "value;", RACE),
    "barrier in a branch": (
        "fused",
        "if (!losses) return;",
        "if (!losses || threadIdx.x > 99) return;",
        "diverge",
    ),
    "shuffle in a branch": ("fused", "if (share.step >= 2)", "if (inside && share.step >= 2)", "diverge"),
    "one input row too many": (
        "fused",
        "row < rows.count && i",
        "row <= rows.count && i",
        "read out of bounds",
    ),
    "one output too many": ("fused", "index < rows.count *", "index <= rows.count *", "write out of bounds"),
    "one unit too many": ("layered", "unit_index() >= units", "unit_index() > units", "read out of bounds"),
    "one term too few": ("fused", "k < quads(terms)", "k < quads(terms - 1)", WRONG_RESULT),
    "one block too few": ("layered", "row < count;", "row < count - 1;", WRONG_RESULT),
    "gradient not cleared": ("fused", "if (partials) dense.load(", "if (false) dense.load(", "unwritten"),
    "misaligned panel": ("fused", "int(16 / sizeof(real))", "1", "misaligned"),
}


@pytest.mark.parametrize("backend", EMULATED, indirect=True)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(backend, request, monkeypatch, fault):
    path, old, new, report = FAULTS[fault]
    if path == "layered":
        request.getfixturevalue("layered")
    from agd_kernels.cuda import launch

    text = source.text()
    assert text.count(old) == 1
    monkeypatch.setattr(source, "text", lambda: text.replace(old, new))
    monkeypatch.setattr(launch, "_kernels", cache(launch._kernels.__wrapped__))
    with pytest.raises((KernelFault, AssertionError), match=report):
        assert_every_task_is_right(backend, PROBLEM)


def test_the_same_problem_passes_without_a_fault(backend, path):
    assert_every_task_is_right(backend, PROBLEM)


@emulator_only
def test_a_launch_takes_only_the_declared_types(cupy):
    from agd_kernels.cuda.launch import kernels

    matrix = cupy.zeros((2, 2), np.float32)
    right = [np.int64(2), np.float64(1), matrix]
    kernels(np.float32).launch("finish_matrix", (2,), *right)
    assert matrix.tolist() == [[1, 0], [0, 1]]
    wrong = [(0, 2), (0, np.int32(2)), (1, 1.0), (2, matrix.get()), (2, matrix.T), (2, matrix.astype(float))]
    for position, argument in wrong:
        with pytest.raises(TypeError, match=f"argument {position}"):
            kernels(np.float32).launch(
                "finish_matrix", (2,), *right[:position], argument, *right[position + 1 :]
            )


@one_order
@pytest.mark.parametrize(
    "mistake",
    [
        lambda cupy, x: np.asarray(x),
        lambda cupy, x: x + np.ones(3),
        lambda cupy, x: np.ones(3) * x,
        lambda cupy, x: cupy.maximum(x, np.ones(3)),
        lambda cupy, x: cupy.sum(x, initial=0),
    ],
)
def test_the_stand_in_refuses_what_cupy_refuses(cupy, mistake):
    with pytest.raises(TypeError):
        mistake(cupy, cupy.ones(3))


def test_the_stand_in_has_only_what_cupy_has():
    real = pytest.importorskip("cupy")
    # Importing it would need cuBLAS.
    cublas = Path(real.__file__).with_name("cublas.py").read_text()
    for function in (library.gemm, library.syrk):
        assert f"def {function.__name__}{inspect.signature(function)}:" in cublas
    for path in set(MODULES) - {"cupy.cublas"}:
        module = MODULES[path]
        original = reduce(getattr, path.split(".")[1:], real)
        for name in (name for name in vars(module) if not name.startswith("_") and name != "cublas"):
            ours, theirs = getattr(module, name), getattr(original, name)
            if inspect.isfunction(ours) and inspect.isfunction(theirs):
                keywords = getattr(ours, "keywords", None)
                keywords = inspect.signature(ours).parameters if keywords is None else keywords
                assert set(keywords) <= set(inspect.signature(theirs).parameters), f"{path}.{name}"
    assert {name for name in dir(MODULES["cupy"].ndarray) if name[0] != "_"} <= set(dir(real.ndarray))
