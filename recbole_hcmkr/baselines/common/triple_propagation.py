"""The layer that KGIN, MCCLK and KGRec share: a head sums relation ⊙ tail over its triples.

Tails are first summed for each distinct head and relation, so no tensor is triples × d.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.model.abstract_recommender import KnowledgeRecommender
from torch import Tensor

from recbole_hcmkr.model.losses import normalize_rows
from recbole_hcmkr.ops.masks import apply_dropout
from recbole_hcmkr.ops.pattern import Edges, PairProducts
from recbole_hcmkr.ops.sparse import SparseMatrix, to_device
from recbole_hcmkr.training.hooks import Pass


class Triples(NamedTuple):
    """Ids on the host, sorted by head and then by relation."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @classmethod
    def from_dataset(cls, dataset: KnowledgeBasedDataset, add_inverses: bool = False) -> Self:
        """Return the triples of `dataset`. The inverse of relation r has the id r + relation_num."""
        heads, relations, tails = dataset.head_entities, dataset.relations, dataset.tail_entities
        if add_inverses:
            heads, tails = np.r_[heads, tails], np.r_[tails, heads]
            relations = np.r_[relations, relations + dataset.relation_num]
        return cls(heads, relations, tails).take(np.lexsort((tails, relations, heads)))

    def take(self, indices: np.ndarray) -> Self:
        """Return the triples that `indices`, an index array or a mask, selects."""
        return type(self)(*(column[indices] for column in self))


def _build_selector(ids: np.ndarray, size: int, device: torch.device) -> SparseMatrix:
    """Return the matrix that selects the rows `ids` of `size`. Its transpose is a faster `index_add`."""
    ones = np.ones(len(ids), np.float32)
    return SparseMatrix(sp.csr_array((ones, ids, np.arange(len(ids) + 1)), (len(ids), size)), device)


