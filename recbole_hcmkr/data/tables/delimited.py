"""Delimited text. Arrow parses the rows; this module validates them and maps them to line numbers."""

import io
import re
from collections.abc import Sequence
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recbole_hcmkr.data.tables.header import MAX_HEADER_LINE, Header, HeaderFallback, find_header
from recbole_hcmkr.data.tables.table import ColumnSpec, Table, validate_column_count
from recbole_hcmkr.data.text import MAX_LINE_LENGTH
from recbole_hcmkr.errors import DataError

_ONE_BYTE_SEPARATOR = b"\x1e"
"""Substituted for a multi-byte separator, which Arrow does not support."""


def read_delimited(
    file_name: str,
    text: bytearray,
    required: Sequence[ColumnSpec],
    atomic_separator: str | None = None,
    fallback: HeaderFallback | None = None,
) -> Table:
    """Return the table in `text`, without blank rows and repeated headers, or raise DataError.

    `text` is UTF-8 with LF line endings, and is modified in place. See `read_table` for the other arguments.
    """
    first_lines = list(islice(io.BytesIO(text[: 4 * MAX_LINE_LENGTH]), MAX_HEADER_LINE))
    lines = [line.decode(errors="ignore") for line in first_lines]  # the last may end within a character
    header = find_header(file_name, lines, required, atomic_separator, fallback)
    validate_column_count(file_name, len(header.names))
    del text[: sum(map(len, first_lines[: header.line_count]))]
    body = _Body(file_name, text, header, is_atomic=atomic_separator is not None)
    if not header.line_count:
        body.notes.append(f"{file_name} has no header; its columns are read as {', '.join(header.names)}.")
    return Table(file_name, header.names, body.table.num_rows, body.load_column, body.locate_row, body.notes)


