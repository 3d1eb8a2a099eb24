"""Detection of the role of each column in an event log."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from recbole_hcmkr.data import cells, times
from recbole_hcmkr.data.importing import column_specs
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.event_types import RETURN, EventType, get_default_type
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.importing.weights import STATUS_WORDS
from recbole_hcmkr.data.tables import ColumnSpec, Source, Table
from recbole_hcmkr.data.tables.table import tokenize_name
from recbole_hcmkr.errors import DataError

ROLES = {
    "user": column_specs.USER,
    "item": column_specs.ITEM,
    "rating": column_specs.RATING,
    "timestamp": column_specs.TIME,
    "time of day": column_specs.TIME_OF_DAY,
    "quantity": column_specs.QUANTITY,
    "event type": column_specs.EVENT,
    "label": column_specs.LABEL,
    "cancellation": column_specs.CANCELLED,
}
_DATE_WORDS = {"date", "time", "datetime", "timestamp", "ts", "at", "on", "when", "day", "dt", "epoch"}
_TIME_OF_DAY_WORDS = {"time", "clock", "hour", "zeit", "uhrzeit", "heure", "hora"}
_EVENT_WORDS = {"event", "action", "activity", "feedback", "reaction", "interaction", *STATUS_WORDS}
_ID_AND_MONEY_WORDS = {
    *("id", "key", "no", "number", "code", "invoice", "price", "amount", "cost", "value", "total", "revenue"),
    *("sales", "tax", "fee", "disc", "discount", "coupon"),
}
_NON_EVENT_DATE_NAME = r"(?i)birth|\bdob\b|sign_?up|regist|joined|release|publi|expir"
_MAX_EVENT_TYPES = 20
_match_date, _match_time_of_day = (
    re.compile(times.DATE_PATTERN).match,
    re.compile(times.TIME_OF_DAY_PATTERN).match,
)


def read_event_table(source: Source, context: ImportContext, allow_missing: bool = False) -> Table:
    """Return the table in `source` with its ROLES assigned. Raise DataError if that fails.

    Later rows need the columns of the import. With `allow_missing`, one may be absent but not renamed.
    """
    specs = dict(ROLES)
    if context.options.min_rating is not None:  # Last.fm's ratings are in a column named weight
        specs["rating"] = replace(specs["rating"], alias_groups=(*specs["rating"].alias_groups, "weight"))
    specs = context.resolve_specs(specs)
    # Explicitly named columns are assigned first, so that no other role claims them.
    required = sorted(
        (role for role in specs if specs[role].required), key=lambda role: not specs[role].explicit_name
    )
    table = context.read_table(
        source, {role: specs[role] for role in required}, "header", column_specs.detect_movielens_ratings
    )
    if not context.is_fitting:
        _assign_stored_columns(table, specs, context.settings)
    for role, spec in specs.items():
        if role not in table.roles:
            excluded_names = _list_excluded_names(spec, context)
            candidates = _find_candidates(table, role, spec, context.settings.origin != "research")
            candidates = [index for index in candidates if table.header[index] not in excluded_names]
            table.assign_role(role, spec, candidates)
    if context.options.clock_column not in (None, "none") and "timestamp" not in table.roles:
        raise DataError(f"{table.name}: --clock_column requires a date column. Name one with --time_column.")
    if context.is_fitting:
        _record_layout(table, specs, context)
    else:
        _require_import_columns(table, specs, context, allow_missing)
    return table


def describe_ignored_column(table: Table, index: int) -> str:
    """Return the column report's line for an unassigned column, with the option that would use it."""
    values, name = _sample_values(table, index), table.header[index]
    if not values:
        return "ignored; its first rows have no usable value"
    if _is_majority(values, _match_date) or _are_numeric_dates(values, name):
        return "ignored; --time_column would use it"
    if len(values) > 1 and len(set(values)) == 1:
        return "ignored; its first rows all have the same value"
    if tokenize_name(name) & _ID_AND_MONEY_WORDS:
        return "ignored"
    if _is_majority(values, _match_time_of_day):
        return "ignored; --clock_column would add it to a date"
    if _is_majority(values, _is_boolean):
        return "ignored; --label_column or --cancelled_column would use it"
    if _is_majority(values, cells.is_number):
        return "ignored; --rating_column or --quantity_column would use it"
    if len(set(values)) <= _MAX_EVENT_TYPES:
        return "ignored; --event_column would use it, or --attributes if it describes the items"
    return "ignored; --attributes would use it, if it describes the items"


