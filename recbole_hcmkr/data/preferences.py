"""The rule that turns the events of a (user, item) pair into a preference.

An event has a weight and a kind. The kind is SIGNAL, or a combination of the flags QUANTITY and STATE.

- A pair is rejected by a STATE with a weight of 0 or less, and by a return that leaves no net QUANTITY.
- Only a later positive STATE or QUANTITY ends a rejection. A SIGNAL does not.
- A pair that is not rejected is positive if its weights sum to more than 0.

Events without kinds are all QUANTITY, for which the rule is a plain sum. Callers pass the events that they
may see, such as those of the train split, so a held-out event never changes an earlier split's preferences.
"""

import numpy as np

SIGNAL = 0
"""Weak evidence: a view, an addition to the cart or a removal from it, an impression."""
QUANTITY = 1
"""A purchase or a return."""
STATE = 2
"""A rating, a like or a dislike. An order's status is QUANTITY | STATE."""
_RELATIVE_TOLERANCE = 1e-6
"""A net quantity below this fraction of the gross quantity is a float32 rounding error."""


def is_negative_state(weights: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return whether each event is a dislike, a low rating or a cancelled order."""
    return np.asarray((kinds >= STATE) & (weights <= 0))


def sort_events(
    pair_keys: np.ndarray, timestamps: np.ndarray, weights: np.ndarray, kinds: np.ndarray
) -> np.ndarray:
    """Return the indices that order events by pair and time. All arrays but `pair_keys` may be empty.

    At equal timestamps, states and returns follow the other events. Remaining ties keep their row order.
    """
    sort_keys = [timestamps, pair_keys] if len(timestamps) else [pair_keys]
    if len(kinds):
        sort_keys.insert(0, (kinds >= STATE) | (weights < 0 if len(weights) else False))
    return np.lexsort(sort_keys)


def resolve_weights(
    pair_offsets: np.ndarray, weights: np.ndarray, kinds: np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return `weights` with 0 for overridden events, so that a pair is positive if its sum exceeds 0.

    Args:
        pair_offsets: The index of each pair's first event. The events are in the order of `sort_events`.
        weights: One per event.
        kinds: One per event, or empty if all are QUANTITY.
        mask: The events to consider; by default all. The others get a weight of 0 and override nothing.
    """
    if mask is not None:
        weights = weights * mask
    if not len(kinds) or len(pair_offsets) == len(weights):
        return weights
    if mask is not None:
        kinds = np.where(mask, kinds, np.int8(SIGNAL))
    sizes = np.diff(pair_offsets, append=len(weights))
    is_negative = (weights < 0) | is_negative_state(weights, kinds)
    has_conflict = np.logical_or.reduceat(is_negative, pair_offsets) & (sizes > 1)
    if has_conflict.any():
        rows, weights = np.flatnonzero(np.repeat(has_conflict, sizes)), weights.copy()
        weights[rows] *= _find_effective_events(sizes[has_conflict], weights[rows], kinds[rows])
    return weights


def resolve_unsorted_weights(
    pair_keys: np.ndarray, timestamps: np.ndarray, weights: np.ndarray, kinds: np.ndarray
) -> np.ndarray:
    """Return the result of `resolve_weights` for events in any order. Arguments are as in `sort_events`."""
    if not len(kinds) or (weights > 0).all():
        return weights
    order, resolved = sort_events(pair_keys, timestamps, weights, kinds), np.empty_like(weights)
    pair_offsets = np.flatnonzero(np.diff(pair_keys[order], prepend=-1))
    resolved[order] = resolve_weights(pair_offsets, weights[order], kinds[order])
    return resolved


def omit_default_kinds(kinds: np.ndarray) -> np.ndarray:
    """Return `kinds` as a Corpus stores them: int8, and empty if all are QUANTITY."""
    return np.empty(0, np.int8) if (kinds == QUANTITY).all() else kinds.astype(np.int8, copy=False)


def _find_effective_events(sizes: np.ndarray, weights: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Return whether each event counts. `sizes` has the number of events of each consecutive pair."""
    offsets, positions = np.cumsum(sizes) - sizes, np.arange(len(weights))

    def sum_by_pair(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, offsets, dtype=np.float64), sizes)

    def find_last_position(mask: np.ndarray) -> np.ndarray:
        return np.repeat(np.maximum.reduceat(np.where(mask, positions, -1), offsets), sizes)

    is_signal, is_quantity = kinds == SIGNAL, (kinds & QUANTITY) > 0
    quantities = weights * is_quantity
    is_returned = is_quantity & (
        sum_by_pair(quantities) <= _RELATIVE_TOLERANCE * sum_by_pair(abs(quantities))
    )
    is_rejection = is_negative_state(weights, kinds) | (is_returned & (weights < 0))
    is_confirmation = ~is_signal & ~is_returned & (weights > 0)
    is_rejected = find_last_position(is_rejection) > find_last_position(is_confirmation)
    # A removal from the cart offsets other signals, but never a purchase or a like.
    is_offset = is_signal & (sum_by_pair(weights * is_signal) <= 0)
    return np.asarray(~(is_rejected | is_returned | is_offset | is_negative_state(weights, kinds)))
