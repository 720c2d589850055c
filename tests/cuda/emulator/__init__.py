"""Runs the shipped CUDA text and its launch code on the CPU, behind a strict stand-in for CuPy.

It shows that indices, barriers, arguments and transfers are right. It shows nothing about speed,
streams, a GPU's rounding, or CuPy's own kernels.
"""

import sys
from contextlib import contextmanager

import pytest

from tests.cuda.emulator import state
from tests.cuda.emulator.library import MODULES


@contextmanager
def emulating(order=state.ORDERS[0]):
    """Make `import cupy` give the stand-in, with threads, warps and blocks taking turns in this order."""
    with pytest.MonkeyPatch.context() as patch:
        for name, module in MODULES.items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(state, "order", order)
        yield MODULES["cupy"]


@contextmanager
def counting():
    """Yield a count of the launches, waits and transfers inside the block."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(state, "counts", state.Counts())
        yield state.counts
