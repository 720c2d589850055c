"""The backend for Dask arrays: a sum of local objectives. Only `agd.nn.backends` and training load it."""

from agd.distributed.data import ChunkedData, objective
from agd.distributed.inputs import as_chunked
from agd.distributed.passes import forward, map_rows, vjp
from agd.distributed.summed import ChunkedObjective

__all__ = ["ChunkedData", "ChunkedObjective", "as_chunked", "forward", "map_rows", "objective", "vjp"]
