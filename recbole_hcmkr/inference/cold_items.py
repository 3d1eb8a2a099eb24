"""Addition of cold items to a finished run, without training."""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.importing.knowledge import ENTITY_PREFIX, ITEM_PREFIX, Knowledge
from recbole_hcmkr.data.merging import get_entity_indices, merge_knowledge
from recbole_hcmkr.data.training_set import TrainingSet
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.inference.ids import quote_value
from recbole_hcmkr.scoring.cold_start import compute_mixing_weights

logger = logging.getLogger(__name__)


def add_cold_items(train: TrainingSet, knowledge: Knowledge) -> TrainingSet:
    """Return `train` with the new items of `knowledge` that have an entity in common with a trained item.

    Return `train` itself if no item is new. Raise DataError if no new item has such an entity.
    """
    if not knowledge.has_links:
        knowledge = _infer_items_from_triples(train.full_corpus, knowledge)
    existing_ids = set(train.full_corpus.item_ids)
    new_ids = [id_ for id_ in knowledge.items if id_ not in existing_ids]
    if not new_ids:
        advice = " Pass `links` for entities that are new items." if knowledge.has_links else ""
        logger.warning("No item was added: the run already has all of these ids.%s", advice)
        return train
    extended = _extend_catalogue(train, knowledge, new_ids)
    weights = compute_mixing_weights(train.corpus, extended.new_item_links[-len(new_ids) :])
    is_linked = np.diff(weights.indptr) > 0
    if is_linked.all():
        return extended
    count, example = np.count_nonzero(~is_linked), quote_value(new_ids[is_linked.argmin()])
    subject = f"{count:,} new items, such as {example},"
    problem = f"{subject} have no attribute or entity in common with a trained item"
    if not is_linked.any():
        raise DataError(f"{problem}. Column names and values must match those of the import.")
    logger.warning("%s, and are skipped.", problem)
    return _extend_catalogue(train, knowledge, list(compress(new_ids, is_linked)))


def _infer_items_from_triples(corpus: Corpus, knowledge: Knowledge) -> Knowledge:
    """Treat as a new item every unknown head, and every unknown tail of a relation whose tails are items."""
    entity_indices, triples = get_entity_indices(corpus), knowledge.triples.to_pydict()
    relations = np.unique(corpus.triples[corpus.triples[:, 2] < len(corpus.item_ids), 1])
    item_relations = {corpus.relation_ids[relation] for relation in relations}
    item_ids = {}
    for head, relation, tail in zip(triples["head"], triples["relation"], triples["tail"], strict=True):
        entity = tail if relation in item_relations and head in entity_indices else head
        if entity.startswith(ENTITY_PREFIX) and entity not in entity_indices:
            item_ids[entity] = entity.removeprefix(ENTITY_PREFIX)
    for role in ("head", "tail"):
        triples[role] = [ITEM_PREFIX + item_ids[id_] if id_ in item_ids else id_ for id_ in triples[role]]
    items = list(dict.fromkeys([*knowledge.items, *item_ids.values()]))
    return replace(knowledge, items=items, triples=pa.table(triples, schema=knowledge.triples.schema))


def _extend_catalogue(train: TrainingSet, knowledge: Knowledge, item_ids: list[str]) -> TrainingSet:
    """Return `train` with the items `item_ids`, and only their titles and triples from `knowledge`."""
    triples, corpus = knowledge.triples, train.full_corpus

    def match_triples(ids: set[str]) -> pa.Array:
        entities = pa.array([ITEM_PREFIX + id_ for id_ in ids], pa.string())
        return pc.or_(pc.is_in(triples["head"], entities), pc.is_in(triples["tail"], entities))

    skipped_ids = {*knowledge.items} - {*item_ids, *corpus.item_ids}
    mask = pc.and_not(match_triples({*item_ids}), match_triples(skipped_ids))
    titles = {id_: knowledge.item_titles[id_] for id_ in item_ids if id_ in knowledge.item_titles}
    knowledge = replace(knowledge, items=item_ids, item_titles=titles, triples=triples.filter(mask))
    entities = train.full_entity_indices + len(item_ids) * (train.full_entity_indices >= len(corpus.item_ids))
    return replace(train, full_corpus=merge_knowledge(corpus, knowledge), full_entity_indices=entities)
