"""Free text as triples: each item is linked to its unigrams and bigrams of highest TF-IDF."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.knowledge import ITEM_PREFIX, WORD_PREFIX, Knowledge

RELATION = "word"
UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
"""In these scripts each character is a token, so bigrams approximate words."""
_TERMS_PER_ITEM, _VOCABULARY_BOUNDS = 2, (2_000, 30_000)
"""The vocabulary size. Rarer terms would exhaust an item's `max_words` while linking it to few others."""
_MAX_DOCUMENT_FRACTION, _MAX_DOCUMENT_COUNT = 0.5, 10
"""A term is excluded if its document frequency exceeds both."""


def add_words(knowledge: Knowledge, texts_by_item: Mapping[str, list[str]], context: ImportContext) -> None:
    """Link each item to its `max_words` terms of highest TF-IDF. An import also fits the vocabulary.

    A triple's weight is 1 + ln(count), divided by the item's maximum. Models apply the IDF themselves.
    """
    settings, max_words = context.settings, context.options.max_words
    if not texts_by_item or not max_words:
        return
    from sklearn.feature_extraction.text import CountVectorizer

    documents = _extract_terms(list(texts_by_item.values()))
    if context.is_fitting:
        settings.vocabulary = _fit_vocabulary(documents)
    if not (terms := list(settings.vocabulary)):
        return
    counts = CountVectorizer(analyzer=list, vocabulary=terms).transform(documents).tocoo()
    tf, idf = 1 + np.log(counts.data), np.array(list(settings.vocabulary.values()))[counts.col]
    order = np.lexsort((counts.col, -tf * idf, counts.row))
    ranks = np.arange(len(order)) - np.searchsorted(counts.row[order], counts.row[order])
    selected = order[ranks < max_words]
    items, tf, max_tf = counts.row[selected], tf[selected], np.zeros(len(documents))
    np.maximum.at(max_tf, items, tf)
    words = pa.array(terms).take(counts.col[selected])
    heads = cells.add_prefix(ITEM_PREFIX, pa.array(list(texts_by_item)).take(items))
    tails = cells.add_prefix(WORD_PREFIX, words)
    knowledge.add_triples(heads, RELATION, tails, np.round(tf / max_tf[items], 3))
    knowledge.add_entity_titles(tails, words)


def _extract_terms(texts: list[list[str]]) -> list[list[str]]:
    """Return each item's unigrams and bigrams, without English stop words and single ASCII characters."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    lists = pa.array(texts, pa.list_(pa.string()))
    cleaned = pc.utf8_lower(pc.utf8_normalize(lists.flatten(), "NFKC"))
    cleaned = pc.replace_substring_regex(cleaned, r"</?[a-z][^<>]*>|&[a-z]+;", " ")  # HTML
    cleaned = pc.replace_substring_regex(cleaned, f"({UNSPACED_SCRIPTS}\\pM*)", r" \1 ")
    cleaned = pc.replace_substring_regex(cleaned, r"[^\pL\pN\pM]+", " ")
    documents: list[list[str]] = [[] for _ in texts]
    for item, text in zip(pc.list_parent_indices(lists).to_pylist(), cleaned.to_pylist(), strict=True):
        words = [
            word
            for word in text.split()
            if word not in ENGLISH_STOP_WORDS and (word[1:] or not word.isascii())
        ]
        documents[item] += [*words, *map(" ".join, pairwise(words))]
    return documents


def _fit_vocabulary(documents: list[list[str]]) -> dict[str, float]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    max_df = max(int(_MAX_DOCUMENT_FRACTION * len(documents)), _MAX_DOCUMENT_COUNT)
    size = int(np.clip(_TERMS_PER_ITEM * len(documents), *_VOCABULARY_BOUNDS))
    try:
        vectorizer = TfidfVectorizer(analyzer=list, min_df=2, max_df=max_df, max_features=size).fit(documents)
    except ValueError:  # no term occurs in two documents
        return {}
    terms, idf = vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.round(3).tolist()
    return dict(zip(terms, idf, strict=True))
