"""The reader of files that list user or item ids, such as a blocklist."""

import csv
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_hcmkr.data.importing import column_specs, ids
from recbole_hcmkr.data.tables import ColumnSpec, is_delimited_text, read_table
from recbole_hcmkr.data.text import read_text
from recbole_hcmkr.errors import DataError

_SEPARATORS = ",;\t"
_MAX_TITLE_LINES = 5
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def read_id_list(
    path: Path, kind: str, known_ids: Collection[str], import_settings: Mapping[str, Any]
) -> list[str]:
    """Return the ids of `kind` (`user` or `item`) in `path`. Raise DataError if it is invalid or ambiguous.

    The file has one id on each line, or one line of ids, or is a table whose header names the id column.
    A line that is in `known_ids` is an id, even if it contains a separator or looks like a header.
    """
    spec = column_specs.ATTRIBUTE_ITEM if kind == "item" else column_specs.USER
    spec = replace(spec, flag=f"the header {kind}_id", alias_groups=(*spec.alias_groups, "id"))
    spec = spec.with_preferred_name(import_settings.get("columns", {}).get(f"{kind}_column"))
    id_list = _read_single_column(path, spec, known_ids) if is_delimited_text(path) else None
    if id_list is None:
        table = read_table(path, {kind: spec})
        ids.encode_ids(table, kind)  # for its validation
        id_list = table.columns[kind].to_pylist()
    elif headers := [
        index for index in spec.find_matches(id_list[:_MAX_TITLE_LINES]) if id_list[index] not in known_ids
    ]:
        id_list = [text for index, text in enumerate(id_list) if index > headers[0] or text in known_ids]
    _reject_lost_zeros(path, id_list, known_ids)
    return list(filter(None, id_list))


def _read_single_column(path: Path, spec: ColumnSpec, known_ids: Collection[str]) -> list[str] | None:
    """Return the cells of a text file that has one column or only one row, and otherwise None."""
    lines = [line.strip() for line in read_text(path, "utf-8").split("\n")]
    lines = [line if line in known_ids else line.strip(f"{_SEPARATORS} ") for line in lines]
    lines = [line for line in lines if line]
    rows = [
        line for line in lines if re.search(f"[{_SEPARATORS}]", line) and not _QUOTED_CELL.fullmatch(line)
    ]
    if not rows or any(row in known_ids for row in rows):
        return [
            match[1].replace('""', '"').strip()
            if line not in known_ids and (match := _QUOTED_CELL.fullmatch(line))
            else line
            for line in lines
        ]
    if len(lines) > 1:
        return None
    delimiter = max(_SEPARATORS, key=lines[0].count)
    row = [cell.strip() for cell in next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))]
    is_header = spec.find_matches(row) and not any(cell in known_ids for cell in row)
    return [] if is_header else row


def _reject_lost_zeros(path: Path, id_list: list[str], known_ids: Collection[str]) -> None:
    if unknown_ids := {text for text in id_list if text.isdecimal() and text not in known_ids}:
        for known_id in known_ids:
            if known_id.lstrip("0") in unknown_ids:
                raise DataError(
                    f"{path}: the id '{known_id.lstrip('0')}' is unknown, but '{known_id}' exists. "
                    "Save the file again with the ids as text, so that they retain their leading zeros."
                )