class Hop:
    """One layer's triples. The [entities] masks `sources` and `targets` are its input and output rows."""

    def __init__(
        self, triples: Triples, targets: np.ndarray, sources: np.ndarray, device: torch.device
    ) -> None:
        self.triples, self.device = triples, device
        self.target_rows, self.source_rows = targets.cumsum() - 1, sources.cumsum() - 1
        is_first = (np.diff(triples.heads, prepend=-1) != 0) | (np.diff(triples.relations, prepend=-1) != 0)
        self._offsets, self._groups = np.flatnonzero(is_first), is_first.cumsum() - 1
        self._tails = self.source_rows[triples.tails]
        self._shape = (len(self._offsets), int(sources.sum()))
        head_rows = self.target_rows[triples.heads[self._offsets]]
        self._head_selector = _build_selector(head_rows, int(targets.sum()), device)

    @cached_property
    def heads(self) -> Tensor:
        """[triples]: the output row of each head."""
        return to_device(self.target_rows[self.triples.heads], self.device, torch.int64)

    def _select_relations(self, relations: Tensor) -> Tensor:
        return _build_selector(self.triples.relations[self._offsets], len(relations), self.device) @ relations

    def score_triples(self, queries: Tensor, relations: Tensor, keys: Tensor) -> Tensor:
        """Return Σ head ⊙ relation ⊙ tail per triple, for [targets, d] `queries` and [sources, d] `keys`."""
        pairs = PairProducts(self._groups, self._shape[0] + self._tails, sum(self._shape), self.device)
        return pairs(torch.cat([(self._head_selector @ queries) * self._select_relations(relations), keys]))

    def sum_messages(self, entities: Tensor, relations: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the [targets, d] sums of weight · relation ⊙ tail, for [sources, d] `entities`."""
        if weights is None:
            count = len(self._tails)
            tails = (np.ones(count, np.float32), self._tails, np.append(self._offsets, count))
            group_sums = SparseMatrix(sp.csr_array(tails, self._shape), self.device) @ entities
        else:
            edges = Edges(self._groups, self._tails, self._shape, self.device)
            group_sums = edges.compute_weighted_sum(weights, entities)
        return self._head_selector.T @ (group_sums * self._select_relations(relations))


Attention = Callable[[Hop, np.ndarray, Tensor], Tensor]
"""Maps a hop, the indices of its triples in the graph, and its input to one weight per triple."""


def _build_hops(
    triples: Triples, output_ids: np.ndarray, size: int, depth: int, device: torch.device
) -> list[tuple[Hop, np.ndarray]]:
    """Return each layer's triples that affect the entities `output_ids`, with their indices in `triples`."""
    has_message, is_nonzero = [], np.ones(size, bool)
    for _ in range(depth):  # after a layer, an entity that received no message is zero
        has_message.append(is_nonzero[triples.tails])
        is_nonzero = np.bincount(triples.heads[has_message[-1]], minlength=size) > 0
    hops, targets = [], np.bincount(output_ids, minlength=size) > 0
    for layer in reversed(range(depth)):
        indices = np.flatnonzero(has_message[layer] & targets[triples.heads])
        layer_triples = triples.take(indices)
        sources = targets | (np.bincount(layer_triples.tails, minlength=size) > 0) | (layer == 0)
        hops.append((Hop(layer_triples, targets, sources, device), indices))
        targets = sources
    return hops[::-1]


def propagate_triples(
    triples: Triples,
    entities: Tensor,
    relations: Tensor,
    output_ids: np.ndarray,
    depth: int,
    dropout_ratio: float = 0.0,
    attention: Attention | None = None,
) -> list[Tensor]:
    """Return the rows `output_ids` of layers 0 to `depth`, computing only what affects them.

    `entities` is layer 0. The rows of later layers are normalized after dropout, so a sum and a mean over
    a head's triples are equivalent. Without `attention` all triples have the same weight.
    """
    device = entities.device
    layers = [_build_selector(output_ids, len(entities), device) @ entities]
    for hop, indices in _build_hops(triples, output_ids, len(entities), depth, device):
        weights = attention(hop, indices, entities) if attention else None
        messages = hop.sum_messages(entities, relations, weights)
        entities = normalize_rows(apply_dropout(messages, dropout_ratio))
        layers.append(_build_selector(hop.target_rows[output_ids], len(entities), device) @ entities)
    return layers


def build_mean_matrix(matrix: sp.sparray, device: torch.device) -> SparseMatrix:
    """Return the matrix on `device` that averages over the nonzero columns of each row of `matrix`."""
    result = sp.csr_array(matrix.sign(), dtype=np.float64)
    result.data = result.data / np.repeat(result.sum(1), np.diff(result.indptr))
    return SparseMatrix(result, device)


class RelationalRecommender(KnowledgeRecommender):
    """Precedes RecBole's class among the bases, and reads the weights of that class's `gcn`."""

    def __init__(self, config: Config, dataset: KnowledgeBasedDataset) -> None:
        super().__init__(config, dataset)
        self.triples = Triples.from_dataset(dataset)
        self.histories = build_mean_matrix(dataset.inter_matrix(form="csr"), self.device)

    def get_norm_inter_matrix(self, mode: str) -> tuple[None, None]:
        return None, None  # unused here, and RecBole's implementation fails on current SciPy

    def training_passes(self, epoch: int) -> Iterator[Pass]:
        yield "interactions", self.calculate_loss  # RecBole also samples triples, which are never read

    def _compute_entity_layers(self, count: int, attention: Attention | None, dropout: bool) -> list[Tensor]:
        """Return each layer's embeddings of the first `count` entities."""
        gcn, triples = self.gcn, self.triples
        if dropout and gcn.node_dropout_rate:  # in RecBole this is the fraction that is retained
            size = len(triples.heads)
            triples = triples.take(np.sort(torch.randperm(size).numpy()[: int(size * gcn.node_dropout_rate)]))
        tables = self.entity_embedding.weight, gcn.relation_embedding.weight
        ratio = gcn.mess_dropout_rate if dropout else 0
        return propagate_triples(triples, *tables, np.arange(count), gcn.n_hops, ratio, attention)

    def _encode_structure(
        self, compute_gain: Callable[[Tensor], Tensor], attention: Attention | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the layer sums of users and items. A user is the mean of the history times 1 + gain."""
        histories, ratio = self.histories, self.gcn.mess_dropout_rate if self.training else 0
        if ratio and self.gcn.node_dropout_rate:
            histories = histories.apply_dropout(ratio)
        items = self._compute_entity_layers(self.n_items, attention, self.training)
        users = [self.user_embedding.weight]
        for layer in items[:-1]:
            messages = (1 + compute_gain(users[-1])) * (histories @ layer)
            users.append(normalize_rows(apply_dropout(messages, ratio)))
        return sum(users[1:], users[0]), sum(items[1:], items[0])
