"""Items, titles and triples from catalogues and triple tables, identified by string ids."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.cells import StringArray

ITEM_PREFIX, ENTITY_PREFIX, WORD_PREFIX = "item:", "entity:", "word:"
"""The namespaces of entity ids, besides `attribute:COLUMN:`."""
_SCHEMA = pa.schema(
    {"head": pa.string(), "relation": pa.string(), "tail": pa.string(), "weight": pa.float32()}
)


@dataclass
class Knowledge:
    """A graph in which an item is the entity `item:ID`. Other ids are as in `Corpus.entity_ids`."""

    triples: pa.Table = field(default_factory=_SCHEMA.empty_table)
    """The columns head, relation, tail and weight."""
    items: list[str] = field(default_factory=list)
    """The item ids in the catalogue, in its order."""
    columns: list[str] = field(default_factory=list)
    """The entity id prefix of each attribute column that was read."""
    item_relations: list[str] = field(default_factory=list)
    """The relations of those columns that list other items."""
    has_links: bool = False
    """Whether a link table determined which entities are items."""
    changed_settings: dict[str, Any] = field(default_factory=dict)
    """The entries of `Corpus.import_settings` that later rows have extended."""
    item_titles: dict[str, str] = field(default_factory=dict)
    entity_titles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_triples(
        self,
        heads: StringArray,
        relations: StringArray | str,
        tails: StringArray,
        weights: np.ndarray | None = None,
    ) -> None:
        """Append triples. `relations` may be one relation for all, and `weights` default to 1."""
        relations = pa.repeat(relations, len(heads)) if isinstance(relations, str) else relations
        weights = np.ones(len(heads)) if weights is None else weights
        triples = pa.table([heads, relations, tails, weights.astype(np.float32)], schema=_SCHEMA)
        self.triples = pa.concat_tables([self.triples, triples])

    def add_entity_titles(self, entity_ids: StringArray, titles: StringArray) -> None:
        """Record the first title of each entity."""
        distinct = entity_ids.unique()
        first_rows = cells.find_indices(distinct, cells.concat_arrays([entity_ids]).combine_chunks())
        for entity_id, title in zip(distinct.to_pylist(), titles.take(first_rows).to_pylist(), strict=True):
            self.entity_titles.setdefault(entity_id, title)
