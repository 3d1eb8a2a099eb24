"""Validation and canonicalization of ids. Ids are strings; only equivalent representations are merged."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.tables import Table
from recbole_hcmkr.errors import DataError

_FLOAT_ID = r"^(-?(?:0|[1-9]\d*))\.0+$"
_TOTAL_LABELS = ("total", "totals", "total:", "subtotal", "grand total", "sum", "summe", "gesamt")
_MIN_FIXED_WIDTH_IDS = 10


def encode_ids(table: Table, role: str) -> tuple[np.ndarray, pa.Array]:
    """Return `cells.encode_sorted` of the id column `role`. Raise DataError for a malformed or rounded id."""
    codes, ids = cells.encode_sorted(table.columns[role])

    def reject_ids(pattern: str, problem: str) -> None:
        if (is_invalid := np.asarray(pc.match_substring_regex(ids, pattern))).any():
            table.reject_rows(role, is_invalid[codes], f"the {role} id {problem}")

    reject_ids(r"[\t\r\n]", "contains a tab or a line break. Check for a misplaced quote.")
    reject_ids(r"\x1f", "is a list. Put each id in its own row, as pandas' explode does.")
    if role in ("user", "item"):
        problem = (
            "'{cell}' was rounded by a spreadsheet or a float column, which merges ids. "
            "Export the table again with this column as text."
        )
        reject_ids(r"^\d([.,]\d+)?[eE]\+\d+$", problem)
        # Spreadsheets retain 15 significant digits, so all longer ids end in zeros.
        long_ids, zero_padded = (
            ids.filter(pc.match_substring_regex(ids, r"^[1-9]\d{16,}$")),
            r"^[1-9]\d{14}00+$",
        )
        if len(long_ids) >= 10 and cells.compute_match_fraction(long_ids, zero_padded) == 1:
            reject_ids(zero_padded, problem)
    return codes, ids


def has_decimal_ids(ids: pa.Array) -> bool:
    """Return whether an id such as `12.0` occurs among non-integer ids, and so may differ from `12`."""
    ids = cells.mask_nulls(ids)
    return (
        cells.compute_match_fraction(ids, r"^-?\d+(\.0+)?$") < 1
        and cells.compute_match_fraction(ids, _FLOAT_ID) > 0
    )


def canonicalize_ids(ids: pa.Array, kind: str, settings: ImportSettings) -> pa.Array:
    """Return `ids` of `kind` (`user` or `item`) in the form that the import with `settings` stores."""
    if settings.origin == "atomic":
        return ids
    if kind not in settings.decimal_ids:
        ids = pc.replace_substring_regex(ids, _FLOAT_ID, r"\1")
    if pc.all(pc.string_is_ascii(ids)).as_py():
        return ids
    return pa.array([unicodedata.normalize("NFC", text) for text in ids.to_pylist()], pa.string())


def read_item_ids(table: Table, role: str, settings: ImportSettings) -> pa.Array:
    """Return the column `role`, validated and canonicalized as item ids."""
    codes, ids = encode_ids(table, role)
    return canonicalize_ids(ids, "item", settings).take(codes)


def is_total(ids: cells.StringArray) -> np.ndarray:
    """Return whether each of `ids` is the label of a spreadsheet's row of totals."""
    return cells.is_one_of(ids, _TOTAL_LABELS)


def reject_changed_padding(table: Table, role: str, ids: cells.StringArray, known_ids: pa.Array) -> None:
    """Raise DataError if a new id differs from `known_ids` in its leading zeros, such as 1 for 001.

    `ids` are the canonical cells of the column `role`.
    """
    distinct = ids.unique()
    new_ids = _select_numeric(distinct.filter(cells.find_indices(distinct, known_ids) < 0))
    if not len(new_ids) or not len(known_ids := _select_numeric(known_ids).unique()):
        return
    known_values = pc.utf8_ltrim(known_ids, "0")
    if len(known_values.unique()) < len(known_ids):  # this dataset distinguishes 7 from 007
        return
    matches = cells.find_indices(pc.utf8_ltrim(new_ids, "0"), known_values)
    is_padded, widths = np.asarray(pc.starts_with(known_ids, "0")), np.asarray(pc.utf8_length(known_ids))
    if len(known_ids) >= _MIN_FIXED_WIDTH_IDS and is_padded.any() and widths.min() == widths.max():
        matches = np.where(
            (matches < 0) & (np.asarray(pc.utf8_length(new_ids)) < widths[0]), is_padded.argmax(), matches
        )
    for index in np.flatnonzero(matches >= 0)[:1]:
        table.reject_rows(
            role,
            np.asarray(pc.equal(ids, new_ids[index])),
            f"the {role} id '{{cell}}' is unknown, and its leading zeros differ from those of known ids such "
            f"as '{known_ids[matches[index]]}'. Export the table again with this column as text.",
        )


def _select_numeric(ids: pa.Array) -> pa.Array:
    return ids.filter(pc.ascii_is_decimal(ids))


def require_overlap(table: Table, role: str, ids: pa.Array, item_ids: pa.Array) -> None:
    """Raise DataError unless some of `ids`, from the column `role`, are in the interactions' `item_ids`."""
    table.require_rows()
    if not pc.any(pc.is_in(ids, item_ids)).as_py():
        raise DataError(
            f"No {role} id of {table.name} occurs in the interactions: "
            f"it has ids like '{ids[0]}', and they have ids like '{item_ids[0]}'."
        )
