"""Moving rows between the user's arrays, of any strides, and panels."""

from typing import Any

import numpy as np
from llvmlite import ir

from agd_kernels.cpu.compiling import kernel
from agd_kernels.cpu.emit import BYTE, Code, Index, Lanes, Units, emitted
from agd_kernels.cpu.pointers import panel_rows, pointer
from agd_kernels.cpu.target import PANEL_VECTORS


@emitted
def fill(code: Code, out: Units, count: Index, value: Lanes) -> None:
    for unit in code.loop(count):
        out[unit] = value


def _transposed(code: Code, vectors: list[ir.Value]) -> list[ir.Value]:
    vectors, run = list(vectors), code.lanes // 2
    while run:
        for i in range(code.lanes):
            if not i & run:
                vectors[i], vectors[i + run] = code.exchange(vectors[i], vectors[i + run], run)
        run //= 2
    return vectors


@emitted
def _transpose_squares(
    code: Code, out: Units, columns: Index, address: Index, row_step: Index, itemsize: Index
) -> None:
    """Fill a whole panel from contiguous rows. `columns` is a multiple of the vector's length."""
    builder = code.builder
    for size, stored in ((code.bits // 8, code.vector), (1, ir.VectorType(BYTE, code.lanes))):
        with code.when(itemsize, size):
            for group in code.loop(PANEL_VECTORS):
                for column in code.loop(columns, step=code.lanes):
                    corner = address + group * code.lanes * row_step + column * size
                    starts = [(corner + row_step * row).value for row in range(code.lanes)]
                    rows = [code.load(builder.inttoptr(start, BYTE.as_pointer()), stored) for start in starts]
                    rows = [builder.uitofp(row, code.vector) if size == 1 else row for row in rows]
                    square = Units(code, out.scalars.at(group * code.lanes)) + column
                    for j, vector in enumerate(_transposed(code, rows)):
                        code.store(square.at(j), vector)


@kernel
def load_panel(out: Any, columns: int, source: Any, first: int, rows: int) -> None:
    """Copy `rows` rows from `first` on, a unit for each column. The rest of the panel is zero."""
    unit, done = panel_rows(out), 0
    start, row_step, column_step = (
        source.address + first * source.row_step,
        source.row_step,
        source.column_step,
    )
    if rows < unit:
        fill(out, columns, 0.0)
    elif column_step == source.itemsize:
        done = columns - columns % (unit // PANEL_VECTORS)
        _transpose_squares(out, done, start, row_step, source.itemsize)
    for column in range(done, columns):
        top, target = start + column * column_step, out + column * unit
        if source.itemsize == 1:
            for row in range(rows):
                target[row] = pointer(top + row * row_step, np.uint8)[0]
        else:
            for row in range(rows):
                target[row] = pointer(top + row * row_step, out)[0]


@kernel
def load_one_hot(out: Any, classes: int, labels: Any, first: int, rows: int) -> None:
    fill(out, classes, 0.0)
    for row in range(rows):
        label = pointer(labels.address + (first + row) * labels.row_step, np.int32)[0]
        out[label * panel_rows(out) + row] = 1


@kernel
def store_panel(out: Any, values: Any, columns: int, rows: int) -> None:
    """Copy the panel's first `rows` rows to contiguous rows."""
    for row in range(rows):
        for column in range(columns):
            out[row * columns + column] = values[column * panel_rows(values) + row]
