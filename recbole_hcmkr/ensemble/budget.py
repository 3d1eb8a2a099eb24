"""The training budgets of an ensemble. The sizes were selected on validation data."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from recbole_hcmkr import thresholds


class Schedule(NamedTuple):
    epochs: int
    min_steps: int
    batch_size: int


class TrainingBudget(NamedTuple):
    candidate_count: int
    ease_item_count: int
    """EASE is fitted on this many of the most popular items."""
    regressor_count: int
    """Where EASE does not apply, each item is regressed on this many neighbours. 0 omits the regression."""
    ranker_user_count: int
    """A ranker trains on this many users with a relevant candidate from each validation split."""
    simulated_item_count: int
    cold_user_count: int
    """The cold-item ranker trains on at most this many simulated cold items, and on this many users."""
    linear: Schedule
    network: Schedule

    def is_covered_by_ease(self, interactions: sp.csr_array) -> bool:
        """Return whether the items that EASE can hold have most of the [users, items] `interactions`."""
        degrees = np.sort(interactions.sum(0))
        covered = degrees[-self.ease_item_count :].sum()
        return thresholds.EASE_COVERAGE.is_reached(100 * covered / max(degrees.sum(), 1))


THOROUGH = TrainingBudget(
    candidate_count=200,
    ease_item_count=6000,
    regressor_count=48,
    ranker_user_count=30_000,
    simulated_item_count=5000,
    cold_user_count=8000,
    linear=Schedule(1, 150, 64),
    network=Schedule(6, 400, 64),
)
QUICK = TrainingBudget(
    candidate_count=100,
    ease_item_count=1500,
    regressor_count=0,
    ranker_user_count=2000,
    simulated_item_count=1000,
    cold_user_count=2000,
    linear=Schedule(1, 50, 32),
    network=Schedule(1, 200, 32),
)
