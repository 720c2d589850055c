"""What stands between a network's inputs and outputs and the user's data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, device

from agd.arrays import Array, is_frame, to_host
from agd.arrays.checks import as_array, first_row_failing, require_finite
from agd.arrays.chunks import LazyRows, converted
from agd.arrays.errors import RowsError
from agd.data.encoding.features import Features
from agd.data.encoding.pixels import as_kernels_read
from agd.data.encoding.scaling import Scaling
from agd.data.frames import from_polars
from agd.data.labels import Labels, is_text
from agd.data.names import find_columns, listed, matches, matching
from agd.nn.inputs import as_inputs, require_rows_of
from agd.nn.layers import Rescale, Shape
from agd.nn.network import Network


@dataclass(frozen=True)
class Columns:
    """The training table's columns, in its order. Without a header there are no `names`."""

    names: tuple[str, ...] | None
    features: tuple[int, ...]
    targets: tuple[int, ...]
    dropped: tuple[int, ...] = ()
    missing_marks: tuple[str, ...] = ()  # what else marks a missing value
    first_index: int | None = None  # of the features, if the table was LIBSVM text

    @property
    def width(self) -> int:
        return len(self.names or (*self.features, *self.targets, *self.dropped))

    def titles(self, positions: Sequence[int]) -> list[str]:
        """Return what to call these columns, with or without a header."""
        if self.first_index is not None:
            return [f"feature {at - 1 + self.first_index}" if at else "label" for at in positions]
        return self.named(positions) or [f"column {position + 1}" for position in positions]

    def named(self, positions: Sequence[int]) -> list[str]:
        return [self.names[position] for position in positions] if self.names else []


class DataShape(NamedTuple):
    """What the data settles about a network: its inputs, its outputs, and any layer that scales pixels."""

    input_shape: Shape
    outputs: int
    preprocessing: tuple[Rescale, ...] = ()

    @classmethod
    def of(cls, net: Network) -> "DataShape":
        return cls(net.input_shape, net.outputs, tuple(x for x in net.layers[:1] if isinstance(x, Rescale)))


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a user's rows become a network's inputs, and its outputs become predictions."""

    flat: bool  # whether y had shape (rows,)
    classes: Labels | None = None
    inputs: Scaling | None = None
    targets: Scaling | None = None
    columns: Columns | None = None
    features: Features | None = None  # None if the model was trained on an array

    @property
    def task(self) -> str:
        return "regression" if self.classes is None else "classification"

    def select(self, X: Any, input_shape: Shape) -> Array:
        """Return X as rows for the network, not yet scaled.

        For a data frame or a sparse matrix the result has only `shape` and `X[rows, ...]`, which is NumPy.
        """
        X = from_polars(X)
        features = None if isinstance(X, LazyRows) else self.features
        if features and self.inputs and (frame := _as_frame(X, features)) is not None:
            marks = self.columns.missing_marks if self.columns else ()
            X = features.rows(features.read(frame, marks), len(frame), self.inputs.mean)
        elif self.columns and self.columns.names and is_frame(X):
            wanted = self.columns.named(self.columns.features)
            X = X.iloc[:, find_columns(wanted, [str(name) for name in X.columns], "X")]
        X = as_rows(X)
        require_rows_of(X, input_shape)
        return X

    def training_inputs(self, X: Any, shape: DataShape, float32: bool = True) -> Array:
        """Return all of X as the network takes it, which by default is in float32 if it is scaled."""
        X = self.select(X, shape.input_shape)
        scaling = self.inputs
        if shape.preprocessing and not isinstance(X, LazyRows):
            return as_kernels_read(X, shape.preprocessing[0])
        if scaling is None:
            return converted(X, np.asarray) if isinstance(X, LazyRows) else X

        def scale(rows: Array) -> Array:
            xp = array_namespace(rows)
            # A held-out value too large for float32 becomes infinite, and the fit names its row.
            with np.errstate(all="ignore"):
                scaled = scaling.apply(rows)
                return xp.astype(scaled, xp.float32) if float32 else scaled

        # Small chunks, so that the float64 copies of each stay in the cache.
        return converted(X, scale, width=4 * math.prod(X.shape[1:]))

    def only_needed_columns(self, frame: Any) -> Any:
        """Return the frame without the columns that the model ignores, if it has all the others by name."""
        if not (self.features and self.features.match_by_name(frame.columns)):
            return frame
        needed = matches([feature.name for feature in self.features.needed], list(map(str, frame.columns)))
        return frame[[frame.columns[at] for found in needed for at in found]] if all(needed) else frame

    def require_no_new_columns(self, columns: list[Any] | None) -> None:
        """Refuse a frame's columns that a warm start could not learn from."""
        if self.features and columns and self.features.match_by_name(columns):
            names = [str(name) for name in columns]
            known = matching([feature.name for feature in self.features.columns], names)
            if others := [name for position, name in enumerate(names) if position not in known]:
                raise ValueError(f"the model to start from was trained without the column {listed(others)}")

    def encode(self, X: Array, net: Network, float32: bool) -> Array:
        """Return rows as the network takes them. Scaled data takes the precision that it was fit in."""
        X = as_inputs(X, net.input_shape)
        if self.inputs is None and not isinstance(net.layers[0], Rescale):
            return X
        xp = array_namespace(X)
        with np.errstate(all="ignore"):
            X = X if self.inputs is None else self.inputs.apply(X)
            return xp.astype(X, xp.float32) if float32 and X.dtype == xp.float64 else X

    def decode(self, z: Array) -> Array:
        """Return predictions, shaped like the training y, from the network's outputs."""
        if self.classes is not None:
            labels = _labels(self.classes, z)
            return labels if self.flat else labels[:, None]
        values = z if self.targets is None else self.targets.undo(z)
        return values[:, 0] if self.flat else values


