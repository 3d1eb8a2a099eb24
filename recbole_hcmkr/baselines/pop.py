"""Ranks items by their number of users. RecBole's Pop also counts sampled negatives."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.baselines.common.grid_search import ClosedFormScorer, Params
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.scoring.cold_start import compute_popularity
from recbole_hcmkr.scoring.protocols import Attribution, State


class Pop(ClosedFormScorer):
    term_name = "popularity"
    """The name of the score in an explanation."""

    def compute_state(self, params: Params) -> State:
        return {"counts": torch.from_numpy(compute_popularity(self.train, params.get("half_life")))}

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        return self.state["counts"].repeat(len(histories), 1)

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        terms = super().explain(user, history, target)
        return terms._replace(own=0.0, named={self.term_name: terms.own})
