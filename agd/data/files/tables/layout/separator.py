"""Finding a text table's separators: that of its cells, and the decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence

from agd.data.files.tables.layout.block import usual_rows
from agd.data.files.tables.layout.rows import SPACES, Row, filled_rows
from agd.data.files.tables.numerals import AMOUNT, NUMBER

# In order of preference: a table with decimal commas also splits at its commas.
SEPARATORS = ("\t", ";", ",", "|")

_TWO_NUMBERS = re.compile(rf"(?<!\S){NUMBER.pattern}\s+{NUMBER.pattern}(?!\S)")
_SPACED_THOUSANDS = re.compile(r"[-+−]?\d{1,3}( \d{3})+([.,]\d+)?\D*")
# Most cells are like this, and need no closer look.
_PLAIN_DECIMAL = re.compile(r"-?\d+([.,])(?:\d\d?|\d{4,})")
_DECIMAL_OR_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# The group is the mark of thousands, if it comes twice. Dollars and pounds have no decimal comma.
_SURELY_THOUSANDS = re.compile(
    r"[-+−]?(?:[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})+|[$£¥₹] ?[1-9]\d{0,2}(?:,\d{3})+)"
)


def find_separator(lines: list[str]) -> str:
    """Return the separator that splits the data rows and yields the most numbers, or else runs of spaces."""
    candidates = {}
    for separator in filter("".join(lines).__contains__, SEPARATORS):
        if _splits(rows := filled_rows(lines, separator)):
            candidates[separator] = rows
    if not candidates:
        usual = usual_rows(filled_rows(lines, SPACES))
        # The name of a lone column may hold spaces.
        return SPACES if usual and usual[0].width > 1 else "\t"
    best = max(candidates, key=lambda separator: _count_numbers(candidates[separator]))
    return SPACES if _spaces_split_further(lines, candidates[best], best) else best


def _splits(rows: list[Row]) -> bool:
    """Return whether the usual rows, or most of the lower ones, have several cells."""
    lower = rows[len(rows) // 2 :]
    return 2 * sum(len(row.cells) > 1 for row in lower) >= len(lower) or usual_rows(rows)[0].width > 1


def _count_numbers(rows: list[Row]) -> int:
    return sum(len(row.numbers) for row in rows)


def _spaces_split_further(lines: list[str], rows: list[Row], separator: str) -> bool:
    """Return whether cells of these rows are really several columns, as where only the last has a tab."""
    unsplit = [row for row in rows if not row.is_comment and _has_several_numbers(row, separator)]
    if not unsplit:
        return False
    spaced = usual_rows(filled_rows(lines, SPACES))
    usual = usual_rows(rows)
    # A header that fits the cells as they are settles it, as for a column of telephone numbers.
    top = usual[0]
    if top.width > 1 and not top.values and top not in unsplit and top.line != spaced[0].line:
        return False
    # Between spaces, the other separator can only be a decimal comma or a part of a quoted phrase.
    if any(separator in row.cells[at] and " " not in row.cells[at] for row in spaced for at in row.words):
        return False
    if 2 * len(unsplit) < len(spaced):
        return False
    if len({row.line for row in spaced} & {row.line for row in unsplit}) >= 0.9 * len(unsplit):
        return _count_numbers(spaced) >= _count_numbers(usual)
    if separator == "\t" and all("  " in "|".join(row.cells) for row in unsplit):
        raise ValueError(
            f"has numbers apart by spaces on line {unsplit[0].line}, but spaces split its lines unevenly; "
            "quote the text that holds spaces, or pass --sep tab"
        )
    return False


def _has_several_numbers(row: Row, separator: str) -> bool:
    """Return whether a cell holds numbers apart by spaces. Between tabs, 1 234 is taken for one."""
    cells = (cell for cell in row.cells if " " in cell and _TWO_NUMBERS.search(cell))
    return any(separator != "\t" or not _SPACED_THOUSANDS.fullmatch(cell) for cell in cells)


def decimal_mark(rows: Sequence[Row], separator: str) -> str:
    """Return the mark that these rows show, or "". 1,234 and 1.234 show neither."""
    votes: Counter[str] = Counter()
    unclear: dict[str, tuple[str, int]] = {}
    for line, cell in ((row.line, cell) for row in rows for cell in row.cells):
        if found := _PLAIN_DECIMAL.fullmatch(cell):
            votes[found[1]] += 1
        elif "." not in cell and "," not in cell:
            continue
        elif found := _SURELY_THOUSANDS.fullmatch(cell):
            votes["," if found[1] == "." else "."] += 1
        elif (found := AMOUNT.fullmatch(cell)) and (marked := re.search("[.,]", found[1])):
            if found[1] == cell.strip("-+−()$€£¥₹% \xa0") and _DECIMAL_OR_THOUSANDS.fullmatch(found[1]):
                unclear.setdefault(marked[0], (cell, line))
                # Between commas a point is the rule.
                if marked[0] == "." and separator == ",":
                    votes["."] += 1
            else:
                votes[marked[0]] += 1
    if votes.total():
        return "," if votes[","] > votes["."] else "."
    if "." in unclear and separator == ";":
        cell, line = unclear["."]
        raise ValueError(
            f"has {cell!r} on line {line}, whose point could mark decimals or thousands; "
            "pass --decimal point or --decimal comma"
        )
    if "." in unclear:
        return "."
    # Except between semicolons, 1,234 is left to be refused with its line.
    return "," if "," in unclear and separator == ";" else ""
