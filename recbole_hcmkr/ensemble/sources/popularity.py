"""Popularity and trends of items, and the user statistics that modulate them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ensemble.features import Feature, FeatureBlock, Kind
from recbole_hcmkr.ensemble.query import Candidates, Query
from recbole_hcmkr.ensemble.similarity import ColdTargets
from recbole_hcmkr.ensemble.source import CandidateSource, Explanation, SourceContext
from recbole_hcmkr.scoring.cold_start import CONTENT_NEIGHBOUR_COUNT, compute_popularity

_Columns = dict[Feature, np.ndarray]
_DATE_ITERATIONS = 60


def _describe(source: str, statistic: str, priority: int | None = None) -> Feature:
    return Feature(source, statistic, kind=Kind.PRIOR, standalone_priority=priority)


TREND, DEGREE = _describe("trend", "half-life 0.3", 2), _describe("popularity", "degree", 3)
POSITION, DATE = _describe("trend", "position"), _describe("trend", "date")
_USER_DATE = _describe("own", "latest date")


@dataclass(eq=False)
class PopularitySource(CandidateSource):
    context: SourceContext
    degree_weight: float = 0.1
    """The weight of the log degree in the retrieval score, if the data has no periods."""
    degree_weight_with_trend: float = 0.0
    """The same with periods, where the log trend has weight 1."""

    @cached_property
    def item_columns(self) -> _Columns:
        """[items] arrays."""
        return _compute_item_columns(self.context)

    @cached_property
    def _target_columns(self) -> _Columns:
        return self.item_columns

    @cached_property
    def _target_values(self) -> Tensor:
        return _stack_columns(self._target_columns)

    @cached_property
    def _prior(self) -> Tensor:
        columns = self._target_columns
        if TREND in columns:
            return torch.from_numpy(columns[TREND] + self.degree_weight_with_trend * columns[DEGREE]).float()
        return torch.from_numpy(self.degree_weight * columns[DEGREE]).float()

    def add_retrieval_scores(self, query: Query, scores: Tensor) -> None:
        scores += self._prior

    def compute_features(self, query: Query, candidates: Candidates) -> list[FeatureBlock]:
        user_columns, targets = self._compute_user_columns(query), candidates.targets
        user_values = _stack_columns(user_columns)[:, None].expand(-1, targets.shape[1], -1)
        blocks = [FeatureBlock(list(self._target_columns), F.embedding(targets, self._target_values))]
        blocks.append(FeatureBlock(list(user_columns), user_values))
        if DATE in self._target_columns:
            leads = self._target_columns[DATE][candidates.kernel_targets] - user_columns[_USER_DATE][:, None]
            features = [_describe("trend", "date difference"), _describe("trend", "date distance")]
            values = torch.from_numpy(np.stack([leads, np.abs(leads)], 2)).float()
            blocks.append(FeatureBlock(features, values))
        return blocks

    def _compute_user_columns(self, query: Query) -> _Columns:
        histories, train = query.histories, self.context.train
        rows, row_count = histories.row_indices, len(histories)

        def average_history(feature: Feature, weighting: str) -> np.ndarray:
            weights, values = query.weightings[weighting], self.item_columns[feature][histories.item_indices]
            totals = np.bincount(rows, weights * values, row_count)
            return totals / np.maximum(np.bincount(rows, weights, row_count), 1e-9)

        columns = {"length": np.log1p(histories.lengths), "popularity": average_history(DEGREE, "all")}
        if train.valid_duration:
            last_times = histories.timestamps[histories.offsets[1:] - 1] if len(rows) else np.zeros(row_count)
            columns["absence"] = np.log(self.context.compute_ages(last_times) + 0.1)
            log_counts = np.bincount(rows, np.log(histories.event_counts), row_count)
            columns["repeat rate"] = log_counts / np.maximum(histories.lengths, 1)
        elif train.is_time_split:
            columns["position"] = average_history(POSITION, "latest")
            columns["date"] = average_history(DATE, "all")
            columns[_USER_DATE.statistic] = average_history(DATE, "latest")
        return {_describe("own", statistic): column for statistic, column in columns.items()}

    def explain_retrieval(self, explanation: Explanation) -> dict[str, float | None]:
        source = "trend" if TREND in self.item_columns else "popularity"
        return {source: float(self._prior[explanation.target])}

    def attribute(self, explanation: Explanation) -> None:
        explanation.attribute_to_target("popularity")
        explanation.attribute_to_target("trend")

    def derive_for_cold_items(self, cold: ColdTargets) -> CandidateSource:
        """Give a cold item the mean columns of its neighbours, and statistics of its neighbourhood."""
        degrees, derived = self.item_columns[DEGREE], replace(self)
        statistics = {
            "entity neighbour degree": cold.entity_mix @ degrees,
            "max neighbour degree": np.log((cold.mix * np.exp(degrees)).max(1).toarray().ravel() + 1e-3),
            "link count": np.log1p(np.diff(cold.links.indptr)),
            "max content similarity": cold.content_similarity.max(1).toarray().ravel(),
            "mean content similarity": cold.content_similarity.sum(1) / CONTENT_NEIGHBOUR_COUNT,
            "max entity similarity": np.sqrt(cold.entity_similarity.max(1).toarray().ravel()),
        }
        columns = {feature: cold.mix @ column for feature, column in self.item_columns.items()}
        columns |= {_describe("popularity", name): column for name, column in statistics.items()}
        derived.item_columns, derived._target_columns = self.item_columns, columns
        return derived


def _stack_columns(columns: _Columns) -> Tensor:
    return torch.from_numpy(np.column_stack(list(columns.values()))).float()


def _compute_log_ratios(counts: np.ndarray) -> np.ndarray:
    """Return the log of `counts` over their mean, which keeps its scale as the dataset grows."""
    return np.log(counts / counts.mean() + 0.02)


def _compute_item_columns(context: SourceContext) -> _Columns:
    train, histories = context.train, context.train.histories
    degrees, lengths = compute_popularity(train, None), histories.lengths[histories.row_indices]

    def sum_by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(histories.item_indices, values, len(degrees))

    def average_by_item(values: np.ndarray) -> np.ndarray:
        return (sum_by_item(values) + 2 * values.mean()) / (degrees + 2)  # shrunk towards the global mean

    columns = {
        DEGREE: _compute_log_ratios(degrees),
        _describe("popularity", "user activity"): average_by_item(np.log(lengths)),
        _describe("popularity", "repeat rate"): average_by_item(np.log(histories.event_counts)),
    }
    if train.valid_duration:
        for half_life in (0.1, 0.3, 1, 3):
            feature = TREND if half_life == 0.3 else _describe("trend", f"half-life {half_life}")
            columns[feature] = _compute_log_ratios(compute_popularity(train, half_life))
        first, last = np.full(len(degrees), context.end_time), np.full(len(degrees), train.timestamps.min())
        np.minimum.at(first, train.item_indices, train.timestamps)
        np.maximum.at(last, train.item_indices, train.timestamps)
        columns[_describe("trend", "age")] = np.log(np.minimum(context.compute_ages(first), 4) + 0.1)
        columns[_describe("trend", "idle time")] = np.log(np.minimum(context.compute_ages(last), 4) + 0.03)
    elif train.is_time_split:
        # Without periods, an item that is late in its users' histories is probably a recent one.
        ranks = histories.recency_ranks
        columns[POSITION] = average_by_item((ranks + 0.5) / lengths)
        columns[_describe("trend", "last")] = _compute_log_ratios(sum_by_item(0.6**ranks))
        columns[DATE], columns[_describe("trend", "date deviation")] = _estimate_dates(histories)
        lateness = np.exp(-5 * (ranks + 0.5) / lengths) * np.log(lengths)
        columns[_describe("trend", "lateness")] = _compute_log_ratios(sum_by_item(lateness) + 1e-9)
    return columns


def _estimate_dates(histories: Histories) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's mean event date and its standard deviation, from the order of histories alone.

    An event's date is its user's date plus its position in the history. User and item dates are fitted by
    alternating least squares.
    """
    rows, items = histories.row_indices, histories.item_indices
    lengths = histories.lengths[rows]
    positions = 0.5 - (histories.recency_ranks + 0.5) / lengths
    # A very short history has little order, and a very long one spans all dates.
    weights = np.minimum(lengths - 1, 10) / 10 * np.minimum(1, np.sqrt(20 / lengths))
    totals, dates = np.bincount(items, weights, histories.n_items), np.zeros(histories.n_items)
    for _ in range(_DATE_ITERATIONS):
        user_sums = np.bincount(rows, dates[items] - positions, len(histories))
        event_dates = user_sums[rows] / lengths + positions
        dates = np.bincount(items, weights * event_dates, len(dates)) / (totals + 0.5)
    errors = np.bincount(items, weights * (event_dates - dates[items]) ** 2, len(dates))
    return dates / (dates.std() or 1), np.sqrt((errors + 0.1) / (totals + 1))
