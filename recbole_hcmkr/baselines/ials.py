"""iALS (Hu, Koren and Volinsky, 2008), fitted by the implicit library."""

import math
from typing import Annotated

import numpy as np
import scipy.sparse as sp
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from recbole_hcmkr.baselines.common.grid_search import GridScorer, Params
from recbole_hcmkr.model.presets import round_significant
from recbole_hcmkr.ops.als import fit_als, get_default_alpha
from recbole_hcmkr.ops.dense import compute_inner_products
from recbole_hcmkr.options.schema import Auto, Grid, RunOptions, Schema, read_options
from recbole_hcmkr.options.values import Options
from recbole_hcmkr.scoring.protocols import State, Vectors
from recbole_hcmkr.utils.resources import require_memory


class IALSOptions(Schema):
    embedding_size: Annotated[int, Field(ge=1, le=4096)]
    iterations: PositiveInt
    alpha: Grid[PositiveFloat] | Auto
    """The weight of a positive interaction. Every other pair has the weight one."""
    reg_weight: Grid[PositiveFloat] | Auto


class IALS(GridScorer):
    family = "iALS"
    grid_options = ("reg_weight", "alpha")

    @staticmethod
    def auto_settings(options: RunOptions, train: sp.csr_array) -> Options:
        alpha, factors = get_default_alpha(train), (7, 10, 14, 20, 30, 50, 100)
        alphas = [round_significant(alpha * factor) for factor in (0.7, 1, 1.5)]
        ridges = [round_significant(factor * math.sqrt(alpha)) for factor in factors]
        return {"alpha": alphas, "reg_weight": ridges}

    def compute_state(self, params: Params) -> State:
        interactions, options = self.train.histories.matrix, read_options(IALSOptions, self.options)
        size, alpha, ridge = options.embedding_size, params["alpha"], params["reg_weight"]
        require_memory(3 * 4 * sum(interactions.shape) * size, f"iALS with embedding_size={size}")
        iterations, seed = options.iterations, self.options.seed
        users, items = fit_als(interactions, size, alpha=alpha, ridge=ridge, iterations=iterations, seed=seed)
        return {"users": users, "items": items}

    def score(self, users: np.ndarray) -> Tensor:
        return compute_inner_products(self.state["users"][users], self.state["items"])

    def vectors(self) -> Vectors:
        return Vectors(self.state["users"], self.state["items"])