def as_rows(X: Any) -> Array:
    """Leave an array where it is, and a sparse matrix sparse."""
    if isinstance(X, LazyRows):
        return X
    if not hasattr(X, "tocsr"):
        rows = as_array("X", X)
        # That has taken the mark off a mapped array, which is not to be converted in memory.
        return X if isinstance(X, np.memmap) else rows
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"a sparse X must hold rows of real numbers, but is {X.dtype} of shape {X.shape}")
    matrix = X.tocsr()
    return LazyRows(matrix.shape, lambda rows: matrix[rows].astype(np.float64).toarray())


def as_target_rows(y: Any) -> Array:
    """Return (rows, outputs) finite values, in y's own library."""
    if hasattr(y, "iloc") or (isinstance(y, np.ndarray) and y.dtype.kind == "O"):
        try:
            y = y.to_numpy(np.float64, na_value=np.nan) if hasattr(y, "iloc") else y.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers: {error}") from None
    y = as_array("y", y)
    y = array_namespace(y).reshape(y, (y.shape[0], -1))
    require_finite("y", y)
    return y


def _as_frame(X: Any, features: Features) -> Any:
    """Return X as a data frame, or None for an array that holds the network's inputs as they are."""
    if is_frame(X):
        return X
    columns = len(features.columns)
    if features.is_plain and (columns == len(features.names) or np.shape(X)[1:] != (columns,)):
        return None
    if not isinstance(X, np.ndarray | list | tuple):
        raise TypeError(
            f"this model encodes the columns of a table, so X must be a data frame, not {type(X)}"
        )
    import pandas as pd

    # An array's columns go by position, even if the model's are named 2, 0 and 1.
    frame = pd.DataFrame(X)
    return frame.set_axis([None] * frame.shape[1], axis=1)


def _labels(classes: Labels, z: Array) -> Array:
    """Return the class of each row's largest output."""
    xp = array_namespace(z)
    # argmax would answer with the first class.
    if (row := first_row_failing(z, lambda values: ~xp.isnan(values))) is not None:
        raise RowsError("the network's outputs for row ", row, " of X are NaN, so it has no label")
    chosen = xp.argmax(z, axis=1)
    # Only NumPy holds text.
    if is_text(classes):
        return classes[to_host(chosen)]
    return xp.take(xp.asarray(classes, device=device(z)), chosen)
