"""Finding the header: the line of names above the block of data rows, past any units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile

from agd.data.files.tables.layout.block import DataBlock
from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.layout.names import count_repeated, is_bracketed, is_header, is_units, spaced_names
from agd.data.files.tables.layout.rows import SPACES, Row
from agd.data.files.tables.numerals import NUMBER
from agd.data.names import counted


def mismatch(names: Row, first: Row, unit: str) -> str:
    """Return the refusal of a line of names that does not fit the `first` data row."""
    return (
        f"has {counted(sum(map(bool, names.cells)), 'name')} on {unit} {names.line} but "
        f"{counted(first.width, 'value')} on {unit} {first.line}; name every column, pass --sep if the cells "
        f"are split wrongly, or pass --skip-rows {first.line - 1} if the table begins on {unit} {first.line}"
        + (", or --header if the last columns are empty" if names.width > first.width else "")
    )


@dataclass(frozen=True)
class HeaderSearch:
    """Looks upwards from the block's first typical row. Rows are known by their position in `rows`."""

    rows: Sequence[Row]
    block: DataBlock
    hints: LayoutHints
    separator: str
    lines: Mapping[int, str]  # by their numbers

    def heading(self) -> tuple[Row | None, Sequence[Row]]:
        """Return the row of names, if there is one, and the data rows."""
        if (below_settings := self._names_below_settings()) is not None:
            return replace(self, rows=self.rows[below_settings:]).heading()
        names = self._names_over_values()
        if names is not None and self.hints.header is False:
            # The user says that this is no header, so a line as wide as the data is a row with a fault.
            if not self.rows[names].is_comment and self.rows[names].width == self.block.width:
                return None, self.rows[names:]
        elif names is not None:
            between = range(names + 1, self._first)
            start = next(filter(self._is_data_below_names, between), self._first)
            return self._above[names], self.rows[start:]
        start = self._start()
        first, *below = self.rows[start:]
        is_named = first.holds(self.hints.expected) or self._looks_like_names(first, below)
        if not is_named and self.hints.header is not False:
            self._refuse_mismatched_names(start)
        if is_named if self.hints.header is None else self.hints.header:
            return first, list(dropwhile(lambda row: row.is_rule, below))
        return None, [first, *below]

    @cached_property
    def _first(self) -> int:
        typical = (at for at, row in enumerate(self.rows) if self.block.is_typical(row))
        return next(typical, len(self.rows) - 1)

    @cached_property
    def _above(self) -> list[Row]:
        """The rows above the first typical one, split as names would be."""
        rows = list(self.rows[: self._first])
        spaced = (spaced_names(row, self.lines[row.line], self.block.width) for row in rows)
        if self.separator == SPACES:
            return [names if row.words else row for row, names in zip(rows, spaced, strict=True)]
        # Right above columns that tabs separate, names are often typed with spaces, or with more tabs.
        if self.separator == "\t" and rows and rows[-1].line + 1 == self.rows[self._first].line:
            row, names = rows[-1], list(spaced)[-1]
            is_typed = len(row.cells) == 1 or row.width > sum(map(bool, row.cells)) == self.block.most_cells
            if is_typed and len(names.words) == names.width == self.block.width and names.cells[0] != "#":
                rows[-1] = names
        return rows

    def _spans(self, row: Row) -> bool:
        """Return whether the row has a cell for each column. An index column is often saved unnamed."""
        if len(row.cells) == 1 < self.block.fewest_cells:
            return False
        used = set(range(self.block.width)) - self.block.empty_columns
        filled = sum(bool(row.cell(at)) for at in used)
        return row.width >= self.block.width and filled >= max(len(used) - 1, min(len(used), 2))

    def _is_names(self, at: int) -> bool:
        """Return whether a row above the typical ones could name the columns."""
        row = self._above[at]
        if row.is_rule or not self._spans(row):
            return False
        is_expected = row.holds(self.hints.expected)
        # Any sentence splits into many cells between spaces.
        is_spaced = self.separator == SPACES
        is_prose = row.is_comment or (is_spaced and not self.hints.header)
        if row.width > self.block.most_cells and is_prose and not is_expected:
            return False
        if is_spaced and row.cells[0] == "#" and self.rows[self._first].cells[0] not in ("0", "1"):
            return False
        if not self.block.value_columns:
            return bool(self.hints.header) and row.width > self.block.most_cells
        return is_expected or (self.block.strays(row) > 0 and is_header(row, self.rows[self._first :]))

    def _names_over_values(self) -> int | None:
        """Return the row of names that words over columns of values show, if there is one."""
        if not (candidates := list(filter(self._is_names, range(self._first)))):
            return None
        if self.hints.skip_rows is not None and candidates[0] == 0:
            return 0
        if expected := [at for at in candidates if self._above[at].holds(self.hints.expected)]:
            candidates = expected
        nearest = candidates.pop()
        if not expected and any(map(self._is_mismatched, range(nearest + 1, self._first))):
            return None
        while candidates and self._is_below_names(nearest, candidates[-1]):
            nearest = candidates.pop()
        return nearest

    def _is_below_names(self, at: int, upper: int) -> bool:
        """Return whether a row that could be names is rather units or data, below the names at `upper`."""
        row, names = self._above[at], self._above[upper]
        between = [other for other in self._above[upper + 1 : at] if not (other.is_rule or is_units(other))]
        if between and min(map(self.block.likeness, [*between, row])) < 0:
            return False
        is_only_comment = self.rows[upper].is_comment and not self.rows[at].is_comment
        is_title = is_only_comment or self.block.is_set_apart(names, self._above[upper + 1])
        if row.cells == names.cells or is_bracketed(row) or (is_units(row) and not is_title):
            return True
        if is_title or self.rows[at].is_comment or names.width > max(other.width for other in self.rows[at:]):
            return bool(count_repeated(row, self.rows[self._first :])) and self.block.likeness(row) >= 0
        is_distinct = len(set(filter(None, row.cells))) == row.width
        return bool(row.values) or self.block.likeness(row) >= 0 or not is_distinct

    def _is_data_below_names(self, at: int) -> bool:
        """Return whether a row between the names and the typical rows is data, perhaps with a fault."""
        row = self.rows[at]
        if row.is_rule or (self.block.strays(row) and (row.is_comment or is_units(row))):
            return False
        return bool(row.values) or (self.block.likeness(row) >= 0 and not self.block.is_comment(row))

    def _is_mismatched(self, at: int) -> bool:
        """Return whether the row is meant as names, but has too few or too many of them."""
        row = self._above[at]
        is_words = len(row.words) > 1 and not (row.is_comment or row.is_rule or is_units(row))
        is_meant = row.holds(self.hints.expected) or (is_words and self.block.likeness(row) < 0)
        return is_meant and not self.block.width <= row.width <= self.block.most_cells

    def _start(self) -> int:
        """Return the table's first row: rows with a fault or with missing values may precede the typical."""
        start = self._first
        for at in reversed(range(self._first)):
            row = self.rows[at]
            if row.is_rule and not self.block.value_columns:
                continue
            if self.block.is_comment(row) or row.is_rule or self.block.likeness(row) < 0:
                break
            if len(row.cells) > self.block.most_cells and len(row.words) >= len(row.values):
                break
            # A title or a setting may be padded with separators.
            is_padded = row.width < len(row.cells) and 0 in row.words and len(row.values) < 2
            is_title = is_padded and self.hints.skip_rows is None
            has_cells = 1 < self.block.fewest_cells <= len(row.cells) and not is_title
            # A short line of whole numbers gives the counts of rows and columns.
            gives_sizes = len(row.cells) < self.block.fewest_cells and all(map(str.isdecimal, row.cells))
            has_values = len(row.values) > len(row.words) and not gives_sizes
            if self._spans(row) or has_cells or has_values or row.cells[0] in self.block.labels:
                start = at
        return start

    def _names_below_settings(self) -> int | None:
        """Return where new names follow a blank line, below a title or settings that only look like data."""
        if self.hints.header is False or self.hints.skip_rows is not None:
            return None
        for at in range(self._first + 1, min(len(self.rows) // 2 + 1, len(self.rows) - 1)):
            row = self.rows[at]
            is_words = self._spans(row) and self.block.value_columns <= row.words and not row.values
            if is_words and self.block.is_set_apart(self.rows[at - 1], row):
                is_new = not count_repeated(row, [*self.rows[:at], *self.rows[at + 1 :]])
                is_named_above = any(other.holds(self.hints.expected) for other in self.rows[:at])
                between = self.rows[self._first : at]
                keys = {other.cells[0] for other in between if 0 in other.words}
                # Without values above it, any row of a table of text could be names.
                are_settings = len(keys) == len(between) and any(other.values for other in between)
                return at if is_new and not is_named_above and (are_settings or len(between) == 1) else None
        return None

    def _looks_like_names(self, row: Row, below: Sequence[Row]) -> bool:
        """Return whether the table's first row is names, though no words over values show it."""
        if below and not row.numbers and self.block.value_columns and not self.block.strays(row):
            is_missing = any(row.cell(at) for at in self.block.value_columns - row.values - row.words)
            if count_repeated(row, below) or 0 in row.values or is_missing:
                return False
            # Dates or amounts can name the columns of a wide table. A column of row numbers has no name.
            is_wide = len(row.values) > 1 or any(NUMBER.fullmatch(below[0].cell(at)) for at in row.values)
            return is_wide or not row.values
        return is_header(row, below)

    def _refuse_mismatched_names(self, start: int) -> None:
        """Refuse names that do not fit the data, which would otherwise be skipped as a title."""
        for at in reversed(range(start)):
            row = self._above[at]
            if not (row.is_rule or (at and is_units(row))):
                if row.holds(self.hints.expected) or (len(row.words) > 1 and not row.is_comment):
                    first = self.rows[start if self.rows[start].width != row.width else self._first]
                    raise ValueError(mismatch(row, first, self.hints.unit))
                return
