"""UserKNN scores as features. Unlike an item similarity matrix, they reward several common items."""

from functools import cached_property

import numpy as np

from recbole_hcmkr.ensemble.features import FeatureBlock, describe_sums, scale_sums
from recbole_hcmkr.ensemble.query import Candidates, Query, Rows, slice_rows, to_rows
from recbole_hcmkr.ensemble.source import CandidateSource, Explanation
from recbole_hcmkr.ops.compiled import CsrArrays, jit_compile, replace_heap_minimum
from recbole_hcmkr.ops.threads import run_in_slices

MAX_USERS_PER_ITEM = 300
"""Neighbours are searched among an item's latest users; without time, those with the shortest histories."""
NEIGHBOUR_COUNT = 100
_WINDOW = 200
"""A neighbour contributes this many history entries on each side of the last common item."""

_Index = tuple[Rows, CsrArrays, np.ndarray]
"""All users' histories; [items, users] with the index of that history entry; each user's similarity scale."""


class UserKNNSource(CandidateSource):
    @cached_property
    def _index(self) -> _Index:
        histories = self.context.train.histories
        users, items = histories.row_indices, histories.item_indices
        degrees = np.bincount(items, minlength=histories.n_items)
        order = np.lexsort((histories.lengths[users], -histories.timestamps, items))
        ranks = np.arange(len(order)) - np.repeat(degrees.cumsum() - degrees, degrees)
        entries = order[ranks < MAX_USERS_PER_ITEM]
        offsets = np.r_[0, np.minimum(degrees, MAX_USERS_PER_ITEM).cumsum()]
        scales = ((histories.lengths + 5) ** -0.4).astype(np.float32)
        return to_rows(histories), (offsets, users[entries].astype(np.uint32), entries), scales

    def compute_features(self, query: Query, candidates: Candidates) -> list[FeatureBlock]:
        targets, users, index = candidates.kernel_targets, query.users.astype(np.int64), self._index
        weights = query.retrieval_weights * self.context.item_rarity[query.histories.item_indices]
        sums = np.zeros((*targets.shape, 2), np.float32)

        def sum_chunk(chunk: slice) -> None:
            rows = slice_rows(query.rows, chunk)
            _add_scores(rows, weights, users[chunk], index, targets[chunk], sums[chunk])

        run_in_slices(sum_chunk, len(targets))
        # Without time, the position in a neighbour's history is meaningless.
        weightings = [name for name in ("all", "latest") if name in query.weightings]
        features = describe_sums(["neighbours"], weightings)
        return scale_sums(features, sums[:, :, : len(features)], candidates.unseen_count)

    def attribute(self, explanation: Explanation) -> None:
        # These scores pass through the same common users as co-occurrence does.
        if (cooccurrence := self.context.matrices.get("cooccurrence")) is not None:
            explanation.attribute_to_history("neighbours", explanation.get_entries(cooccurrence))


@jit_compile
def _add_scores(
    rows: Rows, weights: np.ndarray, users: np.ndarray, index: _Index, targets: np.ndarray, out: np.ndarray
) -> None:
    """Add the scores of each row's nearest users, except its own in `users`, to [rows, candidates, 2] `out`.

    `weights[entry]` is what a common item adds to a similarity. The second score favours the items that
    follow the last common one.
    """
    (user_offsets, user_items), (item_offsets, item_users, item_entries), scales = index
    overlaps, anchors = np.zeros(len(scales), np.float32), np.empty(len(scales), np.int64)
    nonzero, slots = np.empty(len(scales) + 1, np.uint32), np.full(len(item_offsets), -1, np.int16)
    similarities, neighbours = np.empty(NEIGHBOUR_COUNT, np.float32), np.empty(NEIGHBOUR_COUNT, np.int32)
    for row in range(len(targets)):
        count = 0
        for entry in range(rows[0][row], rows[0][row + 1]):
            item = rows[1][entry]
            for position in range(item_offsets[item], item_offsets[item + 1]):
                user = item_users[position]
                nonzero[count] = user
                count += overlaps[user] == 0
                overlaps[user] += max(weights[entry], np.float32(1e-30))
                anchors[user] = item_entries[position]
        similarities[:] = 0
        for user in nonzero[:count]:
            similarity, overlaps[user] = overlaps[user] * scales[user], 0
            if user != users[row] and similarity > similarities[0]:
                replace_heap_minimum(similarities, neighbours, similarity, user)
        for slot, column in enumerate(targets[row]):
            slots[column] = slot
        maximum = similarities.max()
        for heap_index in np.flatnonzero(similarities):
            user, score = neighbours[heap_index], (similarities[heap_index] / maximum) ** 2
            start, end = anchors[user] - _WINDOW, anchors[user] + _WINDOW
            for entry in range(max(user_offsets[user], start), min(user_offsets[user + 1], end)):
                target_slot, gap = slots[user_items[entry]], entry - anchors[user]
                if target_slot >= 0:
                    out[row, target_slot, 0] += score
                    out[row, target_slot, 1] += score * (1 if gap > 0 else 0.3) / (1 + abs(gap) / 4)
        for column in targets[row]:
            slots[column] = -1