def _record_layout(table: Table, specs: Mapping[str, ColumnSpec], context: ImportContext) -> None:
    settings = context.settings
    context.record_columns(table, specs)
    settings.event_layouts.append([specs[role].option_name for role in table.roles])
    settings.ignored_event_columns += [table.header[index] for index in table.list_unassigned_columns()]
    settings.disabled_columns = [spec.option_name for role, spec in ROLES.items() if role not in specs]


def _assign_stored_columns(table: Table, specs: Mapping[str, ColumnSpec], settings: ImportSettings) -> None:
    """Assign the columns that have the import's names, whatever their values, so that bad cells raise."""
    for role, spec in specs.items():
        name = settings.columns.get(spec.option_name)
        if name and role not in table.roles and not (role == "time of day" and _has_times_of_day(table)):
            table.assign_role(role, spec, table.find_candidates(ColumnSpec.from_optional_name(name)))


def _list_excluded_names(spec: ColumnSpec, context: ImportContext) -> list[str]:
    """Return the columns that the import ignored, since they cannot be the renamed column of `spec`."""
    is_stored = not context.is_fitting and spec.option_name in context.settings.columns
    return context.settings.ignored_event_columns if is_stored and not spec.explicit_name else []


def _require_import_columns(
    table: Table, specs: Mapping[str, ColumnSpec], context: ImportContext, allow_missing: bool
) -> None:
    """Raise DataError unless `table` has the roles of one of the import's files."""
    settings = context.settings
    missing_by_layout = [
        [
            role
            for role, spec in specs.items()
            if spec.option_name in layout and not _has_role(table, role, spec, settings)
        ]
        for layout in settings.event_layouts or [list(settings.columns)]
    ]
    new_columns = [
        index
        for index in table.list_unassigned_columns()
        if table.header[index] not in settings.ignored_event_columns
    ]
    for role in min(missing_by_layout, key=len):
        spec, name = specs[role], settings.columns[specs[role].option_name]
        problem = (
            f"{table.name}: the import read the {role} from the column '{name}', which this table lacks."
        )
        if not allow_missing:
            advice = "" if spec.required or role == "timestamp" else f", or pass {spec.flag}=none"
            raise DataError(f"{problem} Add it, or name its replacement with {spec.flag}=NAME{advice}.")
        if spec.required or any(_could_replace(table, index, role) for index in new_columns):
            raise DataError(
                f"{problem} Rename its replacement, or remove the columns that the import lacked."
            )


def _has_role(table: Table, role: str, spec: ColumnSpec, settings: ImportSettings) -> bool:
    if role == "time of day" and role not in table.roles:
        return "timestamp" not in table.roles or _has_times_of_day(table)
    if (
        role in ("user", "item") and not spec.explicit_name
    ):  # an alias may match another id, such as an account
        name = table.get_column_name(role)
        return name not in settings.ignored_event_columns or name == settings.columns[spec.option_name]
    return role in table.roles


def _could_replace(table: Table, index: int, role: str) -> bool:
    values = _sample_values(table, index)
    if role in ("label", "cancellation"):
        return _is_majority(values, _is_boolean)
    if role == "event type":
        return any(map(get_default_type, set(values)))
    return role in ("rating", "quantity") and _is_majority(values, cells.is_number)


def _find_candidates(table: Table, role: str, spec: ColumnSpec, detect_by_values: bool) -> list[int]:
    """Return the columns whose name and values fit `role`. A `label` may be a record company, for example."""
    if role == "time of day":
        return _find_time_of_day_columns(table)
    for group in spec.alias_groups:
        candidates = table.find_candidates(replace(spec, alias_groups=(group,)))
        if candidates := [index for index in candidates if _has_plausible_values(table, index, role, group)]:
            return candidates
    if role == "timestamp":
        return _find_date_columns(table)
    if role == "event type" and detect_by_values:
        return _find_event_type_columns(table)
    return _find_status_columns(table) if role == "cancellation" and detect_by_values else []


