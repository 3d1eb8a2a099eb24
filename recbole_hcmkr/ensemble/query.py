"""A batch of histories and its candidates, as the candidate sources receive them."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.histories import Histories

Rows = tuple[np.ndarray, np.ndarray]
"""The CSR (offsets, indices) of histories, as the Numba kernels take them."""


def to_rows(histories: Histories) -> Rows:
    """Return `histories` in the dtypes that the kernels are compiled for."""
    return histories.offsets.astype(np.int64, copy=False), histories.item_indices.astype(np.int32, copy=False)


def slice_rows(rows: Rows, chunk: slice) -> Rows:
    """Return the `chunk` of `rows`. Entry indices do not change."""
    return rows[0][chunk.start : chunk.stop + 1], rows[1]


class Query:
    """Complete histories, one per row. Each call builds its own instance, so threads do not share one."""

    def __init__(
        self, train: Corpus, histories: Histories, users: np.ndarray, target_indices: np.ndarray | None
    ) -> None:
        self.histories, self.rows = histories, to_rows(histories)
        self.users = users
        """[rows]: user indices, with 0 for a new user."""
        offsets, items = self.rows
        self.seen_targets = offsets, items if target_indices is None else target_indices[items]
        """The history items as targets. They are not retrieved."""
        self.weightings = _compute_weightings(train, histories)
        """[entries] weights by name: `all`, and depending on the data `recent`, `latest` and `last`."""
        self.retrieval_weights: np.ndarray = np.stack(list(self.weightings.values())).mean(0)
        self.cache: dict[object, Any] = {}
        """Intermediate results that a source passes between its methods, with itself in the key."""


class Candidates(NamedTuple):
    targets: Tensor
    """[rows, candidates]: int64 target indices, with 0 for padding."""
    kernel_targets: np.ndarray
    """The same in int32."""
    unseen_count: int
    """The leading columns that are outside the history. Any further columns are repeat candidates."""
    repeat_entries: np.ndarray
    """[rows, further columns]: the history entry of each repeat candidate, or -1 for padding."""


def _compute_weightings(train: Corpus, histories: Histories) -> dict[str, np.ndarray]:
    weightings = {"all": np.ones(len(histories.item_indices))}
    if train.valid_duration:
        # Ages count from the user's last event, so that a long absence does not erase the history.
        last_timestamps = histories.timestamps[histories.offsets[histories.row_indices + 1] - 1]
        ages = (last_timestamps - histories.timestamps) / train.valid_duration
        weightings["recent"] = np.exp2(-ages / 2) * (1 + np.log(histories.event_counts))
        weightings["latest"] = np.exp2(-ages / 0.3)
        weightings["last"] = 0.8**histories.recency_ranks
    elif train.is_time_split:
        ranks = histories.recency_ranks
        weightings |= {"recent": 1 / (1 + ranks / 6), "latest": 0.65**ranks, "last": ranks == 0}
    elif len(train.stored_weights) or train.is_from_user_tables:  # the same for all splits of a corpus
        weightings["recent"] = np.log2(1 + histories.weights)
    return {name: np.maximum(weights, 1e-9).astype(np.float32) for name, weights in weightings.items()}
