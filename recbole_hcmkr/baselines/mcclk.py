"""RecBole's MCCLK, without torch_scatter, a dense entities² matrix or edge dropout at evaluation."""

from typing import Literal, Self

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from recbole.config import Config
from recbole.data.dataset import KnowledgeBasedDataset
from recbole.data.interaction import Interaction
from recbole.model import knowledge_aware_recommender
from torch import Tensor, nn

from recbole_hcmkr.baselines.common.options import derive_relational_options
from recbole_hcmkr.baselines.common.triple_propagation import Hop, RelationalRecommender, build_mean_matrix
from recbole_hcmkr.model.encoder import ITEMS, USERS, Encoding, Inputs, Nodes
from recbole_hcmkr.ops.dense import compute_inner_products, select_top_k
from recbole_hcmkr.ops.pattern import compute_segment_softmax
from recbole_hcmkr.ops.precision import mixed_precision
from recbole_hcmkr.ops.softmax import compute_log_partition
from recbole_hcmkr.ops.sparse import SparseMatrix, to_device
from recbole_hcmkr.options.schema import RunOptions, StartOptions, read_options
from recbole_hcmkr.options.values import Options
from recbole_hcmkr.scoring.protocols import State

_SEARCH_BLOCK_SIZE = 128


class MCCLKOptions(StartOptions):
    """The options that RecBole's class lacks. None selects RecBole's behaviour."""

    rebuild_graph: Literal["step", "epoch"] | None
    """How often training recomputes each item's nearest neighbours."""
    contrast_batch_size: PositiveInt | None
    """The number of rows of a batch that are contrasted."""


def build_knn_graph(entities: Tensor, k: int, row_count: int) -> sp.csr_array:
    """Return the first `row_count` rows of the normalized graph of the `k` nearest `entities` by cosine."""
    directions = F.normalize(entities)
    similarity = entities.new_zeros(len(entities), k)
    neighbours = torch.zeros_like(similarity, dtype=torch.int64)

    def find_neighbours(rows: Tensor) -> None:
        for block in rows.split(_SEARCH_BLOCK_SIZE):
            cosines = compute_inner_products(directions[block], directions)
            similarity[block], neighbours[block] = select_top_k(cosines, k)

    find_neighbours(torch.arange(row_count, device=entities.device))
    columns = neighbours[:row_count].clone()
    find_neighbours(columns[columns >= row_count].unique())  # their degrees normalize the rows
    scale = similarity.sum(1).rsqrt()
    values = similarity[:row_count] * scale[:row_count, None] * scale[columns]
    entries = (tensor.flatten().cpu().numpy() for tensor in (values, columns))
    return sp.csr_array((*entries, np.arange(row_count + 1) * k), (row_count, len(entities)))


