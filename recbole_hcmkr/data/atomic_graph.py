"""The knowledge graph in `.kg` and `.link` files."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.atomic_source import TRIPLE_WEIGHT, AtomicSource
from recbole_hcmkr.data.corpus import PAD
from recbole_hcmkr.data.filters import RowFilter, compact_codes, encode_pairs
from recbole_hcmkr.data.tables import ColumnSpec, Table
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.resources import require_memory


class Graph(NamedTuple):
    """The graph fields of a Corpus."""

    entity_ids: list[str]
    relation_ids: list[str]
    triples: np.ndarray
    stored_triple_weights: np.ndarray

    @classmethod
    def from_items(cls, item_ids: list[str]) -> Graph:
        """Return the graph without triples whose entities are `item_ids`, which include the padding."""
        return cls(item_ids, [PAD], np.empty((0, 3), np.int32), np.empty(0))


def read_graph(source: AtomicSource, item_ids: pa.Array) -> Graph:
    """Return the graph with `item_ids` as entities 1 to len(item_ids). It is empty if there are no files.

    An item gets the triples of all its linked entities. Raise DataError if a file or every link is missing.
    """
    kg_path, link_path = source.get_path("kg"), source.get_path("link")
    if kg_path.exists() and (option := source.config.find_option_excluding_graph()):
        source.notes.append(f"The graph is not read, because {option} excludes columns of kg or link.")
    elif kg_path.exists() != link_path.exists():
        missing_path = link_path if kg_path.exists() else kg_path
        raise DataError(f"{missing_path} is missing. A graph requires both the .kg and the .link file.")
    elif kg_path.exists():
        get_spec = source.get_column_spec
        specs = {role: get_spec(f"{role.upper()}_ENTITY_ID_FIELD") for role in ("head", "tail")}
        specs["relation"] = get_spec("RELATION_ID_FIELD")
        if source.config.is_column_used("kg", TRIPLE_WEIGHT):
            specs["weight"] = ColumnSpec.from_optional_name(TRIPLE_WEIGHT)
        kg = source.read_table("kg", **specs)
        links = source.read_table("link", item=get_spec("ITEM_ID_FIELD"), entity=get_spec("ENTITY_ID_FIELD"))
        return _build_graph(source, item_ids, kg, links)
    return Graph.from_items([PAD, *item_ids.to_pylist()])


def _build_graph(source: AtomicSource, item_ids: pa.Array, kg: Table, links: Table) -> Graph:
    endpoints, kg_ids = cells.encode_sorted(cells.concat_arrays([kg.columns["head"], kg.columns["tail"]]))
    heads, tails = np.split(endpoints, 2)
    relations, relation_ids = cells.encode_sorted(kg.columns["relation"])
    rows = RowFilter(len(kg), "triples")
    for role in ("head", "relation", "tail"):
        rows.drop(cells.is_empty(kg.columns[role]), f"no {role}")
    weights = cells.read_numbers(kg, "weight") if "weight" in kg.columns else np.ones(len(kg))
    rows.drop(~(weights > 0), "the weight is not positive")
    rows.drop_duplicates(_encode_triples(heads, relations, tails), -weights)
    limits = {"entity_kg_num_interval": [heads, tails], "relation_kg_num_interval": [relations]}
    rows.apply_k_core({option: (getattr(source.config, option), codes) for option, codes in limits.items()})
    source.notes += rows.format_notes()
    heads, relations, tails, weights = (column[rows.mask] for column in (heads, relations, tails, weights))
    is_in_graph = np.bincount(np.r_[heads, tails], minlength=len(kg_ids)) > 0

    items, entities = _filter_links(item_ids, kg_ids, is_in_graph, links, source.notes)
    if len(heads) and not len(items):
        raise DataError(f"No row of {links.name} links an item with interactions to an entity of {kg.name}.")
    # node_map[entity of the file] lists its nodes: its linked items, or else one new node.
    unlinked = np.setdiff1d(np.flatnonzero(is_in_graph), entities)
    node_count = 1 + len(item_ids) + len(unlinked)
    coordinates = (np.r_[entities, unlinked], np.r_[items + 1, np.arange(len(item_ids) + 1, node_count)])
    node_map = sp.csr_array((np.ones(len(coordinates[0]), bool), coordinates), (len(kg_ids), node_count))
    copy_counts = np.diff(node_map.indptr).astype(float)
    triple_count = (copy_counts[heads] * copy_counts[tails]).sum()
    require_memory(200 * triple_count, f"Copying each entity's triples to its items in {links.name}")
    origins, heads = node_map[heads].tocoo().coords
    relations, tails, weights = relations[origins], tails[origins], weights[origins]
    origins, tails = node_map[tails].tocoo().coords
    heads, relations, weights = heads[origins], relations[origins], weights[origins]
    _, distinct = np.unique(_encode_triples(heads, relations, tails), return_index=True)
    used_relations, relations = compact_codes(relations)

    entity_ids = [PAD, *item_ids.to_pylist(), *kg_ids.take(unlinked).to_pylist()]
    for item, entity_id in zip(items, kg_ids.take(entities).to_pylist(), strict=True):
        entity_ids[item + 1] = entity_id
    triples = np.stack([heads, relations, tails], axis=1)[distinct].astype(np.int32)
    weights = weights[distinct].astype(np.float32) if "weight" in kg.columns else np.empty(0)
    return Graph(entity_ids, [PAD, *relation_ids.take(used_relations).to_pylist()], triples, weights)


def _encode_triples(heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
    return encode_pairs(np.unique(encode_pairs(heads, tails), return_inverse=True)[1], relations)


def _filter_links(
    item_ids: pa.Array, kg_ids: pa.Array, is_in_graph: np.ndarray, links: Table, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted item and entity indices of the valid links."""
    items = cells.find_indices(links.columns["item"], item_ids)
    entities = cells.find_indices(links.columns["entity"], kg_ids)
    rows = RowFilter(len(links), "links")
    rows.drop(items < 0, "the item has no interactions")
    rows.drop(~np.append(is_in_graph, False)[entities], "the entity is in no triple")
    rows.drop_duplicates(encode_pairs(items, entities))
    notes += rows.format_notes()
    order = np.lexsort((entities[rows.mask], items[rows.mask]))
    items, entities = items[rows.mask][order], entities[rows.mask][order]
    if count := np.count_nonzero(np.bincount(entities)[entities] > 1):
        notes.append(f"{count:,} links have the same entity as another link; each item gets its triples.")
    if count := np.count_nonzero(np.bincount(items) > 1):
        notes.append(f"{count:,} items are linked to several entities, and get the triples of all.")
    return items, entities
