"""Conversion of a workbook to CSV, with limits on its size."""

import csv
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import IO
from xml.parsers import expat

from recbole_hcmkr.data.tables.formats import format_value
from recbole_hcmkr.data.text import MAX_COMPRESSION_RATIO, MIN_LIMITED_LENGTH
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.resources import require_memory

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MEMORY_PER_SPREADSHEET_BYTE = 60
MAX_SPARSE_CELLS, MAX_CELLS_PER_BYTE = 5_000_000, 5
"""The range from A1 to a sheet's last value may exceed one of these limits, but not both."""
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*+(?<!/)>')
"""Matches the start of a cell that has content, rather than only a style."""


def convert_spreadsheet(path: Path) -> tuple[bytearray, list[str]]:
    """Return the first non-empty sheet of a workbook as CSV, and a note on each further sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    require_memory(path.stat().st_size * MEMORY_PER_SPREADSHEET_BYTE, f"Reading {path}")
    text, first_name, notes = io.StringIO(), None, []
    try:
        if zipfile.is_zipfile(path):
            _validate_archive(path)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.end and first_name:
                    notes.append(
                        f"{path}: {sheet.height:,} rows of the sheet '{name}' dropped, since only "
                        f"'{first_name}' is read. Save each sheet that you need as a separate file."
                    )
                elif sheet.end:
                    _validate_range(path, path.stat().st_size, sheet.end[0] + 1, sheet.end[1] + 1)
                    first_name, rows = name, sheet.to_python(skip_empty_area=False)
                    csv.writer(text, lineterminator="\n").writerows(map(format_value, row) for row in rows)
    except (CalamineError, zipfile.BadZipFile, zlib.error, expat.ExpatError) as error:
        raise DataError(f"{path} cannot be read as a spreadsheet: {error}") from None
    return bytearray(text.getvalue().replace("\r\n", "\n").encode()), notes


def _validate_archive(path: Path) -> None:
    """Apply the limits before calamine allocates every cell of a range, which may abort the process."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > max(MAX_COMPRESSION_RATIO * path.stat().st_size, MIN_LIMITED_LENGTH):
            raise DataError(
                f"{path} expands to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
                "Save the table as CSV."
            )
        for name in archive.namelist():
            with archive.open(name) as stream:
                if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                    _validate_range(path, path.stat().st_size, *_measure_xlsx_sheet(stream))
                elif name == "content.xml":
                    _validate_ods_sheets(path, stream)


def _validate_ods_sheets(path: Path, stream: IO[bytes]) -> None:
    row = column = column_count = 0
    file_size = path.stat().st_size

    def handle_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, column_count
        if tag == "table:table":
            row = column_count = 0
        elif tag == "table:table-row":
            row, column = row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag == "table:table-cell":
            column += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                column_count = max(column_count, column)
                _validate_range(path, file_size, row, column_count)

    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_element
    parser.ParseFile(stream)


def _measure_xlsx_sheet(stream: IO[bytes]) -> tuple[int, int]:
    """Return the numbers of rows and columns. The declared dimension also counts cells with only a style."""
    row_count, columns = 0, {b""}
    overlap = b""  # a tag may span two chunks
    while chunk := stream.read(2**22):
        references, overlap = _XLSX_CELL.findall(overlap + chunk), chunk[-256:]
        if references:
            row_count = max(row_count, int(references[-1][1]))
            columns.update(column for column, _ in references)
    letters = max(columns, key=lambda column: (len(column), column))
    return row_count, sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _validate_range(path: Path, file_size: int, row_count: int, column_count: int) -> None:
    if row_count * column_count > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_BYTE * file_size):
        raise DataError(
            f"{path}: a sheet has values as far as row {row_count:,} and column {column_count:,}, but is "
            f"mostly empty. The limit for such a sheet is {MAX_SPARSE_CELLS:,} cells. "
            "Delete the values outside the table."
        )
