"""Models with the linear encoder of Eq. 12, in which a user's vector is a sum over the user's history."""

import weakref
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.model.abstract_recommender import KnowledgeRecommender
from torch import Tensor

from recbole_hcmkr.model.embedding import CachedEmbeddings, EmbeddingRecommender
from recbole_hcmkr.model.encoder import ITEMS, USERS, Nodes
from recbole_hcmkr.model.knowledge import ItemTriples
from recbole_hcmkr.model.scorers import VECTOR_TOLERANCE, GraphScorer, exceeds_tolerance
from recbole_hcmkr.ops.sparse import SparseMatrix, build_bipartite_graph
from recbole_hcmkr.scoring.protocols import Attribution


class GraphEmbeddings(CachedEmbeddings):
    """The final embeddings, and the terms of a user's embedding."""

    def __init__(self, model: GraphRecommender) -> None:
        encoding = model()
        super().__init__(encoding.mean(Nodes(USERS)), encoding.mean(Nodes(ITEMS)))
        self._layer_count = encoding.depth + 1
        self._user_terms = encoding.inputs.users.detach() / self._layer_count
        self._user_terms[0] = 0  # index 0 is a new user
        # A user's layer k + 1 sums the items' layer k, so the items' last layer reaches no user.
        self._messages = self.items - encoding.layer(encoding.depth)(Nodes(ITEMS)) / self._layer_count
        self._item_scale = np.maximum(np.diff(model.graph[ITEMS].host.indptr), 1) ** -0.5
        self._model = weakref.ref(model)  # a cycle would keep the tables until the next garbage collection

    def _normalize_edges(self, histories: sp.csr_array) -> sp.csr_array:
        lengths = np.diff(histories.indptr)
        values = self._item_scale[histories.indices] / np.sqrt(np.repeat(lengths, lengths))
        return sp.csr_array((values, histories.indices, histories.indptr), shape=histories.shape)

    def fold_in(self, histories: sp.csr_array, users: np.ndarray) -> Tensor:
        """Return the [rows, d] vectors of `users` (0 for a new one) with the [rows, items] `histories`."""
        edges = SparseMatrix(self._normalize_edges(histories), self.items.device)
        return edges @ self._messages + self._user_terms[users]

    @cached_property
    @torch.no_grad()
    def _aggregation(self) -> tuple[sp.csr_array, np.ndarray]:
        """Eq. 6 as an [items, entities] matrix, and each entity's squared norm."""
        model = self._model()
        assert model is not None
        attention, entities = model.knowledge_terms()
        triples, shape = model.triples, (len(self.items), model.n_entities)
        edges = (triples.items, triples.entities[triples.neighbours])
        matrix = sp.csr_array((attention.cpu().numpy(), edges), shape) + sp.eye_array(*shape)
        squared_norms = np.zeros(shape[1])
        # A variant that aggregates differently gets no paths through entities, since they would be wrong.
        aggregated = SparseMatrix(matrix[:, triples.entities], entities.device) @ entities
        if not exceeds_tolerance(aggregated, model().inputs.item_vectors(), VECTOR_TOLERANCE):
            squared_norms[triples.entities] = entities.square().sum(1).cpu().numpy()
        return matrix, squared_norms

    def explain(self, user: int, history: sp.csr_array, target: sp.csr_array, items: Tensor) -> Attribution:
        """Return the terms of `user`'s inner product with the [1, items] mix `target` of the `items`."""
        vector = (SparseMatrix(target, items.device) @ items)[0]
        weights = self._normalize_edges(history).data
        by_item = weights * (self._messages[history.indices] @ vector).cpu().numpy()
        aggregation, squared_norms = self._aggregation
        by_entity = (target @ aggregation).toarray() * squared_norms / self._layer_count**2
        paths = sp.csr_array(aggregation[history.indices] * by_entity * weights[:, None])
        paths.eliminate_zeros()
        return Attribution(float(self._user_terms[user] @ vector), by_item, paths)


class GraphRecommender(EmbeddingRecommender, KnowledgeRecommender):
    """A knowledge-aware model whose `forward` returns an `Encoding` of the interaction graph."""

    scorer_class = GraphScorer
    triples: ItemTriples

    def __init__(self, config: Config, dataset: KnowledgeBasedDataset) -> None:
        super().__init__(config, dataset)
        self.graph = build_bipartite_graph(dataset.inter_matrix(form="csr"), self.device)

    def knowledge_terms(self) -> tuple[Tensor, Tensor]:
        """Return the weight of each edge of `triples`, and the embeddings of `triples.entities`."""
        raise NotImplementedError

    def compute_embeddings(self) -> GraphEmbeddings:
        return GraphEmbeddings(self)
