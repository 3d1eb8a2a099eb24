"""Detection of a text table's header line and separator."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from recbole_hcmkr.data.tables.table import ColumnSpec, normalize_name
from recbole_hcmkr.errors import DataError

SEPARATORS = ("\t", ",", ";", "::", "|")
MAX_HEADER_LINE = 50
_NUMERIC_CELL = re.compile(r"[-\d.]+")
_STANDARD_NAME = re.compile(r".*id|user|item|head|relation|tail")
"""Matches the normalized column names that are unlikely to be values, unlike `member` or `movie`."""


class Header(NamedTuple):
    """The column names and separator of a text table, and the number of lines before its first data row."""

    names: list[str]
    separator: str
    line_count: int


class HeaderFallback(NamedTuple):
    """The column names of a file without a header: `names` from the option `flag`, or else detected ones."""

    flag: str
    names: Sequence[str] = ()
    detect_names: Callable[[str], Sequence[str]] | None = None
    """Returns the names if a file's first line has a well-known layout."""


def find_header(
    file_name: str,
    lines: list[str],
    required: Sequence[ColumnSpec],
    extra_separator: str | None = None,
    fallback: HeaderFallback | None = None,
) -> Header:
    """Return the first of `lines` that matches the most `required` columns, or the header of `fallback`.

    `lines` include their line feeds. A data row matches nothing. Raise DataError if there is no header.
    """
    text = "".join(lines)
    if not text.strip():
        raise DataError(f"{file_name} is empty.")
    separators = [
        separator for separator in (*SEPARATORS, extra_separator) if separator and separator in text
    ] or [" "]
    candidates = list(_generate_candidates(lines, separators))
    if not candidates:
        raise DataError(f"{file_name} does not start with a header of column names.")

    data_rows = [header for header in candidates if _is_data_row(header, candidates, required)]

    def count_matches(header: Header) -> int:
        return 0 if header in data_rows else sum(bool(spec.find_matches(header.names)) for spec in required)

    best = max(candidates, key=lambda header: (count_matches(header), sum(map(bool, header.names)) > 1))
    if count_matches(best) == len(required) or (fallback is None and best not in data_rows):
        return best
    if fallback is None:
        raise DataError(f"{_describe_missing_header(file_name, best)} Add a line of column names.")
    first = next(index for index, line in enumerate(lines) if line.strip())
    if names := fallback.names or (fallback.detect_names and fallback.detect_names(lines[first].strip())):
        for spec in required:
            if spec.explicit_name and not spec.find_matches(names):
                raise DataError(
                    f"{file_name} has no header, and its columns are read as {', '.join(names)}. "
                    f"Omit {spec.flag}, or name all columns in order with {fallback.flag}."
                )
        for separator in separators:
            if len(_parse_first_row(lines[first:], separator)[0]) == len(names):
                return Header(list(names), separator, first)
        raise DataError(
            f"{file_name} line {first + 1} does not have the {len(names)} columns of {fallback.flag}."
        )
    if best in data_rows or (not count_matches(best) and any(map(_NUMERIC_CELL.fullmatch, best.names))):
        raise DataError(
            f"{_describe_missing_header(file_name, best)} "
            f"Name all {len(best.names)} columns in order with {fallback.flag}"
            + ("=A,B,..." if fallback.flag.startswith("--") else ".")
        )
    return best


def _describe_missing_header(file_name: str, row: Header) -> str:
    cells = ", ".join(repr(cell[:40]) for cell in row.names[:6])
    return f"{file_name} seems to have no header: it starts with {cells}."


def _generate_candidates(lines: list[str], separators: list[str]) -> Iterator[Header]:
    for index, line in enumerate(lines):
        for separator in separators if line.strip() else ():
            with suppress(csv.Error):  # a cell exceeds the csv module's field size limit
                names, line_count = _parse_first_row(lines[index:], separator)
                yield Header(names, separator, index + line_count)


def _parse_first_row(lines: list[str], separator: str) -> tuple[list[str], int]:
    """Return the cells of the first row, and the number of lines that it spans."""
    if len(separator) > 1:
        return [cell.strip() for cell in lines[0].split(separator)], 1
    rows = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    return [" ".join(cell.strip().splitlines()) for cell in next(rows)], rows.line_num


def _is_data_row(row: Header, candidates: list[Header], required: Sequence[ColumnSpec]) -> bool:
    """Return whether `row` contains values, even if some of them equal the names of `required` columns."""
    cells = list(filter(None, row.names))
    if all(map(_NUMERIC_CELL.fullmatch, cells)):
        return cells != list(map(str, range(len(cells))))  # pandas' default header is 0, 1, 2
    matches = {index: spec for spec in required for index in spec.find_matches(row.names)}
    if not matches:
        return False
    other_rows = [
        other
        for other in candidates
        if (other.separator, len(other.names)) == (row.separator, len(row.names))
        and [other.names[0].lstrip("\ufeff"), *other.names[1:]] != row.names  # not a repeated header
    ]
    recurring = [
        index for index in matches if any(other.names[index] == row.names[index] for other in other_rows)
    ]
    standard = [index for index in matches if _STANDARD_NAME.fullmatch(normalize_name(row.names[index]))]
    if len(recurring) == len(matches) or not set(recurring) <= set(standard):
        return True
    # A title above the header fills few cells. A full row is either the header or a title with a separator.
    follows_full_row = any(
        other.line_count < row.line_count and 2 * sum(map(bool, other.names)) > max(len(row.names), 2)
        for other in other_rows
    )
    is_named = bool(standard) or any(spec.explicit_name for spec in matches.values())
    return follows_full_row and not (is_named and len(set(matches.values())) == len(required))
