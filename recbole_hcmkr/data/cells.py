"""Conversions from string columns to codes, numbers and masks."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data.tables import Table

type StringArray = pa.Array | pa.ChunkedArray

NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NULL_VALUES = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", r"\n")
TRUE_VALUES, FALSE_VALUES = ("1", "1.0", "true", "yes", "y", "t"), ("0", "0.0", "false", "no", "n", "f")


def concat_arrays(columns: list[StringArray]) -> pa.ChunkedArray:
    """Return the concatenation of `columns`, without copying."""
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, pa.string())


def encode_sorted(cells: StringArray) -> tuple[np.ndarray, pa.Array]:
    """Return the index of each cell among the sorted distinct values, and those values."""
    if not len(cells):
        return np.empty(0, np.int32), pa.array([], pa.string())
    chunks = concat_arrays([cells]).dictionary_encode().chunks
    order = pc.sort_indices(chunks[-1].dictionary).to_numpy()
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    codes = np.concatenate([ranks[chunk.indices.to_numpy()] for chunk in chunks])
    return codes, chunks[-1].dictionary.take(order)


def find_indices(cells: StringArray, values: pa.Array) -> np.ndarray:
    """Return the index of each cell in `values`, or −1."""
    return np.asarray(pc.index_in(cells, values).fill_null(-1))


def is_empty(cells: StringArray) -> np.ndarray:
    """Return whether each cell is the empty string."""
    return np.asarray(pc.equal(cells, ""))


def is_one_of(cells: StringArray, values: tuple[str, ...]) -> np.ndarray:
    """Return whether each cell, converted to lower case, is in `values`."""
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(values)))


def is_number(text: str) -> bool:
    """Return whether `text` is a number, with a decimal point or a decimal comma."""
    return re.match(NUMBER_PATTERN, text.replace(",", ".")) is not None


def compute_match_fraction(cells: StringArray, pattern: str) -> float:
    """Return the fraction of the non-null cells that match the regular expression, or 0 if there are none."""
    return float(pc.mean(pc.match_substring_regex(cells, pattern).cast(pa.int8())).as_py() or 0)


def mask_nulls(cells: StringArray) -> StringArray:
    """Return `cells` with NULL_VALUES replaced by null."""
    return pc.if_else(is_one_of(cells, NULL_VALUES), None, cells)


def remove_line_breaks(cells: StringArray) -> StringArray:
    """Return `cells` with tabs and line breaks replaced by spaces, as atomic files require."""
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[\t\r\n\x1f]+", " "))


def add_prefix(prefix: str, cells: StringArray) -> StringArray:
    """Return `prefix` + cell for each cell."""
    return pc.binary_join_element_wise(prefix, cells, "")


def cast_to_float(cells: StringArray) -> np.ndarray:
    """Return `cells` as float64, with NaN for null. Raise ArrowInvalid if one is not a plain number."""
    return np.asarray(cells.cast(pa.float64()))


def read_numbers(table: Table, role: str) -> np.ndarray:
    """Return the column `role` as float64, with NaN for NULL_VALUES. Raise DataError for a non-number."""
    message = f"the {role} '{{cell}}' is not a number."
    try:
        numbers = cast_to_float(table.columns[role])
    except pa.ArrowInvalid:  # nulls or decimal commas
        cells = mask_nulls(table.columns[role]).fill_null("nan")
        with_points = pc.replace_substring(cells, ",", ".")
        table.reject_rows(
            role, pc.invert(pc.match_substring_regex(with_points, f"^nan$|{NUMBER_PATTERN}")), message
        )
        is_ambiguous = pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2},\d{3}$")
        if is_ambiguous.equals(pc.match_substring(cells, ",")):
            problem = f"the comma in the {role} '{{cell}}' may separate decimals or thousands."
            table.reject_rows(role, is_ambiguous, f"{problem} Write the number without a comma.")
        numbers = cast_to_float(with_points)
    table.reject_rows(role, np.isinf(numbers), message)
    return numbers


def read_booleans(table: Table, role: str) -> np.ndarray:
    """Return the column `role` as `read_numbers` does, with 1 for TRUE_VALUES and 0 for FALSE_VALUES."""
    cells = table.columns[role]
    with_zeros = pc.if_else(is_one_of(cells, FALSE_VALUES), "0", cells)
    table.columns[role] = pc.if_else(is_one_of(cells, TRUE_VALUES), "1", with_zeros)
    return read_numbers(table, role)
