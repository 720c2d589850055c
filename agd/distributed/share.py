"""What runs on a worker: all of its blocks in one call, so that one gradient comes back."""

import asyncio
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from agd.distributed.blocks import Block, Evaluate, Found, attempt
from agd.distributed.means import Mean, mean_over
from agd.nn import backends


class Share:
    """A worker's blocks, and what was built from them. Dask counts their memory under their own keys."""

    def __init__(self, build: Callable[[Block], Any], blocks: Sequence[Block]) -> None:
        self.build, self.blocks = build, blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return Share, (self.build, self.blocks)

    @cached_property
    def built(self) -> list[Any]:
        return [self.build(block) for block in self.blocks]

    def prepare(self) -> int:
        return len(self.built)

    def mean(self, threads: int, evaluate: Evaluate, vectors: Sequence[Any]) -> Mean:
        with backends.kernel_threads(self.blocks[0].X, threads):
            return mean_over(self.built, evaluate, *vectors)


async def share_mean(
    keys: Mapping[str, str], evaluate: Evaluate, vectors: Sequence[Any], dask_worker: Any
) -> Mean | None:
    """Compute on one of the worker's own threads. None says that it was restarted, and has no share."""
    share = dask_worker.data.get(keys[dask_worker.contact_address])
    if share is None:
        return None
    arguments = dask_worker.state.nthreads, evaluate, vectors
    try:
        return await asyncio.get_running_loop().run_in_executor(dask_worker.executor, share.mean, *arguments)
    except Exception as error:
        # The worker's log keeps the traceback, whose variables would keep the rows.
        traceback.clear_frames(error.__traceback__)
        del share
        raise


def each_of(function: Callable[[Block], Found], blocks: Sequence[Block]) -> list[Found | Exception]:
    return [attempt(function, block) for block in blocks]


def moved(block: Block) -> Block:
    return block
