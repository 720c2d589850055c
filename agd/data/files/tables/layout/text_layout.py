"""The layout of a text table, inferred from its first lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agd.data.files.errors import NoRows
from agd.data.files.tables.cells import quoted
from agd.data.files.tables.layout.block import DataBlock
from agd.data.files.tables.layout.header import HeaderSearch, mismatch
from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.layout.names import count_repeated, is_units
from agd.data.files.tables.layout.rows import Row, filled_rows, split_rows
from agd.data.files.tables.layout.separator import decimal_mark, find_separator
from agd.data.names import counted, matches


@dataclass(frozen=True)
class TextLayout:
    """How a text table is split, and where its data begins."""

    separator: str
    decimal: str  # "" if no number has shown it
    names: list[str] | None
    first_line: int  # of the data, from 1
    width: int
    cells: int  # the most on one line, counting empty ones at its end
    block: DataBlock | None = None  # None if every line to the end is data
    notes: tuple[str, ...] = ()
    # The refusal that is due if the last name has no value below it in any row.
    surplus_names: str = ""
    categorical: tuple[int, ...] = ()  # the columns that the file declares so


def find_layout(lines: list[str], first_line: int, hints: LayoutHints) -> TextLayout:
    """Infer the layout from these lines: first the block of data rows, and then what is above it."""
    separator = hints.separator or find_separator(lines)
    all_rows = list(split_rows(lines, separator, first_line, hints.missing))
    rows = [row for row in all_rows if row.width]
    if not rows:
        raise NoRows("is empty")
    block = DataBlock.among(rows)
    header, data = HeaderSearch(rows, block, hints, separator, dict(enumerate(lines, first_line))).heading()
    if header and not data and "".join(lines).count('"') % 2:
        line = header.line
        raise ValueError(f"has a quote left open on line {line}; close it, or pass --skip-rows {line}")
    if not data:
        raise NoRows("has a header but no rows")
    skipped = [row for row in rows if row.line < data[0].line and not (header and row.line == header.line)]
    if hints.skip_footer != 0:
        data = data[: len(data) - len(block.footer(data))]
    names = _names(header, block.width) if header else None
    if names:
        width = len(names)
    elif all(len(row.cells) == len(data[0].cells) for row in data):
        # The last column may be empty in most rows.
        width = max(row.width for row in data)
    else:
        width = block.width
    cells = max(len(row.cells) for row in data)
    notes = _skipped_notes(skipped, header, hints.unit)
    # A name that is expected, or units below it, show a header beyond doubt.
    if not (header and (header.holds(hints.expected) or any(row.line > header.line for row in skipped))):
        other = block.doubtful_start(skipped, [header, *data] if header else data)
        notes += _doubts(header, data, other if hints.skip_rows is None else None, block, hints)
    surplus = ""
    if header and cells < width and not _may_lack_cells(header, cells, hints):
        surplus = mismatch(header, data[0], hints.unit)
    # A blank row may have more separators than any other.
    cells = max(width, cells, *(len(row.cells) for row in all_rows if not row.width))
    decimal = hints.decimal or decimal_mark(data, separator)
    return TextLayout(separator, decimal, names, data[0].line, width, cells, block, tuple(notes), surplus)


def find_column_layout(lines: list[str], first_line: int, header: bool) -> TextLayout:
    """Return the layout of one value a line, which may hold spaces or commas."""
    rows = filled_rows(lines, "\t", first_line)
    if not rows:
        raise NoRows("is empty")
    names = rows[0].cells[:1] if header else None
    data = rows[1:] if header else rows
    cells = max(len(row.cells) for row in rows)
    return TextLayout("\t", decimal_mark(data, "\t"), names, data[0].line, 1, cells)


def skipped_note(rows: Sequence[Row], where: str, unit: str) -> str:
    """Return the notice that these rows, which are `where` the data, are skipped."""
    text = quoted(" ".join(filter(None, rows[0].cells)))
    return f"Skipped {counted(len(rows), unit)} {where} the data, from {unit} {rows[0].line}: {text}."


def _skipped_notes(skipped: Sequence[Row], header: Row | None, unit: str) -> list[str]:
    below_names = [row for row in skipped if header and row.line > header.line]
    units = [row for row in below_names if len(row.cells) > 1 and is_units(row) and not row.is_rule]
    others = [row for row in skipped if row not in units]
    notes = [skipped_note(others, "above", unit)] if others else []
    return notes + [f"Skipped the units on {unit} {row.line}." for row in units]


def _doubts(
    header: Row | None, data: Sequence[Row], other: Row | None, block: DataBlock, hints: LayoutHints
) -> Iterator[str]:
    """Yield what was assumed of the table's first lines, where they or the `other` could be its start."""
    unit, first = hints.unit, header or data[0]
    if hints.header is False and not (first.values or count_repeated(first, data[1:])):
        yield f"As --no-header says, {unit} {first.line} is data, though it looks like names."
    # Only words over values tell names from data for sure.
    if header and hints.header is None and (header.numbers or not block.strays(header)):
        flags = f"if it is data, pass --no-header, and if it is a title, --skip-rows {first.line}"
        yield f"The names are taken from {unit} {first.line}; {flags}."
    if other:
        flag = f"if it begins on {unit} {other.line}, pass --skip-rows {other.line - 1}"
        yield f"The table is taken to begin on {unit} {first.line}; {flag}."


def _may_lack_cells(header: Row, cells: int, hints: LayoutHints) -> bool:
    """Return whether the names beyond so many `cells` may have none: the user says so, or none is read."""
    with_cells, others = header.cells[:cells], header.cells[cells : header.width]
    is_enough = hints.only_expected and Row(0, with_cells).holds(hints.expected)
    return bool(hints.header) or is_enough or all(matches(others, hints.dropped))


def _names(header: Row, width: int) -> list[str]:
    names = [header.cell(position) for position in range(max(width, header.width))]
    # numpy.savetxt writes its header as a comment.
    if names[0] == "#" and len(names) == width + 1:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]
