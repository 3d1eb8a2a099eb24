"""Ranks the user's history by frequency and recency, followed by the currently popular items."""

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import PositiveFloat
from torch import Tensor

from recbole_hcmkr.baselines.common.grid_search import ClosedFormScorer, Params
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.options.schema import Grid, Schema
from recbole_hcmkr.scoring.cold_start import compute_popularity
from recbole_hcmkr.scoring.protocols import Attribution, State


class BuyAgainOptions(Schema):
    half_life: Grid[PositiveFloat]
    """In validation periods. It has no effect unless the split is by period."""


class BuyAgain(ClosedFormScorer):
    grid_options = ("half_life",)

    def compute_state(self, params: Params) -> State:
        counts, half_life = compute_popularity(self.train), torch.tensor(params["half_life"])
        return {"half_life": half_life, "popular": torch.from_numpy(counts / counts.max())}

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        strength = np.log(histories.event_counts, dtype=np.float64)
        if period := self.train.valid_duration:
            age = np.maximum(self.train.histories.timestamps.max() - histories.timestamps, 0) / period
            strength -= np.log(2) * age / float(self.state["half_life"])
        # Popularity is at most 1e-3, so it breaks ties. History items of any age score above it.
        scores = (1e-3 * self.state["popular"]).repeat(len(histories), 1)
        repeat_scores = np.where(strength > 0, 1 + strength, 1 / (1 - np.minimum(strength, 0))) + 1e-3
        scores[histories.row_indices, histories.item_indices] += torch.from_numpy(repeat_scores).float()
        return scores

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        terms = super().explain(user, history, target)
        named_terms = {"popularity": terms.own, "repeat": float(terms.by_item.sum())}
        return Attribution(0.0, terms.by_item * 0, terms.paths, named_terms)
