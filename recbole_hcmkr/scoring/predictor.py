"""A fitted scorer, extended to every user and item of the full corpus."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.data.training_set import TrainingSet
from recbole_hcmkr.errors import TrainingError
from recbole_hcmkr.ops.dense import select_top_k
from recbole_hcmkr.ops.threads import map_in_threads
from recbole_hcmkr.scoring import cold_start, protocols
from recbole_hcmkr.scoring.abilities import require_ability
from recbole_hcmkr.scoring.protocols import Attribution, NewItemScorer, Scorer, ScoresHistories


def _validate_scores(scores: Tensor) -> None:
    if not scores.sum().isfinite() and not scores.isfinite().all():
        raise TrainingError("The model's scores are not finite. Try a smaller learning_rate.")


class Predictor:
    """Adds popularity for users without a history, and graph-based scores for items without events.

    User and item indices are those of the full corpus; `Histories` use those of `train.corpus`.
    """

    def __init__(self, scorer: Scorer, train: TrainingSet) -> None:
        self.scorer, self.train = scorer, train
        self.n_items = len(train.full_corpus.item_ids)
        self.new_items = train.new_item_indices
        self._popularity = torch.from_numpy(cold_start.compute_popularity(train.corpus))
        self._columns = torch.from_numpy(train.local_item_indices).long()

    def get_histories(self, users: np.ndarray) -> Histories:
        """Return the training histories of `users`."""
        return self.train.corpus.histories[self.train.local_user_indices[users]]

    def map_blocks[Result](
        self, score_block: Callable[[np.ndarray], Result], blocks: Sequence[np.ndarray]
    ) -> Iterator[Result]:
        """Yield `score_block(block)` for each of `blocks`, in threads if the scorer is thread-safe."""
        yield from map(score_block, blocks[:1])  # builds the scorer's caches before any thread starts
        # RecBole's models may draw noise as they score, and threads would make its order nondeterministic.
        map_function = map_in_threads if isinstance(self.scorer, ScoresHistories) else map
        yield from map_function(score_block, blocks[1:])

    @cached_property
    def mixing_weights(self) -> sp.csr_array:
        """[items, trained items]: one-hot for a trained item, and its content neighbours for a new one."""
        identity = sp.eye_array(len(self.train.full_item_indices), dtype=np.float32, format="csr")
        if not len(self.new_items):
            return identity
        neighbours = cold_start.compute_mixing_weights(self.train.corpus, self.train.new_item_links)
        rows = sp.vstack([identity, neighbours], format="csr")
        return rows[np.argsort(np.r_[self.train.full_item_indices, self.new_items])]

    @cached_property
    def _linked_items(self) -> np.ndarray:
        """The new items that share an entity with a trained item."""
        return self.new_items[np.diff(self.mixing_weights.indptr)[self.new_items] > 0]

    @cached_property
    def _new_item_scorer(self) -> NewItemScorer:
        scorer, links = self.scorer, self.train.new_item_links[np.isin(self.new_items, self._linked_items)]
        model_scorer = scorer.new_item_scorer(links) if isinstance(scorer, protocols.ScoresNewItems) else None
        return model_scorer or cold_start.NeighbourMean(scorer, self.mixing_weights[self._linked_items])

    @cached_property
    def cold_item_rate(self) -> float:
        """The maximum fraction of the top ranks that new items may fill."""
        return cold_start.estimate_cold_item_rate(self.train.corpus)

    @torch.no_grad()
    def score(
        self,
        users: np.ndarray,
        histories: Histories | None = None,
        depth: np.ndarray | None = None,
        is_capped: bool = True,
    ) -> Tensor:
        """Return finite [users, items] scores that the caller may overwrite. User 0 is an unknown user.

        `histories` replace the training histories, or raise OptionError if the scorer cannot use them.
        New items that cannot rank within a user's `depth`, from `compute_depth`, are unscored and rank last.
        Without `is_capped`, new items may fill more than `cold_item_rate` of the top ranks.
        """
        known_scores = self._score_trained_items(users, histories)
        if not len(self.new_items):
            return known_scores
        # New items start from the padding item's column, below all others.
        lowest = known_scores.amin(1)
        known_scores[:, 0] = lowest - lowest.abs() - 1
        scores = known_scores.gather(1, self._columns.to(known_scores.device).expand(len(known_scores), -1))
        histories = self.get_histories(users) if histories is None else histories
        needs_new_items, rate = histories.lengths > 0, self.cold_item_rate
        if depth is not None:
            needs_new_items &= depth > self._count_leading_trained_items(histories)
        if len(rows := np.flatnonzero(needs_new_items)) and len(self._linked_items):
            histories, known_scores = histories[rows], known_scores[rows]
            local_users = self.train.local_user_indices[users[rows]]
            new_scores = self._new_item_scorer.score(histories, local_users, known_scores)
            if is_capped:
                known_scores[:, 0] = known_scores[histories.row_indices, histories.item_indices] = -torch.inf
                new_scores = cold_start.cap_cold_item_scores(new_scores, known_scores, rate)
            scores[rows[:, None], self._linked_items] = new_scores
        return scores

    @torch.no_grad()
    def rank_shortlists(self, users: np.ndarray, depth: int) -> np.ndarray | None:
        """Return the best [users, `depth`] items outside the histories, or None if that requires `score`."""
        if not isinstance(self.scorer, protocols.HasShortlists):
            return None
        histories = self.get_histories(users)
        if not histories.lengths.all() or depth > self._count_leading_trained_items(histories).min():
            return None
        if not (shortlists := self.scorer.score_shortlists(self.train.local_user_indices[users], depth)):
            return None
        _validate_scores(shortlists.scores)
        items = torch.from_numpy(self.train.full_item_indices[shortlists.items.numpy()])
        items, order = items.sort()  # equal scores rank by item index
        scores = shortlists.scores.gather(1, order).masked_fill_(items == 0, -torch.inf)
        return items.gather(1, select_top_k(scores, depth)[1]).numpy()

    def _count_leading_trained_items(self, histories: Histories) -> np.ndarray:
        """Return, per row, how many trained items outside the history rank above all new items."""
        rate = self.cold_item_rate if len(self.new_items) else 0
        unseen_counts = len(self.train.full_item_indices) - 1 - histories.lengths
        return unseen_counts.clip(max=cold_start.count_ranks_before_cold_items(rate))

    def _score_trained_items(self, users: np.ndarray, histories: Histories | None) -> Tensor:
        local_users = self.train.local_user_indices[users]
        lengths = self.train.corpus.histories.lengths[local_users] if histories is None else histories.lengths
        is_warm = lengths > 0
        if not is_warm.any():
            return self._popularity.repeat(len(users), 1)
        if histories is None:
            scores = self.scorer.score(local_users[is_warm])
        else:
            require_ability(self.scorer, "histories")
            assert isinstance(self.scorer, ScoresHistories)
            scores = self.scorer.score_histories(histories[np.flatnonzero(is_warm)], local_users[is_warm])
        scores[:, 0] = scores[:, -1]  # the padding item's score is arbitrary
        _validate_scores(scores)
        if is_warm.all():
            return scores
        all_scores = self._popularity.to(scores).repeat(len(users), 1)
        all_scores[np.flatnonzero(is_warm).tolist()] = scores
        return all_scores

    @torch.no_grad()
    def explain(self, user: int, item: int, history: Histories | None = None) -> tuple[float, Attribution]:
        """Return the score of `item` for `user` and its terms, or raise OptionError. `history` is one row."""
        require_ability(self.scorer, "explanations")
        assert isinstance(self.scorer, protocols.Explains)
        users, local_user = np.array([user]), int(self.train.local_user_indices[user])
        score = float(self.score(users, history)[0, item])
        user_history = self.get_histories(users) if history is None else history
        is_new, length = item in self.new_items, len(user_history.item_indices)
        if length and not is_new:
            return score, self.scorer.explain(local_user, user_history, self.mixing_weights[[item]])
        if length and item in self._linked_items:
            index = int(self._linked_items.searchsorted(item))
            known_scores = self._score_trained_items(users, history)
            terms = self._new_item_scorer.explain(local_user, user_history, index, known_scores)
        else:
            paths = sp.csr_array((length, len(self.train.full_entity_indices)))
            terms = Attribution(0.0, np.zeros(length), paths)
        name = "new_item" if is_new else "trend" if self.train.corpus.valid_duration else "popularity"
        remainder = score - terms.own - float(terms.by_item.sum()) - sum(terms.named.values())
        return score, terms._replace(named={**terms.named, name: remainder})
