"""The two matrix products of a layer, tiled for registers and blocked for cache."""

from typing import Any

from llvmlite import ir

from agd_kernels.cpu.compiling import kernel
from agd_kernels.cpu.emit import Code, Index, Scalars, Units, Variable, emitted
from agd_kernels.cpu.pointers import panel_rows
from agd_kernels.cpu.target import PANEL_VECTORS, REGISTERS, UNIT_BYTES
from agd_kernels.cpu.tiles import Tile

UNSCALED = -1

COMBINED_UNITS = (8, 4, 2, 1) if REGISTERS == 32 else (4, 2, 1)
CORRELATED_INPUTS = (6, 3, 1) if REGISTERS == 32 else (3, 1)
CORRELATED_OUTPUTS = (4, 2, 1)

# `combine` keeps 12 kB of terms in L1 while a block of weights, which stays in L2, streams past.
BLOCK_TERMS = 12288 // UNIT_BYTES
BLOCK_OUTPUTS = 256
# `correlate` keeps a few inputs in L1 and walks along the rows of the result. Taller stripes, which
# walk down its columns, measured 3% slower on 784-256-10.
STRIPE_INPUTS = 12
STRIPE_OUTPUTS = 16


@emitted
def _combine_panel(
    code: Code,
    out: Units,
    count: Index,
    terms: Units,
    depth: Index,
    weights: Scalars,
    term_step: Index,
    out_step: Index,
    add: Index,
    slopes: Units,
    scale: Index,
) -> None:
    for first, size in code.cover(count, COMBINED_UNITS):
        sums = [Variable(code.constant(0)) for _ in range(size)]
        with code.when(add, 1):
            for o, total in enumerate(sums):
                total.set((out + first)[o])
        columns = [weights + (first + o) * out_step for o in range(size)]
        for k in code.loop(depth):
            term = terms[k]
            for column, total in zip(columns, sums, strict=True):
                total.add_product(column.splat(k * term_step), term)
        with code.when(scale, 1):
            for o, total in enumerate(sums):
                total.set(total.get() * (slopes + first)[o])
        for o, total in enumerate(sums):
            (out + first)[o] = total.get()


@kernel
def combine(
    tile: Tile,
    out: int,
    count: int,
    terms: int,
    depth: int,
    weights: Any,
    term_step: int,
    out_step: int,
    add: bool,
    slopes: int,
) -> None:
    """out[o] = Σₖ weights[k·term_step + o·out_step] terms[k], where `out` and `terms` are places in a panel.

    The old out[o] is one more term if `add`. The sum is multiplied by slopes[o], unless that is UNSCALED.
    """
    unit = panel_rows(weights)
    blocks = (depth + BLOCK_TERMS - 1) // BLOCK_TERMS
    for o in range(0, count, BLOCK_OUTPUTS):
        for block in range(blocks):
            k, end = block * depth // blocks, (block + 1) * depth // blocks
            for p in range(tile.panels):
                panel = tile.start + p * tile.stride
                _combine_panel(
                    panel + (out + o * unit),
                    min(BLOCK_OUTPUTS, count - o),
                    panel + (terms + k * unit),
                    end - k,
                    weights + (k * term_step + o * out_step),
                    term_step,
                    out_step,
                    add or block > 0,
                    panel + (slopes + o * unit),
                    slopes != UNSCALED and end == depth,
                )


def _add_lane_sums(code: Code, out: Scalars, vectors: list[ir.Value]) -> None:
    """out[j] += the sum of the lanes of vectors[j]. Folding them together shares the shuffles."""
    builder, count, run = code.builder, len(vectors), 1
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        mixed = [code.interleave(a, b) if run == 1 else code.exchange(a, b, run) for a, b in pairs]
        vectors, run = [builder.fadd(*pair) for pair in mixed], 2 * run
    (sums,) = vectors
    while (width := sums.type.count) > count:
        halves = (code.shuffle(sums, sums, range(start, start + width // 2)) for start in (0, width // 2))
        sums = builder.fadd(*halves)
    code.store(out.address, builder.fadd(code.load(out.address, sums.type), sums))


def _correlate_tile(
    code: Code,
    out: Scalars,
    out_step: Index,
    a: Units,
    rows: int,
    b: Units,
    columns: int,
    panels: Index,
    stride: Index,
) -> None:
    # A small tile keeps a sum for each vector of the panel, or it would wait on too few chains.
    together = PANEL_VECTORS if rows * columns * PANEL_VECTORS <= REGISTERS - 4 else 1
    sums = [[Variable(code.constant(0, together)) for _ in range(columns)] for _ in range(rows)]
    for panel in code.loop(panels):
        left, right = (Units(code, units.scalars.at(panel * stride)) for units in (a, b))
        for first in range(0, PANEL_VECTORS, together):
            inputs = [left.read(i, first, together) for i in range(rows)]
            for o in range(columns):
                delta = right.read(o, first, together)
                for i in range(rows):
                    sums[i][o].add_product(inputs[i], delta)
    for i, row in enumerate(sums):
        totals = [total.get().folded() for total in row]
        for o in range(0, columns, code.lanes):
            _add_lane_sums(code, out + (out_step * i + o), totals[o : o + code.lanes])


@emitted
def _correlate_stripe(
    code: Code,
    out: Scalars,
    out_step: Index,
    a: Units,
    inputs: Index,
    b: Units,
    outputs: Index,
    panels: Index,
    stride: Index,
) -> None:
    for i, rows in code.cover(inputs, CORRELATED_INPUTS):
        for o, columns in code.cover(outputs, CORRELATED_OUTPUTS):
            _correlate_tile(
                code, out + (i * out_step + o), out_step, a + i, rows, b + o, columns, panels, stride
            )


@kernel
def correlate(
    out: Any, out_step: int, a: Any, inputs: int, b: Any, outputs: int, panels: int, stride: int
) -> None:
    """out[i·out_step + o] += the sum of a[i] b[o] over the rows of the tile."""
    unit = panel_rows(out)
    for i in range(0, inputs, STRIPE_INPUTS):
        for o in range(0, outputs, STRIPE_OUTPUTS):
            rows, columns = min(STRIPE_INPUTS, inputs - i), min(STRIPE_OUTPUTS, outputs - o)
            corner = out + (i * out_step + o)
            _correlate_stripe(corner, out_step, a + i * unit, rows, b + o * unit, columns, panels, stride)


@emitted
def outer_product(code: Code, out: Units, a: Units, inputs: Index, b: Units, outputs: Index) -> None:
    """out[i·outputs + o] = a[i] b[o], in one panel: what `correlate` would sum, row by row."""
    for i in code.loop(inputs):
        factor, row = a[i], out + i * outputs
        for o in code.loop(outputs):
            row[o] = factor * b[o]
