"""One tile of rows through the network. `tile` points at its first panel."""

import math
from typing import Any

from agd_kernels.cpu import losses
from agd_kernels.cpu.activations import activate
from agd_kernels.cpu.compiling import kernel
from agd_kernels.cpu.job import LAYER
from agd_kernels.cpu.pointers import panel_rows, record
from agd_kernels.cpu.products import combine, correlate, outer_product
from agd_kernels.cpu.staging import fill, load_one_hot, load_panel

LAYER_BYTES = LAYER.itemsize


@kernel
def layer_at(layout: Any, number: int) -> Any:
    return record(layout.layers + number * LAYER_BYTES, LAYER)


@kernel
def forward(tile: Any, panels: int, layout: Any, theta: Any) -> None:
    stride = layout.stride
    for number in range(layout.depth):
        layer = layer_at(layout, number)
        z, n = tile + layer.z, layer.outputs
        combine(
            z,
            n,
            tile + layer.a,
            layer.inputs + 1,
            theta + layer.weights,
            n,
            1,
            False,
            z,
            False,
            panels,
            stride,
        )
        for at in range(0, panels * stride, stride):
            fill(z + (at + n * panel_rows(tile)), 1, 1.0)
            activate(z + at, tile + (at + layer.slopes), n, layer.activation)


@kernel
def tangent(tile: Any, panels: int, layout: Any, theta: Any, v: Any) -> None:
    """Leave J v in the last layer's delta."""
    stride = layout.stride
    for number in range(layout.depth):
        layer = layer_at(layout, number)
        out, slopes, n = tile + layer.delta, tile + layer.slopes, layer.outputs
        a, first = tile + layer.a, number == 0
        combine(out, n, a, layer.inputs + 1, v + layer.weights, n, 1, False, slopes, first, panels, stride)
        if not first:
            below = tile + layer_at(layout, number - 1).delta
            combine(
                out, n, below, layer.inputs, theta + layer.weights, n, 1, True, slopes, True, panels, stride
            )


@kernel
def backward(tile: Any, panels: int, layout: Any, theta: Any, out: Any, by_row: int) -> None:
    """Take the last layer's delta back, and add the gradient to `out`.

    If `by_row` is not 0, write each row's gradient instead, as panels that far apart.
    """
    stride = layout.stride
    for number in range(layout.depth - 1, -1, -1):
        layer = layer_at(layout, number)
        a, delta, m, n = tile + layer.a, tile + layer.delta, layer.inputs, layer.outputs
        if by_row:
            for panel in range(panels):
                rows = out + (panel * by_row + layer.weights * panel_rows(tile))
                outer_product(rows, a + panel * stride, m + 1, delta + panel * stride, n)
        else:
            correlate(out + layer.weights, n, a, m + 1, delta, n, panels, stride)
        if number > 0:
            below, slopes = (
                tile + layer_at(layout, number - 1).delta,
                tile + layer_at(layout, number - 1).slopes,
            )
            combine(below, m, delta, n, theta + layer.weights, 1, n, False, slopes, True, panels, stride)


@kernel
def load_targets(panel: Any, job: Any, outputs: int, first: int, rows: int) -> None:
    """Bring in y and the rows' weights. Rows past the end weigh nothing."""
    targets, weights = panel + job.layout.targets, panel + job.layout.row_weights
    if job.has_labels:
        load_one_hot(targets, outputs, job.y, first, rows)
    else:
        load_panel(targets, outputs, job.y, first, rows)
    if job.weights.address:
        load_panel(weights, 1, job.weights, first, rows)
    else:
        fill(weights, 1, 1.0)
        for row in range(rows, panel_rows(panel)):
            weights[row] = 0


@kernel
def panel_loss(panel: Any, job: Any, last: Any, rows: int) -> float:
    """Return Σ wξ, in float64, and leave ∂ξ/∂z in place of the targets."""
    weights, parts = panel + job.layout.row_weights, panel + job.layout.loss_parts
    losses.evaluate(job.loss, panel + last.z, panel + job.layout.targets, last.outputs, parts)
    total = 0.0
    for row in range(rows):
        loss = 0.0 + parts[row]
        if job.loss == losses.CROSS_ENTROPY:
            loss += math.log(0.0 + parts[panel_rows(panel) + row])
        total += weights[row] * loss
    return total
