"""Parsing one block of a text table's lines, and placing a fault in it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd

from agd.data.files.tables.cells import MissingMarks, quoted
from agd.data.files.tables.layout.hints import LayoutHints
from agd.data.files.tables.layout.rows import SPACES, Row, filled_rows, split_rows
from agd.data.files.tables.layout.text_layout import TextLayout, skipped_note
from agd.data.files.tables.line_blocks import SAMPLE_LINES, LineBlock
from agd.data.files.tables.short_rows import find_short_rows
from agd.data.files.tables.table import Table

# A refusal offers to skip a row with all the lines above or below it, if they are so few.
FEW_LINES = 20


class OpenQuote(ValueError):
    """The block ends within a quoted cell."""


@dataclass(frozen=True)
class TextChunk:
    """A block of lines, as the `Origin` of its table."""

    source: str
    block: LineBlock
    layout: TextLayout
    hints: LayoutHints
    # The notice of the text below the block, and how many lines that took.
    footer_notes: tuple[str, ...] = ()
    footer_lines: int = 0

    def without_footer(self) -> "TextChunk":
        """Return the file's last chunk without the lines below the data."""
        if (block := self.layout.block) is None:
            return self
        lines = [line.decode(errors="replace") for line in io.BytesIO(self.block.tail(self._first_line))]
        # An odd quote closes a cell that began above these lines, or is an inch mark.
        if len(odd := [at for at, line in enumerate(lines) if line.count('"') % 2]) % 2:
            lines = [lines[odd[0]].replace('"', ""), *lines[odd[0] + 1 :]]
        # The lines are numbered from the end, since counting those of a long file takes time.
        rows = filled_rows(lines, self.layout.separator, -len(lines), self.hints.missing)
        footer = block.footer(rows)
        unit, notes = self.hints.unit, []
        if row := block.doubtful_end(rows[: len(rows) - len(footer)]):
            advice = self._skip_footer_advice(-row.line)
            notes.append(f"{unit.title()} {self._end + row.line} is taken for data; {advice}.")
        if not footer:
            return replace(self, footer_notes=tuple(notes))
        first, count = replace(footer[0], line=self._end + footer[0].line), -footer[0].line
        notes.append(skipped_note([first, *footer[1:]], "below", unit))
        above = self.block.without_last(count)
        return replace(self, block=above, footer_notes=tuple(notes), footer_lines=count)

    def table(self, missing: MissingMarks) -> Table:
        """Return the block's rows, without blank ones and comments."""
        frame = self._parse(
            keep_default_na=False,
            na_values=missing.spellings,
            decimal=self.layout.decimal or ".",
            dtype=dict.fromkeys(self.layout.categorical, "category") or None,
        )
        width = self.layout.width
        for column in frame.columns[width:]:
            if (record := frame[column].first_valid_index()) is not None:
                raise self._misfit(self._record(record))  # type: ignore[arg-type]
        frame = frame.iloc[:, :width]
        notes = []
        if blank := self._blank_records(frame):
            frame = frame.drop(index=blank)
            if len(frame) and (blank[0] < frame.index[-1] or not self.block.is_last):
                notes.append("Blank rows are skipped.")
        short = find_short_rows(frame, partial(self._data, from_disk=True), self.layout, self.hints.missing)
        if short.malformed and self.hints.separator != SPACES:
            raise self._misfit(self._record(short.malformed[0]))
        if short.comments:
            frame = frame.drop(index=short.comments)
            notes.append("Comments among the rows are skipped.")
        if ending_early := short.malformed or short.ending_early:
            place = f"{self.hints.unit} {self._first_line + ending_early[0]}"
            notes.append(f"Rows with too few cells, such as {place}, are taken to lack their last values.")
        notes += self.footer_notes
        return Table(self.source, self.layout.names, frame, self, missing, self.layout.decimal, tuple(notes))

    def place(self, record: int) -> str:
        return f"{self.hints.unit} {self._record(record).line}"

    def remark(self, record: int, column: int | None) -> str:
        """Say how to skip a row that may be at fault as a whole, as a second header or a note is."""
        row, block = self._record(record), self.layout.block
        advice = self._skip_advice(row)
        if column is None:
            return f" ({advice})"
        if block is None or column not in row.words:
            # A setting above the table may have another kind of value than its column, such as a date.
            following = next(
                filter(lambda other: other.width, islice(self._records(), record + 1, None)), row
            )
            return f" ({advice})" if block and block.is_set_apart(row, following) else ""
        if not row.values and row.words != {column}:
            text = quoted(self.layout.separator.join(row.cells))
            return f" (the {self.hints.unit} holds no numbers: {text}; {advice})"
        return f" ({advice})" if column == 0 or block.likeness(row) < 0 or row.line + 1 == self._end else ""

    def raw_text(self, column: int) -> pd.Series:
        return self._parse(dtype={column: str}, keep_default_na=False)[column].fillna("")

    def has_leading_zeros(self, column: int) -> bool:
        return any(re.match(r"0\d", row.cell(column)) for row in islice(self._records(), SAMPLE_LINES))

    def _parse(self, **options: Any) -> pd.DataFrame:
        """Return pandas' reading of the block, with a row for every record. `options` are `read_csv`'s."""
        above = self._first_line - 1
        # pandas would count a name that is quoted over two lines as one line.
        quotes = (line.count(b'"') for line in islice(io.BytesIO(self.block.content), above))
        path = None if self.block.path is None or any(count % 2 for count in quotes) else self.block.path
        # Without a column to spare, pandas cuts short a long row that starts one of its chunks.
        columns = range(self.layout.cells + 1)
        try:
            with warnings.catch_warnings():
                # Columns of mixed types and long rows are found later, with their lines.
                warnings.simplefilter("ignore", (pd.errors.DtypeWarning, pd.errors.ParserWarning))  # type: ignore[arg-type]
                return pd.read_csv(
                    path or self._data(),
                    skiprows=above if path else 0,
                    compression=None,
                    sep=r"\s+" if self.layout.separator == SPACES else self.layout.separator,
                    names=columns,
                    index_col=False,
                    skip_blank_lines=False,
                    skipinitialspace=path is None or self._is_padded,
                    **options,
                )
        except pd.errors.ParserError:
            # pandas raises it for a long row and for an open quote. The latter may exceed csv's cell limit.
            with suppress(csv.Error):
                for row in self._records():
                    if len(row.cells) > len(columns):
                        raise self._misfit(row) from None
            raise OpenQuote(
                f"{self.source} cannot be split into cells; is a quote left open? "
                "If that is outside the table, pass --skip-rows or --skip-footer"
            ) from None

    @property
    def _first_line(self) -> int:
        return max(self.layout.first_line, self.block.first_line)

    @property
    def _is_padded(self) -> bool:
        """Whether early cells start with spaces, which slow pandas by half. `tidy` strips later ones."""
        content = self.block.content
        return b" " in content and any(
            f"{before} ".encode() in content for before in (self.layout.separator, "\n")
        )

    @cached_property
    def _content(self) -> bytes:
        return self.block.all_content()

    @cached_property
    def _end(self) -> int:
        """The number that a line after the block would have."""
        return self.block.first_line + self._content.removesuffix(b"\n").count(b"\n") + 1

    def _data(self, from_disk: bool = False) -> IO[bytes]:
        """Return the rows' lines. `from_disk` keeps a long file out of memory, and the caller closes it."""
        path = self.block.path
        data = open(path, "rb") if from_disk and path else io.BytesIO(self._content)  # noqa: SIM115
        for _ in range(self._first_line - self.block.first_line):
            data.readline()
        return data

    def _records(self) -> Iterator[Row]:
        """Split the rows again, with their line numbers: a quoted cell may hold line breaks."""
        lines = io.TextIOWrapper(self._data(), encoding="utf-8")
        return split_rows(lines, self.layout.separator, self._first_line, self.hints.missing)

    def _record(self, record: int) -> Row:
        return next(islice(self._records(), record, None))

    def _misfit(self, row: Row) -> ValueError:
        """Return the refusal of a row with too many cells, or too few."""
        width = self.layout.width
        remedy = "pass --sep if the cells are split wrongly"
        if row.width < width:
            remedy = "name its text with --na if that marks missing values"
            if self.layout.separator == SPACES:
                remedy = "pass --sep space if such rows lack only their last values"
        return ValueError(
            f"{self.source}, {self.hints.unit} {row.line}: expected {width} values, got {row.width}; "
            f"correct it, or {remedy}; {self._skip_advice(row)}"
        )

    def _skip_advice(self, row: Row) -> str:
        """Return the flag that skips this row, with its value if the row is near an end of the file."""
        above, below = row.line - self.layout.first_line, self._end - row.line - 1
        advice = []
        if len(row.words) == row.width > 1 and below and self.hints.header is not False:
            advice.append(f"if it is the header, pass --skip-rows {row.line - 1}")
        elif above < min(below, FEW_LINES):
            advice.append(f"if the table begins below it, pass --skip-rows {row.line}")
        if self.block.is_last and below <= min(above, FEW_LINES):
            advice.append(self._skip_footer_advice(below + 1))
        return "; ".join(advice) or "--skip-rows and --skip-footer skip lines above and below the table"

    def _skip_footer_advice(self, lines: int) -> str:
        lines += self.footer_lines + (self.hints.skip_footer or 0)
        return f"if the table ends above it, pass --skip-footer {lines}"

    def _blank_records(self, frame: pd.DataFrame) -> list[int]:
        """Return the records that hold nothing at all. One that holds only NA is a row."""
        records = np.flatnonzero(frame[0].isna())
        if len(records):
            records = records[frame.iloc[records].isna().all(axis=1).to_numpy()]
        if not len(records):
            return []
        if len(lines := self._data().readlines()) == len(frame):
            # In a lone column, "" is how a missing value differs from a blank line.
            quote = '"' if frame.shape[1] > 1 else ""
            filling = f" \t\r\n{self.layout.separator}{quote}".encode()
            return [record for record in records.tolist() if not lines[record].strip(filling)]
        return [record for record, row in enumerate(self._records()) if not row.width]
