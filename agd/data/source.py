"""The source of rows. Everything that prepares, splits or scores data is written once, against this."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from array_api_compat import is_cupy_array
from numpy.typing import NDArray

from agd.arrays import Array, current_device, is_frame, to_host
from agd.arrays.checks import as_array, compute_dtype
from agd.data.encoding.embedding import Embedding
from agd.nn.inputs import as_weights, require_shape
from agd.nn.network import Network

T = TypeVar("T")
RowNumbers = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class RowBlock:
    """A run of rows with their targets. `weights` are on the host, and `raw_y` is y before it was scaled.

    Once the rows are prepared, any `gradients` are (rows, outputs, inputs), in the units of X and y.
    Until then `raw_X` keeps the columns that they go with.
    """

    X: Any
    y: Any
    weights: NDArray[Any] | None
    all_rows: int
    number: int = 0
    first_row: int = 0
    raw_y: Array = None
    gradients: Any = None
    raw_X: Any = None
    precise_X: Array = None  # a small table's scaled X, before it was rounded to float32
    groups: NDArray[np.uint64] | None = None  # rows with the same key are held out together

    @property
    def rows(self) -> int:
        return int(np.shape(self.X)[0])

    def every_row(self) -> RowNumbers:
        return np.arange(self.rows)

    def rows_with_weight(self) -> RowNumbers:
        return self.every_row() if self.weights is None else np.flatnonzero(self.weights)

    def relative_weights(self, largest: float) -> NDArray[np.float64] | None:
        """Return the weights over the `largest` of any block, so that no sum of them overflows."""
        if self.weights is None:
            return None
        return (self.weights.astype(compute_dtype(self.weights)) / largest).astype(np.float64)

    def apply(self, function: Callable[["RowBlock"], T]) -> T:
        """Return function(self), computed on the GPU that holds X if one does."""
        with current_device(self.X):
            return function(self)

    def __sizeof__(self) -> int:
        """Return the arrays' bytes, which Dask's schedule and its limits on memory go by."""
        held = self.X, self.y, self.weights, self.raw_y, self.gradients
        arrays = (array for array in held if array is not None)
        return sum(getattr(array, "nbytes", 8 * math.prod(np.shape(array))) for array in arrays)


@dataclass(frozen=True, eq=False)
class Subset:
    """Some of a source's rows: how many each block has, and the function that finds them in a block."""

    counts: tuple[int, ...]
    rows_of: Callable[[RowBlock], RowNumbers]

    def __len__(self) -> int:
        return sum(self.counts)

    def sample_of(self, block: RowBlock, stride: int) -> RowNumbers:
        """Return the block's share of every `stride`-th row, counted across all the blocks."""
        return self.rows_of(block)[-sum(self.counts[: block.number]) % stride :: stride]


class Source(ABC):
    """Rows in blocks. Local arrays are one block, and Dask's are many, which are never gathered.

    `shape` and `y_shape` are those of the whole arrays. A row of weight 0 is as good as absent, so
    `weighted` is the subset to count, learn from and hold out. `backend` is what computes objectives.
    """

    # Whether the rows are one block in this process, so that any few of them are cheap to reach.
    is_local: bool

    def __init__(self, backend: str) -> None:
        self.backend = backend
        surveys = self._survey()
        self.everything = Subset(tuple(survey.shape[0] for survey in surveys), RowBlock.every_row)
        self.weighted = Subset(
            tuple(survey.rows_with_weight for survey in surveys), RowBlock.rows_with_weight
        )
        # The user's own. Copied rows may be made into groups later.
        self.has_groups = surveys[0].has_groups
        self.largest_weight = max(survey.largest_weight for survey in surveys)
        if not self.weighted:
            raise ValueError("sample_weight is zero in every row")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    @abstractmethod
    def like(self) -> Array:
        """An array whose library, device and dtype θ takes."""

    @abstractmethod
    def each(self, function: Callable[[RowBlock], T]) -> list[T]:
        """Return function(block) for each block in order, or raise what the first bad one raised.

        The function runs where the block is, so it must pickle unless the source `is_local`.
        """

    @abstractmethod
    def transform(self, function: Callable[[RowBlock], RowBlock], keep: bool = False) -> None:
        """Replace each block's X and y. Subsets stay valid. `keep` is for rows that are read many times."""

    @abstractmethod
    def objective(
        self,
        net: Network,
        loss: Any,
        C: float,
        subset: Subset,
        gradient_factor: float = 0,
        embedding: Embedding | None = None,
    ) -> Any:
        """Return f on these rows, which are copied only to be embedded. The first call checks all the rows.

        The residuals of any gradients are multiplied by `gradient_factor`, and 0 leaves them out.
        """

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Return what a checkpoint knows each of the user's arrays by: the array, its digest, or None."""

    def fix_identity(self) -> None:  # noqa: B027
        """Keep the present identity through later transforms, if their last bits may differ between runs."""

    def close(self) -> None:  # noqa: B027
        """Free what is held outside this process now, though a traceback may still hold this object."""

    def _survey(self) -> list["_Survey"]:
        surveys = self.each(_survey_block)
        rows = sum(survey.shape[0] for survey in surveys)
        first = surveys[0]
        self.shape: tuple[int, ...] = (rows, *first.shape[1:])
        self.y_shape: tuple[int, ...] = (rows, *first.y_shape[1:])
        self.dtype, self.columns, self.has_weights = first.dtype, first.columns, first.has_weights
        self.is_on_gpu, self.has_gradients = first.is_on_gpu, first.has_gradients
        return surveys


def totals(by_block: Iterable[Iterable[Any]]) -> list[Any]:
    """Return the sum over the blocks of each of their results."""
    return [sum(terms) for terms in zip(*by_block, strict=True)]


def host_weights(weights: Any) -> NDArray[Any] | None:
    """Return a block's checked weights on the host. Only a whole source's must not all be 0."""
    if weights is None:
        return None
    weights = to_host(as_array("sample_weight", weights))
    require_shape("sample_weight", weights, weights.shape[:1])
    if weights.any():
        as_weights(weights, weights)
    return weights


class _Survey(NamedTuple):
    """What a source needs to know of a block. A data frame has `columns`, and all else a `dtype`."""

    shape: tuple[int, ...]
    y_shape: tuple[int, ...]
    dtype: Any
    columns: list[Any] | None
    has_weights: bool
    rows_with_weight: int
    largest_weight: float
    is_on_gpu: bool
    has_gradients: bool
    has_groups: bool


def _survey_block(block: RowBlock) -> _Survey:
    X, weights = block.X, block.weights
    dtype, columns = (None, X.columns.tolist()) if is_frame(X) else (getattr(X, "dtype", None), None)
    count, largest = (block.rows, 1.0) if weights is None else (np.count_nonzero(weights), weights.max())
    shapes = tuple(np.shape(X)), tuple(np.shape(block.y))
    on_gpu, has_gradients = is_cupy_array(X), block.gradients is not None
    has_weights, has_groups = weights is not None, block.groups is not None
    return _Survey(
        *shapes, dtype, columns, has_weights, int(count), float(largest), on_gpu, has_gradients, has_groups
    )
