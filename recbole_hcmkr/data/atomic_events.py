"""The events in `.inter` files: their timestamps and weights, and RecBole's filters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells, preferences
from recbole_hcmkr.data.atomic_source import EVENT_KIND, EVENT_WEIGHT, AtomicSource
from recbole_hcmkr.data.corpus import EVENT_FIELDS, omit_unit_weights
from recbole_hcmkr.data.filters import (
    UNBOUNDED_INTERVALS,
    RowFilter,
    compact_codes,
    encode_pairs,
    is_in_intervals,
)
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.data.tables import ColumnSpec, Table
from recbole_hcmkr.data.times import read_timestamps
from recbole_hcmkr.errors import DataError, OptionError


@dataclass
class EventLog:
    """The rows of the `.inter` files. The arrays are as in Corpus, but in file order and indexed from 0."""

    user_ids: pa.Array
    """Sorted. Some ids may have no rows."""
    item_ids: pa.Array
    user_indices: np.ndarray
    item_indices: np.ndarray
    splits: np.ndarray
    timestamps: np.ndarray
    stored_weights: np.ndarray
    catalogue_items: np.ndarray
    """The items that are retained even without events."""
    rows: RowFilter
    stored_kinds: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))

    def get_event_arrays(self) -> dict[str, Any]:
        """Return the per-event arrays by field name."""
        return {name: getattr(self, name) for name in EVENT_FIELDS}


def read_event_log(source: AtomicSource, import_settings: Mapping[str, Any]) -> EventLog:
    """Return all rows of the `.inter` files, masking those without an id or outside `val_interval`."""
    config, suffixes = source.config, source.find_interaction_suffixes()
    specs = {kind: source.get_column_spec(f"{kind.upper()}_ID_FIELD") for kind in ("user", "item")}
    if config.timed or config.is_column_used("inter", config.TIME_FIELD):
        # Pre-split research files have no timestamps; a split in time order then uses the row order.
        is_required = config.timed and (len(suffixes) == 1 or config.TIME_FIELD != "timestamp")
        specs["timestamp"] = source.get_column_spec("TIME_FIELD", is_required)
    tables = [source.read_table(suffix, **specs) for suffix in suffixes.values()]
    for table in tables:
        table.require_rows()

    is_from_user_tables = import_settings.get("origin") == "tables"
    catalogue = _read_catalogue_ids(source) if is_from_user_tables else []
    users, user_ids = cells.encode_sorted(cells.concat_arrays([table.columns["user"] for table in tables]))
    items, item_ids = cells.encode_sorted(
        cells.concat_arrays([table.columns["item"] for table in tables] + catalogue)
    )
    items, catalogue_items = np.split(items, [len(users)])
    splits = np.repeat(np.array(list(suffixes), np.int8), [len(table) for table in tables])
    rows = RowFilter(len(users), "interactions")
    rows.drop(cells.is_empty(user_ids)[users], "no user id")
    rows.drop(cells.is_empty(item_ids)[items], "no item id")
    intervals = dict(config.val_interval or {})
    for reason, mask in _match_intervals(config, "inter", tables, intervals):
        rows.drop(~mask, reason)
    for kind, reason, allowed_ids in _read_allowed_ids(source, intervals):
        mask = cells.find_indices(user_ids if kind == "user" else item_ids, allowed_ids) >= 0
        rows.drop(~mask[users if kind == "user" else items], reason)
        catalogue_items = catalogue_items[mask[catalogue_items]] if kind == "item" else catalogue_items
    timestamps, weights = (
        _read_timestamps(source, tables),
        _read_weights(source, tables, bool(import_settings)),
    )
    if len(weights) and not is_from_user_tables and not config.labelled:  # as in the published protocols
        rows.drop_ids_without_positives(weights > 0, user=users, item=items)
    log = EventLog(user_ids, item_ids, users, items, splits, timestamps, weights, catalogue_items, rows)
    if (
        is_from_user_tables
        and config.is_column_used("inter", EVENT_WEIGHT)
        and _load_column(tables, EVENT_KIND)
    ):
        log.stored_kinds = _read_kinds(tables)
    return log


def filter_and_sort_events(source: AtomicSource, log: EventLog) -> EventLog:
    """Return the rows of `log` that pass the k-core filter, sorted and indexed from 1 as in Corpus.

    Raise DataError if no row of some file remains.
    """
    _apply_k_core(log, source.config)
    source.notes += log.rows.format_notes()
    order = _sort_events(log)
    order = order[log.rows.mask[order]] if log.rows.drop_counts else order
    log = replace(log, **{name: array[order] for name, array in log.get_event_arrays().items() if len(array)})
    suffixes = source.find_interaction_suffixes()
    for split, suffix in suffixes.items():
        if split not in log.splits:
            reasons = " ".join(log.rows.format_notes())
            raise DataError(f"No interaction of {source.get_path(suffix)} is left. {reasons}")
    if len(suffixes) > 1:
        keys = encode_pairs(log.user_indices, log.item_indices)
        if count := len(np.unique(keys[1:][(keys[1:] == keys[:-1]) & (log.splits[1:] != log.splits[:-1])])):
            source.notes.append(
                f"{count:,} held-out pairs are also in an earlier split, and count as repeats."
            )
    has_events = np.zeros(len(log.item_ids), bool)
    has_events[log.item_indices] = True
    if count := len(np.unique(log.catalogue_items[~has_events[log.catalogue_items]])):
        source.notes.append(f"{count:,} items are only in the catalogue, and have no interaction.")
    used_users, log.user_indices = compact_codes(log.user_indices)
    used_items, log.item_indices = compact_codes(log.item_indices, log.catalogue_items)
    return replace(log, user_ids=log.user_ids.take(used_users), item_ids=log.item_ids.take(used_items))


def _load_column(tables: list[Table], name: str) -> bool:
    """Assign the column `name` to the role `name`, in addition to any other. Return whether all have it."""
    spec = ColumnSpec.from_optional_name(name)
    for table in tables:
        table.assign_role(name, spec, spec.find_matches(table.header))
    return all(name in table.columns for table in tables)


def _match_intervals(
    config: ReaderConfig, suffix: str, tables: list[Table], intervals: dict[str, str | list[str]]
) -> Iterator[tuple[str, np.ndarray]]:
    """Pop the `val_interval` entries that apply to `tables`, yielding a drop reason and the passing rows."""
    for name in list(intervals):
        if config.find_excluding_option(suffix, name) or not _load_column(tables, name):
            continue
        for table in tables:
            table.reject_sequences(name)
        if isinstance(allowed := intervals.pop(name), list):
            mask = np.asarray(
                pc.is_in(_concat_column(tables, name), pa.array(map(str, allowed), pa.string()))
            )
        else:
            mask = is_in_intervals(_read_numbers(tables, name), allowed, "val_interval")
        yield f"{name} outside val_interval", mask


def _read_allowed_ids(
    source: AtomicSource, intervals: dict[str, str | list[str]]
) -> Iterator[tuple[str, str, pa.Array]]:
    """Yield the kind of id, the drop reason and the passing ids for each filter on `.item` or `.user`."""
    config = source.config
    for kind in ("item", "user"):
        path, is_in_load_col = source.get_path(kind), kind in (config.load_col or ())
        if not path.exists() or not (intervals or is_in_load_col):
            continue
        table = source.read_table(kind, id=source.get_column_spec(f"{kind.upper()}_ID_FIELD"))
        masks = {f"the {kind} is not in {path.name}": np.ones(len(table), bool)} if is_in_load_col else {}
        masks.update(_match_intervals(config, kind, [table], intervals))
        if config.filter_inter_by_user_or_item:
            for reason, mask in masks.items():
                yield kind, reason, table.columns["id"].filter(mask).combine_chunks()
    for name in intervals:
        qualifier = " that load_col and unload_col allow" if config.load_col or config.unload_col else ""
        raise OptionError(f"val_interval: no .inter, .item or .user file has a column '{name}'{qualifier}.")


def _read_catalogue_ids(source: AtomicSource) -> list[cells.StringArray]:
    """Return the id column of the `.item` file in a list, or no column if a minimum count is required."""
    config = source.config
    is_loaded = source.get_path("item").exists() and not config.find_excluding_option(
        "item", config.ITEM_ID_FIELD
    )
    if not is_loaded or config.item_inter_num_interval not in UNBOUNDED_INTERVALS:
        return []
    item_ids = source.read_table("item", item=source.get_column_spec("ITEM_ID_FIELD")).columns["item"]
    return [item_ids.filter(~cells.is_empty(item_ids))]


def _concat_column(tables: list[Table], role: str) -> pa.ChunkedArray:
    return cells.concat_arrays([table.columns[role] for table in tables])


def _read_numbers(tables: list[Table], role: str) -> np.ndarray:
    return np.concatenate([cells.read_numbers(table, role) for table in tables])


def _read_timestamps(source: AtomicSource, tables: list[Table]) -> np.ndarray:
    """Return all timestamps. If one is invalid, raise for a time split, and else return none."""
    if not all("timestamp" in table.columns for table in tables):
        return np.arange(sum(map(len, tables)) if source.config.timed else 0, dtype=float)
    try:
        arrays = [read_timestamps(table, "timestamp")[0] for table in tables]
        for table, seconds in zip(tables, arrays, strict=True):
            table.reject_rows(
                "timestamp", np.isnan(seconds), "no timestamp, which a split in time order requires."
            )
    except DataError as error:
        if source.config.timed:
            raise
        source.notes.append(f"Timestamps are ignored: {error}")
        return np.empty(0)
    return np.concatenate(arrays)


def _read_weights(source: AtomicSource, tables: list[Table], is_imported: bool) -> np.ndarray:
    """Return the stored weights: at most 0 for label 0, a negative rating or a value below `threshold`."""
    config = source.config

    def is_numeric_column(name: str) -> bool:  # a text column may have a default name by coincidence
        if not (config.is_column_used("inter", name) and _load_column(tables, name)):
            return False
        sample = [cell for table in tables for cell in table.sample_column(table.roles[name])]
        return cells.compute_match_fraction(pa.array(sample, pa.string()), cells.NUMBER_PATTERN) > 0.5

    weights = np.ones(sum(map(len, tables)), np.float32)
    if config.is_column_used("inter", EVENT_WEIGHT) and _load_column(tables, EVENT_WEIGHT):
        weights = np.nan_to_num(_read_numbers(tables, EVENT_WEIGHT), nan=1).astype(np.float32)
    negatives = {}
    for name, limit in (config.threshold or {}).items():
        if not _load_column(tables, name):
            raise OptionError(f"threshold: {tables[0].name} has no column '{name}'.")
        negatives[f"{name} below the threshold of {limit:g}"] = ~(_read_numbers(tables, name) >= limit)
    if not config.threshold and not is_imported:
        if is_numeric_column(name := config.LABEL_FIELD):
            negatives[f"{name} 0"] = _read_numbers(tables, name) <= 0
        elif is_numeric_column(name := config.RATING_FIELD):
            # Matched as text, so that a malformed cell in a column that no option names is not an error.
            is_negative = pc.match_substring_regex(_concat_column(tables, name), r"^-[0.,]*[1-9]")
            negatives[f"{name} below 0"] = np.asarray(is_negative)
    for reason, mask in negatives.items():
        if mask.any():
            weights[mask] = np.minimum(weights[mask], 0)
            source.notes.append(
                f"{np.count_nonzero(mask):,} interactions are seen but not positive: {reason}."
            )
    return omit_unit_weights(weights)


def _read_kinds(tables: list[Table]) -> np.ndarray:
    """Return the stored kinds. Raise DataError for a value that is not one of `data.preferences`."""
    arrays = [cells.read_numbers(table, EVENT_KIND) for table in tables]
    for table, kinds in zip(tables, arrays, strict=True):
        table.reject_rows(
            EVENT_KIND, ~np.isin(kinds, range(4)), f"the {EVENT_KIND} '{{cell}}' is not 0, 1, 2 or 3."
        )
    return preferences.omit_default_kinds(np.concatenate(arrays))


def _select_preference_arrays(log: EventLog, rows: np.ndarray) -> list[np.ndarray]:
    """Return the timestamps, weights and kinds of `rows`. An array that `log` omits remains empty."""
    return [
        array[rows] if len(array) else array
        for array in (log.timestamps, log.stored_weights, log.stored_kinds)
    ]


def _sort_events(log: EventLog) -> np.ndarray:
    """Return the order of `preferences.sort_events`. Only repeated pairs need its slow lexsort."""
    keys = encode_pairs(log.user_indices, log.item_indices)
    order = np.argsort(keys, kind="stable")
    if len(log.timestamps) or len(log.stored_kinds):
        keys.sort(kind="stable")
        equals_next = keys[1:] == keys[:-1]
        repeats = np.flatnonzero(np.r_[equals_next, False] | np.r_[False, equals_next])
        rows = order[repeats]
        order[repeats] = rows[preferences.sort_events(keys[repeats], *_select_preference_arrays(log, rows))]
    return order


def _apply_k_core(log: EventLog, config: ReaderConfig) -> None:
    """Apply RecBole's limits on the interactions per user and per item. A positive pair counts once."""
    limits = {
        "user_inter_num_interval": (config.user_inter_num_interval, [log.user_indices]),
        "item_inter_num_interval": (config.item_inter_num_interval, [log.item_indices]),
    }
    if all(interval in UNBOUNDED_INTERVALS for interval, _ in limits.values()):
        return
    rows = np.flatnonzero(log.rows.mask)
    keys = encode_pairs(log.user_indices[rows], log.item_indices[rows])
    timestamps, weights, kinds = _select_preference_arrays(log, rows)
    weights = preferences.resolve_unsorted_weights(keys, timestamps, weights, kinds)
    _, first_rows, pairs = np.unique(keys, return_index=True, return_inverse=True)
    count_mask = np.zeros(len(log.splits), bool)
    count_mask[rows[first_rows]] = np.bincount(pairs, weights if len(weights) else None) > 0
    log.rows.apply_k_core(limits, count_mask)
