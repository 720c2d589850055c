"""A spreadsheet's rows of totals, which would pass for one huge row."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from agd.data.files.tables import cells
from agd.data.files.tables.table import Table

# Totals may be followed by a row of averages and the like.
MOST_FOOTER_ROWS = 3
MOST_COLUMNS_TO_ADD = 20
MOST_ROWS_TO_SEARCH = 1000
# Among fewer rows, one may well be the sum of the others by chance.
FEWEST_ROWS_TO_ADD = 8
# So is the last of 1, 2, 4, …, 1024, nearly. Without a label, no row may be this much of the total.
LARGEST_SHARE = 0.45
# Cells are saved as they are shown, rounded, while their total was taken before that.
ROUNDING = 1e-3

_TOTAL = re.compile(r"(grand )?(totals?|sum) ?:?", re.IGNORECASE)
_MEAN = re.compile(r"(average|avg|mean) ?:?", re.IGNORECASE)


@dataclass
class ColumnSums:
    """For a table's first columns, over its chunks so far: the count, sum and largest size of the numbers."""

    rows: int = 0
    counts: Counter[int] = field(default_factory=Counter)
    sums: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    largest: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, table: Table) -> None:
        """Take in a chunk of data rows."""
        if not self.rows:
            columns = range(min(table.width, MOST_COLUMNS_TO_ADD))
            self.counts = Counter({column: 0 for column in columns if table.holds_numbers(column)})
        self.rows += len(table)
        for column in self.counts:
            values = cells.numbers_or_infinity(table.frame[column], table.decimal)
            if not (finite := np.isfinite(values)).all():
                values = values[finite]
            self.counts[column] += len(values)
            self.sums[column] += values.sum()
            self.largest[column] = max(values.max(initial=self.largest[column]), -values.min(initial=0))

    def without_totals(self, table: Table) -> Table:
        """Drop the last chunk's totals. Any that do not add up cannot be told from data, and are refused."""
        for count in range(min(MOST_FOOTER_ROWS, len(table) - 2), 0, -1):
            if self._adds_up(table, len(table) - count) or self._averages(table, len(table) - count):
                note = f"The totals below the table, from {table.place(-count)}, are left out."
                return replace(table, frame=table.frame.iloc[:-count], notes=(*table.notes, note))
        for row in range(max(len(table) - MOST_FOOTER_ROWS, 0), len(table)):
            if (column := _label_of_totals(table, row)) is not None:
                raise _totals_error(table, row, column)
        return table

    def _adds_up(self, table: Table, row: int) -> bool:
        """Return whether the row sums those above: in one column if it is labelled so, and else in most."""
        labelled = _label_of_totals(table, row) is not None
        if not labelled and self.rows + row < FEWEST_ROWS_TO_ADD:
            return False
        columns = range(min(table.width, MOST_COLUMNS_TO_ADD))
        sums = [self._is_sum(table, row, column, 1 if labelled else LARGEST_SHARE) for column in columns]
        return any(sums) and (labelled or sums.count(True) >= sums.count(False))

    def _averages(self, table: Table, row: int) -> bool:
        """Return whether the row is labelled as a mean, and is that of the rows above in some column."""
        if _label_of_totals(table, row, _MEAN) is None:
            return False
        whole = replace(self, sums=self.sums.copy(), counts=self.counts.copy(), largest=self.largest.copy())
        whole.add(replace(table, frame=table.frame.iloc[:row]))
        for column, count in whole.counts.items():
            [mean] = cells.numbers_or_infinity(table.frame[column].iloc[row : row + 1], table.decimal)
            if np.isfinite(mean) and abs(mean * count - whole.sums[column]) < ROUNDING * abs(mean) * count:
                return True
        return False

    def _is_sum(self, table: Table, row: int, column: int, largest_share: float) -> bool | None:
        """Return whether the cell is the sum of those above it, or None if it is no number."""
        values = table.frame[column]
        [total] = cells.numbers_or_infinity(values.iloc[row : row + 1], table.decimal)
        if not np.isfinite(total):
            return None
        limit = largest_share * abs(total)
        # The first rows spare most columns from being read whole.
        for rows in sorted({min(row, FEWEST_ROWS_TO_ADD), min(row, MOST_ROWS_TO_SEARCH), row}):
            above = cells.numbers_or_infinity(values.iloc[:rows], table.decimal)
            if self.largest[column] >= limit or (np.abs(above) >= limit).any():
                return False
        return bool(abs(self.sums[column] / total + np.nansum(above / total) - 1) <= ROUNDING)


def refuse_subtotals(table: Table) -> None:
    """Refuse a row labelled `Subtotal`, or `North Total` below the rows of `North`."""
    for column in range(min(table.width, 2)):
        if table.frame[column].dtype.kind != "O":
            continue
        labels = [str(cell).strip().casefold() for cell in table.frame[column].iloc[:MOST_ROWS_TO_SEARCH]]
        for row in range(1, len(labels)):
            if labels[row].rstrip(":") in ("subtotal", "sub-total", f"{labels[row - 1]} total"):
                raise _totals_error(table, row, column)


def _label_of_totals(table: Table, row: int, label: re.Pattern[str] = _TOTAL) -> int | None:
    """Return the row's first filled column, if it has the label there as no other row does."""
    for column in range(min(table.width, MOST_COLUMNS_TO_ADD)):
        values = table.frame[column]
        if pd.notna(cell := values.iloc[row]):
            return column if label.fullmatch(str(cell).strip()) and (values == cell).sum() == 1 else None
    return None


def _totals_error(table: Table, row: int, column: int) -> ValueError:
    problem = "looks like a row of totals; remove every such row, or pass --skip-footer 0 if it is data"
    return table.fault(row, column, f"{cells.quoted(table.frame[column].iloc[row])} {problem}", of_row=True)
