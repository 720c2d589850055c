"""What each thread does with a job: take blocks of rows and then slices of the result, until none is left."""

from functools import cache
from typing import Any

import numba
import numpy as np

from agd_kernels.cpu import losses
from agd_kernels.cpu.compiling import compile_once, kernel
from agd_kernels.cpu.job import (
    DIRECTION,
    FORWARD,
    GRADIENT,
    HEADER_BYTES,
    JOB,
    MATRIX,
    MATRIX_STRIPE,
    NEXT_TASK,
    OUT,
    PRODUCT,
    SHARES,
    THETA,
    VALUE,
    VJP,
)
from agd_kernels.cpu.passes import backward, forward, layer_at, load_targets, panel_loss, tangent
from agd_kernels.cpu.pointers import panel_rows, pointer, record, take_ticket
from agd_kernels.cpu.products import correlate
from agd_kernels.cpu.staging import fill, load_panel, store_panel

# Partial gradients are added this many numbers at a time, which stay in L1.
SUM_RUN = 1024


@kernel
def _run_tile(
    job: Any, tile: Any, start: int, panels: int, theta: Any, v: Any, out: Any, partial: Any
) -> float:
    """Do the job's work on `panels` panels from number `start`, and return their Σ wξ."""
    layout, mode, unit = job.layout, job.mode, panel_rows(tile)
    stride = layout.stride
    inputs, last = layer_at(layout, 0).inputs, layer_at(layout, layout.depth - 1)
    for p in range(panels):
        panel, row = tile + p * stride, (start + p) * unit
        load_panel(panel, inputs, job.X, job.split.first_row + row, min(unit, job.split.rows - row))
        fill(panel + inputs * unit, 1, 1.0)
    forward(tile, panels, layout, theta)
    total = 0.0
    for p in range(panels):
        panel, row = tile + p * stride, (start + p) * unit
        first, rows = job.split.first_row + row, min(unit, job.split.rows - row)
        if mode == FORWARD:
            store_panel(out + first * last.outputs, panel + last.z, last.outputs, rows)
        else:
            load_targets(panel, job, last.outputs, first, rows)
            if mode != VJP:
                total += panel_loss(panel, job, last, rows)
    if mode in (FORWARD, VALUE):
        return total
    if mode == PRODUCT:
        tangent(tile, panels, layout, theta, v)
    # The matrix needs a backward pass for each column of the root of the loss's Hessian.
    columns, step = (last.outputs, layout.size * unit) if mode == MATRIX else (1, 0)
    for column in range(columns):
        for p in range(panels):
            panel = tile + p * stride
            dZ, delta, z = panel + layout.targets, panel + last.delta, panel + last.z
            if mode == PRODUCT:
                losses.hessian_product(job.loss, dZ, delta, z, last.outputs)
            elif mode == MATRIX:
                losses.hessian_root(job.loss, dZ, column, z, last.outputs)
            weights = panel + layout.row_weights
            losses.finish(delta, dZ, panel + last.slopes, last.outputs, weights, job.scale, mode == MATRIX)
        backward(tile, panels, layout, theta, partial + (start * columns + column) * step, columns * step)
    return total


@kernel(inline="always")
def _run_block(job: Any, block: int, tile: Any, theta: Any, v: Any, out: Any, partial: Any) -> float:
    if job.mode in (GRADIENT, VJP, PRODUCT):
        for j in range(job.layout.size):
            partial[j] = 0
    every = -(-job.split.rows // panel_rows(tile))
    first = block * every // job.split.blocks
    panels = (block + 1) * every // job.split.blocks - first
    tiles, total = -(-panels // job.layout.tile), 0.0
    for number in range(tiles):
        start, stop = number * panels // tiles, (number + 1) * panels // tiles
        total += _run_tile(job, tile, first + start, stop - start, theta, v, out, partial)
    return job.scale * total


@kernel
def _sum_slice(job: Any, number: int, penalised: Any, out: Any, partials: int) -> float:
    """Add a slice of the blocks' gradients and the penalty's to `out`, and return the slice's penalty."""
    size, split, penalty = job.layout.size, job.split, job.penalty
    first, stop, squares = number * size // split.slices, (number + 1) * size // split.slices, 0.0
    for start in range(first, stop, SUM_RUN):
        count, sums, weights = min(SUM_RUN, stop - start), out + start, penalised + start
        if penalty:
            squares += _sum_of_squares(weights, count)
        if job.mode != VALUE:
            for block in range(split.blocks):
                partial = pointer(partials + block * split.partial_step, out) + start
                for j in range(count):
                    sums[j] += partial[j]
            if penalty:
                for j in range(count):
                    sums[j] += penalty * weights[j]
    return penalty * squares / 2


@kernel(fastmath={"reassoc"})
def _sum_of_squares(values: Any, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += np.float64(values[j]) * np.float64(values[j])
    return total


@kernel
def _square_slice(job: Any, number: int, out: Any, roots: Any) -> None:
    """Add every `slices`-th stripe of the lower triangle of rootsᵀ·roots to `out`."""
    size, unit, layout = job.layout.size, panel_rows(out), job.layout
    panels = -(-job.split.rows // unit) * layer_at(layout, layout.depth - 1).outputs
    stripes = -(-size // MATRIX_STRIPE)
    # The longest stripes go first, so that the threads finish together.
    for stripe in range(stripes - 1 - number, -1, -job.split.slices):
        top, bottom = stripe * MATRIX_STRIPE, min(size, (stripe + 1) * MATRIX_STRIPE)
        for p in range(0, panels, layout.tile):
            tile, count = roots + p * size * unit, min(layout.tile, panels - p)
            correlate(
                out + top * size, size, tile + top * unit, bottom - top, tile, bottom, count, size * unit
            )


@cache
def worker(dtype: np.dtype) -> Any:
    """Return the C function work(job, workspace, phase, thread) for this dtype."""
    real = dtype.type

    def work(address: int, workspace: int, phase: int, thread: int) -> None:
        job, header = record(address, JOB), pointer(workspace, np.int64)
        theta, v, out = (
            pointer(header[THETA], real),
            pointer(header[DIRECTION], real),
            pointer(header[OUT], real),
        )
        split, shares = job.split, pointer(workspace, np.float64) + SHARES
        partials, tile = (
            workspace + HEADER_BYTES,
            pointer(workspace + split.tiles + thread * split.tile_step, real),
        )
        tasks = split.slices if phase else split.blocks
        while True:
            task = take_ticket(header + NEXT_TASK)
            if task >= tasks:
                return
            if phase == 0:
                partial = pointer(partials + task * split.partial_step, real)
                shares[task] = _run_block(job, task, tile, theta, v, out, partial)
            elif job.mode == MATRIX:
                _square_slice(job, task, out, pointer(partials, real))
            else:
                shares[split.blocks + task] = _sum_slice(job, task, v, out, partials)

    return compile_once(numba.cfunc, "void(int64, int64, int64, int64)", work, dtype.name)
