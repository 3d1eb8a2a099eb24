"""Reading tables in the common file formats, with every cell converted to a trimmed string."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from recbole_hcmkr.data.tables import formats
from recbole_hcmkr.data.tables.delimited import read_delimited
from recbole_hcmkr.data.tables.header import HeaderFallback
from recbole_hcmkr.data.tables.spreadsheets import SPREADSHEET_SUFFIXES, convert_spreadsheet
from recbole_hcmkr.data.tables.table import ColumnSpec, Table
from recbole_hcmkr.data.text import get_format_suffix, read_utf8
from recbole_hcmkr.errors import DataError

if TYPE_CHECKING:  # pandas is slow to import
    import pandas as pd

__all__ = ["ColumnSpec", "HeaderFallback", "Source", "Table", "is_delimited_text", "read_table"]

type Source = str | PathLike[str] | pd.DataFrame | pa.Table

_PARQUET_SUFFIXES, _JSON_SUFFIXES = (".parquet", ".pq"), (".jsonl", ".ndjson", ".json")


def is_delimited_text(path: Path) -> bool:
    """Return whether `read_table` reads the file `path` as delimited text."""
    return get_format_suffix(path) not in (*_PARQUET_SUFFIXES, *_JSON_SUFFIXES, *SPREADSHEET_SUFFIXES)


def read_table(
    source: Source,
    specs: Mapping[str, ColumnSpec],
    *,
    encoding: str = "utf-8",
    atomic_separator: str | None = None,
    fallback: HeaderFallback | None = None,
) -> Table:
    """Return the table in a DataFrame or a file, assigning the roles in `specs` in order, or raise DataError.

    A file's suffix determines its format. `atomic_separator` is RecBole's `field_separator` if this is an
    atomic file. `fallback` names the columns of a text file without a header.
    """
    if not isinstance(source, str | PathLike):
        return formats.read_frame(source).assign_roles(specs)
    path = Path(source).expanduser()
    suffix = get_format_suffix(path)
    if suffix in _PARQUET_SUFFIXES or (path.is_dir() and any(path.rglob("*.parquet"))):
        return formats.read_parquet(path).assign_roles(specs)
    if suffix in _JSON_SUFFIXES:
        return formats.read_json_lines(path, encoding).assign_roles(specs)
    if suffix in (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar"):
        raise DataError(f"{path} is an archive. Extract it, and pass the table that it contains.")
    is_spreadsheet = suffix in SPREADSHEET_SUFFIXES
    text, notes = convert_spreadsheet(path) if is_spreadsheet else (read_utf8(path, encoding), [])
    required = [spec for spec in specs.values() if spec.required]
    table = read_delimited(str(path), text, required, atomic_separator, fallback)
    table.notes += notes
    return table.assign_roles(specs)
