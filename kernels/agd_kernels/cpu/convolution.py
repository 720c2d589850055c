"""One stage's convolution on one image: its weights' layouts, and its three products."""

from typing import Any

import numpy as np

from agd_kernels.cpu.compiling import kernel
from agd_kernels.cpu.image_products import add_listed, gathered_product
from agd_kernels.cpu.pointers import pointer
from agd_kernels.cpu.pooling import spread
from agd_kernels.cpu.staging import clear


@kernel
def pack(stage: Any, weights: Any, out: Any) -> None:
    """Lay W out in blocks of columns that are each contiguous, and b after them. Padding is zero."""
    terms, filters, block = stage.terms, stage.filters, stage.block
    columns = -(-stage.pitch // block) * block
    clear(out, (terms + 1) * columns)
    for first in range(0, filters, block):
        for k in range(terms):
            for o in range(min(block, filters - first)):
                out[first * terms + k * block + o] = weights[k * filters + first + o]
    for o in range(filters):
        out[terms * columns + o] = weights[terms * filters + o]


@kernel
def pack_transposed(stage: Any, weights: Any, out: Any) -> None:
    places, filters, run = pointer(stage.term_runs, np.int32), stage.filters, stage.run
    clear(out, stage.window_rows * filters * run)
    for k in range(stage.terms):
        column, row = out + np.int64(places[k]), weights + k * filters
        for o in range(filters):
            column[o * run] = row[o]


@kernel
def move_gradient(stage: Any, scratch: Any, out: Any) -> None:
    """Add the gradient gathered so far to `out`, which is laid out as θ, and start again from zero."""
    places = pointer(stage.term_runs if stage.sparse else stage.pitches, np.int32)
    filters, step = stage.filters, stage.run if stage.sparse else 1
    for k in range(stage.terms):
        column, row = scratch + (stage.gradient + places[k]), out + k * filters
        for o in range(filters):
            row[o] += column[o * step]
    for o in range(filters):
        out[stage.terms * filters + o] += scratch[stage.bias_gradient + o]
    clear_gradient(stage, scratch)


@kernel
def clear_gradient(stage: Any, scratch: Any) -> None:
    clear(scratch + stage.gradient, stage.gradient_size)
    clear(scratch + stage.bias_gradient, stage.pitch)


@kernel
def convolve(stage: Any, z: Any, image: Any, packed: Any, add: bool) -> None:
    """z = the convolution, plus z itself if `add`, or else the bias."""
    terms, block = stage.terms, stage.block
    bias = packed + terms * -(-stage.pitch // block) * block
    # fmt: off
    gathered_product(
        z, stage.pitches,
        image, stage.position_offsets, stage.positions, stage.term_offsets, terms,
        packed, block, terms * block, stage.pitch,
        bias, add,
    )
    # fmt: on


@kernel
def _backward_dense(stage: Any, scratch: Any, state: Any) -> None:
    dz = scratch + stage.z
    if stage.taps:
        clear(dz, stage.positions * stage.pitch)
        pooled, choices = scratch + stage.pooled, state + stage.choices
        spread(pooled, choices, dz, stage.windows, stage.outputs, stage.taps, stage.pitch)
    # fmt: off
    gathered_product(
        scratch + stage.gradient, stage.pitches,
        state + stage.input, stage.term_offsets, stage.terms, stage.position_offsets, stage.positions,
        dz, stage.pitch, stage.block, stage.pitch,
        dz, True,
    )
    for y in range(stage.window_rows if stage.propagates else 0):
        gathered_product(
            scratch + (stage.change + y * stage.row_step), stage.position_offsets,
            dz, stage.pitches, stage.positions, stage.ones, stage.filters,
            scratch + (stage.transposed + y * stage.filters * stage.run), stage.run, stage.block, stage.run,
            dz, True,
        )
    # fmt: on


@kernel
def _empty_lists(values: Any, lists: int, capacity: int) -> Any:
    """Return the arguments that `add_listed` ends with."""
    offsets, ends = (
        pointer(values + lists * capacity, np.int32),
        pointer(values + 2 * lists * capacity, np.int32),
    )
    for i in range(lists):
        ends[i] = i * capacity
    return values, offsets, ends, lists, capacity


@kernel
def _append(lists: Any, i: int, value: Any, offset: int) -> None:
    """A zero is written but not counted, which spares a branch that nobody could predict."""
    values, offsets, ends, _, _ = lists
    end = np.int64(ends[i])
    values[end], offsets[end], ends[i] = value, offset, end + (value != 0)


@kernel
def _backward_sparse(stage: Any, scratch: Any, state: Any) -> None:
    """Only the position that a pool chose has a gradient, and after ReLU often not even that one."""
    filters, outputs, pitch, taps, run = stage.filters, stage.outputs, stage.pitch, stage.taps, stage.run
    by_filter = _empty_lists(scratch + stage.filter_lists, filters, outputs)
    by_position = _empty_lists(scratch + stage.position_lists, stage.positions, stage.position_capacity)
    windows, starts = pointer(stage.windows, np.int32), pointer(stage.position_offsets, np.int32)
    pooled, choices = scratch + stage.pooled, state + stage.choices
    for output in range(outputs):
        for o in range(filters):
            value = pooled[output * pitch + o]
            position = np.int64(windows[output * taps + np.int64(choices[output * pitch + o])])
            _append(by_filter, o, value, np.int64(starts[position]))
            _append(by_position, position, value, o * run)
    for y in range(stage.window_rows):
        block, row = y * filters * run, y * stage.row_step
        add_listed(
            scratch + (stage.gradient + block), stage.runs, state + (stage.input + row), run, *by_filter
        )
        if stage.propagates:
            weights = scratch + (stage.transposed + block)
            add_listed(scratch + (stage.change + row), stage.position_offsets, weights, run, *by_position)


@kernel
def convolve_backward(stage: Any, scratch: Any, state: Any) -> None:
    """From the gradient in `pooled`, add to the weights' gradient, and to the input's in `change`."""
    bias, pitch = scratch + stage.bias_gradient, stage.pitch
    for output in range(stage.outputs):
        pixel = scratch + (stage.pooled + output * pitch)
        for o in range(pitch):
            bias[o] += pixel[o]
    if stage.sparse:
        _backward_sparse(stage, scratch, state)
    else:
        _backward_dense(stage, scratch, state)
