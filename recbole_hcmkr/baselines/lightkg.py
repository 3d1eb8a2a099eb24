"""LightKG (Li et al., KDD 2025): LightGCN over users and entities, with one scalar per relation."""

from typing import Annotated

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import KnowledgeRecommender
from torch import Tensor, nn

from recbole_hcmkr.baselines.common.options import GraphModelOptions, derive_relational_options
from recbole_hcmkr.baselines.common.triple_propagation import Triples
from recbole_hcmkr.model.embedding import EmbeddingRecommender
from recbole_hcmkr.model.losses import normalize_rows
from recbole_hcmkr.ops.masks import apply_dropout
from recbole_hcmkr.ops.pattern import Edges
from recbole_hcmkr.ops.sparse import to_device
from recbole_hcmkr.options.schema import Ratio, read_options


class LightKGOptions(GraphModelOptions):
    dropout: Ratio
    """On the embeddings, before the first layer."""
    user_contrast_weight: NonNegativeFloat
    item_contrast_weight: NonNegativeFloat
    contrast_batch_size: PositiveInt
    """The number of rows of a batch whose pairs are contrasted."""
    temperature: Annotated[PositiveFloat, Field(ge=0.02)]


class LightKG(EmbeddingRecommender, KnowledgeRecommender):
    """The nodes are the users, then the items, then the other entities."""

    auto_settings = staticmethod(derive_relational_options)

    def __init__(self, config: Config, dataset: KnowledgeBasedDataset) -> None:
        super().__init__(config, dataset)
        self.options = options = read_options(LightKGOptions, config)
        size, self.output_count = self.n_users + self.n_entities, self.n_users + self.n_items
        triples = Triples.from_dataset(dataset, add_inverses=True)
        users, items = dataset.inter_matrix(form="csr").nonzero()
        # RecBole reserves the last relation for interactions.
        user_relations = np.full(len(users), self.n_relations - 1)
        targets = np.r_[users, self.n_users + items, self.n_users + triples.heads]
        sources = np.r_[self.n_users + items, users, self.n_users + triples.tails]
        relations = np.r_[user_relations, user_relations + self.n_relations, triples.relations]

        adjacency = sp.csr_array((np.ones(len(targets), np.float32), (targets, sources)), (size, size)).sign()
        self.adjacency = adjacency[: self.output_count]
        self.scale = scale = np.maximum(np.diff(adjacency.indptr), 1) ** -0.5
        self.relations = to_device(relations, self.device, torch.int64)
        self.norms = to_device(scale[targets] * scale[sources], self.device, torch.get_default_dtype())
        self.edges = Edges(targets, sources, (size, size), self.device)
        # The last layer is needed for users and items only.
        indices = np.flatnonzero(targets < self.output_count)
        self.output_edge_indices = to_device(indices, self.device, torch.int64)
        self.output_edges = Edges(targets[indices], sources[indices], (self.output_count, size), self.device)

        self.node_embedding = nn.Parameter(nn.init.xavier_uniform_(torch.empty(size, options.embedding_size)))
        self.relation_weight = nn.Parameter(torch.ones(2 * self.n_relations))

    @property
    def user_embedding(self) -> Tensor:
        return self.node_embedding[: self.n_users]

    @property
    def entity_embedding(self) -> Tensor:
        return self.node_embedding[self.n_users :]

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the mean of all layers. Node i sums weight(r) · node j / √(|Nᵢ||Nⱼ|) over its edges."""
        weights = self.relation_weight.gather(0, self.relations) * self.norms
        layer = apply_dropout(self.node_embedding, self.options.dropout if self.training else 0)
        total = layer[: self.output_count]
        for _ in range(self.options.n_layers - 1):
            layer = self.edges.compute_weighted_sum(weights, layer)
            total = total + layer[: self.output_count]
        output_weights = weights.gather(0, self.output_edge_indices)
        total = total + self.output_edges.compute_weighted_sum(output_weights, layer)
        users, items = (total / (self.options.n_layers + 1)).split([self.n_users, self.n_items])
        return users, items

    def _compute_contrast(self, left: np.ndarray, right: np.ndarray, vectors: Tensor) -> Tensor:
        """Return the mean of w · exp((1 - s) · cosine / τ) over all pairs of the nodes `left` and `right`.

        s = |Nᵢ ∩ Nⱼ| / √(|Nᵢ||Nⱼ|) discounts pairs with common neighbours, and w = 1 - 1 / √(|Nᵢ||Nⱼ|) pairs
        of low degree. `vectors` has the unit vectors of `left`, then those of `right`.
        """
        scales = np.outer(self.scale[left], self.scale[right])
        overlap = (self.adjacency[left] @ self.adjacency[right].T).toarray() * scales
        weight, distance = (to_device(1 - array, self.device, vectors.dtype) for array in (scales, overlap))
        first, second = vectors.chunk(2)
        return (weight * (distance * (first @ second.T) / self.options.temperature).exp()).mean()

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the BPR loss plus the contrastive losses among the batch's users and items."""
        self.clear_cache()
        options, batch = self.options, self.batch_ids(interaction)
        users, positives, negatives = (ids[: options.contrast_batch_size] for ids in batch)
        nodes = np.stack([users, users, self.n_users + positives, self.n_users + negatives])
        vectors = self.node_embedding.index_select(0, to_device(nodes.ravel(), self.device, torch.int64))
        user_vectors, item_vectors = normalize_rows(vectors).chunk(2)
        loss = self.compute_bpr_loss(interaction, *self.forward())
        loss = loss + options.user_contrast_weight * self._compute_contrast(nodes[0], nodes[1], user_vectors)
        return loss + options.item_contrast_weight * self._compute_contrast(nodes[2], nodes[3], item_vectors)
