"""Moving rows between the user's arrays, of any strides, and panels."""

from typing import Any

import numpy as np
from llvmlite import ir

from agd_kernels.cpu.compiling import kernel
from agd_kernels.cpu.emit import BYTE, Code, Index, Lanes, Units, Words, emitted
from agd_kernels.cpu.pointers import panel_rows, pointer
from agd_kernels.cpu.target import PANEL_VECTORS


@emitted
def fill(code: Code, out: Units, count: Index, value: Lanes) -> None:
    for unit in code.loop(count):
        out[unit] = value


@emitted
def rescale(code: Code, values: Units, count: Index, factor: Lanes, offset: Lanes) -> None:
    for unit in code.loop(count):
        values[unit] = values[unit].times_plus(factor, offset)


@kernel
def clear(out: Any, count: int) -> None:
    for j in range(count):
        out[j] = 0


@kernel
def copy(out: Any, values: Any, count: int) -> None:
    for j in range(count):
        out[j] = values[j]


@kernel
def multiply(values: Any, factors: Any, count: int) -> None:
    for j in range(count):
        values[j] *= factors[j]


def _transposed(code: Code, vectors: list[ir.Value]) -> list[ir.Value]:
    vectors, run = list(vectors), code.lanes // 2
    while run:
        for i in range(code.lanes):
            if not i & run:
                vectors[i], vectors[i + run] = code.exchange(vectors[i], vectors[i + run], run)
        run //= 2
    return vectors


@emitted
def _transpose_square(
    code: Code, units: Units, columns: Index, numbers: Words, address: Index, row_step: Index, itemsize: Index
) -> None:
    """Fill one vector of each unit from contiguous rows. `columns` is a multiple of the vector's length."""
    builder = code.builder
    starts = (address + numbers[row] * row_step for row in range(code.lanes))
    rows = [builder.inttoptr(start.value, BYTE.as_pointer()) for start in starts]
    for size, stored in ((code.bits // 8, code.vector), (1, ir.VectorType(BYTE, code.lanes))):
        with code.when(itemsize, size):
            for column in code.loop(columns, step=code.lanes):
                square = [code.load(builder.gep(row, [(column * size).value]), stored) for row in rows]
                square = [builder.uitofp(row, code.vector) if size == 1 else row for row in square]
                for j, vector in enumerate(_transposed(code, square)):
                    code.store((units + column).at(j), vector)


@kernel
def read_number(source: Any, address: int, like: Any) -> Any:
    """X may hold bytes."""
    return pointer(address, np.uint8)[0] if source.itemsize == 1 else pointer(address, like)[0]


@kernel
def load_panel(out: Any, columns: int, source: Any, numbers: Any, rows: int) -> None:
    """Copy the rows with these numbers, a unit for each column. The rest of the panel is zero."""
    unit, lanes = panel_rows(out), panel_rows(out) // PANEL_VECTORS
    address, row_step, column_step = source.address, source.row_step, source.column_step
    if rows < unit:
        fill(out, columns, 0.0)
    for first in range(0, rows, lanes):
        done = columns - columns % lanes if first + lanes <= rows and column_step == source.itemsize else 0
        if done:
            _transpose_square(out + first, done, numbers + first, address, row_step, source.itemsize)
        for row in range(first, min(rows, first + lanes)):
            start = address + numbers[row] * row_step
            for column in range(done, columns):
                out[column * unit + row] = read_number(source, start + column * column_step, out)


@kernel
def load_one_hot(out: Any, classes: int, labels: Any, numbers: Any, rows: int) -> None:
    fill(out, classes, 0.0)
    for row in range(rows):
        label = pointer(labels.address + numbers[row] * labels.row_step, np.int32)[0]
        out[label * panel_rows(out) + row] = 1


@kernel
def store_panel(out: Any, values: Any, columns: int, rows: int) -> None:
    """Copy the panel's first `rows` rows to contiguous rows."""
    for row in range(rows):
        for column in range(columns):
            out[row * columns + column] = values[column * panel_rows(values) + row]
