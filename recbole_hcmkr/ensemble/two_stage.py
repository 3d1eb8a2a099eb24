"""A retriever and its ranker, as one function from histories to scores and to the terms of a score."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ensemble.features import RETRIEVAL_SCORE, Kind
from recbole_hcmkr.ensemble.learning import Ranker, assign_folds
from recbole_hcmkr.ensemble.retrieval import Retrieval, Retriever
from recbole_hcmkr.ensemble.source import Explanation
from recbole_hcmkr.scoring.protocols import Attribution, Shortlists

MAX_CHUNK_ROWS = 256
"""Bounds memory: in a small catalogue, a row's features are far larger than its scores."""


@dataclass
class TwoStageModel:
    retriever: Retriever
    ranker: Ranker
    fold_rankers: Sequence[Ranker] = ()
    """If set, each user is scored by the one that did not train on the user's fold, instead of `ranker`."""

    def score(self, histories: Histories, users: np.ndarray) -> Tensor:
        """Return [rows, targets] scores. The arguments are those of `ScoresHistories.score_histories`."""
        scores = list(map(self._rerank, self._retrieve_in_chunks(histories, users)))
        return scores[0] if len(scores) == 1 else torch.cat(scores)

    def score_shortlists(self, histories: Histories, users: np.ndarray) -> Shortlists:
        """Return the candidates outside `histories`, with their scores from `score`."""
        items, scores = [], []
        for retrieval in self._retrieve_in_chunks(histories, users):
            count = retrieval.candidates.unseen_count
            items.append(retrieval.candidates.targets[:, :count])
            scores.append(self._score_candidates(retrieval)[:, :count])
        return Shortlists(torch.cat(items), torch.cat(scores))

    def _retrieve_in_chunks(self, histories: Histories, users: np.ndarray) -> Iterator[Retrieval]:
        for rows in np.array_split(np.arange(len(users)), max(1, math.ceil(len(users) / MAX_CHUNK_ROWS))):
            yield self.retriever.retrieve(histories[rows], users[rows])

    def _score_candidates(self, retrieval: Retrieval) -> Tensor:
        if not self.fold_rankers:
            return self.ranker(retrieval.values)
        folds = assign_folds(self.retriever.context.train, retrieval.query.users)
        scores = torch.empty(retrieval.candidates.targets.shape)
        for fold, ranker in enumerate(self.fold_rankers):
            scores[folds == fold] = ranker(retrieval.values[folds == fold])
        return scores

    def _rerank(self, retrieval: Retrieval) -> Tensor:
        """Overwrite the retrieval scores: candidates get the ranker's, and the rest shift below them."""
        scores, targets = self._score_candidates(retrieval), retrieval.candidates.targets
        minima = scores.masked_fill(targets == 0, torch.inf).amin(1, True).nan_to_num_(posinf=0)
        shifted = retrieval.scores.add_(minima - 1 - retrieval.scores.amax(1, True))
        return shifted.scatter_(1, targets, scores.where(targets > 0, minima - 1))

    def explain(self, user: int, history: Histories, target: int, mix: sp.csr_array) -> Attribution:
        """Return the terms of the score of `target`, which is the [1, items] `mix` of trained items."""
        retrieval, sources = self.retriever.retrieve(history, np.array([user])), self.retriever.sources
        explanation = Explanation(retrieval.query, target, mix, len(self.retriever.context.train.entity_ids))
        terms = dict(item for source in sources for item in source.explain_retrieval(explanation).items())
        remainder = float(retrieval.scores[0, target]) - sum(term or 0 for term in terms.values())
        retrieval_terms = {name: remainder if term is None else term for name, term in terms.items()}
        gain, amounts = 1.0, explanation.amounts
        if len(slots := (retrieval.candidates.targets[0] == target).nonzero()[:, 0]):
            contributions = self._compute_contributions(retrieval, int(slots[0]))
            for feature, amount in zip(retrieval.features, contributions, strict=True):
                amounts[feature.source, feature.weighting] += amount
            # The retrieval score is a feature too. Its amount is passed on to its terms.
            total = sum(map(abs, retrieval_terms.values()))
            gain = amounts.pop((RETRIEVAL_SCORE.source, None)) / (total or 1)
        for name, term in retrieval_terms.items():
            amounts[name, None] += gain * term
        for source in sources:
            source.attribute(explanation)
        score, by_item = float(self._rerank(retrieval)[0, target]), explanation.by_item
        unattributed = score - float(by_item.sum()) - sum(explanation.named.values())
        return Attribution(unattributed, by_item, sp.csr_array(explanation.paths), explanation.named)

    def _compute_contributions(self, retrieval: Retrieval, slot: int) -> list[float]:
        """Return what each feature adds over an average candidate with no evidence from the history."""
        values = retrieval.values[0, slot]
        means = retrieval.values[0, retrieval.candidates.targets[0] > 0].mean(0)
        baseline = torch.zeros_like(values)
        keys = [(feature.source, feature.statistic, feature.weighting) for feature in retrieval.features]
        for index, feature in enumerate(retrieval.features):
            if feature.kind is Kind.PRIOR:
                baseline[index] = means[index]
            elif feature.kind is Kind.GAP:  # its HISTORY feature comes first
                baseline[index] = values[index] - values[keys.index(keys[index])]
        return self.ranker.compute_contributions(values, baseline).tolist()
