"""The part of a model file that stands between the network and the user's data."""

from dataclasses import asdict
from typing import Any

import numpy as np

from agd.io.model_file import Tensors
from agd.nn import data
from agd.nn.network import Network
from agd.training.encoding import Columns, Encoding
from agd.training.labels import Labels
from agd.training.scaling import Scaling

Description = dict[str, Any]


def describe(encoding: Encoding) -> tuple[Description, Tensors]:
    description = {
        "flat": encoding.flat,
        "classes": _describe_classes(encoding.classes),
        "columns": encoding.columns and asdict(encoding.columns),
    }
    tensors = {}
    for side, scaling in (("inputs", encoding.inputs), ("targets", encoding.targets)):
        if scaling is not None:
            tensors |= {f"{side}.mean": scaling.mean, f"{side}.deviation": scaling.deviation}
    return description, tensors


def rebuild(description: Description, tensors: Tensors, net: Network) -> Encoding:
    return Encoding(
        description["flat"],
        _classes(description["classes"], net.outputs),
        _scaling(tensors, "inputs", net.inputs),
        _scaling(tensors, "targets", net.outputs),
        _columns(description["columns"]),
    )


def _describe_classes(classes: Labels | None) -> Description | None:
    if classes is None:
        return None
    dtype = "str" if classes.dtype.kind == "U" else classes.dtype.name
    return {"labels": classes.tolist(), "dtype": dtype}


def _classes(described: Description | None, outputs: int) -> Labels | None:
    if described is None:
        return None
    classes = np.array(described["labels"], dtype=described["dtype"])
    data.require_shape("classes", classes, (outputs,))
    return classes


def _scaling(tensors: Tensors, side: str, width: int) -> Scaling | None:
    names = f"{side}.mean", f"{side}.deviation"
    if names[0] not in tensors:
        return None
    for name in names:
        data.require_shape(name, tensors[name], (width,))
    return Scaling(*(tensors[name] for name in names))


def _columns(described: Description | None) -> Columns | None:
    if described is None:
        return None
    names = described["names"] and tuple(described["names"])
    return Columns(names, tuple(described["features"]), tuple(described["targets"]))
