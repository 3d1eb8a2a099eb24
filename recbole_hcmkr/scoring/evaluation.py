"""Ranking of all items for the held-out users, in blocks."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.data.training_set import TrainingSet
from recbole_hcmkr.errors import TrainingError
from recbole_hcmkr.ops.dense import select_top_k
from recbole_hcmkr.ops.sparse import get_coordinates
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.scoring.metrics import collect_score_inputs, compute_ranking_metrics, list_score_inputs
from recbole_hcmkr.scoring.predictor import Predictor
from recbole_hcmkr.utils.resources import require_memory

Repeats = Literal["exclude", "include", "only"]
"""Whether a list may contain items from the user's history."""


class PriorInteractions(NamedTuple):
    """Two [users, items] matrices of the interactions before the evaluated split."""

    seen: sp.csr_array
    """Every item with an event."""
    positives: sp.csr_array

    @classmethod
    def from_corpus(cls, corpus: Corpus, splits: Sequence[int]) -> Self:
        return cls(corpus.build_seen_matrix(*splits), corpus.build_positive_matrix(*splits))

    def select_users(self, users: np.ndarray) -> Self:
        return type(self)(self.seen[users], self.positives[users])

    def compute_depth(self, k: int, histories: Histories) -> np.ndarray:
        """Return, per user, how many items outside `histories` a list of length `k` may examine."""
        return k + np.maximum(np.diff(self.seen.indptr) - histories.lengths, 0)

    def mask_scores(self, scores: Tensor, repeats: Repeats) -> Tensor:
        """Set the `scores` of items that `repeats` excludes, and of negative feedback, to -inf in place."""
        positives = None if repeats == "exclude" else get_coordinates(self.positives, scores.device)
        positive_scores = scores[positives] if positives else None
        if repeats == "only":
            scores.fill_(-torch.inf)
        scores[:, 0] = scores[get_coordinates(self.seen, scores.device)] = -torch.inf
        if positive_scores is not None:
            scores[positives] = positive_scores
        return scores

    def filter_pairs(self, pairs: sp.csr_array, repeats: Repeats) -> sp.csr_array:
        """Return the [users, items] `pairs` that `mask_scores` does not mask."""
        new, repeated = pairs - pairs * self.seen, pairs * self.positives
        return sp.csr_array({"exclude": new, "include": new + repeated, "only": repeated}[repeats])


class Holdout(NamedTuple):
    """The prior interactions, and the [users, items] positives of the evaluated split."""

    prior: PriorInteractions
    relevant: sp.csr_array

    @classmethod
    def from_corpus(cls, corpus: Corpus, split: int, options: Mapping[str, object] | None = None) -> Self:
        """Return the holdout of `split`. With protocol=recbole, a pair that is also prior counts as new."""
        prior = PriorInteractions.from_corpus(corpus, range(split))
        relevant = corpus.build_positive_matrix(split)
        if options and options["protocol"] == "recbole" and options["repeats"] == "exclude":
            prior = PriorInteractions(*(sp.csr_array(pairs - pairs * relevant) for pairs in prior))
        return cls(prior, relevant)

    def filter_relevant(self, repeats: Repeats) -> sp.csr_array:
        """Return the relevant pairs that a list may contain under `repeats`."""
        return self.prior.filter_pairs(self.relevant, repeats)


class Ranking(NamedTuple):
    metrics: dict[str, float]
    users: np.ndarray
    """The users with a relevant item."""
    items: np.ndarray
    """[users, max(topk)]. Item 0 pads a list with fewer candidates."""
    hits: np.ndarray
    """[users, max(topk)]: whether each item is relevant."""
    n_relevant: np.ndarray
    """[users]"""

    @classmethod
    def from_lists(
        cls,
        options: RunOptions,
        users: np.ndarray,
        items: np.ndarray,
        relevant: sp.csr_array,
        train: TrainingSet,
        score_inputs: Sequence[Mapping[str, Tensor]] = (),
    ) -> Self:
        """Return the lists `items` of those `users` who have a `relevant` item, with their metrics.

        The other arguments are those of `compute_ranking_metrics`.
        """
        counts = np.diff(relevant.indptr)[users]
        users, items, counts = users[counts > 0], items[counts > 0], counts[counts > 0]
        hits = match_pairs(relevant, users, items)
        metrics = compute_ranking_metrics(options, items, hits, counts, train, score_inputs)
        return cls(metrics, users, items, hits, counts)


