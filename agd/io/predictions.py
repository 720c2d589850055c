"""Predictions as CSV that is safe to open in a spreadsheet."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from agd.io.layout import NUMBER

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(columns: Mapping[str, NDArray[Any]]) -> str:
    frame = pd.DataFrame({_as_text(name): _cells(values) for name, values in columns.items()})
    return frame.to_csv(index=False, lineterminator="\n")


def _cells(values: NDArray[Any]) -> Any:
    return [_as_text(str(value)) for value in values] if values.dtype.kind in "OUT" else values


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(FORMULA_STARTS) and not NUMBER.fullmatch(cell) else cell