class MCCLK(RelationalRecommender, knowledge_aware_recommender.MCCLK):
    @staticmethod
    def auto_settings(options: RunOptions, train: sp.csr_array) -> Options:
        # Smaller batches cost little, because the neighbour search dominates an epoch.
        values = derive_relational_options(options, train, batch_factor=32)
        return values | {"learning_rate": 0.005 if options["init"] == "als" else 0.02}

    def __init__(self, config: Config, dataset: KnowledgeBasedDataset) -> None:
        super().__init__(config, dataset)
        self.options = read_options(MCCLKOptions, config)
        self.graph = self.histories, build_mean_matrix(self.histories.host.T, self.device)
        self._knn_graph: SparseMatrix | None = None
        self._is_knn_graph_stale = False

    def train(self, mode: bool = True) -> Self:
        if self._is_knn_graph_stale:  # the next epoch reuses a graph that validation built
            self._knn_graph, self._is_knn_graph_stale = None, False
        return super().train(mode)

    def load_state_dict(self, state: State, strict: bool = True, assign: bool = False) -> object:
        self._knn_graph = None
        return super().load_state_dict(state, strict, assign)

    def _compute_attention(self, hop: Hop, indices: np.ndarray, entities: Tensor) -> Tensor:
        """Return the softmax of |head ⊙ relation|² · |tail ⊙ relation|² over each head's triples."""
        squares = (entities * entities) @ self.gcn.relation_embedding.weight.square().T
        rows = hop.source_rows[np.stack([hop.triples.heads, hop.triples.tails])]
        index = to_device(rows * self.n_relations + hop.triples.relations, self.device, torch.int64)
        heads, tails = squares.view(-1).gather(0, index.view(-1)).view(index.shape)
        return compute_segment_softmax(heads * tails, hop.heads, self.n_entities)

    @torch.no_grad()
    @mixed_precision(False)  # so that a resumed run builds the same graph as validation did
    def _get_knn_graph(self) -> SparseMatrix:
        """Return a weighted sum of the kNN graphs before and after propagation over the triples."""
        gcn, dropout = self.gcn, self.training and self.options.rebuild_graph != "epoch"
        if self._knn_graph is None or dropout:
            attention = None if gcn.build_graph_separately else self._compute_attention
            layers = self._compute_entity_layers(self.n_entities, attention, dropout)
            row_count = self.n_items if self.item_agg_layer <= 1 else self.n_entities
            before = build_knn_graph(layers[0], gcn.topk, row_count)
            after = build_knn_graph(sum(layers[1:], layers[0]), gcn.topk, row_count)
            graph = gcn.lambda_coeff * before + (1 - gcn.lambda_coeff) * after
            self._knn_graph = SparseMatrix(graph, self.device)
        self._is_knn_graph_stale |= self.training
        return self._knn_graph

    def forward(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return the semantic, collaborative and structural views of users and items, in RecBole's order."""
        relations, layer = self.gcn.relation_embedding.weight, self.entity_embedding.weight
        graph, items = self._get_knn_graph(), layer[: self.n_items]
        semantic = items
        for _ in range(self.item_agg_layer):
            layer = graph @ layer
            semantic = semantic + layer[: self.n_items]
        inputs = Inputs(self.user_embedding.weight, items, torch.zeros_like(items))
        collaborative = Encoding(self.graph, inputs, self.lightgcn_layer)
        structural = self._encode_structure(
            lambda users: (users @ relations.T).softmax(1) @ relations, self._compute_attention
        )
        semantic = semantic / (self.item_agg_layer + 1)
        local_views = collaborative.mean(Nodes(USERS)), collaborative.mean(Nodes(ITEMS))
        global_users, global_items = (total / (self.gcn.n_hops + 1) for total in structural)
        return semantic, *local_views, global_users, global_items

    def _compute_contrast(self, anchors: Tensor, targets: Tensor) -> Tensor:
        """Return RecBole's contrastive loss in one direction, without its batch × batch matrices."""
        anchors, targets = F.normalize(anchors), F.normalize(targets)
        queries = anchors / self.temperature
        log_total = compute_log_partition(queries, torch.cat([anchors, targets]), 1 / self.temperature)
        log_normalizer = log_total + torch.log1p(-((queries * anchors).sum(1) - log_total).exp())
        return (log_normalizer - (queries * targets).sum(1)).mean()

    def _compute_symmetric_contrast(self, head: nn.Module, ids: Tensor, table: Tensor) -> Tensor:
        first, second = map(head, F.embedding(ids, table).chunk(2, 1))
        return (self._compute_contrast(first, second) + self._compute_contrast(second, first)) / 2

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return RecBole's loss, contrasting the first `contrast_batch_size` rows only."""
        self.restore_user_e = self.restore_entity_e = None
        semantic, local_users, local_items, global_users, global_items = self.forward()
        ids = [interaction[field] for field in (self.USER_ID, self.ITEM_ID, self.NEG_ITEM_ID)]
        user_table = torch.cat([global_users, local_users], 1)
        item_table = torch.cat([global_items, semantic + local_items], 1)
        user, positive, negative = map(F.embedding, ids, (user_table, item_table, item_table), strict=True)
        scores = (user * positive).sum(1), (user * negative).sum(1)
        if self.loss_type.lower() == "bpr":
            ranking = self.rec_loss(*scores)
        else:
            labels = torch.cat([torch.ones_like(scores[0]), torch.zeros_like(scores[1])])
            ranking = self.rec_loss(torch.cat(scores), labels)

        users, positives, negatives = (column[: self.options.contrast_batch_size] for column in ids)
        items = torch.cat([positives, negatives])
        local_views = (self.fc1(F.embedding(items, view)) for view in (semantic, local_items))
        local_loss = self._compute_contrast(*local_views)
        global_loss = self._compute_symmetric_contrast(self.fc2, users, user_table)
        global_loss = global_loss + self._compute_symmetric_contrast(self.fc3, items, item_table)
        contrast = self.alpha * local_loss + (1 - self.alpha) * global_loss
        return ranking + self.reg_weight * self.reg_loss(user, positive, negative) + self.beta * contrast
