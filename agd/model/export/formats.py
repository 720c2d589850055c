"""Choosing the format of an export, and the members that go into it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agd.arrays import to_host
from agd.data.encoding.encoding import Encoding
from agd.data.files.atomic import FilePath, write_atomically
from agd.model.export.c_model import as_c
from agd.model.export.onnx_model import as_onnx
from agd.model.kriging.process import Kriging
from agd.model.records import Member
from agd.nn.losses import Loss


def format_of(path: FilePath) -> str:
    return "C" if Path(path).suffix.lower() == ".c" else "ONNX"


def export(
    members: Sequence[Member], krigings: Sequence[Kriging], loss: Loss, encoding: Encoding, path: FilePath
) -> None:
    """Write the model to exactly `path`. If that fails, a file already there stays whole."""
    total = sum(member.weight for member in members) + sum(kriging.weight for kriging in krigings)
    krigings = [replace(kriging, weight=kriging.weight / total) for kriging in krigings]
    members = [
        member._replace(theta=to_host(member.theta), weight=member.weight / total)
        for member in members
        if member.weight
    ]
    if format_of(path) == "C":
        write_atomically(path, as_c(members, krigings, loss, encoding, Path(path).stem).encode())
    else:
        write_atomically(path, as_onnx(members, krigings, loss, encoding))
