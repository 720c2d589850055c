"""Rows in this process: the source of one block."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np

from agd.arrays import Array, require_local
from agd.arrays.checks import as_array, require_equal_rows, require_some_rows
from agd.data.encoding.embedding import Embedding, embedded
from agd.data.frames import from_polars
from agd.data.groups import group_keys
from agd.data.source import RowBlock, Source, Subset, T, host_weights
from agd.nn.inputs import as_inputs
from agd.nn.network import Network
from agd.nn.objective import NetworkObjective, local_objective


def local_block(
    X: Any, y: Any, sample_weight: Any = None, gradients: Any = None, groups: Any = None
) -> RowBlock:
    """Return the user's arrays, frames or lists as one block. Only an X with no shape is converted."""
    require_local(y=y, sample_weight=sample_weight, gradients=gradients, groups=groups)
    X = from_polars(X)
    # NumPy would convert a list again each time that its shape was asked for.
    X = X if hasattr(X, "shape") else np.asarray(X)
    rows = require_some_rows(X if X.shape else as_array("X", X))
    require_equal_rows("y", y, rows)
    if sample_weight is not None:
        require_equal_rows("sample_weight", sample_weight, rows)
    if groups is not None:
        require_equal_rows("groups", groups, rows)
    return RowBlock(X, y, host_weights(sample_weight), rows, gradients=gradients, groups=group_keys(groups))


class LocalSource(Source):
    """The source whose one `block` is the user's own arrays or frame."""

    is_local = True

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        backend: str = "auto",
        gradients: Any = None,
        groups: Any = None,
    ) -> None:
        self.block = local_block(X, y, sample_weight, gradients, groups)
        self._checked: dict[Any, NetworkObjective] = {}
        super().__init__(backend)

    @property
    def like(self) -> Array:
        return self.block.X

    def each(self, function: Callable[[RowBlock], T]) -> list[T]:
        return [self.block.apply(function)]

    def transform(self, function: Callable[[RowBlock], RowBlock], keep: bool = False) -> None:
        self.block = self.block.apply(function)
        self._checked.clear()
        self._survey()

    def without_kernels(self) -> "LocalSource":
        """Return the same rows on the array backend, whose objectives compile nothing."""
        twin = copy(self)
        twin.backend, twin._checked = "array", {}
        return twin

    def objective(
        self,
        net: Network,
        loss: Any,
        C: float,
        subset: Subset,
        gradient_factor: float = 0,
        embedding: Embedding | None = None,
    ) -> NetworkObjective:
        block = self.block
        gradients = block.gradients if gradient_factor else None
        key = (net.outputs, loss, gradients is None, embedding)
        if key not in self._checked:
            # On all the rows, so that an error gives the user's own row number.
            self._checked[key] = local_objective(
                net,
                embedded(block.X, embedding),
                block.y,
                loss=loss,
                sample_weight=block.weights,
                gradients=gradients,
                backend=self.backend,
            )
        checked = self._checked[key]
        if len(subset) != checked.rows:
            if (key, subset) not in self._checked:
                self._checked[key, subset] = checked.subset(subset.rows_of(block))
            checked = self._checked[key, subset]
        return checked.for_network(net, C, gradient_factor)

    def identity(self) -> dict[str, Any]:
        X = as_inputs(self.block.X, np.shape(self.block.X)[1:])
        arrays = {"X": X, "y": as_array("y", self.block.y), "sample_weight": self.block.weights}
        groups = self.block.groups if self.has_groups else None
        return arrays | {"gradients": self.block.gradients, "groups": groups}
