"""A model as a JSON description and tensors. Files of every earlier format version must keep opening."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from agd.arrays import Array, to_host
from agd.io.model_file import Tensors
from agd.nn import data
from agd.nn.layers import Conv, Dense, Layer, MaxPool, Rescale
from agd.nn.network import Network
from agd.optimize import Result, Status
from agd.training.encoding import Columns, Encoding
from agd.training.labels import Labels
from agd.training.scaling import Scaling
from agd.training.selection import PathRecord

Description = dict[str, Any]

LAYER_TYPES: dict[str, type[Layer]] = {"dense": Dense, "conv": Conv, "max_pool": MaxPool, "rescale": Rescale}
RESULT_FIELDS = ("nit", "nfev", "njev", "message", "method")


class Parts(NamedTuple):
    net: Network
    theta: Array
    loss: str
    C: float
    path: tuple[PathRecord, ...]
    result: Result
    encoding: Encoding


def describe(parts: Parts) -> tuple[Description, Tensors]:
    """No time is recorded, so that the same fit gives the same file."""
    net, theta, loss, C, path, result, encoding = parts
    layers = [_describe_layer(layer) for layer in net.layers]
    summary = {name: getattr(result, name) for name in RESULT_FIELDS}
    description = {
        "network": {"input_shape": net.input_shape, "layers": layers},
        "loss": loss,
        "C": _number(C),
        "path": [{name: _number(value) for name, value in asdict(record).items()} for record in path],
        "result": {**summary, "fun": _number(result.fun), "status": result.status.name},
        "flat": encoding.flat,
        "classes": _describe_classes(encoding.classes),
        "columns": encoding.columns and asdict(encoding.columns),
    }
    tensors = {"theta": to_host(theta)}
    for side, scaling in (("inputs", encoding.inputs), ("targets", encoding.targets)):
        if scaling is not None:
            tensors |= {f"{side}.mean": scaling.mean, f"{side}.deviation": scaling.deviation}
    return description, tensors


def rebuild(description: Description, tensors: Tensors) -> Parts:
    network = description["network"]
    net = Network(network["input_shape"], [_layer(layer) for layer in network["layers"]])
    data.require_shape("theta", tensors["theta"], (net.size,))
    encoding = Encoding(
        description["flat"],
        _classes(description["classes"], net.outputs),
        _scaling(tensors, "inputs", net.inputs),
        _scaling(tensors, "targets", net.outputs),
        _columns(description["columns"]),
    )
    path = tuple(_path_record(record) for record in description["path"])
    result = _result(description["result"])
    return Parts(net, tensors["theta"], description["loss"], float(description["C"]), path, result, encoding)


def _number(value: float | None) -> float | str | None:
    """JSON has no infinity, and `float` reads it back from text."""
    return value if value is None or math.isfinite(value) else str(value)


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


def _describe_layer(layer: Layer) -> Description:
    name = next(name for name, kind in LAYER_TYPES.items() if isinstance(layer, kind))
    return {"type": name, **asdict(layer)}


def _layer(described: Description) -> Layer:
    options = dict(described)
    if (name := options.pop("type")) not in LAYER_TYPES:
        raise ValueError(f"unknown type of layer {name!r}")
    return LAYER_TYPES[name](**options)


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


def _path_record(described: Description) -> PathRecord:
    loss = described["validation_loss"]
    return PathRecord(float(described["C"]), None if loss is None else float(loss), described["iteration"])


def _result(described: Description) -> Result:
    summary = {name: described[name] for name in RESULT_FIELDS}
    status = Status[described["status"]]
    return Result(x=None, fun=float(described["fun"]), jac=None, status=status, history=[], **summary)
