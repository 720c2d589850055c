"""What runs on a worker: all of its blocks in one task, so that one gradient comes back."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from agd.distributed.blocks import Block, Evaluate, Found, attempt
from agd.distributed.means import Mean, mean_over


class Share:
    """A worker's blocks, and what was built from them. Dask counts their memory under their own keys."""

    def __init__(self, build: Callable[[Block], Any], blocks: Sequence[Block]) -> None:
        self.build, self.blocks = build, blocks

    def __reduce__(self) -> tuple[Any, ...]:
        return Share, (self.build, self.blocks)

    @cached_property
    def built(self) -> list[Any]:
        return [self.build(block) for block in self.blocks]


def share_mean(evaluate: Evaluate, share: Share, vectors: Sequence[Any]) -> Mean:
    return mean_over(share.built, evaluate, *vectors)


def each_of(function: Callable[[Block], Found], blocks: Sequence[Block]) -> list[Found | Exception]:
    return [attempt(function, block) for block in blocks]


def moved(block: Block) -> Block:
    return block


def worker_threads() -> int | None:
    """Return the threads that Dask gave the worker of the calling task, or None outside a worker."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return int(get_worker().state.nthreads)
    except ValueError:
        return None
