"""Merging new events and catalogue rows into a corpus. Existing users and items keep their indices."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recbole_hcmkr.data import overlap, preferences
from recbole_hcmkr.data.corpus import TRAIN, Corpus, omit_unit_weights
from recbole_hcmkr.data.filters import encode_pairs
from recbole_hcmkr.data.importing.knowledge import ENTITY_PREFIX, ITEM_PREFIX, WORD_PREFIX, Knowledge
from recbole_hcmkr.errors import DataError


def merge_items(corpus: Corpus, item_ids: Iterable[str]) -> Corpus:
    """Return `corpus` with the new ones of `item_ids` appended. The other entities' indices shift up."""
    new_ids, count = _find_new_ids(corpus.item_ids, item_ids), len(corpus.item_ids)
    triples = corpus.triples.copy()
    triples[:, ::2] += np.int32(len(new_ids)) * (triples[:, ::2] >= count)
    entity_ids = [
        *corpus.entity_ids[:count],
        *(ITEM_PREFIX + name for name in new_ids),
        *corpus.entity_ids[count:],
    ]
    return replace(corpus, item_ids=[*corpus.item_ids, *new_ids], entity_ids=entity_ids, triples=triples)


def merge_events(corpus: Corpus, events: pa.Table) -> Corpus:
    """Return `corpus` with `events` from `read_new_events` added, and all events marked TRAIN.

    An event that `corpus` already has counts once, as in `overlap.find_duplicates`. Raise DataError if
    timestamps are in another time zone, or are required and missing.
    """
    user_ids, item_ids = events["user_id"].to_pylist(), events["item_id"].to_pylist()
    corpus = replace(
        merge_items(corpus, item_ids), user_ids=corpus.user_ids + _find_new_ids(corpus.user_ids, user_ids)
    )
    has_timestamps = len(corpus.timestamps) and "time" in events.column_names
    if not has_timestamps and corpus.valid_duration is not None:
        raise DataError(
            "The new events have no timestamps, which this run's model requires. "
            "Add a date to each row, and name that column with --time_column."
        )
    old = overlap.EventKeys(
        encode_pairs(corpus.user_indices, corpus.item_indices),
        corpus.weights,
        corpus.kinds,
        corpus.timestamps,
    )
    new = overlap.EventKeys(
        encode_pairs(_get_indices(corpus.user_ids, user_ids), _get_indices(corpus.item_ids, item_ids)),
        events["weight"].to_numpy(),
        events["kind"].to_numpy(),
        events["time"].to_numpy() if has_timestamps else np.empty(0),
    )
    old_keys, new_keys = (keys if corpus.has_imported_kinds else _reduce_kinds(keys) for keys in (old, new))
    overlap.reject_time_shift(old_keys, new_keys, "The update")
    is_old_duplicate, is_new_duplicate = overlap.find_duplicates(old_keys, new_keys)
    if len(corpus.timestamps) and not has_timestamps:
        new = new._replace(timestamps=corpus.timestamps.max() + 1 + np.arange(len(events)))
        # Stored timestamps are retained, so the copy to drop is the new one.
        is_new_duplicate, is_old_duplicate = overlap.find_duplicates(new_keys, old_keys)
    old, new = old.select_events(~is_old_duplicate), new.select_events(~is_new_duplicate)
    pair_keys, weights, kinds, timestamps = map(np.concatenate, zip(old, new, strict=True))
    kinds = preferences.omit_default_kinds(kinds)
    order = preferences.sort_events(pair_keys, timestamps, weights, kinds)
    users, items = np.divmod(pair_keys[order], 2**32)
    return replace(
        corpus,
        user_indices=users.astype(corpus.user_indices.dtype),
        item_indices=items.astype(corpus.item_indices.dtype),
        timestamps=timestamps[order] if len(timestamps) else corpus.timestamps,
        stored_weights=omit_unit_weights(weights[order]),
        stored_kinds=kinds[order] if len(kinds) else kinds,
        splits=np.full(len(order), TRAIN, np.int8),
        clip_time_outliers=corpus.valid_duration is not None,
    )


