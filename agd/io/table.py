"""Reading a text table, and taking numbers and labels from its columns."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from agd.io.atomic import FilePath
from agd.io.layout import GAP_WORDS, SPACES, Layout, Row, find_column_layout, find_layout, split_rows

# The layout is judged from this many lines, or from fewer when they are long.
SAMPLE_LINES = 200
SAMPLE_BYTES = 100_000


def read_table(path: FilePath, header: bool | None = None, expected: Sequence[str] = ()) -> "Table":
    """`header` overrides the guess; a line that holds all the `expected` names is a header."""
    return _table(
        os.fspath(path), Path(path).read_bytes(), lambda lines: find_layout(lines, header, expected)
    )


def read_column(path: FilePath, rows: int) -> "Table":
    """Read one value a line. A first line beyond that many `rows` is a header, if it is like no other."""
    read = partial(_table, os.fspath(path), Path(path).read_bytes())
    table = read(partial(find_column_layout, header=False))
    if len(table) == rows + 1:
        first, *others = table.text(0)
        if first not in others and not np.isfinite(table.numbers_or_nan(0)[0]):
            return read(partial(find_column_layout, header=True))
    return table


def _table(source: str, content: bytes, judge: Callable[[list[str]], Layout]) -> "Table":
    try:
        layout = judge(_sample(content))
    except UnicodeDecodeError:
        raise _not_text(source) from None
    except csv.Error as error:
        raise ValueError(f"{source} is not a table: {error}") from None
    except ValueError as fault:
        raise ValueError(f"{source} {fault}") from None
    return Table(source, content, layout)


class Table:
    """The rows of a file that hold something. Columns go by position, from 0."""

    def __init__(self, source: str, content: bytes, layout: Layout) -> None:
        self.source = source
        self.names = layout.names
        self.width = layout.width
        self._content = content
        self._layout = layout
        # The index keeps counting blank rows, so that an error can find its line.
        self._frame = self._parse().dropna(how="all")
        self._refuse_long_rows()
        self._refuse_totals()

    def __len__(self) -> int:
        return len(self._frame)

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names else f"column {column + 1}"

    def matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        return np.column_stack([self.numbers(column) for column in columns])

    def numbers(self, column: int, advice: str = "") -> NDArray[np.float64]:
        """The column as finite numbers; anything else in it is an error."""
        values = self.numbers_or_nan(column)
        faulty = ~np.isfinite(values)
        if not faulty.any():
            return values
        row = int(faulty.argmax())
        cell = self.text(column)[row]
        if not cell or cell.casefold() in GAP_WORDS:
            raise self.fault(row, column, _gap(cell))
        if re.fullmatch(r"[-+]?\d[\d\s.,']*", cell):
            mark = "comma" if self._layout.decimal == "," else "point"
            problem = f"expected a number with a decimal {mark} and no thousands marks, got {_shown(cell)}"
        elif faulty.all():
            problem = f"expected numbers, but the column holds text such as {_shown(cell)}"
        else:
            problem = f"expected a finite number, got {_shown(cell)}"
        raise self.fault(row, column, problem + advice)

    def numbers_or_nan(self, column: int) -> NDArray[np.float64]:
        if self._frame[column].dtype.kind in "iuf":
            return self._frame[column].to_numpy(dtype=np.float64)
        cells = pd.Series(self.text(column)).str.normalize("NFKC").str.replace("−", "-")
        if self._layout.decimal == ",":
            cells = cells.str.translate(str.maketrans(",.", ".,"))
        return pd.to_numeric(cells, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)

    def labels(self, column: int) -> NDArray[np.object_]:
        """The column as it was typed; an empty cell is an error."""
        cells = self.text(column)
        if (empty := cells == "").any():
            raise self.fault(int(empty.argmax()), column, _gap(""))
        return cells

    def text(self, column: int) -> NDArray[np.object_]:
        cells = self._frame[column]
        # pandas has read 007 as 7, or TRUE as True.
        if pd.api.types.infer_dtype(cells) != "string":
            cells = self._parse(dtype={column: str})[column].loc[self._frame.index]
        return cells.fillna("").str.strip().str.normalize("NFC").to_numpy(dtype=object)

    def fault(self, row: int, column: int, problem: str) -> ValueError:
        record = self._record(self._frame.index[row])
        # A footnote or a row of units is at fault as a whole, whichever cell gave it away.
        if record.words and not record.numbers and record.words != [record.cell(column)]:
            problem += f" (the line holds no numbers: {_shown(self._layout.separator.join(record.cells))})"
        return ValueError(f"{self.source}, line {record.line}, {self.title(column)}: {problem}")

    def _parse(self, **options: Any) -> pd.DataFrame:
        layout = self._layout
        try:
            return pd.read_csv(
                self._data_lines(),
                sep=r"\s+" if layout.separator == SPACES else layout.separator,
                decimal=layout.decimal,
                names=range(layout.cells),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **options,
            )
        except UnicodeDecodeError:
            raise _not_text(self.source) from None
        except pd.errors.ParserError as error:
            if found := re.search(r"in line (\d+), saw (\d+)", str(error)):
                raise self._long_row(self._record(int(found[1]) - 1)) from None
            raise ValueError(f"{self.source} cannot be split into cells; is a quote left open?") from None

    def _data_lines(self) -> io.TextIOWrapper:
        lines = _lines(self._content)
        for _ in range(self._layout.first_line - 1):
            lines.readline()
        return lines

    def _record(self, index: int) -> Row:
        """A quoted cell may hold line breaks, so lines are counted again, and only for an error."""
        rows: Iterator[Row] = split_rows(self._data_lines(), self._layout.separator)
        line, cells = next(islice(rows, index, None))
        return Row(line + self._layout.first_line - 1, cells)

    def _long_row(self, row: Row) -> ValueError:
        count = row.width if row.width > self.width else len(row.cells)
        return ValueError(f"{self.source}, line {row.line}: expected {self.width} values, got {count}")

    def _refuse_long_rows(self) -> None:
        beyond = self._frame.iloc[:, self.width :].dropna(how="all")
        if len(beyond):
            raise self._long_row(self._record(beyond.index[0]))

    def _refuse_totals(self) -> None:
        """Under a column of labels, a row of totals would pass for one more class."""
        first = self._frame[0]
        last = first.iloc[-1]
        if str(last).strip(" :").casefold() in ("total", "totals", "sum") and (first == last).sum() == 1:
            raise self.fault(len(self) - 1, 0, f"{last!r} looks like a row of totals; remove it")


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")


def _sample(content: bytes) -> list[str]:
    lines = _lines(content)
    return [*islice(lines, 10), *lines.readlines(SAMPLE_BYTES)][:SAMPLE_LINES]


def _not_text(source: str) -> ValueError:
    return ValueError(f"{source} is not UTF-8 text; save the table as CSV in UTF-8")


def _gap(cell: str) -> str:
    return f"the value is missing{f' ({cell!r})' if cell else ''}; fill it in or remove the row"


def _shown(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:40] + "…")
