"""How often, how much and how recently the user interacted with each repeat candidate."""

import numpy as np
import torch

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ensemble.features import Feature, FeatureBlock
from recbole_hcmkr.ensemble.query import Candidates, Query
from recbole_hcmkr.ensemble.source import CandidateSource, Explanation

_STRENGTH = Feature("repeat", "strength", standalone_weight=10.0)
"""The standalone rankers put repeat candidates first, as BuyAgain does."""


class RepeatSource(CandidateSource):
    def add_repeat_scores(self, query: Query, scores: np.ndarray) -> None:
        query.cache[self] = self._compute_columns(query.histories)
        scores += query.cache[self][_STRENGTH]

    def compute_features(self, query: Query, candidates: Candidates) -> list[FeatureBlock]:
        if not self.context.has_repeats:
            return []
        columns, entries = query.cache[self], candidates.repeat_entries
        values = np.zeros((*candidates.targets.shape, len(columns)), np.float32)
        repeat_values, mask = values[:, candidates.unseen_count :], entries >= 0
        repeat_values[mask] = np.column_stack(list(columns.values()))[entries[mask]]
        return [FeatureBlock(list(columns), torch.from_numpy(values))]

    def _compute_columns(self, histories: Histories) -> dict[Feature, np.ndarray]:
        counts, max_counts = histories.event_counts, np.ones(len(histories), np.int32)
        np.maximum.at(max_counts, histories.row_indices, counts)
        context, has_periods = self.context, self.context.train.valid_duration
        ages = context.compute_ages(histories.timestamps) if has_periods else histories.recency_ranks / 20
        return {
            Feature("repeat", "indicator"): np.ones(len(counts)),
            Feature("repeat", "count"): np.log(counts),
            Feature("repeat", "mean weight"): np.log1p(histories.weights / counts),
            Feature("repeat", "relative count"): counts / max_counts[histories.row_indices],
            **{Feature("repeat", f"half-life {span}"): np.exp2(-ages / span) for span in (0.2, 1, 4)},
            _STRENGTH: np.log1p(counts * np.exp2(-ages)),
        }

    def attribute(self, explanation: Explanation) -> None:
        explanation.attribute_to_target("repeat")
