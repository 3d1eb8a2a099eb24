"""The weight and the kind of each event, from its quantity, type, label and cancellation flag."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.importing import event_types
from recbole_hcmkr.data.preferences import QUANTITY, SIGNAL, STATE
from recbole_hcmkr.data.tables import Table
from recbole_hcmkr.data.tables.table import tokenize_name
from recbole_hcmkr.errors import DataError, quote_argument

STATUS_WORDS = {"status", "state"}
MAX_QUANTITY = 1e15
_OPINION_WORDS = {"like", "liked", "thumbs", "vote", "voted", "recommended", "favorite", "favourite"}
_MAX_REPORTED_TYPES = 12
_THOUSANDS_SEPARATOR = r"[.,'\pZ]"
_INTEGER = rf"^-?(\d+|[1-9]\d{{0,2}}({_THOUSANDS_SEPARATOR}\d{{3}})+)$"


@dataclass
class WeightedRows:
    """The weight and the kind of each row of a table."""

    weights: np.ndarray
    kinds: np.ndarray
    drop_masks: dict[str, np.ndarray] = field(default_factory=dict)
    """The rows that are not events, by reason."""
    usages: dict[str, str] = field(default_factory=dict)
    """The column report's line, by role."""


def compute_event_weights(
    table: Table, overrides: Mapping[str, float | str], has_ids: np.ndarray
) -> WeightedRows:
    """Return the weights and kinds of `table`. `overrides` are by event type.

    Raise DataError for an invalid cell, or for an unknown event type in a row of the mask `has_ids`.
    """
    rows = WeightedRows(np.ones(len(table), np.float32), np.full(len(table), QUANTITY, np.int8))
    is_zero = None
    if "quantity" in table.columns:
        quantities = _read_quantities(table)
        is_zero = quantities == 0
        rows.weights = np.where(is_zero, np.float32(1), quantities)
        if return_count := np.count_nonzero(quantities < 0):
            rows.usages["quantity"] = f"quantity; {return_count:,} below 0 are returns, and cancel a purchase"
    if "event type" in table.columns:
        _apply_event_types(table, overrides, has_ids, rows)
    if "cancellation" in table.columns:
        _apply_cancellations(table, rows)
    if "label" in table.columns:
        _apply_labels(table, rows)
    if is_zero is not None:  # a view, a rating or a cancellation needs no quantity
        if "rating" in table.columns:
            is_zero &= cells.is_one_of(table.columns["rating"], cells.NULL_VALUES)
        rows.drop_masks["a quantity of 0"] = is_zero & (rows.kinds & QUANTITY > 0) & (rows.weights > 0)
    return rows


def _read_quantities(table: Table) -> np.ndarray:
    """Return the quantities, with 1 for nulls. Among integers, 1,200 and 1.200 both mean 1200."""
    column = table.columns["quantity"]
    distinct = cells.mask_nulls(column.unique())
    if (
        cells.compute_match_fraction(distinct, _INTEGER) == 1
        and cells.compute_match_fraction(distinct, "[.,]") < 1
    ):
        table.columns["quantity"] = pc.replace_substring_regex(
            column, rf"{_THOUSANDS_SEPARATOR}(\d{{3}})", r"\1"
        )
    try:
        quantities = np.nan_to_num(cells.read_numbers(table, "quantity"), nan=1)
    except DataError as error:
        raise DataError(f"{error} To ignore quantities, pass --quantity_column=none.") from None
    message = f"the quantity '{{cell}}' exceeds the limit of {MAX_QUANTITY:g}."
    table.reject_rows("quantity", np.abs(quantities) > MAX_QUANTITY, message)
    return quantities.astype(np.float32)


