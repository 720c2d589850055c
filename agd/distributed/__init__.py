"""Dask's arrays and frames: objectives, training data and predictions, with the rows left where they are.

The layers whose work it spreads reach it through `agd.nn.backends.distributed()`, so Dask loads only on use.
"""

from agd.distributed.data import ChunkedData, objective
from agd.distributed.dataset import ChunkedDataset
from agd.distributed.inputs import as_chunked
from agd.distributed.passes import forward, predicted, vjp
from agd.distributed.scaled import prepare, validated
from agd.distributed.scoring import accuracy, r_squared

__all__ = [
    "ChunkedData",
    "ChunkedDataset",
    "accuracy",
    "as_chunked",
    "forward",
    "objective",
    "predicted",
    "prepare",
    "r_squared",
    "validated",
    "vjp",
]