def match_pairs(pairs: sp.csr_array, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return whether each of `items`, which has one row for each of `users`, is an entry of `pairs`."""
    return np.asarray(pairs[np.repeat(users, items.shape[1]), items.ravel()].reshape(items.shape) > 0)


def get_block_size(options: RunOptions, n_items: int) -> int:
    """Return how many rows of `n_items` scores fit into `eval_batch_size`."""
    return max(1, options.eval_batch_size // n_items)


def split_into_blocks(size: int, options: RunOptions, n_items: int) -> list[np.ndarray]:
    """Return the indices below `size`, in blocks of `get_block_size` rows."""
    rows = get_block_size(options, n_items)
    return [np.arange(start, min(start + rows, size)) for start in range(0, size, rows)]


def evaluate_rankings(
    predictor: Predictor,
    options: RunOptions,
    holdout: Holdout,
    modes: Sequence[Repeats],
    negatives: sp.csr_array | None = None,
) -> dict[Repeats, Ranking]:
    """Return the lists and RecBole's metrics for each repeat mode that has a relevant item in `holdout`.

    With [users, items] `negatives`, the relevant items are ranked against those only.
    Raises TrainingError if the scores are constant or not finite.
    """
    n_items, k = predictor.n_items, max(options.topk)
    relevant = {mode: pairs for mode in modes if (pairs := holdout.filter_relevant(mode)).nnz}
    users = np.flatnonzero(sum(np.diff(pairs.indptr) for pairs in relevant.values()))
    lists = {mode: np.zeros((len(users), k), np.int64) for mode in relevant}
    score_keys = list_score_inputs(options)
    if "rec.score" in score_keys:
        require_memory(8 * len(relevant) * len(users) * n_items, "A metric that needs rec.score")
    needs_only_top_items = not score_keys and negatives is None
    # With protocol=recbole, a list may contain an item of the history.
    can_use_shortlists = needs_only_top_items and [*relevant] == ["exclude"] and options.protocol != "recbole"

    def rank_block(rows: np.ndarray) -> tuple[bool, dict[Repeats, dict[str, Tensor]]]:
        """Fill `rows` of `lists`. Return whether the scores vary, and the inputs of metrics such as GAUC."""
        block = users[rows]
        prior = holdout.prior.select_users(block)
        depth = prior.compute_depth(k, predictor.get_histories(block))
        if can_use_shortlists and (items := predictor.rank_shortlists(block, int(depth.max()))) is not None:
            is_seen = match_pairs(prior.seen, np.arange(len(block)), items)
            lists["exclude"][rows] = np.take_along_axis(items, is_seen.argsort(kind="stable")[:, :k], 1)
            return True, {}
        scores = predictor.score(block, depth=depth if needs_only_top_items else None)
        has_variance = any((row != row[0]).any() for row in scores)
        if negatives is not None:
            candidates = get_coordinates(negatives[block] + holdout.relevant[block], scores.device)
            scores = torch.full_like(scores, -torch.inf).index_put_(candidates, scores[candidates])
        block_inputs = {}
        for mode in relevant:
            masked = prior.mask_scores(scores.clone() if len(relevant) > 1 else scores, mode)
            top_scores, top_items = select_top_k(masked, min(k, n_items))
            if options.protocol != "recbole":  # RecBole fills a short list with masked items
                top_items.masked_fill_(top_scores.isneginf(), 0)
            lists[mode][rows, :n_items] = top_items.cpu().numpy()
            if score_keys:
                pairs = relevant[mode][block]
                if len(evaluated := np.flatnonzero(np.diff(pairs.indptr))):
                    block_inputs[mode] = collect_score_inputs(score_keys, masked[evaluated], pairs[evaluated])
        return has_variance, block_inputs

    block_results = list(predictor.map_blocks(rank_block, split_into_blocks(len(users), options, n_items)))
    if block_results and not any(has_variance for has_variance, _ in block_results):
        raise TrainingError("The model gives every item the same score, so it ranks nothing.")

    rankings = {}
    for mode, pairs in relevant.items():
        inputs = [block_inputs[mode] for _, block_inputs in block_results if mode in block_inputs]
        rankings[mode] = Ranking.from_lists(options, users, lists[mode], pairs, predictor.train, inputs)
    return rankings