def _apply_event_types(
    table: Table, overrides: Mapping[str, float | str], has_ids: np.ndarray, rows: WeightedRows
) -> None:
    codes, distinct = cells.encode_sorted(table.columns["event type"])
    names = [name or event_types.EMPTY_NAME for name in distinct.to_pylist()]
    optional_types = event_types.resolve_event_types(names, overrides)
    is_unknown = np.array([type_ is None for type_ in optional_types], bool)[codes] & has_ids
    if unknown := [names[code] for code in np.unique(codes[is_unknown])]:
        keys = dict.fromkeys(map(event_types.normalize_type_name, unknown[:_MAX_REPORTED_TYPES]))
        example = ",".join(f"{key[:40]}=TYPE" for key in keys)
        table.reject_rows(
            "event type",
            is_unknown,
            f"the column '{table.get_column_name('event type')}' has unknown event types: "
            f"{_join_first([repr(name[:40]) for name in unknown])}. "
            f"Pass --event_weights={quote_argument(example)}, where TYPE is a weight or one of purchase, "
            "return, like, dislike, cart, view and ignore. To count every row, pass --event_column=none.",
        )
    types = [type_ or event_types.IGNORED for type_ in optional_types]
    type_weights, type_kinds = np.array(types, np.float32).reshape(-1, 2).T
    labels = ["ignore" if type_ == event_types.IGNORED else f"{type_.weight:g}" for type_ in types]
    if tokenize_name(table.get_column_name("event type")) & STATUS_WORDS:
        # An order has one status at a time. A cancelled one may have no other row to offset.
        is_status = type_kinds > SIGNAL
        type_kinds[is_status] = QUANTITY | STATE
        is_cancelled = is_status & (type_weights < 0)
        rows.weights[is_cancelled[codes] & (rows.weights > 0)] = 0
        labels = [
            "cancellation" if cancelled else label
            for label, cancelled in zip(labels, is_cancelled, strict=True)
        ]
    # A return may be marked by its type, by a negative quantity, or by both.
    is_negative = (rows.weights < 0) | (type_weights < 0)[codes]
    kinds = type_kinds.astype(np.int8)[codes]
    rows.drop_masks["their event type is ignored"] = kinds == event_types.IGNORED.kind
    rows.kinds = np.where((rows.weights < 0) & (kinds > SIGNAL), np.int8(QUANTITY), kinds)
    rows.weights = np.abs(rows.weights * type_weights[codes])
    rows.weights[is_negative & (rows.weights > 0)] *= -1
    entries = [
        f"{name}={label}" for name, label, type_ in zip(names, labels, optional_types, strict=True) if type_
    ]
    rows.usages["event type"] = f"event type: {_join_first(entries)}; --event_weights sets others"


def _apply_cancellations(table: Table, rows: WeightedRows) -> None:
    """Mark the cancelled orders. The column has booleans, or statuses such as `refunded`."""
    if tokenize_name(table.get_column_name("cancellation")) & STATUS_WORDS and any(
        map(event_types.get_default_type, table.columns["cancellation"].unique().to_pylist())
    ):
        codes, statuses = cells.encode_sorted(table.columns["cancellation"])
        types = map(event_types.get_default_type, statuses.to_pylist())
        is_cancelled = np.array([type_ == event_types.RETURN for type_ in types], bool)[codes]
    else:
        is_cancelled = cells.read_booleans(table, "cancellation") > 0
    is_order = (rows.weights >= 0) & (is_cancelled | (rows.kinds == QUANTITY))
    rows.kinds[is_order] = QUANTITY | STATE
    rows.weights[is_order & is_cancelled] = 0
    rows.usages["cancellation"] = f"cancellation; {is_cancelled.sum():,} rows are seen but not positive"


def _apply_labels(table: Table, rows: WeightedRows) -> None:
    """Mark the rows of label 0: impressions without a click, or dislikes if the column holds opinions."""
    labels = cells.read_booleans(table, "label")
    is_opinion = bool(tokenize_name(table.get_column_name("label")) & _OPINION_WORDS)
    is_negative = labels <= 0
    rows.weights[is_negative] = 0
    rows.kinds[is_negative] = SIGNAL
    mark_states(table, rows, ~np.isnan(labels) if is_opinion else np.nan_to_num(labels) != 0)
    outcome = "dislikes" if is_opinion else "seen but not positive"
    rows.usages["label"] = f"label; {is_negative.sum():,} rows of 0 are {outcome}"


def mark_states(table: Table, rows: WeightedRows, mask: np.ndarray) -> None:
    """Add the STATE flag to the rows in `mask`, except returns. A plain opinion has no QUANTITY."""
    if table.columns.keys() & {"quantity", "event type", "cancellation"}:
        rows.kinds[mask & (rows.weights >= 0)] |= STATE
    else:
        rows.kinds[mask] = STATE


def _join_first(entries: list[str]) -> str:
    remainder = len(entries) - _MAX_REPORTED_TYPES
    return ", ".join(entries[:_MAX_REPORTED_TYPES]) + (f" and {remainder:,} more" if remainder > 0 else "")
