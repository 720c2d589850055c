"""Data frames as users pass them: polars' are read as pandas' are, and columns go by their names."""

from typing import Any

from agd.arrays import is_frame, library_of


def from_polars(X: Any) -> Any:
    """Return a polars frame as one of pandas, and anything else as it is. `to_pandas` would need PyArrow."""
    if library_of(X) != "polars" or not hasattr(X, "get_columns"):
        return X
    import pandas as pd
    import polars as pl

    def converted(column: Any) -> Any:
        values = column.to_numpy()
        return pd.Categorical(values) if column.dtype in (pl.Categorical, pl.Enum) else values

    return pd.DataFrame({column.name: converted(column) for column in X.get_columns()})


def in_column_order(frame: Any, X: Any) -> Any:
    """Return a frame with its columns in X's order, if X is one with the same names. All else is as it is."""
    if not is_frame(frame := from_polars(frame)):
        return frame
    names = list(getattr(X, "columns", ()))
    return frame[names] if frame.columns.is_unique and set(frame.columns) == set(names) else frame
