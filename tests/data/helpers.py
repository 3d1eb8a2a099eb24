"""Random corpora, and views of a corpus by external ids."""

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st

from recbole_hcmkr.data.corpus import PAD, TEST, TRAIN, VALID, Corpus
from recbole_hcmkr.data.split import SplitConfig, apply_split
from recbole_hcmkr.errors import DataError


def generate_corpus(seed, event_count, time_range):
    """Return a user's log with repeats, zero weights, returns, tied timestamps and ids that need escaping."""
    rng = np.random.default_rng(seed)
    users, items = (rng.integers(1, count + 1, event_count).astype(np.int32) for count in (6, 15))
    timestamps = 1.7e9 + rng.integers(time_range, size=event_count)
    weights = rng.choice([1, 1, 1, 3, 0, -1], event_count).astype(np.float32)
    order = np.lexsort((timestamps, items, users))
    characters = list(
        map(chr, rng.permutation([*range(15), *b' "\\a7', 0x85, 0xE9, 0x2028, 0x6771, 0xFEFF, 0x1F375]))
    )
    user_ids, item_ids = [PAD, *characters[:6]], [PAD, *characters[6:21]]
    events = (users[order], items[order], np.zeros(event_count, np.int8))
    triples = np.array([[1, 1, 16], [2, 1, 16], [3, 1, 4]], np.int32)
    ids = (user_ids, item_ids, [*item_ids, "e"], [PAD, "r"])
    return Corpus(
        *ids, *events, triples, timestamps[order], weights[order], import_settings={"origin": "tables"}
    )


SEEDS = st.integers(0, 2**31)
CORPORA = st.builds(generate_corpus, SEEDS, st.integers(20, 300), st.sampled_from([5, 10**7]))


def split_or_reject(corpus, **config):
    """Return the split corpus, or reject the Hypothesis example if it cannot be split."""
    try:
        return apply_split(corpus, SplitConfig(**config))
    except DataError:
        reject()


def get_events(corpus, column="weights"):
    """Return the user id, the item id and the value of `column` for each event."""
    rows = zip(corpus.user_indices, corpus.item_indices, getattr(corpus, column).tolist(), strict=True)
    return [(corpus.user_ids[user], corpus.item_ids[item], round(value, 3)) for user, item, value in rows]


def get_positive_pairs(corpus):
    users, items = corpus.build_positive_matrix(TRAIN, VALID, TEST).nonzero()
    return {(corpus.user_ids[user], corpus.item_ids[item]) for user, item in zip(users, items, strict=True)}


def get_attribute_values(corpus, relation):
    """Return the titles of each item's entities under `relation`."""
    values = {}
    for head, relation_index, tail in corpus.triples:
        if corpus.relation_ids[relation_index] == relation:
            values.setdefault(corpus.item_ids[head], set()).add(corpus.entity_titles[corpus.entity_ids[tail]])
    return values
