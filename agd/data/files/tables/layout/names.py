"""Telling a line of names from a row of data or of units, and splitting names that hold spaces."""

import re
from collections.abc import Sequence
from itertools import pairwise

from agd.data.files.tables.layout.rows import COMMENT_MARKS, Row
from agd.data.files.tables.numerals import NUMBER, as_float

_BRACKETED = r"\([^()]*\)|\[[^][]*\]"
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|K|N|J|W|Wh|V|Pa|Hz|L|l|S|mol|bar|rad|eV|Ω|[Oo]hm)|°[CF]?|%|[Dd]eg ?[CF]?"
    r"|min|sec|h|hr|day|yr|pp[mb]|psi|rpm|dB|ft|lbs?|in|USD|EUR|[$€£])(?:\^?-?[23²³]|-1)?"
)
_SPELT_OUT = (
    r"(?i:(?:nano|micro|milli|centi|kilo|mega)?(?:second|met(?:er|re)|gram|newton|volt|amp|ampere|watt|joule|pascal)s?"
    r"|microstrain|minutes|hours|degrees|celsius|kelvin|percent)"
)
_UNIT = re.compile(rf"{_BRACKETED}|{_SPELT_OUT}|(?:1|{_SYMBOL})(?:[/*·. ]{_SYMBOL})*|-+")
# A unit in brackets belongs to the word before it.
_NAME = re.compile(rf'"([^"]*)"|[^\s([]\S*(?: (?:{_BRACKETED})(?!\S))?|\S+')


def is_units(row: Row) -> bool:
    """Return whether most of the row's cells are units, and none is a measurement."""
    cells = [cell.removeprefix("#").strip() for cell in row.cells]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return set(row.numbers) <= {"1"} and 2 * units > sum(map(bool, cells))


def is_bracketed(row: Row) -> bool:
    return all(re.fullmatch(_BRACKETED, cell) for cell in row.cells if cell)


def spaced_names(row: Row, line: str, width: int) -> Row:
    """Split a line above columns that spaces separate into `width` names, which may hold single spaces."""
    # Fluent puts all the names in one pair of brackets.
    if enclosed := re.fullmatch(r'\((".*")\)', line.strip()):
        line = enclosed[1]
    found = list(_NAME.finditer(line))
    if len(found) > width and (found[0][0] in COMMENT_MARKS or found[0][0].endswith(":")):
        del found[0]
    if len(found) <= width:
        return Row(row.line, [name[0] if name[1] is None else name[1] for name in found])
    gaps = (line[left.end() : right.start()] for left, right in pairwise(found))
    starts = [0, *(at for at, gap in enumerate(gaps, 1) if len(gap) > 1 or gap == "\t"), len(found)]
    if len(starts) != width + 1:
        return row
    return Row(row.line, [" ".join(name[1] or name[0] for name in found[a:b]) for a, b in pairwise(starts)])


def count_repeated(row: Row, below: Sequence[Row]) -> int:
    """Count the row's cells that come again in their column, as labels do and names do not."""
    return sum(any(other.cell(at) == cell for other in below) for at, cell in enumerate(row.cells) if cell)


def is_header(row: Row, below: Sequence[Row]) -> bool:
    """Return whether the row holds names, from how it differs from the rows below."""
    if not row.numbers:
        is_copied = any(other.cells == row.cells for other in below) and any(other.numbers for other in below)
        return 2 * count_repeated(row, below) <= sum(map(bool, row.cells)) or is_copied
    if not below:
        return False
    numbers = (sum(bool(NUMBER.fullmatch(other.cell(at))) for other in below) for at in row.words)
    over_numbers = sum(2 * count > len(below) for count in numbers)
    if over_numbers >= len(row.numbers):
        return True
    # Numbers that serve as names (positions, years, wavelengths) rise, as the rows below do not.
    if not _rises(row) or (len(row.numbers) > 2 and 2 * sum(map(_rises, below)) > len(below)):
        return False
    if row.words:
        is_label = any(other.cell(at) == row.cells[at] for at in row.words for other in below)
        return bool(over_numbers) or (len(row.numbers) > 2 and not is_label)
    counts = [str(position) for position in range(row.width + 1)]
    return row.width > 3 and row.numbers in (counts[:-1], counts[1:])


def _rises(row: Row) -> bool:
    return all(left < right for left, right in pairwise(map(as_float, row.numbers)))
