"""Lines of a text table, split into cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from agd.data.files.tables.numerals import AMOUNT, MISSING_WORDS, NUMBER
from agd.data.names import matches

# As a separator, any run of spaces and tabs.
SPACES = " "
COMMENT_MARKS = ("#", "%", "!", "@", "//")

_VALUE = re.compile(
    rf"{AMOUNT.pattern}|[-+]?inf|\d+([-/.,: ]\d+){{2}}([-+.,: TZ\d]|[AP]M)*|\d+:\d\d( ?[AP]M)?", re.I
)
_RULE = re.compile(r"(?=.*[-=_*#%~]{3})[-=_*#%+|:~ ]++|[#%!]|```\w*")


@dataclass(frozen=True)
class Row:
    """One record of a text table, split into cells."""

    line: int  # where it begins, from 1
    cells: list[str]
    missing: frozenset[str] = MISSING_WORDS

    @cached_property
    def width(self) -> int:
        """The number of cells up to the last that holds something."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1]), 0)

    @cached_property
    def numbers(self) -> list[str]:
        return list(filter(NUMBER.fullmatch, self.cells))

    @cached_property
    def values(self) -> frozenset[int]:
        """The positions of the numbers, amounts, dates and times."""
        return frozenset(at for at, cell in enumerate(self.cells) if _VALUE.fullmatch(cell))

    @cached_property
    def words(self) -> frozenset[int]:
        """The positions of the cells that are neither values nor missing."""
        others = ((at, cell) for at, cell in enumerate(self.cells) if at not in self.values)
        return frozenset(at for at, cell in others if cell and cell.casefold() not in self.missing)

    @property
    def has_comment_mark(self) -> bool:
        """Whether a comment's mark stands alone, as in `# note`, and not as in `#12`."""
        return not self.cells[0].split()[0].strip("".join(COMMENT_MARKS))

    @cached_property
    def is_comment(self) -> bool:
        is_marked = self.cell(0).startswith(COMMENT_MARKS) and 0 in self.words
        return is_marked and (self.has_comment_mark or not self.values)

    @property
    def is_rule(self) -> bool:
        """Whether the line is only drawn, as `#------` is."""
        return bool(self.words) and all(_RULE.fullmatch(cell) for cell in self.cells if cell)

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    def holds(self, names: Sequence[str]) -> bool:
        return bool(names) and all(matches(names, self.cells))


def split_rows(
    lines: Iterable[str], separator: str, first_line: int = 1, missing: frozenset[str] = MISSING_WORDS
) -> Iterator[Row]:
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    for cells in reader:
        yield Row(line, [cell.strip() for cell in cells], missing)
        line = first_line + reader.line_num


def filled_rows(
    lines: Iterable[str], separator: str, first_line: int = 1, missing: frozenset[str] = MISSING_WORDS
) -> list[Row]:
    return [row for row in split_rows(lines, separator, first_line, missing) if row.width]
