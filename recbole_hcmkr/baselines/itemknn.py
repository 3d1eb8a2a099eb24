"""RecBole's cosine ItemKNN, without its stored users × items predictions."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from recbole_hcmkr.baselines.common.grid_search import ClosedFormScorer, Params
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ops.item_item import build_neighbour_matrix
from recbole_hcmkr.ops.top_products import find_largest_entries
from recbole_hcmkr.options.schema import Grid, Schema, read_options
from recbole_hcmkr.scoring.protocols import State


class ItemKNNOptions(Schema):
    k: PositiveInt
    shrink: Grid[NonNegativeFloat]
    """Added to the denominator of the cosine."""


class ItemKNN(ClosedFormScorer):
    grid_options = ("shrink",)

    def compute_state(self, params: Params) -> State:
        matrix, k = self.train.histories.matrix, read_options(ItemKNNOptions, self.options).k
        cosine = np.sqrt(matrix.sum(0)), params["shrink"] + 1e-6
        similarity, neighbours = find_largest_entries(matrix.T, matrix, k, np.arange(matrix.shape[1]), cosine)
        return {"similarity": similarity, "neighbours": neighbours}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        matrix = build_neighbour_matrix(state["similarity"], state["neighbours"], len(self.train.item_ids))
        self._weights = matrix.T.tocsr()

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        return torch.from_numpy((histories.matrix @ self._weights).toarray())
