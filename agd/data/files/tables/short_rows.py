"""Lines of a text table that have too few cells, which pandas fills with missing values without a word."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain, islice, pairwise
from typing import IO, NamedTuple

import pandas as pd

from agd.data.files.tables.layout.rows import SPACES, Row, split_rows
from agd.data.files.tables.layout.text_layout import TextLayout
from agd.data.files.tables.line_blocks import count_character

# Between other separators than spaces a short row is only pointed out, so a few are enough to look at.
MOST_LINES_TO_COUNT = 1000
PIECE_BYTES = 2**18

_SPACED_CELL = re.compile(rb'"[^"]*"|\S+')


class ShortRows(NamedTuple):
    """The positions of the short lines, by what they are."""

    comments: list[int]
    # Rows whose last values are missing.
    ending_early: list[int]
    # Lines of mere text, and rows between spaces, where values may be in the wrong columns unseen.
    malformed: list[int]


def find_short_rows(
    frame: pd.DataFrame, open_lines: Callable[[], IO[bytes]], layout: TextLayout, missing: frozenset[str]
) -> ShortRows:
    """Sort the lines that have too few cells, which are among the rows that lack their last value."""
    separator, width = layout.separator, layout.width
    found = ShortRows([], [], [])
    if width == 1 or not len(suspects := frame.index[frame[width - 1].isna()]):
        return found
    if separator != SPACES:
        suspects = suspects[:MOST_LINES_TO_COUNT]
        # It is quick to find out that the lines have all the separators of full rows.
        with open_lines() as text:
            pieces = iter(partial(text.read, PIECE_BYTES), b"")
            if sum(count_character(piece, separator) for piece in pieces) == len(frame) * (width - 1):
                return found
    with open_lines() as text:
        steps = pairwise([-1, *suspects.tolist()])
        picked = ((at, next(islice(text, at - last - 1, None), b"")) for last, at in steps)
        short = {at: line for at, line in picked if _count_cells(line, separator) < width}
    if not short:
        return found
    with open_lines() as text:
        lines = list(islice(text, max(short) + 2))
        full = next((line for line in chain(lines, text) if _count_cells(line, separator) == width), b"")
    # Where a quoted cell holds a line break, lines are not rows.
    if any(line.count(b'"') % 2 for line in lines if b'"' in line):
        return found
    [full_row] = split_rows([full.decode()], separator, missing=missing)
    # If no row is full, the last columns are empty throughout.
    widest = width if full else max(_count_cells(line, separator) for line in short.values())
    for at, line in short.items():
        [row] = split_rows([line.decode()], separator, missing=missing)
        is_text = layout.block and layout.block.strays(row) and not row.values
        is_clear = separator != SPACES or len(row.cells) == widest or _fits_one_way(row, full_row)
        if row.is_comment and (separator == SPACES or not row.values):
            found.comments.append(at)
        elif not is_text and (is_clear or _lacks_only_last(line, full, width)):
            found.ending_early.append(at)
        else:
            found.malformed.append(at)
    return found


def _count_cells(line: bytes, separator: str) -> int:
    if separator != SPACES:
        return line.count(separator.encode()) + 1
    return len(_SPACED_CELL.findall(line) if b'"' in line else line.split())


def _fits_one_way(row: Row, full: Row) -> bool:
    """Return whether the row begins as a `full` one does, and no later column could take its last cell."""
    last, rest = row.width - 1, set(range(row.width, full.width))
    other_kind = full.words if last in row.values else full.values
    return row.values == full.values - rest and last in row.values | row.words and rest <= other_kind


def _lacks_only_last(line: bytes, full: bytes, width: int) -> bool:
    """Return whether the line is cut off, ends in a space for each missing cell, or aligns with `full`."""
    if not line.endswith(b"\n"):
        return True
    line = line.rstrip(b"\r\n")
    if line.endswith(b" " * (width - _count_cells(line, SPACES))) and line.count(b" ") == width - 1:
        return True
    pairs = zip(_SPACED_CELL.finditer(line), _SPACED_CELL.finditer(full), strict=False)
    is_padded = b"  " in full or b"\t" in full
    return is_padded and all(
        cell.start() == other.start() or cell.end() == other.end() for cell, other in pairs
    )
