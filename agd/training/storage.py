"""A model as a JSON description and tensors. Files of every earlier format version must keep opening."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

from agd.arrays import Array, to_host
from agd.io.model_file import Tensors
from agd.nn import data
from agd.nn.layers import Conv, Dense, Layer, MaxPool, Rescale
from agd.nn.network import Network
from agd.optimize import Result, Status
from agd.training import stored_encoding
from agd.training.encoding import Encoding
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
    }
    encoded, tensors = stored_encoding.describe(encoding)
    return description | encoded, {"theta": to_host(theta)} | tensors


def rebuild(description: Description, tensors: Tensors) -> Parts:
    network = description["network"]
    net = Network(network["input_shape"], [_layer(layer) for layer in network["layers"]])
    data.require_shape("theta", tensors["theta"], (net.size,))
    encoding = stored_encoding.rebuild(description, tensors, net)
    path = tuple(_path_record(record) for record in description["path"])
    result = _result(description["result"])
    return Parts(net, tensors["theta"], description["loss"], float(description["C"]), path, result, encoding)


def _number(value: float | None) -> float | str | None:
    """JSON has no infinity, and `float` reads it back from text."""
    return value if value is None or math.isfinite(value) else str(value)


def _describe_layer(layer: Layer) -> Description:
    name = next(name for name, kind in LAYER_TYPES.items() if isinstance(layer, kind))
    return {"type": name, **asdict(layer)}


def _layer(described: Description) -> Layer:
    options = dict(described)
    if (name := options.pop("type")) not in LAYER_TYPES:
        raise ValueError(f"unknown type of layer {name!r}")
    return LAYER_TYPES[name](**options)


def _path_record(described: Description) -> PathRecord:
    loss = described["validation_loss"]
    return PathRecord(float(described["C"]), None if loss is None else float(loss), described["iteration"])


def _result(described: Description) -> Result:
    summary = {name: described[name] for name in RESULT_FIELDS}
    status = Status[described["status"]]
    return Result(x=None, fun=float(described["fun"]), jac=None, status=status, history=[], **summary)