class _Body:
    """The parsed text below a header. A record is one line, or several that a quoted cell spans."""

    def __init__(self, file_name: str, text: bytearray, header: Header, is_atomic: bool) -> None:
        self.file_name, self.names, self.first_line = file_name, header.names, header.line_count + 1
        self.notes: list[str] = []
        self.separator = header.separator.encode()
        if self.separator == b" ":
            text = bytearray(re.sub(rb"(?m)^ +| +$| +(?= )", b"", text) if b" " in text else text)
        elif len(self.separator) > 1:
            text, self.separator = text.replace(self.separator, _ONE_BYTE_SEPARATOR), _ONE_BYTE_SEPARATOR
        boundary = rb"\n" + re.escape(self.separator)
        self.quoted_cell_pattern = rb'(?<![^%b])"(?:[^"]++|"")*+"(?= *+(?:[%b]|\Z))' % (boundary, boundary)
        self.has_quotes = b'"' in text
        self.has_spaces = not text.isascii() or any(
            space in text for space in {b" ", b"\t"} - {self.separator}
        )
        self.uses_quoting = self.has_quotes and not self._are_quotes_literal(text, is_atomic)
        self.quoted_text = text if self.uses_quoting else bytearray()
        self._validate_quotes(boundary)
        self.skipped_records: list[int] = []  # by the parser, since they have only separators and spaces
        self.dropped_rows = np.empty(0, int)  # after parsing
        self.table = self._parse_records(text, truncate_rows=is_atomic and self.separator == b"\t")
        self.dropped_rows = self._find_rows_without_data()
        if len(self.dropped_rows):
            mask = np.ones(len(self.table), bool)
            mask[self.dropped_rows] = False
            self.table = self.table.filter(mask)

    def load_column(self, index: int, row_count: int) -> pa.ChunkedArray:
        cells = self.table.column(index)[:row_count]
        if self.has_quotes:
            # The parser leaves quotes that follow a space, and all quotes if quoting is disabled.
            pattern = rf'^ {"+" if self.uses_quoting else "*"}"((?:[^"]|"")*)" *$'
            if pc.any(is_quoted := pc.match_substring_regex(cells, pattern)).as_py():
                unquoted = pc.replace_substring(pc.replace_substring_regex(cells, pattern, r"\1"), '""', '"')
                cells = pc.if_else(is_quoted, unquoted, cells)
        return pc.utf8_trim_whitespace(cells) if self.has_spaces or self.has_quotes else cells

    def locate_row(self, row: int) -> str:
        for removed in (self.dropped_rows, self.skipped_records):
            row += int(np.searchsorted(np.asarray(removed) - np.arange(len(removed)), row, "right"))
        return self._locate_record(row)

    def _locate_record(self, index: int) -> str:
        records = re.sub(
            self.quoted_cell_pattern, lambda cell: cell[0].replace(b"\n", b"\r"), self.quoted_text
        )
        continuation_count = sum(record.count(b"\r") for record in records.split(b"\n")[:index])
        return f"line {self.first_line + index + continuation_count}"

    def _are_quotes_literal(self, text: bytearray, is_atomic: bool) -> bool:
        """Return whether a quote is an ordinary character, as in 12". In TSV, each line must be a row."""
        if self.separator != b"\t":
            return self.separator == _ONE_BYTE_SEPARATOR
        return is_atomic or all(
            line.count(b"\t") == len(self.names) - 1 for line in io.BytesIO(text) if line.strip()
        )

    def _validate_quotes(self, boundary: bytes) -> None:
        """Reject an unterminated quote, into which Arrow would silently merge all later rows."""
        pattern = rb'(?:[^"]++|%b|(?<=[^%b])")*+' % (self.quoted_cell_pattern, boundary)
        if (valid_prefix := re.match(pattern, self.quoted_text)) and valid_prefix.end() < len(
            self.quoted_text
        ):
            line_number = self.first_line + self.quoted_text.count(b"\n", 0, valid_prefix.end())
            raise DataError(
                f'{self.file_name} line {line_number}: a quote (") opens a cell but does not end it. '
                "Remove it, or quote the entire cell and double the quotes inside."
            )

    def _parse_records(self, text: bytearray, truncate_rows: bool) -> pa.Table:
        column_types = dict.fromkeys(map(str, range(len(self.names))), pa.string())
        if not text:
            return pa.schema(column_types).empty_table()
        invalid_rows: list[pyarrow.csv.InvalidRow] = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.replace(self.separator.decode(), "").strip():
                invalid_rows.append(row)
                return "error"
            self.skipped_records.append(row.number - 1)
            return "skip"

        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(
                    column_names=list(column_types), block_size=4 * MAX_LINE_LENGTH, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator.decode(),
                    quote_char='"' if self.uses_quoting else False,
                    newlines_in_values=self.uses_quoting,
                    ignore_empty_lines=False,
                    invalid_row_handler=handle_invalid_row,
                ),
                pyarrow.csv.ConvertOptions(column_types=column_types, check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            if not invalid_rows:
                raise DataError(f"{self.file_name} cannot be read: {error}") from None
            cell_count = invalid_rows[0].actual_columns
            location = f"{self.file_name} {self._locate_record(invalid_rows[0].number - 1)}"
            if not truncate_rows or cell_count < len(self.names):
                raise DataError(
                    f"{location}: {cell_count} columns, but the header has {len(self.names)}."
                ) from None
            return self._parse_truncated_records(text, location)
        if self.uses_quoting and (
            count := text.count(b"\n", 0, -1) + 1 - len(self.skipped_records) - len(table)
        ):
            self.notes.append(f"{self.file_name}: {count:,} lines continue a quoted cell of the line above.")
        return table

    def _parse_truncated_records(self, text: bytearray, location: str) -> pa.Table:
        truncated, count = re.subn(
            rb"(?m)^((?:[^\t\n]*\t){%d}[^\t\n]*)\t.*" % (len(self.names) - 1), rb"\1", text
        )
        self.notes.append(
            f"{location}: more cells than the header has, as on {count:,} lines in total. "
            "The extra cells are ignored, as in RecBole."
        )
        self.skipped_records.clear()
        return self._parse_records(bytearray(truncated), truncate_rows=False)

    def _find_rows_without_data(self) -> np.ndarray:
        """Return the blank rows, and the headers that concatenating files has repeated."""
        key_column = self.load_column(
            next((index for index, name in enumerate(self.names) if name), 0), len(self.table)
        )
        header_cells = pa.array(["", *self.names, *(f"\ufeff{name}" for name in self.names)])
        is_candidate = pc.is_in(key_column, header_cells)
        if not len(candidates := np.flatnonzero(is_candidate)):
            return candidates
        columns = [
            pc.utf8_trim(column, '\ufeff \t\xa0"') for column in self.table.filter(is_candidate).columns
        ]

        def match_rows(values_by_column: list[list[str]]) -> np.ndarray:
            return np.asarray(
                reduce(pc.and_, map(pc.is_in, columns, map(pa.array, values_by_column), strict=True))
            )

        is_dropped = match_rows([[""]] * len(columns)) | match_rows([[name] for name in self.names])
        for index in np.flatnonzero(match_rows([self.names] * len(columns)) & ~is_dropped).tolist():
            if sorted(column[index].as_py() for column in columns) == sorted(self.names):
                raise DataError(
                    f"{self.file_name} {self.locate_row(int(candidates[index]))}: a second header, with the "
                    "columns in another order. Pass the concatenated files separately."
                )
        return candidates[is_dropped]
