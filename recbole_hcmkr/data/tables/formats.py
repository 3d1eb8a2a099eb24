"""Formats with typed cells: Parquet, DataFrames and JSON lines. All cells become strings."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data.tables.table import LIST_SEPARATOR, Table, UnusableColumnError
from recbole_hcmkr.data.text import read_text
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.resources import require_memory

if TYPE_CHECKING:
    import pandas as pd

MEMORY_PER_CELL = 40
MEMORY_PER_JSON_CHARACTER = 20
_VECTORS_PER_CHUNK = 4096
_MAX_EXACT_INTEGER = {16: 2.0**11, 32: 2.0**24, 64: 2.0**53}  # by the float's bit width


def read_parquet(path: Path) -> Table:
    """Return the table in a Parquet file, or in a Hive-partitioned directory of them."""
    import pyarrow.dataset

    def load_column(index: int, row_count: int) -> pa.ChunkedArray:
        require_memory(row_count * MEMORY_PER_CELL, f"Reading {path}")
        with _translate_parquet_errors(path):
            return _format_column(
                dataset.head(row_count, columns=[header[index]])[0], str(path), header[index]
            )

    with _translate_parquet_errors(path):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
        header = dataset.schema.names
        return Table(str(path), [name.strip() for name in header], dataset.count_rows(), load_column)


@contextmanager
def _translate_parquet_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"{path}: No such file or directory.") from None
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None


def read_frame(frame: pd.DataFrame | pa.Table) -> Table:
    """Return the table in a pandas DataFrame or an Arrow table. Named index levels count as columns."""
    is_arrow = isinstance(frame, pa.Table)
    if not is_arrow:
        if not hasattr(frame, "iloc"):
            raise DataError(f"A table must be a path or a pandas DataFrame, got a {type(frame).__name__}.")
        if levels := [
            level for level in frame.index.names if level is not None and level not in frame.columns
        ]:
            frame = frame.reset_index(levels)
    header = [str(name).strip() for name in (frame.column_names if is_arrow else frame.columns)]

    def load_column(index: int, row_count: int) -> pa.ChunkedArray:
        values = frame[index][:row_count] if is_arrow else _convert_series(frame.iloc[:row_count, index])
        return _format_column(values, "The DataFrame", header[index])

    return Table("The DataFrame", header, len(frame), load_column)


def _convert_series(series: pd.Series) -> pa.ChunkedArray | list[object]:
    if series.dtype.kind == "m":  # a duration becomes a number, which must not depend on its resolution
        series = series.dt.as_unit("ns")
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except pa.ArrowException, OverflowError:  # mixed types
        return series.where(series.notna(), None).tolist()


def read_json_lines(path: Path, encoding: str) -> Table:
    """Return the table in a file with one JSON object per line, or one array of objects."""
    text = read_text(path, encoding)
    require_memory(len(text) * MEMORY_PER_JSON_CHARACTER, f"Reading {path}")
    locations, records = [], []
    for location, record in _parse_json_records(path, text):
        if not isinstance(record, dict):
            raise DataError(f'{path} {location}: expected an object such as {{"user": "a", "item": "b"}}.')
        locations.append(location)
        records.append(record)
    if not records:
        raise DataError(f"{path} is empty.")
    keys = list(dict.fromkeys(key for record in records for key in record))

    def load_column(index: int, row_count: int) -> pa.ChunkedArray:
        return _format_column(
            [record.get(keys[index]) for record in records[:row_count]], str(path), keys[index]
        )

    return Table(str(path), [key.strip() for key in keys], len(records), load_column, locations.__getitem__)


def _parse_json_records(path: Path, text: str) -> Iterator[tuple[str, object]]:
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode  # preserves all digits
    is_array = text.lstrip().startswith("[")
    for line_number, line in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            if is_array:
                yield from ((f"row {row}", record) for row, record in enumerate(decode(line), 1))
            elif line.strip():
                yield f"line {line_number}", decode(line)
        except json.JSONDecodeError as error:
            raise DataError(f"{path} line {line_number + error.lineno - 1}: not JSON. {error.msg}.") from None
        except RecursionError:
            raise DataError(f"{path} line {line_number}: the values are nested too deeply.") from None


def _format_column(
    values: pa.ChunkedArray | list[object], table_name: str, column_name: str
) -> pa.ChunkedArray:
    if not isinstance(values, list) and _is_float_list(values.type):
        return _format_vectors(values)
    if isinstance(values, list) or pa.types.is_nested(values.type):
        try:
            objects = values if isinstance(values, list) else values.to_pylist()
            return pa.chunked_array([list(map(format_value, objects))], pa.string())
        except (TypeError, UnicodeError) as error:
            raise UnusableColumnError(table_name, column_name, str(error)) from None
    try:
        if pa.types.is_integer(values.type):
            return values.cast(pa.string()).fill_null("")
        if pa.types.is_floating(values.type):  # formatting is slow, and ratings have few distinct values
            encoded = values.combine_chunks().dictionary_encode(null_encoding="encode")
            return _format_floats(pa.chunked_array([encoded.dictionary])).take(encoded.indices)
        return pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise UnusableColumnError(
            table_name, column_name, f"the type {values.type} is not supported"
        ) from None


def _is_float_list(data_type: pa.DataType) -> bool:
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and pa.types.is_floating(data_type.value_type)


def _format_vectors(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format lists of floats without Python objects, in chunks that stay below Arrow's 2 GB for strings."""
    chunks = []
    for start in range(0, len(values), _VECTORS_PER_CHUNK):
        lists = values.slice(start, _VECTORS_PER_CHUNK).combine_chunks()
        offsets = np.r_[0, np.cumsum(pc.list_value_length(lists).fill_null(0))]
        texts = _format_floats(pa.chunked_array([lists.flatten()])).combine_chunks()
        chunks.append(pc.binary_join(pa.ListArray.from_arrays(offsets, texts), LIST_SEPARATOR))
    return pa.chunked_array(chunks, pa.string())


def _format_floats(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Format exact integers without `.0`, since pandas stores ids as floats when one is missing.

    Inexact integers get an exponent, by which they are rejected as ids.
    """
    bit_width = values.type.bit_width
    values = values.cast(pa.float32()) if bit_width == 16 else values
    numbers = np.asarray(values.fill_null(np.nan))
    is_integer = numbers == np.round(numbers)
    is_exact = is_integer & (np.abs(numbers) <= _MAX_EXACT_INTEGER[bit_width])
    integer_texts = pa.array(np.where(is_exact, numbers, 0).astype(np.int64)).cast(pa.string())
    float_texts = pc.if_else(np.isnan(numbers), "", values.cast(pa.string()).combine_chunks())
    is_rounded = is_integer & ~is_exact
    rounded_texts = pa.array([f"{number:.16e}" for number in numbers[is_rounded]], pa.string())
    return pa.chunked_array(
        [pc.replace_with_mask(pc.if_else(is_exact, integer_texts, float_texts), is_rounded, rounded_texts)]
    )


def format_value(value: object) -> str:
    """Return a typed cell as a string. Raise TypeError for a record without the field `name`."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) <= _MAX_EXACT_INTEGER[64] else f"{value:.16e}"
    if isinstance(value, list | tuple | set | np.ndarray):
        return LIST_SEPARATOR.join(filter(None, map(format_value, value)))
    if isinstance(value, dict):
        if "name" not in value:
            raise TypeError("its cells are records without a field 'name'")
        return format_value(value["name"])
    return str(value).strip()
