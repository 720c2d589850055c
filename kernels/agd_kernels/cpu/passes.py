"""One tile of rows through the dense layers."""

import math
from typing import Any

import numpy as np

from agd_kernels.cpu import losses
from agd_kernels.cpu.activations import activate
from agd_kernels.cpu.job import MATRIX
from agd_kernels.cpu.linking import kernel
from agd_kernels.cpu.pointers import panel_rows
from agd_kernels.cpu.products import UNSCALED, combine, correlate, outer_product
from agd_kernels.cpu.staging import fill, load_one_hot, load_panel
from agd_kernels.cpu.tiles import Tile, layer_at, row_numbers


@kernel
def forward(tile: Tile, layout: Any, theta: Any) -> None:
    for number in range(1, layout.last + 1):
        below, layer = layer_at(layout, number - 1), layer_at(layout, number)
        m, n = below.outputs, layer.outputs
        for p in range(tile.panels):
            fill(tile.start + (p * tile.stride + below.z + m * panel_rows(theta)), 1, 1.0)
        combine(tile, layer.z, n, below.z, m + 1, theta + layer.weights, n, 1, False, UNSCALED)
        for p in range(tile.panels):
            panel = tile.start + p * tile.stride
            activate(
                panel + layer.z, panel + layer.slopes, n, tile.rows - p * panel_rows(theta), layer.activation
            )


@kernel
def tangent(tile: Tile, layout: Any, theta: Any, v: Any) -> None:
    """Leave J v in the last layer's delta."""
    for number in range(1, layout.last + 1):
        below, layer = layer_at(layout, number - 1), layer_at(layout, number)
        m, n, inputs_change = below.outputs, layer.outputs, number > layout.lowest
        slopes = UNSCALED if inputs_change else layer.slopes
        combine(tile, layer.delta, n, below.z, m + 1, v + layer.weights, n, 1, False, slopes)
        if inputs_change:
            combine(tile, layer.delta, n, below.delta, m, theta + layer.weights, n, 1, True, layer.slopes)


@kernel
def backward(tile: Tile, layout: Any, theta: Any, out: Any, by_row: int) -> None:
    """Take the last layer's delta back, and add the gradient to `out`.

    If `by_row` is not 0, write each row's gradient instead, as panels that far apart.
    """
    for number in range(layout.last, 0, -1):
        below, layer = layer_at(layout, number - 1), layer_at(layout, number)
        m, n = below.outputs, layer.outputs
        a, delta = tile.start + below.z, tile.start + layer.delta
        if by_row:
            for p in range(tile.panels):
                rows = out + (p * by_row + layer.weights * panel_rows(out))
                outer_product(rows, a + p * tile.stride, m + 1, delta + p * tile.stride, n)
        else:
            correlate(out + layer.weights, n, a, m + 1, delta, n, tile.rows, tile.stride)
        if number > layout.lowest:
            combine(tile, below.delta, m, layer.delta, n, theta + layer.weights, 1, n, False, below.slopes)


@kernel
def load_targets(panel: Any, job: Any, outputs: int, rows: int) -> None:
    """Bring in y and the rows' weights. Rows past the end weigh nothing."""
    targets, weights = panel + job.layout.targets, panel + job.layout.row_weights
    numbers = row_numbers(job.layout, panel)
    computed = panel_rows(panel) if job.mode == MATRIX else rows
    if job.has_labels:
        load_one_hot(targets, outputs, job.y, numbers, rows)
    else:
        load_panel(targets, outputs, job.y, numbers, computed)
    if job.weights.address:
        load_panel(weights, 1, job.weights, numbers, rows)
    else:
        fill(weights, 1, 1.0)
    for row in range(rows, panel_rows(panel)):
        weights[row] = 0


@kernel(fastmath={"reassoc"})
def panel_loss(panel: Any, job: Any, last: Any, rows: int) -> float:
    """Return Σ wξ, in float64, and leave ∂ξ/∂z in place of the targets."""
    weights, parts = panel + job.layout.row_weights, panel + job.layout.loss_parts
    losses.evaluate(job.loss, job.delta, panel + last.z, panel + job.layout.targets, last.outputs, parts)
    total = 0.0
    for row in range(rows):
        total += np.float64(weights[row]) * parts[row]
    for row in range(rows if job.loss == losses.CROSS_ENTROPY else 0):
        total += weights[row] * math.log(np.float64(parts[panel_rows(panel) + row]))
    return total
