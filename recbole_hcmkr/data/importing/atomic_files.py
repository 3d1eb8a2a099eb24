"""The writer of atomic files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.atomic_events import EventLog
from recbole_hcmkr.data.atomic_source import EVENT_WEIGHT, TRIPLE_WEIGHT
from recbole_hcmkr.data.cache import read_cached
from recbole_hcmkr.data.cells import StringArray
from recbole_hcmkr.data.corpus import TRAIN, Corpus
from recbole_hcmkr.data.filters import RowFilter
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.files import create_atomic_directory, open_atomic, write_json


@dataclass
class AtomicFiles:
    """The tables of a dataset before they are written, keyed by suffix such as `train.inter` or `kg`."""

    files: dict[str, pa.Table] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    settings: ImportSettings | None = None

    def add_triples(
        self, heads: StringArray, relations: StringArray, tails: StringArray, weights: pa.Array | None = None
    ) -> None:
        """Append triples to the `.kg` file. `weights` default to 1."""
        weights = np.ones(len(heads), np.float32) if weights is None else weights
        self._append_rows(
            "kg", {"head_id": heads, "relation_id": relations, "tail_id": tails, TRIPLE_WEIGHT: weights}
        )

    def add_links(self, item_ids: StringArray, entity_ids: StringArray) -> None:
        """Append rows to the `.link` file."""
        self._append_rows("link", {"item_id": item_ids, "entity_id": entity_ids})

    def add_titles(self, kind: str, titles: Mapping[str, str]) -> None:
        """Append `titles` by id to the file `kind`: `item` or `entity`. An id's last title is used."""
        if titles:
            ids, texts = pa.array(list(titles), pa.string()), pa.array(list(titles.values()), pa.string())
            self._append_rows(kind, {f"{kind}_id": ids, "title": cells.remove_line_breaks(texts)})

    def _append_rows(self, suffix: str, columns: dict[str, pa.Array]) -> None:
        table = pa.table(columns)
        self.files[suffix] = pa.concat_tables([self.files.get(suffix, table[:0]), table])

    def write(self, directory: Path) -> Corpus:
        """Create `directory` atomically, and return its corpus. Raise DataError if the data is invalid."""
        require_new_directory(directory)
        with create_atomic_directory(directory) as temporary_path:
            for suffix, table in self.files.items():
                _write_table(temporary_path / f"{directory.name}.{suffix}", table)
            if self.settings:
                write_json(temporary_path / f"{directory.name}.import.json", self.settings.model_dump())
            try:
                corpus = read_cached(temporary_path, ReaderConfig(), self._build_event_log())
            except DataError as error:
                raise DataError(str(error).replace(str(temporary_path), str(directory))) from None
        corpus.notes[:0] = self.notes
        return corpus

    def _build_event_log(self) -> EventLog | None:
        """Return the in-memory rows of a research dataset, which saves seconds of parsing if it is large."""
        table = self.files.get("inter")
        is_research = self.settings and self.settings.origin == "research"
        if not is_research or table is None or not pa.types.is_dictionary(table["user_id"].type):
            return None
        users, items = (table[name].combine_chunks() for name in ("user_id", "item_id"))
        return EventLog(
            user_ids=users.dictionary,
            item_ids=items.dictionary,
            user_indices=np.asarray(users.indices),
            item_indices=np.asarray(items.indices),
            splits=np.full(len(table), TRAIN, np.int8),
            timestamps=np.asarray(table["timestamp"] if "timestamp" in table.column_names else []),
            stored_weights=np.asarray(table[EVENT_WEIGHT] if EVENT_WEIGHT in table.column_names else []),
            catalogue_items=np.empty(0, np.int32),
            rows=RowFilter(len(table), "interactions"),
        )


def require_new_directory(directory: Path) -> None:
    """Raise DataError unless `directory` is absent or empty."""
    if directory.is_file() or any(directory.glob("*")):
        raise DataError(f"{directory} already exists. Choose another --name, or remove it first.")


def _write_table(path: Path, table: pa.Table) -> None:
    if TRIPLE_WEIGHT in table.column_names and (np.asarray(table[TRIPLE_WEIGHT]) == 1).all():
        table = table.drop_columns(TRIPLE_WEIGHT)
    header = (
        f"{column.name}:{'float' if pa.types.is_floating(column.type) else 'token'}"
        for column in table.schema
    )
    table = pa.table(
        [_escape_quotes(column) for column in table.combine_chunks().columns], table.column_names
    )
    with open_atomic(path) as stream:
        stream.write("\t".join(header).encode() + b"\n")
        for batch in filter(len, table.to_batches(2**18)):
            lines = pc.binary_join_element_wise(
                *map(_cast_to_string, batch.columns), "\t", null_handling="replace"
            )
            stream.write(
                pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
            )
            stream.write(b"\n")


def _escape_quotes(column: StringArray) -> StringArray:
    """Quote the cells that start with a quote, which the reader would otherwise strip."""
    if pa.types.is_dictionary(column.type):
        column = column.combine_chunks()
        return pa.DictionaryArray.from_arrays(column.indices, _escape_quotes(column.dictionary))
    if pa.types.is_floating(column.type) or not pc.any(mask := pc.starts_with(column, '"')).as_py():
        return column
    return pc.if_else(
        mask, pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', ""), column
    )


def _cast_to_string(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):  # formatting floats is slow, so avoid it for integers and repeats
        try:
            column = column.cast(pa.int64())
        except pa.ArrowInvalid:
            column = column.dictionary_encode()
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(pa.string()).take(column.indices)
    return column.cast(pa.string())
