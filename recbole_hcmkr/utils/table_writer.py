"""Writing tables block by block, such that no cell is interpreted as a spreadsheet formula."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.utils.files import open_atomic

SEPARATORS = {".tsv": "\t", ".csv": ","}
SHEET_ROWS = 2**20
_FORMULA, _NEGATIVE_NUMBER = r"^[-=+@\t\r]", r"^-[0-9]+(\.[0-9]+)?$"


def _format_cells(column: pd.Series, separator: str) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column, from_pandas=True).cast(pa.string()).fill_null("")
    cells = pa.array(column.astype("string")).cast(pa.string()).fill_null("")
    is_formula = pc.and_not(
        *(pc.match_substring_regex(cells, regex) for regex in (_FORMULA, _NEGATIVE_NUMBER))
    )
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, rf'["\r\n{separator}]'), quoted, cells)


def format_delimited(blocks: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    """Yield the header line and each of `blocks` as text. A formula is prefixed with an apostrophe.

    pandas' writer takes as long as computing the rankings, and Arrow's quotes every id.
    """
    for index, block in enumerate(blocks):
        if not index:
            yield separator.join(_format_cells(block.columns.to_series(), separator).to_pylist()) + "\n"
        columns = (_format_cells(column, separator) for _, column in block.items())
        yield "\n".join([*pc.binary_join_element_wise(*columns, separator).to_pylist(), ""])


def _write_parquet(blocks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    blocks = iter(blocks)
    first = next(blocks)
    # Both object and StringDtype have the kind O.
    types = {
        name: pa.string() if dtype.kind == "O" else pa.from_numpy_dtype(dtype)
        for name, dtype in first.dtypes.items()
    }
    with pyarrow.parquet.ParquetWriter(stream, pa.schema(types)) as writer:
        for block in chain([first], blocks):
            writer.write_table(pa.Table.from_pandas(block, writer.schema, preserve_index=False))


def _write_xlsx(blocks: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    from xlsxwriter.exceptions import FileCreateError

    try:
        stream.write(_build_workbook(blocks).getbuffer())
    except FileCreateError as error:  # wraps the OSError of a temporary file
        raise error.args[0] from None


def _build_workbook(blocks: Iterable[pd.DataFrame]) -> io.BytesIO:
    """Return the workbook in memory, since xlsxwriter leaves its archive open after a failed write."""
    import xlsxwriter

    stream = io.BytesIO()
    settings = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(stream, settings) as workbook:
        sheet, row_index = workbook.add_worksheet(), 0
        # strings_to_formulas does not cover array formulas, {=…}.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        for block in blocks:
            if row_index + len(block) >= SHEET_ROWS:
                raise OptionError(
                    f"A worksheet holds {SHEET_ROWS:,} rows. Write .tsv, .csv or .parquet instead."
                )
            # A missing string is NaN, which xlsxwriter rejects.
            rows = block.astype(object).where(block.notna(), None).itertuples(index=False)
            for cells in chain([] if row_index else [block.columns], rows):
                sheet.write_row(row_index, 0, cells)
                row_index += 1
    return stream


def write_table(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write `blocks` to `path` atomically, in the format of its suffix, or raise OptionError."""
    suffix, binary_writers = path.suffix.lower(), {".parquet": _write_parquet, ".xlsx": _write_xlsx}
    if suffix not in SEPARATORS | binary_writers:
        raise OptionError(f"{path}: the name must end in .tsv, .csv, .parquet or .xlsx.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as stream:
        if suffix in binary_writers:
            binary_writers[suffix](blocks, stream)
        else:
            stream.writelines(map(str.encode, format_delimited(blocks, SEPARATORS[suffix])))
