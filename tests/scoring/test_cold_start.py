"""Scores of items without events."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.scoring import cold_start


def test_hub_entity_links_only_its_highest_weighted_items(monkeypatch):
    monkeypatch.setattr(cold_start, "MAX_ITEMS_PER_ENTITY", 2)
    item_links = sp.csr_array(np.array([[1.0, 1, 1], [1, 0, 0], [1, 0, 1], [1, 0, 0], [0, 1, 0]]))
    actual = cold_start.compute_content_similarity(sp.csr_array([[1.0, 0, 0]]), item_links, np.arange(5) != 3)
    assert sorted(actual.indices) == [1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_cold_item_score_is_mean_of_neighbours_outside_history(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((30, 12)) * (rng.random((30, 12)) < 0.15) + np.eye(12)[rng.integers(1, 12, 30)]
    in_history, known_scores = rng.random((9, 12)) < 0.5, rng.normal(size=(9, 12)).astype(np.float32)
    row, item = in_history.nonzero()
    histories = Histories.from_events(row, item, np.zeros(len(row)), np.ones(len(row)), in_history.shape)
    scorer = cold_start.NeighbourMean(None, cold_start.normalize_row_sums(sp.csr_array(weights)))
    actual = scorer.score(histories, np.arange(9), torch.from_numpy(known_scores))
    for user, cold_item in np.ndindex(9, 30):
        remaining_weights = weights[cold_item] * ~in_history[user]
        expected = (
            np.average(known_scores[user], weights=remaining_weights)
            if remaining_weights.any()
            else known_scores[user, 1:].mean()
        )
        assert actual[user, cold_item] == pytest.approx(expected, abs=1e-5)
