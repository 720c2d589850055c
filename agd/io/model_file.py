"""The container of a saved model: safetensors, with a JSON description, a format version and a checksum."""

import hashlib
import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from agd.io.atomic import FilePath, write_atomically

FORMAT_VERSION = 1
# safetensors writes metadata in no fixed order, so a single key keeps equal models equal as files.
METADATA_KEY = "agd"

Tensors = dict[str, NDArray[Any]]


def write_model_file(path: FilePath, description: dict[str, Any], tensors: Tensors) -> None:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    envelope = {"version": FORMAT_VERSION, "sha256": _checksum(description, tensors), "model": description}
    metadata = {METADATA_KEY: json.dumps(envelope, allow_nan=False)}
    write_atomically(path, save(tensors, metadata))


def read_model_file(path: FilePath) -> tuple[dict[str, Any], Tensors]:
    """Return the description and the tensors, or raise a ValueError that names the file and its fault."""
    try:
        return _read(path)
    except ValueError as fault:
        raise ValueError(f"{os.fspath(path)} {fault}") from None


def _read(path: FilePath) -> tuple[dict[str, Any], Tensors]:
    with open(path, "rb") as raw:
        start = raw.read(9)
    if not start:
        raise ValueError("is empty")
    # safetensors begins with the length of its JSON header, in eight bytes.
    if not start.endswith(b"{"):
        raise ValueError("is not an agd model: it does not begin as a safetensors file does")
    try:
        with safe_open(path, framework="np") as file:
            envelope = _envelope(file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"is cut short or damaged ({error})") from None
    if _checksum(envelope.get("model"), tensors) != envelope.get("sha256"):
        raise ValueError("was altered after it was saved: its checksum does not match")
    return envelope["model"], tensors


def _envelope(metadata: dict[str, str]) -> dict[str, Any]:
    if METADATA_KEY not in metadata:
        raise ValueError("is not an agd model: it is a safetensors file without agd's description")
    try:
        envelope = json.loads(metadata[METADATA_KEY])
        version = envelope["version"]
    except (ValueError, KeyError, TypeError):
        version = None
    if type(version) is not int or version < 1:
        raise ValueError("is damaged: its description has no format version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"is from a newer agd: it has format version {version} and this release reads up to "
            f"{FORMAT_VERSION}; upgrade agd"
        )
    return envelope


def _checksum(description: Any, tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).tobytes())
    return digest.hexdigest()
