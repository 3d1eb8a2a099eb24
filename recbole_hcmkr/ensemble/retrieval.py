"""The first stage: each user's candidates and their features, from a list of sources."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ensemble.features import RETRIEVAL_SCORE, Feature, FeatureBlock
from recbole_hcmkr.ensemble.query import Candidates, Query, Rows, slice_rows
from recbole_hcmkr.ensemble.similarity import ColdTargets
from recbole_hcmkr.ensemble.source import CandidateSource, SourceContext
from recbole_hcmkr.ops.compiled import jit_compile, replace_heap_minimum
from recbole_hcmkr.ops.threads import run_in_slices

REPEAT_CANDIDATE_COUNT = 150
"""If the data has repeat interactions, up to this many items from the user's history are added."""
COLD_CANDIDATE_COUNT = 150
_GROUP_COUNT = 1040
"""Not a power of two, or the columns of a group would map to one cache set."""
_BISECTION_STEPS = 12


class Retrieval(NamedTuple):
    query: Query
    scores: Tensor
    """[rows, targets]: the retrieval scores."""
    candidates: Candidates
    features: list[Feature]
    values: Tensor
    """[rows, candidates, features]"""


@dataclass
class Retriever:
    context: SourceContext
    sources: list[CandidateSource]
    candidate_count: int
    """Excluding repeat candidates."""
    cold: ColdTargets | None = None
    """The targets, unless they are the trained items."""

    def derive_for_cold_items(self, cold: ColdTargets) -> Self:
        """Return the retriever of the targets `cold`, from the sources that can score them."""
        sources = [derived for source in self.sources if (derived := source.derive_for_cold_items(cold))]
        return type(self)(self.context, sources, COLD_CANDIDATE_COUNT, cold)

    @torch.no_grad()
    def retrieve(self, histories: Histories, users: np.ndarray) -> Retrieval:
        """Return the candidates for complete `histories`. `users` has each row's user, or 0 for a new one."""
        train, cold = self.context.train, self.cold
        query = Query(train, histories, users, cold.target_indices if cold else None)
        scores = torch.zeros(len(users), cold.links.shape[0] if cold else len(train.item_ids))
        for source in reversed(self.sources):  # stored runs depend on this order of float additions
            source.add_retrieval_scores(query, scores)
        candidates = self._select_candidates(query, scores.numpy())
        blocks = [block for source in self.sources for block in source.compute_features(query, candidates)]
        selected = scores.gather(1, candidates.targets).masked_fill_(candidates.targets == 0, -1e4)
        gaps = (selected - selected[:, : candidates.unseen_count].amax(1, True)).clamp_(-20, 20)
        blocks.append(FeatureBlock([RETRIEVAL_SCORE], gaps[:, :, None]))
        features = [feature for block in blocks for feature in block.features]
        values = torch.cat([block.values for block in blocks], 2)
        return Retrieval(query, scores, candidates, features, values)

    def _select_candidates(self, query: Query, scores: np.ndarray) -> Candidates:
        unseen = np.zeros((len(scores), min(self.candidate_count, scores.shape[1] - 1)), np.int32)

        def select_chunk(chunk: slice) -> None:
            select_top_columns(scores[chunk], slice_rows(query.seen_targets, chunk), unseen[chunk])

        run_in_slices(select_chunk, len(scores))
        targets, entries = unseen, np.empty((len(scores), 0), int)
        if self.context.has_repeats and not self.cold:
            entries = self._select_repeat_entries(query)
            targets = np.hstack([unseen, np.append(query.rows[1], np.int32(0))[entries]])
        return Candidates(torch.from_numpy(targets).long(), targets, unseen.shape[1], entries)

    def _select_repeat_entries(self, query: Query) -> np.ndarray:
        rows = query.histories.row_indices
        scores = np.zeros(len(rows))
        for source in self.sources:
            source.add_repeat_scores(query, scores)
        ranks = np.arange(len(rows)) - query.histories.offsets[rows]
        mask = ranks < REPEAT_CANDIDATE_COUNT
        entries = np.full((len(query.users), REPEAT_CANDIDATE_COUNT), -1)
        entries[rows[mask], ranks[mask]] = np.lexsort((-scores, rows))[mask]
        return entries


@jit_compile
def select_top_columns(scores: np.ndarray, excluded: Rows, out: np.ndarray) -> None:
    """Fill the [rows, k] zeros `out` with the top columns of `scores`, except column 0 and `excluded`."""
    is_excluded, heap = np.zeros(scores.shape[1], np.bool_), np.empty(out.shape[1], np.float32)
    is_excluded[0] = True
    for row in range(len(scores)):
        columns = excluded[1][excluded[0][row] : excluded[0][row + 1]]
        for column in columns:
            is_excluded[column] = True
        _select_in_row(scores[row], is_excluded, len(columns), heap, out[row])
        for column in columns:
            is_excluded[column] = column == 0


@jit_compile
def _select_in_row(
    scores: np.ndarray, is_excluded: np.ndarray, excluded_count: int, heap: np.ndarray, out: np.ndarray
) -> None:
    width, k = len(scores), len(heap)
    heap[:] = -np.inf
    if width < 2 * _GROUP_COUNT or k + excluded_count >= _GROUP_COUNT:
        for column in range(width):
            if scores[column] > heap[0] and not is_excluded[column]:
                replace_heap_minimum(heap, out, scores[column], column)
        return
    # Columns that are equal modulo _GROUP_COUNT form a group. The group maxima bound the k-th score from
    # below, and only the few groups that reach the bound are scanned.
    maxima = scores[:_GROUP_COUNT].copy()
    for start in range(_GROUP_COUNT, width, _GROUP_COUNT):
        chunk = scores[start : start + _GROUP_COUNT]
        for group in range(len(chunk)):
            maxima[group] = chunk[group] if chunk[group] > maxima[group] else maxima[group]
    bound = _find_lower_bound(maxima, k + excluded_count + 1)
    for first in np.flatnonzero(maxima >= bound):
        for column in range(np.uint64(first), np.uint64(width), np.uint64(_GROUP_COUNT)):
            if scores[column] >= bound and scores[column] > heap[0] and not is_excluded[column]:
                replace_heap_minimum(heap, out, scores[column], column)


@jit_compile
def _find_lower_bound(values: np.ndarray, k: int) -> float:
    """Return a tight lower bound on the `k`-th largest of `values`, by branch-free bisection."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    for _ in range(_BISECTION_STEPS):
        middle, count = np.float32((low + high) / 2), 0
        for index in range(len(values)):
            count += values[index] >= middle
        low, high = (middle, high) if count >= k else (low, middle)
    return low
