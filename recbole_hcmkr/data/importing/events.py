"""The reader of event logs in a user's tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells, overlap, preferences, times
from recbole_hcmkr.data.atomic_source import EVENT_KIND, EVENT_WEIGHT
from recbole_hcmkr.data.filters import RowFilter, encode_pairs
from recbole_hcmkr.data.importing import event_times, event_types, ids, ratings
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.event_columns import ROLES, describe_ignored_column, read_event_table
from recbole_hcmkr.data.importing.report import format_column_report
from recbole_hcmkr.data.importing.weights import WeightedRows, compute_event_weights, mark_states
from recbole_hcmkr.data.tables import Source, Table
from recbole_hcmkr.errors import DataError, OptionError

_ID_KINDS = ("user", "item")


class Events(NamedTuple):
    """The events of several files, in file order. A file that starts with its latest event is reversed."""

    table: pa.Table
    """Dictionary-encoded `user_id` and `item_id`, and any of `rating`, `timestamp`, `event_weight` and
    `event_kind`."""
    source_indices: np.ndarray
    notes: list[str]
    roles: set[str]
    """The roles that have a column in any file."""
    duplicate_count: int
    """The number of rows that were dropped because another file has the same event."""


class KnownLog(NamedTuple):
    """What later rows are validated against."""

    ids: dict[str, pa.Array]
    """By kind: `user` or `item`."""
    end_time: float | None
    is_update: bool
    """False for request histories, which may omit columns and timestamps."""


@dataclass
class _ParsedFile:
    table: Table
    encoded_ids: dict[str, tuple[np.ndarray, pa.Array]]
    rows: WeightedRows
    numbers: dict[str, np.ndarray]
    """`rating` and `timestamp`, if the file has them."""
    event_types: list[str]


def read_events(
    sources: Sequence[Source],
    context: ImportContext,
    linked_item_ids: pa.Array | None = None,
    known_log: KnownLog | None = None,
    test_source_count: int = 0,
) -> Events:
    """Return the concatenated events of `sources`, whose columns may differ. Raise DataError if invalid.

    `linked_item_ids` selects the published protocol: other items, and ids without a positive, are dropped.
    Otherwise an event that several sources have counts once, except in the last `test_source_count`.
    """
    notes: list[str] = []
    files = [_parse_file(source, context, known_log, notes) for source in sources]
    row_counts = [len(file.table) for file in files]
    rows = RowFilter(sum(row_counts), "interactions")
    codes, distinct_ids = {}, {}
    for reason in dict.fromkeys(reason for file in files for reason in file.rows.drop_masks):
        masks = [file.rows.drop_masks.get(reason, np.zeros(len(file.table), bool)) for file in files]
        rows.drop(_concatenate(masks), reason)
    for kind in _ID_KINDS:
        codes[kind], distinct_ids[kind] = _merge_ids(files, kind, context, notes)
    roles = {role for file in files for role in file.table.roles}
    if context.is_fitting:
        require_option_columns(vars(context.options), roles)
        names = [name for file in files for name in file.event_types]
        event_types.validate_overrides(context.options.event_weights, names)
    if linked_item_ids is not None:
        is_unlinked = cells.find_indices(distinct_ids["item"], linked_item_ids) < 0
        rows.drop(is_unlinked[codes["item"]], "the item is not in the link file")
    numbers = {
        name: _concatenate([_get_numbers(file, name) for file in files])
        for name in ("rating", "timestamp")
        if any(name in file.numbers for file in files)
    }
    if "rating" in numbers:
        _apply_ratings(files, numbers["rating"], rows.mask, context, notes)
    weights = numbers[EVENT_WEIGHT] = _concatenate([file.rows.weights for file in files])
    if linked_item_ids is None:
        numbers[EVENT_KIND] = _concatenate([file.rows.kinds for file in files])
    else:
        rows.drop_ids_without_positives(weights > 0, **codes)
    if not (rows.mask & (weights > 0) if context.is_fitting else rows.mask).any():
        cause = "Each row is a return, has a weight of 0, or is rated too low." if rows.mask.any() else ""
        advice = "--min_rating sets the limit." if cause and "rating" in numbers else ""
        message = f"{' and '.join(file.table.name for file in files)} has no usable interaction."
        raise DataError(" ".join([message, *rows.format_notes(), cause, advice]).strip())

    selection = rows.mask if linked_item_ids is not None else _order_rows(files, rows.mask)
    source_indices = np.repeat(np.arange(len(files), dtype=np.int16), row_counts)
    columns = {f"{kind}_id": codes.pop(kind) for kind in _ID_KINDS} | numbers | {"source": source_indices}
    source_names = [file.table.name for file in files[: len(files) - test_source_count]]
    files.clear()  # frees the cells
    numbers.clear()
    columns = {name: columns.pop(name)[selection] for name in list(columns)}
    _resolve_missing_timestamps(columns, notes)
    notes += rows.format_notes()
    duplicate_count = 0
    if linked_item_ids is None:
        if duplicate_count := int(np.count_nonzero(is_duplicate := _find_overlap(columns, source_names))):
            columns = {name: column[~is_duplicate] for name, column in columns.items()}
            notes.append(f"{duplicate_count:,} interactions dropped: another file has the same event.")
        if context.is_fitting and "timestamp" in columns:
            notes += _describe_time_outliers(columns["timestamp"])
    source_indices = columns.pop("source")
    return Events(_build_table(columns, distinct_ids), source_indices, notes, roles, duplicate_count)


def require_option_columns(options: Mapping[str, object], roles: set[str]) -> None:
    """Raise OptionError if one of `options` applies to a column that is not among `roles`."""
    for option, role in (("event_weights", "event type"), ("date_format", "timestamp")):
        if options.get(option) and role not in roles:
            raise OptionError(f"--{option} requires a column of {role}s. Name it with {ROLES[role].flag}.")


def _parse_file(
    source: Source, context: ImportContext, known_log: KnownLog | None, notes: list[str]
) -> _ParsedFile:
    is_update = known_log is not None and known_log.is_update
    table, options = read_event_table(source, context, allow_missing=not is_update), context.options
    encoded_ids = {kind: ids.encode_ids(table, kind) for kind in _ID_KINDS}
    drop_masks = _find_rows_without_ids(table, encoded_ids)
    has_ids = ~np.any(list(drop_masks.values()), axis=0) if drop_masks else np.ones(len(table), bool)
    rows, numbers = compute_event_weights(table, options.event_weights, has_ids), {}
    rows.drop_masks = drop_masks | rows.drop_masks
    if "rating" in table.columns:
        numbers["rating"] = cells.read_numbers(table, "rating")
    elif options.min_rating is not None and (
        context.is_fitting or (is_update and options.rating_column != "none")
    ):
        table.assign_role("rating", replace(ROLES["rating"], required=True), [])  # raises DataError
    if "timestamp" in table.columns:
        seconds = numbers["timestamp"] = event_times.read_event_times(table, context)
        if is_update:
            message = "no timestamp, so the row cannot be placed in the log. Add its date, or remove the row."
            table.reject_rows("timestamp", has_ids & np.isnan(seconds), message)
        if context.settings.origin == "tables" or known_log:
            event_times.validate_times(table, seconds, has_ids, known_log.end_time if known_log else None)
    for kind, known_ids in known_log.ids.items() if known_log else ():
        codes, raw_ids = encoded_ids[kind]
        ids.reject_changed_padding(
            table, kind, ids.canonicalize_ids(raw_ids, kind, context.settings).take(codes), known_ids
        )
    usages = {index: rows.usages.get(role, role) for role, index in table.roles.items()}
    usages |= {index: describe_ignored_column(table, index) for index in table.list_unassigned_columns()}
    notes += [format_column_report(table, usages), *table.notes]
    names = table.columns["event type"].unique().to_pylist() if "event type" in table.columns else []
    return _ParsedFile(table, encoded_ids, rows, numbers, names)


def _find_rows_without_ids(
    table: Table, encoded_ids: dict[str, tuple[np.ndarray, pa.Array]]
) -> dict[str, np.ndarray]:
    """Return the masks of such rows by reason. Clear the other cells of a row of totals."""
    masks = {
        f"no {kind} id": codes == 0
        for kind, (codes, distinct) in encoded_ids.items()
        if distinct[:1].to_pylist() == [""]
    }
    is_placeholder = {
        kind: cells.is_empty(distinct) | ids.is_total(distinct) for kind, (_, distinct) in encoded_ids.items()
    }
    if not all(mask.any() for mask in is_placeholder.values()):
        return masks
    is_total = np.all([is_placeholder[kind][codes] for kind, (codes, _) in encoded_ids.items()], axis=0)
    is_labelled = np.any([ids.is_total(column) for column in table.columns.values()], axis=0)
    for role in table.columns.keys() - encoded_ids.keys():
        table.columns[role] = pc.if_else(is_total, "", table.columns[role])
    return {"a row of totals": is_total & is_labelled} | masks


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if len(arrays) > 1 else arrays[0]  # avoids a copy


def _get_numbers(file: _ParsedFile, name: str) -> np.ndarray:
    return file.numbers[name] if name in file.numbers else np.full(len(file.table), np.nan)


def _merge_ids(
    files: list[_ParsedFile], kind: str, context: ImportContext, notes: list[str]
) -> tuple[np.ndarray, pa.Array]:
    """Return the code of each row of all `files` among the sorted canonical ids of `kind`, and those ids."""
    file_codes, file_ids = zip(*(file.encoded_ids[kind] for file in files), strict=True)
    raw_ids = pa.concat_arrays(file_ids)
    if context.is_fitting and ids.has_decimal_ids(raw_ids):
        context.settings.decimal_ids.append(kind)
    canonical_ids = ids.canonicalize_ids(raw_ids, kind, context.settings)
    if (index := pc.index(pc.equal(raw_ids, canonical_ids), False).as_py()) >= 0:
        form = "as integers" if raw_ids[index].as_py().isascii() else "with composed accents (Unicode NFC)"
        notes.append(f"The {kind} ids are read {form}: '{raw_ids[index]}' is '{canonical_ids[index]}'.")
    if null_ids := canonical_ids.filter(cells.is_one_of(canonical_ids, cells.NULL_VALUES[1:])):
        notes.append(f"'{null_ids[0]}' is read as one {kind}'s id. If it means no {kind}, empty those cells.")
    merged_codes, distinct_ids = cells.encode_sorted(canonical_ids)
    mappings = np.split(merged_codes, np.cumsum(list(map(len, file_ids)))[:-1])
    codes = [mapping[codes] for mapping, codes in zip(mappings, file_codes, strict=True)]
    if context.is_fitting and context.settings.origin == "tables":
        for file, merged in zip(files[1:], codes[1:], strict=True):
            ids.reject_changed_padding(
                file.table, kind, distinct_ids.take(merged), distinct_ids.take(mappings[0])
            )
    return _concatenate(codes), distinct_ids


def _apply_ratings(
    files: list[_ParsedFile],
    all_ratings: np.ndarray,
    row_mask: np.ndarray,
    context: ImportContext,
    notes: list[str],
) -> None:
    """Mark the rated rows of `files` as states, and set the weights of the non-positive ones to 0."""
    if context.options.min_rating is None:
        if context.is_fitting:
            ratings.fit_rating_scale(all_ratings[row_mask], context)
        notes += ratings.describe_positive_ratings(all_ratings[row_mask], context)
    count, reason, maximum = 0, "", ratings.get_max_rating(context)
    masks = np.split(row_mask, np.cumsum([len(file.table) for file in files])[:-1])
    for file, mask in zip(files, masks, strict=True):
        if "rating" not in file.numbers:
            continue
        table, rows, values = file.table, file.rows, file.numbers["rating"]
        if not context.is_fitting:
            ratings.require_rating_rule(table, context)
        message = f"the rating '{{cell}}' is above the scale's maximum of {maximum:g}."
        table.reject_rows("rating", (values > maximum) & mask, f"{message} Correct it, or pass --min_rating.")
        is_rated, is_negative, reason = ratings.classify_ratings(values, context)
        count += int(np.count_nonzero(is_negative & mask))
        is_negative &= rows.weights > 0
        rows.weights[is_negative] = 0
        if context.settings.origin == "tables" or not context.is_fitting:
            rows.kinds[is_negative & ~is_rated] = preferences.SIGNAL
            mark_states(table, rows, is_rated)
    if count:
        notes.append(f"{count:,} interactions are seen but not positive: {reason}.")


def _order_rows(files: list[_ParsedFile], row_mask: np.ndarray) -> np.ndarray:
    """Return the indices of `row_mask`, reversed within each file whose timestamps descend.

    Row order decides between states with equal timestamps.
    """
    order, start = np.arange(len(row_mask)), 0
    for file in files:
        end = start + len(file.table)
        seconds = _get_numbers(file, "timestamp")
        gaps = np.diff(seconds[~np.isnan(seconds)])
        if (gaps < 0).any() and not (gaps > 0).any():
            order[start:end] = np.arange(end - 1, start - 1, -1)
        start = end
    return np.asarray(order[row_mask[order]])


def _resolve_missing_timestamps(columns: dict[str, np.ndarray], notes: list[str]) -> None:
    """Drop the column if most values are missing. Otherwise impute the minimum, so they are never tested."""
    is_missing = np.isnan(columns.get("timestamp", np.empty(0)))
    if 2 * (count := is_missing.sum()) > len(is_missing):
        del columns["timestamp"]
        notes.append(
            f"Timestamps are ignored, since {count:,} of {len(is_missing):,} interactions have none."
        )
    elif count:
        columns["timestamp"][is_missing] = np.nanmin(columns["timestamp"])
        notes.append(f"{count:,} interactions have no timestamp, and count as the earliest.")


def _find_overlap(columns: dict[str, np.ndarray], source_names: list[str]) -> np.ndarray:
    """Return a mask of the surplus copies of events that several of the first, named sources have."""
    sources = columns["source"]
    is_duplicate = np.zeros(len(sources), bool)
    if len(source_names) < 2:
        return is_duplicate
    keys = overlap.EventKeys(
        encode_pairs(columns["user_id"], columns["item_id"]),
        columns[EVENT_WEIGHT],
        columns[EVENT_KIND],
        columns.get("timestamp", np.empty(0)),
    )
    for index, name in enumerate(source_names[1:], 1):
        old_rows, new_rows = (
            np.flatnonzero(~is_duplicate & (sources < index)),
            np.flatnonzero(sources == index),
        )
        old, new = keys.select_events(old_rows), keys.select_events(new_rows)
        overlap.reject_time_shift(old, new, name)
        is_duplicate[old_rows], is_duplicate[new_rows] = overlap.find_duplicates(old, new)
    return is_duplicate


def _describe_time_outliers(timestamps: np.ndarray) -> list[str]:
    clipped = times.clip_outliers(timestamps)
    if not (count := np.count_nonzero(clipped != timestamps)):
        return []
    return [
        f"{count:,} interactions, up to {times.format_timestamp(timestamps.max())}, are dated long after "
        f"all others. Models count them as dated {times.format_timestamp(clipped.max())}."
    ]


def _build_table(columns: dict[str, np.ndarray], distinct_ids: dict[str, pa.Array]) -> pa.Table:
    """Return `columns` as the table of `Events`, without the weights and kinds if all have the default."""
    for name, default in ((EVENT_WEIGHT, 1), (EVENT_KIND, preferences.QUANTITY)):
        if name in columns and (columns[name] == default).all():
            del columns[name]
        elif name in columns:
            columns[name] = columns[name].astype(np.float32, copy=False)
    arrays = {
        f"{kind}_id": pa.DictionaryArray.from_arrays(columns.pop(f"{kind}_id"), distinct_ids[kind])
        for kind in _ID_KINDS
    }
    return pa.table(arrays | {name: pa.array(values, from_pandas=True) for name, values in columns.items()})