def _has_plausible_values(table: Table, index: int, role: str, alias_group: str) -> bool:
    values = _sample_values(table, index)
    if role == "timestamp":
        return not _is_majority(values, _match_time_of_day)
    if role in ("quantity", "label", "cancellation"):
        return _is_majority(values, cells.is_number if role == "quantity" else _is_boolean)
    if role == "event type":
        is_generic_name = alias_group in ("status", "type")
        return any(_list_event_types(table, index)) if is_generic_name else bool(values)
    return True


def _list_event_types(table: Table, index: int) -> list[EventType | None]:
    """Return the well-known type of each of a column's first distinct values. Refunds may be rare."""
    if not table.sample_column(index):
        return []
    return list(map(get_default_type, table.load_column(index, len(table)).unique()[:100].to_pylist()))


def _find_event_type_columns(table: Table) -> list[int]:
    """Return the columns of mostly well-known event types. One type suffices under a name such as `state`."""
    candidates = []
    for index in table.list_unassigned_columns():
        if tokenize_name(table.header[index]) & _EVENT_WORDS:
            types, min_count = _list_event_types(table, index), 1
        else:
            values = set(_sample_values(table, index))
            types, min_count = (
                list(map(get_default_type, values)) if len(values) <= _MAX_EVENT_TYPES else [],
                2,
            )
        if (count := len(list(filter(None, types)))) >= min_count and 2 * count >= len(types):
            candidates.append(index)
    return candidates


def _find_status_columns(table: Table) -> list[int]:
    """Return the further status columns, next to that of the event type, that have cancelled orders."""
    return [
        index
        for index in table.list_unassigned_columns()
        if tokenize_name(table.header[index]) & STATUS_WORDS and RETURN in _list_event_types(table, index)
    ]


def _find_date_columns(table: Table) -> list[int]:
    candidates = []
    for index in table.list_unassigned_columns():
        name, values = table.header[index], _sample_values(table, index)
        is_numeric_date = tokenize_name(name) & _DATE_WORDS and _are_numeric_dates(values, name)
        if (is_numeric_date or _is_majority(values, _match_date)) and not re.search(
            _NON_EVENT_DATE_NAME, name
        ):
            candidates.append(index)
    return candidates


def _find_time_of_day_columns(table: Table) -> list[int]:
    """Return candidates only if the dates lack a time. Names must match, since 3:45 may be a duration."""
    if "timestamp" not in table.roles or _has_times_of_day(table):
        return []
    candidates = (
        index
        for index in table.list_unassigned_columns()
        if tokenize_name(table.header[index]) & _TIME_OF_DAY_WORDS
    )
    return [index for index in candidates if _is_majority(_sample_values(table, index), _match_time_of_day)]


def _has_times_of_day(table: Table) -> bool:
    dates = _sample_values(table, table.roles["timestamp"]) if "timestamp" in table.roles else []
    return any(re.search(r"[1-9]\d?:\d\d|:\d?[1-9]|^\d{9}", date) for date in dates)


def _sample_values(table: Table, index: int) -> list[str]:
    return [cell for cell in table.sample_column(index) if cell.lower() not in cells.NULL_VALUES]


def _is_majority(values: list[str], predicate: Callable[[str], object]) -> bool:
    return 2 * len(list(filter(predicate, values))) > len(values)


def _is_boolean(text: str) -> bool:
    return text.lower() in (*cells.TRUE_VALUES, *cells.FALSE_VALUES, "-1")


def _are_numeric_dates(values: list[str], column_name: str) -> bool:
    if not all(map(cells.is_number, values)):
        return False
    numbers = np.array([float(value.replace(",", ".")) for value in values])
    return times.are_dates(times.convert_to_seconds(numbers, column_name))