def get_entity_indices(corpus: Corpus) -> dict[str, int]:
    """Return the index of each entity of `corpus` by the prefixed id that `Knowledge` uses."""
    indices = {name: index for index, name in enumerate(corpus.entity_ids) if index}
    if not corpus.is_from_user_tables:  # the entity ids in other atomic files have no prefix
        indices = {ENTITY_PREFIX + name: index for name, index in indices.items()} | indices
    return indices | {ITEM_PREFIX + name: index for index, name in enumerate(corpus.item_ids) if index}


def merge_knowledge(corpus: Corpus, knowledge: Knowledge) -> Corpus:
    """Return `corpus` with the items, titles and triples of `knowledge`.

    A catalogue row replaces the item's existing triples from the same columns. Other triples are retained.
    """
    corpus = merge_items(corpus, knowledge.items)
    heads, relations, tails = (knowledge.triples[role].to_pylist() for role in ("head", "relation", "tail"))
    indices = get_entity_indices(corpus)
    new_ids = [name for name in dict.fromkeys([*heads, *tails]) if name not in indices]
    indices |= {name: index for index, name in enumerate(new_ids, len(corpus.entity_ids))}
    entity_ids = corpus.entity_ids + new_ids
    relation_ids = corpus.relation_ids + _find_new_ids(corpus.relation_ids, relations)
    new_heads, new_tails = (np.array([indices[name] for name in names], np.int32) for names in (heads, tails))
    new_triples = np.c_[new_heads, _get_indices(relation_ids, relations), new_tails]

    is_attribute = np.array([name.startswith(tuple(knowledge.columns)) for name in entity_ids])
    is_word = np.array([name.startswith(WORD_PREFIX) for name in entity_ids])
    old_heads, old_relations, old_tails = corpus.triples.T
    is_item_link = np.array([name in knowledge.item_relations for name in relation_ids])[old_relations]
    is_replaced = (is_attribute[old_tails] | is_item_link) & np.isin(
        old_heads, _get_indices(corpus.item_ids, knowledge.items)
    )
    is_replaced |= is_word[old_tails] & np.isin(old_heads, new_heads[is_word[new_tails]])
    triples = np.r_[new_triples, corpus.triples[~is_replaced]]
    weights = np.r_[knowledge.triples["weight"].to_numpy(), corpus.triple_weights[~is_replaced]]
    # Sorted like `read_graph`, so that merging unchanged rows preserves the graph's fingerprint.
    order = np.lexsort((triples[:, 1], triples[:, 2], triples[:, 0]))
    order = order[np.diff(triples[order], axis=0, prepend=-1).any(1)]
    titles = {name: knowledge.entity_titles[name] for name in new_ids if name in knowledge.entity_titles}
    return replace(
        corpus,
        entity_ids=entity_ids,
        relation_ids=relation_ids,
        triples=triples[order],
        stored_triple_weights=omit_unit_weights(weights[order]),
        item_titles=corpus.item_titles | knowledge.item_titles,
        entity_titles=corpus.entity_titles | titles,
        import_settings=corpus.import_settings | knowledge.changed_settings,
    )


def _find_new_ids(existing_ids: list[str], ids: Iterable[str]) -> list[str]:
    existing = set(existing_ids[1:])
    return [name for name in dict.fromkeys(ids) if name not in existing]


def _get_indices(all_ids: list[str], ids: Iterable[str]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(all_ids)}
    return np.array([indices[name] for name in ids], np.int32)


def _reduce_kinds(keys: overlap.EventKeys) -> overlap.EventKeys:
    """Return `keys` for matching events stored without kinds. Only negative states remain distinct."""
    return keys._replace(kinds=preferences.is_negative_state(keys.weights, keys.kinds).astype(np.int8))
