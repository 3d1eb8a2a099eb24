"""ItemBlend and HCMKRPlus, as lists of candidate sources."""

from collections.abc import Mapping
from functools import partial
from typing import cast

import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr import thresholds
from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.ensemble.budget import QUICK, THOROUGH
from recbole_hcmkr.ensemble.scorer import Ensemble, SourceFactory
from recbole_hcmkr.ensemble.sources.audience import AudienceSource
from recbole_hcmkr.ensemble.sources.ease import EaseSource
from recbole_hcmkr.ensemble.sources.embedding import EmbeddingSource
from recbole_hcmkr.ensemble.sources.item_similarity import ItemSimilaritySource
from recbole_hcmkr.ensemble.sources.popularity import PopularitySource
from recbole_hcmkr.ensemble.sources.regression import RegressionSource
from recbole_hcmkr.ensemble.sources.relations import RelationSource
from recbole_hcmkr.ensemble.sources.repeats import RepeatSource
from recbole_hcmkr.ensemble.sources.user_knn import UserKNNSource
from recbole_hcmkr.model.scorers import GraphScorer
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.values import Options
from recbole_hcmkr.scoring.protocols import Scorer, Vectors
from recbole_hcmkr.training.neural import build_neural_scorer

_HISTORY_SOURCES: dict[str, SourceFactory] = {
    "repeats": RepeatSource,
    "regression": RegressionSource,
    "item_similarity": ItemSimilaritySource,
    "ease": EaseSource,
    "user_knn": UserKNNSource,
    "relations": RelationSource,
}


class ItemBlend(Ensemble):
    source_factories: Mapping[str, SourceFactory] = _HISTORY_SOURCES | {"popularity": PopularitySource}

    def __init__(self, options: RunOptions, train: Corpus) -> None:
        super().__init__(options, train, THOROUGH if options.get("thorough", True) else QUICK)

    @staticmethod
    def auto_settings(options: Options, train: sp.csr_array) -> Options:
        is_thorough = options["thorough"]
        if is_thorough == "auto":
            is_thorough = not thresholds.QUICK_BLEND.is_reached(train.nnz)
        # EASE gives no retrieval scores, so many of its best items are far down the candidates.
        budget = THOROUGH if is_thorough or QUICK.is_covered_by_ease(train) else QUICK
        return {"thorough": is_thorough, "candidates": budget.candidate_count}

    def similarities(self, items: sp.csr_array) -> Tensor:
        """Return the mean of the co-occurrence and the content similarity."""
        total = items @ self.context.matrices["cooccurrence"] + items @ self.context.matrices["content"]
        return torch.from_numpy(total.toarray() / 2)


class PlusEnsemble(ItemBlend):
    """HCMKRPlus: the sources of `ItemBlend`, and the embedding of `model.HCMKRPlus`."""

    source_factories = _HISTORY_SOURCES | {
        "audience": AudienceSource,
        "embedding": EmbeddingSource,
        # The embedding's logits already include the degree, so a trend must replace some of it.
        "popularity": partial(PopularitySource, degree_weight=0, degree_weight_with_trend=-0.5),
    }

    @property
    def embedding(self) -> GraphScorer:
        return cast(EmbeddingSource, self.sources["embedding"]).scorer

    def vectors(self) -> Vectors:
        return self.embedding.vectors()._replace(whole_score=False)

    def variants(self) -> dict[str, Scorer]:
        return {"without_blend": self.embedding}


def build_plus_scorer(options: RunOptions, train: Corpus) -> Scorer:
    """Return the HCMKRPlus ensemble, or only its embedding if `blend` is false."""
    return PlusEnsemble(options, train) if options["blend"] else build_neural_scorer(options, train)
