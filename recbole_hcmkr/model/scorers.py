"""The scorers of embedding models. Each ability is checked against the scores that the model ranks by."""

import math
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.model.warm_start import transfer_weights
from recbole_hcmkr.ops.dense import compute_inner_products
from recbole_hcmkr.scoring.abilities import ACTIONS, Ability, require_ability
from recbole_hcmkr.scoring.protocols import Attribution, FitContext, FitReport, ItemTangents, Vectors
from recbole_hcmkr.training.neural import NeuralScorer

if TYPE_CHECKING:
    from recbole_hcmkr.model.base import HCMKRBase
    from recbole_hcmkr.model.embedding import EmbeddingRecommender
    from recbole_hcmkr.model.scoring import GraphEmbeddings

CHECKED_USER_COUNT = 8
# A score sums d terms. A vector sums a whole history, whose float32 rounding error is larger.
SCORE_TOLERANCE, VECTOR_TOLERANCE = 1e-4, 1e-3
REFIT_EPOCH_FRACTION = 0.2
MIN_REFIT_EPOCHS = 4
"""Embeddings that a warm refit has scaled down need this many epochs to recover."""


def count_warm_refit_epochs(best_epoch: float) -> int:
    """Return the epochs of a warm refit. A fit whose `best_epoch` is early overfits in more than one."""
    if best_epoch <= MIN_REFIT_EPOCHS:
        return 1
    return max(MIN_REFIT_EPOCHS, math.ceil(REFIT_EPOCH_FRACTION * best_epoch))


def exceeds_tolerance(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Return whether `actual` deviates from `expected` by over `tolerance` times the largest magnitude."""
    return bool((actual - expected).abs().max() > tolerance * expected.abs().max())


class EmbeddingScorer(NeuralScorer):
    """Offers the model's vectors if their inner product is its score."""

    model: EmbeddingRecommender

    def get_refusal(self, ability: Ability) -> str | None:
        # The check is a pure function of the weights, so concurrent callers need no lock.
        refusals = self.model.get_embeddings().refusals
        if ability not in refusals:
            users = np.flatnonzero(self.dataset.corpus.histories.lengths)
            users = users[:: math.ceil(len(users) / CHECKED_USER_COUNT) or 1]
            cause = self._find_mismatch(ability, users) if len(users) else None
            refusals[ability] = cause and f"{self.config['model']} cannot {ACTIONS[ability]}: {cause}."
        return refusals[ability]

    @torch.no_grad()
    def _find_mismatch(self, ability: Ability, users: np.ndarray) -> str | None:
        user_vectors, item_vectors = self.model.vectors()
        if ability == "histories":
            scores = self.model.score_catalogue(user_vectors[users])
            cause = "its full_sort_predict differs from its score method. Override score instead"
        else:
            scores = compute_inner_products(user_vectors[users], item_vectors)
            cause = "its score is not the inner product of a user's and an item's vector"
        return cause if exceeds_tolerance(scores[:, 1:], self.score(users)[:, 1:], SCORE_TOLERANCE) else None

    def vectors(self) -> Vectors:
        require_ability(self, "vectors")
        return Vectors(*self.model.vectors())

    def get_item_tangents(self) -> ItemTangents | None:
        return self.model.get_item_tangents()


class GraphScorer(EmbeddingScorer):
    """Also folds in a history and explains a score, if the model's encoder is linear."""

    @property
    def _embeddings(self) -> GraphEmbeddings:
        return cast("GraphEmbeddings", self.model.get_embeddings())

    def _find_mismatch(self, ability: Ability, users: np.ndarray) -> str | None:
        if (cause := super()._find_mismatch(ability, users)) or ability == "vectors":
            return cause
        folded = self._embeddings.fold_in(self.dataset.corpus.histories[users].matrix, users)
        if exceeds_tolerance(folded, self.model.vectors()[0][users], VECTOR_TOLERANCE):
            return "its encoder is not that of Eq. 12, so a user's vector is not a sum over the history"
        return None

    def fold_in(self, histories: Histories, users: np.ndarray) -> Tensor:
        """Return the [rows, d] user vectors for the arguments of `score_histories`, or raise OptionError."""
        require_ability(self, "histories")
        return self._embeddings.fold_in(histories.matrix, users)

    @torch.no_grad()
    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        return self.model.score_catalogue(self.fold_in(histories, users))

    @torch.no_grad()
    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        require_ability(self, "explanations")
        return self._embeddings.explain(user, history.matrix, target, self.model.vectors()[1])


class HCMKRScorer(GraphScorer):
    """Also continues from the weights of a fit on fewer events."""

    model: HCMKRBase

    def _get_curvature(self) -> float | None:
        is_hyperbolic = self.model.options.geometry == "lorentz"
        return float(self.model.weights().curvature.detach()) if is_hyperbolic else None

    def vectors(self) -> Vectors:
        return super().vectors()._replace(curvature=self._get_curvature())

    def get_item_tangents(self) -> ItemTangents | None:
        if (items := super().get_item_tangents()) or (curvature := self._get_curvature()) is None:
            return items
        return ItemTangents(self.model.vectors()[1], curvature)

    def refit(self, previous: Self, context: FitContext, briefly: bool = False) -> FitReport:
        config, epochs = self.config, self.config["epochs"]
        if briefly:
            transfer_weights(previous, self, embedding_scale=1.0)
            config["epochs"], config["learning_rate"] = min(2, epochs), 0.5 * config["learning_rate"]
        elif config["warm_refit"]:
            config["epochs"] = count_warm_refit_epochs(epochs)
            # Embeddings that keep their norm adapt too little to further events (Ash and Adams, 2020).
            transfer_weights(previous, self, embedding_scale=0.65 if config["epochs"] > 1 else 0.8)
        else:
            return self.fit(None, context)
        return self.continue_training(None, context)
