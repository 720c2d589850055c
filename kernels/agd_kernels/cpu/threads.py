"""Running a job on numba's threads where that is safe, and on the calling thread where it is not.

Each of numba's threading layers fails either after `fork` or when two Python threads use it at
once, and the choice of layer belongs to the host program. The results are the same bits either way.
"""

import threading
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

import agd_kernels
from agd_kernels.cpu.compiling import compile_once, kernel
from agd_kernels.cpu.job import DIRECTION, JOB, NEXT_TASK, OUT, SHARES, THETA
from agd_kernels.cpu.pointers import call_worker, pointer, record

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS

_pool_in_use = threading.Lock()


@kernel
def _begin(workspace: int, theta: Any, v: Any, out: Any) -> None:
    header = pointer(workspace, np.int64)
    header[THETA], header[DIRECTION], header[OUT] = theta.ctypes.data, v.ctypes.data, out.ctypes.data


def _launch(work: int, job: int, workspace: int, theta: Any, v: Any, out: Any, threads: int) -> float:
    _begin(workspace, theta, v, out)
    split, total = record(job, JOB).split, 0.0
    for phase, tasks in enumerate((split.blocks, split.slices)):
        pointer(workspace, np.int64)[NEXT_TASK] = 0
        if min(tasks, threads) > 1:
            for thread in numba.prange(min(tasks, threads)):
                call_worker(work, job, workspace, phase, thread)
        else:
            call_worker(work, job, workspace, phase, 0)
    for task in range(split.blocks + split.slices):
        total += pointer(workspace, np.float64)[SHARES + task]
    return total


@cache
def _launcher() -> Any:
    vector = types.Array(types.uint8, 1, "C", readonly=True)
    signature = types.float64(types.int64, types.int64, types.int64, vector, vector, vector, types.int64)
    return compile_once(numba.njit, signature, _launch, "threading", parallel=True, nogil=True)


def run(work: int, job: int, workspace: int, theta: Any, v: Any, out: Any) -> float:
    """Do the job with the C function at `work`, and return its share of f. The vectors come as bytes."""
    if agd_kernels.forked or not _pool_in_use.acquire(blocking=False):
        return _launcher()(work, job, workspace, theta, v, out, 1)
    try:
        return _launcher()(work, job, workspace, theta, v, out, MOST_THREADS)
    finally:
        _pool_in_use.release()
