"""A model as an ONNX file that takes and gives the data's own units, as `predict` does."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from agd.data.encoding.encoding import Encoding
from agd.data.encoding.features import Categories
from agd.data.labels import Labels, is_text
from agd.extras import needing_extra
from agd.model.export.columns import column_names, input_shape, refuse_dates, target_names
from agd.model.kriging.process import Kriging
from agd.model.records import Member
from agd.nn.losses import Loss

if TYPE_CHECKING:
    from agd.model.export.onnx_graph import Graph

# Protocol Buffers end at 2 GiB, of which the graph needs a little.
MOST_WEIGHT_BYTES = 2 * 10**9


def as_onnx(members: Sequence[Member], krigings: Sequence[Kriging], loss: Loss, encoding: Encoding) -> bytes:
    """Return the file for members whose weights sum to 1."""
    _require_exportable(encoding, sum(member.theta.nbytes for member in members))
    with needing_extra("onnx", "export"):
        import onnx  # noqa: F401
    from agd.model.export.onnx_graph import Graph
    from agd.model.export.onnx_inputs import add_inputs, category_inputs
    from agd.model.export.onnx_kriging import add_kriging
    from agd.model.export.onnx_layers import PROBABILITIES, add_members

    categories = category_inputs(encoding)
    graph = Graph(reserved=categories)
    dtype, outputs = members[0].theta.dtype, members[0].net.outputs
    X = add_inputs(graph, encoding, input_shape(members[0]), dtype)
    zs = add_members(graph, members, X) + [add_kriging(graph, kriging, X) for kriging in krigings]
    weights = [dtype.type(each.weight) for kind in (members, krigings) for each in kind]
    if encoding.classes is None:
        _add_values(graph, _mean(graph, zs, weights), encoding, outputs, dtype)
    else:
        shares = _mean(graph, [PROBABILITIES[loss.name](graph, z, outputs, dtype) for z in zs], weights)
        _add_labels(graph, shares, encoding.classes, encoding.flat)
        graph.output("probabilities", shares, dtype, (outputs,))
    return graph.serialised(_metadata(encoding, categories))


def _require_exportable(encoding: Encoding, weight_bytes: int) -> None:
    """Refuse what an ONNX file cannot hold."""
    refuse_dates(encoding, "ONNX")
    if weight_bytes > MOST_WEIGHT_BYTES:
        raise ValueError(
            f"cannot export {weight_bytes:,} bytes of weights to ONNX; the limit is {MOST_WEIGHT_BYTES:,}"
        )


def _mean(graph: Graph, tensors: list[str], weights: list[Any]) -> str:
    if len(tensors) == 1:
        return tensors[0]
    return graph.add("Sum", *(graph.scaled(*pair) for pair in zip(tensors, weights, strict=True)))


def _add_values(graph: Graph, z: str, encoding: Encoding, outputs: int, dtype: Any) -> None:
    """Add a regressor's output, in the targets' own units."""
    if (scaling := encoding.targets) is not None:
        dtype = np.float64
        z = graph.shifted(graph.add("Mul", graph.cast(z, dtype), scaling.deviation), scaling.mean)
    if encoding.flat:
        z = graph.add("Squeeze", z, [1])
    graph.output("prediction", z, dtype, () if encoding.flat else (outputs,))


def _add_labels(graph: Graph, probabilities: str, classes: Labels, flat: bool) -> None:
    classes = classes.astype(object) if is_text(classes) else classes
    chosen = graph.add("ArgMax", probabilities, axis=1, keepdims=int(not flat))
    graph.output("prediction", graph.add("Gather", classes, chosen), classes.dtype, () if flat else (1,))


def _metadata(encoding: Encoding, categories: dict[str, Categories]) -> dict[str, str]:
    """Name each column of X and of the outputs, and each string input's categories, in JSON."""
    not_in_X = {column.name for column in categories.values()}
    metadata = {
        "columns": [name for name in column_names(encoding) if name not in not_in_X],
        "categories": {name: column.values for name, column in categories.items()},
        "targets": target_names(encoding),
        "classes": [] if encoding.classes is None else encoding.classes.tolist(),
    }
    return {name: json.dumps(values, ensure_ascii=False) for name, values in metadata.items() if values}
