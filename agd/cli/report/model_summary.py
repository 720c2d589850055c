"""Describing a model, for `agd info MODEL` and at the end of a fit."""

import math
from collections import defaultdict
from typing import Any

from agd.cli.report.data_summary import column_lines, describe_columns
from agd.data.examples.images import format_shape
from agd.data.examples.schema import Schema
from agd.data.names import listed
from agd.model.model import Model, load
from agd.model.records import Member
from agd.nn import hidden, losses

MOST_NAMED = 100


def summarise(path: str) -> tuple[dict[str, Any], list[str]]:
    """Return the description as an object and as lines."""
    model = load(path)
    encoding, shape, result = model._encoding, model._shape, model.result
    schema = Schema(encoding, shape)
    columns = schema.columns
    report: dict[str, Any] = {
        "task": encoding.task,
        "targets": schema.target_names,
        "classes": None if model.classes is None else model.classes.tolist(),
        "features": columns.named(columns.features) or None,
        "columns": describe_columns(encoding, {}),
        "input_shape": shape.input_shape,
        "networks": [_describe_member(member) for member in model._members],
        "kriging": [kriging.profile for kriging in model._krigings],
        "weights": sum(member.net.size for member in model._members),
        "loss": losses.of(model.loss).name,
        "C": model.C if math.isfinite(model.C) else None,
        "method": result.method,
        "iterations": result.nit,
        "stop": result.message,
    }
    if report["features"]:
        inputs = listed(report["features"], MOST_NAMED)
    elif len(shape.input_shape) == 3:
        inputs = f"images of {format_shape(shape.input_shape)}"
    else:
        inputs = f"{len(columns.features):,} columns, by position"
    lines = [
        f"Task: {report['task']} of {listed(report['targets'], MOST_NAMED)}",
        *([f"Classes: {listed(report['classes'], MOST_NAMED)}"] if report["classes"] else []),
        f"Inputs: {inputs}",
        *column_lines(report["columns"]),
        f"Network: {describe_layers(model)}, with {report['weights']:,} weights",
        f"Fit: {report['loss']} loss, C = {model.C:.4g}, {result.nit:,} iterations of {result.method}",
        f"Stop: {result.message}",
    ]
    return report, lines


def describe_layers(model: Model) -> str:
    """Return each kind of member with its share, the greatest first. Layers are as --hidden gives them."""
    weights = defaultdict(list)
    for member in model._members:
        if member.weight:
            weights[_describe_member(member)].append(member.weight)
    for kriging in model._krigings:
        weights[f"{kriging.profile} kriging"].append(kriging.weight)
    total = sum(map(sum, weights.values()))
    names = {kind: kind if len(own) == 1 else f"{len(own)} × ({kind})" for kind, own in weights.items()}
    kinds = sorted(weights, key=lambda kind: -sum(weights[kind]))
    if len(kinds) > 1:
        parts = [f"{names[kind]} at {sum(weights[kind]) / total:.0%}" for kind in kinds]
        return f"a blend of {'; '.join(parts)}"
    [kind] = kinds
    return kind if len(weights[kind]) == 1 else f"the average of {names[kind]}"


def _describe_member(member: Member) -> str:
    net, embedding = member.net, member.embedding
    inputs = (
        f"{embedding.inputs} and {len(embedding.lows)} bins" if embedding else format_shape(net.input_shape)
    )
    return f"{inputs} → {hidden.describe(net)} → {net.outputs}"
