"""Reading a file of rows. Its first bytes give its format, and a pipe is always text."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from agd.data.files.errors import NoRows, errors_naming
from agd.data.files.packed import unpacked
from agd.data.files.tables import arff, parquet_excel
from agd.data.files.tables.cells import USUAL_MISSING_MARKS, MissingMarks, mostly_numbers
from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.layout.text_layout import find_column_layout, find_layout
from agd.data.files.tables.libsvm import SparseRows, is_libsvm, read_libsvm
from agd.data.files.tables.line_blocks import LineBlock, read_blocks, trimmed
from agd.data.files.tables.table import Table
from agd.data.files.tables.text import read_layout, text_tables
from agd.data.names import split_name

CHUNK_BYTES = 2**21
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:')


def is_binary_table(argument: str) -> bool:
    return _binary_format(split_name(argument)[0]) is not None


def read_chunks(
    argument: str, hints: LayoutHints, missing: MissingMarks, whole: bool = False
) -> Iterator[Table | SparseRows]:
    """Yield the rows `whole`, as a workbook's always are, or a few thousand at a time."""
    path, sheet = split_name(argument)
    kind = _binary_format(path)
    hints = replace(hints, missing=missing.words)
    chunks: Iterator[Table | SparseRows]
    if kind and hints.separator:
        raise ValueError(f"--sep is for text, and {path} has its cells apart already")
    if kind == "parquet" and sheet is None:
        if hints.header is False or hints.skip_rows or hints.skip_footer:
            flag = "--no-header is" if hints.header is False else "--skip-rows and --skip-footer are"
            raise ValueError(f"{flag} not for {path}: a Parquet file has only rows, in named columns")
        chunks = parquet_excel.parquet_tables(path, missing, hints.decimal, whole)
    elif kind == "xlsx":
        block, notes = parquet_excel.sheet_as_text(path, sheet)
        tables = _text_chunks(argument, iter([block]), replace(hints, separator="\t", unit="row"), missing)
        chunks = (
            replace(table, notes=(*notes, *table.notes)) for table in tables if isinstance(table, Table)
        )
    else:
        blocks = read_blocks(argument, None if whole else CHUNK_BYTES, hints.skip_footer or 0)
        chunks = _text_chunks(argument, blocks, hints, missing)
    chunk = None
    for chunk in chunks:
        yield chunk
    if chunk is None:
        raise NoRows(f"{argument} has no rows")


def _text_chunks(
    source: str, blocks: Iterator[LineBlock], hints: LayoutHints, missing: MissingMarks
) -> Iterator[Table | SparseRows]:
    """Return the chunks of LIBSVM text, of ARFF or of a plain table, whichever the first lines show."""
    blocks = trimmed(source, blocks, hints.skip_rows or 0, hints.skip_footer or 0)
    first = next(blocks)
    blocks = chain([first], blocks)
    if JSON_START.match(first.content):
        raise ValueError(f"{source} is JSON, which is not read; save the table as CSV")
    if hints.header is None and hints.separator is None and is_libsvm(first):
        return read_libsvm(source, first, blocks)
    if arff.is_arff(first):
        with errors_naming(source):
            layout = arff.arff_layout(first, hints)
        return text_tables(source, map(arff.as_csv, blocks), layout, replace(hints, skip_footer=0), missing)
    layout = read_layout(source, first, partial(find_layout, hints=hints))
    return text_tables(source, blocks, layout, hints, missing)


def read_column(path: str, rows: int) -> Table:
    """Read one value a line. A first line beyond that many `rows` is a header, if it is like no other."""
    [block] = read_blocks(path, None)

    def read(header: bool) -> Table:
        layout = read_layout(path, block, partial(find_column_layout, header=header))
        return next(text_tables(path, [block], layout, LayoutHints(), USUAL_MISSING_MARKS))

    table = read(header=False)
    _refuse_identifiers(path, table)
    if len(table) == rows + 1:
        first, *others = table.labels(0)
        if first not in others and not mostly_numbers([first]):
            return read(header=True)
    return table


def _refuse_identifiers(path: str, table: Table) -> None:
    """Refuse a file in which a comma follows something different in every line: it has two columns."""
    cells = [re.split("[,;]", label, maxsplit=1) for label in table.labels(0).tolist()]
    if len(cells) > 1 and all(len(each) == 2 for each in cells) and len(dict(cells)) == len(cells):
        raise ValueError(f"{path} has several columns, such as identifiers and labels; keep only the labels")


def _binary_format(path: str) -> str | None:
    """Return "parquet" or "xlsx", or None for any other file."""
    if not os.path.isfile(path):
        return None
    with unpacked(path) as file:
        head = file.read(5)
    if head.startswith(OLD_EXCEL):
        raise ValueError(f"{path} is an old or password-protected workbook; save it as .xlsx or CSV")
    # A table's first column may well be named PAR1.
    if head.startswith(b"PAR1") and head[4:] not in b",;\t |\r\n" and not head[4:].isalnum():
        return "parquet"
    return "xlsx" if head.startswith(b"PK\3\4") and parquet_excel.is_workbook(path) else None
