"""From a user's arrays to blocks: on the workers if there is a client, and streamed if there is none."""

from typing import Any

import numpy as np
from dask.base import get_scheduler

from agd.arrays import Array
from agd.distributed import connection, inputs
from agd.distributed.blocks import Blocks
from agd.distributed.cutting import block_edges, delayed_blocks
from agd.distributed.placed import PlacedBlocks
from agd.distributed.streamed import StreamedBlocks
from agd.nn import backends
from agd.nn.arguments import one_of


def load(X: Array, others: dict[str, Any], backend: str, keep: bool = True) -> Blocks:
    """`others` are y and perhaps the weights, under their names. Without `keep` nothing is placed."""
    one_of("backend", backend, backends.NAMES)
    if X.ndim < 2 or 0 in X.shape[1:]:
        raise ValueError(f"X must have one or more values in each row, but its shape is {X.shape}")
    scheduler = get_scheduler(collections=[X])
    # A client's way to compute is one of its methods.
    client = getattr(scheduler, "__self__", None) if keep else None
    if not hasattr(client, "who_has"):
        client = None
    workers = None if client is None else len(connection.wait_for(client, connection.workers(client)))
    arrays = {"X": X} | {name: inputs.beside_rows(values) for name, values in others.items()}
    arrays = inputs.with_known_sizes(arrays, persist=client is not None)
    if keep and arrays["X"].shape[0] == 0:
        raise ValueError(f"X has no rows: its shape is {arrays['X'].shape}")
    inputs.require_equal_rows(arrays)
    edges = block_edges(arrays["X"], workers)
    blocks = delayed_blocks(arrays, edges, backend)
    if client is None:
        return StreamedBlocks(blocks, scheduler)
    return PlacedBlocks(client, client.compute(blocks), np.diff(edges).tolist())
