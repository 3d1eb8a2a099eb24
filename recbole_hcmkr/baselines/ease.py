"""EASE (Steck, 2019): RecBole's closed form, with optional degree normalization."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat
from torch import Tensor

from recbole_hcmkr.baselines.common.grid_search import ClosedFormScorer, Params
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ops.item_item import fit_ease
from recbole_hcmkr.ops.sparse import SparseMatrix
from recbole_hcmkr.options.schema import Grid, Schema
from recbole_hcmkr.scoring.protocols import State
from recbole_hcmkr.utils.resources import require_memory


class EASEOptions(Schema):
    reg_weight: Grid[PositiveFloat]
    degree_power: Grid[Annotated[float, Field(ge=0, le=1)]]
    """An interaction is divided by this power of its user's and its item's degree. 0 is Steck's model."""


class EASE(ClosedFormScorer):
    grid_options = ("reg_weight", "degree_power")

    def compute_state(self, params: Params) -> State:
        interactions = self.train.histories.matrix
        degrees = interactions.sum(0)
        # The peak is four float32 matrices: the latest weights, the best so far, and two in the solver.
        require_memory(4 * 4 * len(degrees) ** 2, f"EASE on {len(degrees) - 1:,} items")
        # The ridge is relative to the diagonal, so its meaning does not depend on degree_power.
        ridge = params["reg_weight"] * degrees.sum() / (degrees @ degrees)
        return {"weights": next(fit_ease(interactions, [ridge], params["degree_power"]))}

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        weights = self.state["weights"]
        return SparseMatrix(histories.matrix, weights.device) @ weights
