"""Knowledge aggregation, Eqs. 6 to 11, from a few scalars for each edge."""

from typing import NamedTuple, Self

import numpy as np
import torch
from recbole.data.dataset import KnowledgeBasedDataset
from torch import Tensor

from recbole_hcmkr.ops.dense import project_rows
from recbole_hcmkr.ops.pattern import Edges, PairProducts
from recbole_hcmkr.ops.sparse import to_device


class ItemTriples(NamedTuple):
    """Each item's triples as edges. A triple with the item as tail gets the inverse relation."""

    items: np.ndarray
    relations: np.ndarray
    """Relation r has the inverse r + relation_num."""
    neighbours: np.ndarray
    """Indices into `entities`."""
    entities: np.ndarray
    """The dataset's indices of all items, then of their other neighbours. No other entity affects a score."""

    @classmethod
    def from_dataset(
        cls, dataset: KnowledgeBasedDataset, max_neighbours: int | None = None, seed: int = 0
    ) -> Self:
        """Return the edges of `dataset`, with a sample by `seed` of up to `max_neighbours` per item."""
        heads, tails, relations = dataset.head_entities, dataset.tail_entities, dataset.relations
        items, neighbours = np.r_[heads, tails], np.r_[tails, heads]
        relations = np.r_[relations, relations + dataset.relation_num]
        edges = np.flatnonzero(items < dataset.item_num)
        edges = edges[np.lexsort((neighbours[edges], items[edges]))]
        if max_neighbours is not None:
            edge_items = items[edges]
            shuffled = np.lexsort((np.random.RandomState(seed).rand(len(edges)), edge_items))
            edges = edges[
                np.sort(
                    shuffled[np.arange(len(edges)) - np.searchsorted(edge_items, edge_items) < max_neighbours]
                )
            ]
        entities = np.union1d(np.arange(dataset.item_num), neighbours[edges])
        return cls(items[edges], relations[edges], np.searchsorted(entities, neighbours[edges]), entities)


class EdgeScalars(NamedTuple):
    """For each edge, with v = W·(z_t ‖ z_i) and r its relation: |r|², |v|² and r·v."""

    square_r: Tensor
    square_v: Tensor
    dot: Tensor


class Neighbourhoods:
    """The item-to-entity edges, with the index structures that attention needs."""

    def __init__(self, triples: ItemTriples, n_items: int, n_relations: int, device: torch.device) -> None:
        n_entities = len(triples.entities)
        self.n_items = n_items
        self.edges = Edges(triples.items, triples.neighbours, (n_items, n_entities), device)
        # Most items are no item's neighbour, and need no projection as one.
        tails, t = np.unique(triples.neighbours, return_inverse=True)
        self._tails = to_device(tails, device, torch.int64)
        # t, i and r are rows of the table that `scalars` stacks.
        i, r = len(tails) + triples.items, len(tails) + n_items + triples.relations
        size = len(tails) + n_items + n_relations
        self._products = PairProducts(
            np.stack([r, t, i, i, t, i]), np.stack([r, t, i, t, r, r]), size, device
        )

    def scalars(self, entities: Tensor, items: Tensor, relations: Tensor, projection: Tensor) -> EdgeScalars:
        """Return Eqs. 8 and 9 from the embeddings of `entities`, `items` and `relations`.

        With `projection` = (W₁ W₂), v = W₁z_t + W₂z_i, so each node is projected once.
        """
        tail_projection, item_projection = projection.chunk(2, dim=1)
        tails = entities.index_select(0, self._tails)
        table = torch.cat(
            [project_rows(tails, tail_projection), project_rows(items, item_projection), relations]
        )
        rr, tt, ii, it, tr, ir = self._products(table)
        return EdgeScalars(rr, tt + ii + 2 * it, tr + ir)
