"""The block of data rows: what its rows are like, and so where it begins and ends."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from agd.data.files.tables.layout.rows import Row

# The columns' kinds are taken from the lower half of the usual rows, or from this many.
FEWEST_ROWS_TO_PROFILE = 5
# Among so many rows at each end of a table, a blank line may well be its edge.
FEW_ROWS = 6

_KEY = re.compile(r"[^\W\d]+:( |$)|(END|EOF)$")
_PHRASE = re.compile(r"[^\W\d]:? +\S")


def usual_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows of the commonest width. Values count most, so few rows outweigh a long preamble."""
    rows = [row for row in rows if not row.is_comment] or rows
    weights = defaultdict(list)
    for row in rows:
        weights[row.width].append(1 + 2 * len(row.values))
    # One line is no block, however many values it has.
    ranks = {width: (sum(each) - max(each), sum(each), width) for width, each in weights.items()}
    usual = max(ranks, key=ranks.__getitem__, default=0)
    return [row for row in rows if row.width == usual]


def _repeated(counts: Counter[str]) -> frozenset[str]:
    return frozenset(cell for cell, count in counts.items() if count > 1)


@dataclass(frozen=True)
class DataBlock:
    """What the data rows have in common. Any other line is judged by how it differs from them."""

    width: int  # of most rows, without empty cells at their end
    fewest_cells: int
    most_cells: int
    spacing: int  # lines from one row to the next
    value_columns: frozenset[int]
    empty_columns: frozenset[int]
    labels: frozenset[str]  # what the first column has more than once
    familiar: frozenset[str]  # words that come more than once among the values, as `more` does beside 2 and 4

    @classmethod
    def among(cls, rows: Sequence[Row]) -> "DataBlock":
        """Describe the block among these rows, none of which is blank."""
        as_wide = usual_rows(rows)
        with_values = [row for row in as_wide if row.values]
        # Besides a header, a row of units may be as wide.
        usual = with_values if with_values and 2 * len(with_values) >= len(as_wide) - 2 else as_wide
        lower = usual[-max(len(usual) // 2, FEWEST_ROWS_TO_PROFILE) :]
        values = Counter(at for row in lower for at in row.values)
        words = Counter(at for row in lower for at in row.words)
        value_columns = frozenset(at for at, count in values.items() if count >= words[at])
        width = lower[0].width
        # A header may come again, where files were joined.
        others = [row for row in as_wide if row.cells != as_wide[0].cells]
        among_values = Counter(
            cell for row in others for cell in {row.cells[at] for at in row.words & value_columns}
        )
        labels = _repeated(Counter(row.cells[0] for row in rows)) & {row.cells[0] for row in usual}
        # Between the usual rows are those that lack values, or have more. The very first may be a title.
        first = usual[1] if len(usual) > 2 else usual[0]
        within = [row for row in rows if first.line <= row.line <= usual[-1].line]
        # Any row may have a remark at its end, if some line has a name for it.
        named = {row.width for row in rows if row.width > width and not (row.values or row.is_comment)}
        complete = (row for row in rows if row.values == value_columns and row.width in named)
        within += [row for row in complete if row.values or row.cells[0] in labels]
        within = [row for row in within if not (row.is_comment or row.words & value_columns)] or lower
        return cls(
            width,
            min(len(row.cells) for row in within),
            max(len(row.cells) for row in within),
            min((below.line - row.line for row, below in pairwise(rows[len(rows) // 3 :])), default=1),
            value_columns,
            frozenset(at for at in range(width) if not any(row.cell(at) for row in lower)),
            labels,
            _repeated(among_values),
        )

    def strays(self, row: Row) -> int:
        """Count the row's words that stand where the data has values."""
        return sum(row.cells[at] not in self.familiar for at in row.words & self.value_columns)

    def is_comment(self, row: Row) -> bool:
        """Return whether the line is a comment. In a table of text, a row may begin with `#tag`."""
        could_be_row = not self.value_columns and row.width == self.width
        return row.is_comment and (row.has_comment_mark or not could_be_row)

    def is_typical(self, row: Row) -> bool:
        has_values = bool(row.values) or not self.value_columns
        is_as_wide = row.width == self.width and len(row.cells) >= self.fewest_cells
        return is_as_wide and has_values and not (self.is_comment(row) or self.strays(row) or row.is_rule)

    def likeness(self, row: Row) -> int:
        """Return how many more of the row's cells are like their column's than unlike. 0 could be either."""
        like = len(row.values & self.value_columns)
        if row.width == self.width:
            like += len(row.words - self.value_columns)
        return like - self.strays(row) - sum(at >= self.most_cells for at in row.words)

    def is_set_apart(self, above: Row, row: Row) -> bool:
        return row.line - above.line - "".join(above.cells).count("\n") > self.spacing

    def footer(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Return those of the file's last rows that are below the block. The first is known to be in it."""
        end = len(rows)
        for position in range(len(rows) - 1, 0, -1):
            row = rows[position]
            if self._is_sound(row):
                break
            is_note = end == position + 1 and self._is_text(row)
            # A label alone is a row that lacks its values, unless it heads some notes.
            is_label = row is rows[-1] and row.width == 1 < len(row.cells) and " " not in row.cells[0]
            is_apart = self.is_set_apart(rows[position - 1], row)
            if is_note or (is_apart and self._begins_footer(row) and not is_label):
                end = position
        return rows[end:]

    def doubtful_start(self, skipped: Sequence[Row], rows: Sequence[Row]) -> Row | None:
        """Return another row that could be the table's first, above these or among the first of them."""
        for above, row in pairwise(rows[:FEW_ROWS]):
            if self.is_set_apart(above, row) or (above.values and above.width > self.most_cells >= row.width):
                return row
        # Words over values are the header, whatever is above them.
        nearest = [] if self.strays(rows[0]) else skipped[-1:]
        could_be_rows = (row for row in nearest if 1 < self.fewest_cells <= len(row.cells))
        return next((row for row in could_be_rows if self.likeness(row) >= 0), None)

    def doubtful_end(self, rows: Sequence[Row]) -> Row | None:
        """Return where a note could begin among the last rows: at a new label, set apart or alone."""
        for above, row in pairwise(rows[-FEW_ROWS:]):
            is_apart = self.is_set_apart(above, row) or (row is rows[-1] and row.width == 1 < self.width)
            if is_apart and 0 in row.words and row.cells[0] not in self.labels:
                return row
        return None

    def _is_marked(self, row: Row) -> bool:
        """Return whether the line shows that it is no row: a comment, a rule, `END` or `Source: …`."""
        if row.cells[0] in self.labels or (self.width == 1 and not self.value_columns):
            return False
        first, *others = filter(None, row.cells)
        # Between spaces the key is a cell of its own.
        is_keyed = bool(_KEY.match(first)) and not row.values and (not others or first.endswith(":"))
        return row.is_rule or self.is_comment(row) or is_keyed

    def _is_sound(self, row: Row) -> bool:
        """Return whether the row is data beyond doubt, though it may lack values."""
        is_too_long = any(at >= self.most_cells for at in row.words)
        if self.strays(row) or is_too_long or len(row.cells) < self.fewest_cells or self._is_marked(row):
            return False
        return self.likeness(row) > 0 or not row.words or row.cells[0] in self.labels

    def _begins_footer(self, row: Row) -> bool:
        """Return whether a row below a blank line is a note, and not a data row with a fault."""
        has_label = 0 not in self.value_columns and row.width == self.width and self.likeness(row) >= 0
        first = next(at for at, cell in enumerate(row.cells) if cell)
        return self._is_marked(row) or (first in row.words and not has_label)

    def _is_text(self, row: Row) -> bool:
        """Return whether a row right below the block is a note, and not a data row with a fault."""
        if self._is_marked(row):
            return True
        if self.width == 1 or (0 in row.values and row.width == self.width) or not row.words:
            return False
        if self.strays(row) or row.values or row.width > self.most_cells:
            return self.likeness(row) < 0
        is_short = len(row.cells) < self.fewest_cells
        is_phrase = self.width > 2 and row.width == 1 and bool(_PHRASE.search(row.cells[0]))
        return row.cells[0] not in self.labels and (is_short or is_phrase)
