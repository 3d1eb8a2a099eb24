"""Evaluation from the candidates alone gives the lists of the dense scores."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from recbole_hcmkr.data.corpus import TEST, TRAIN
from recbole_hcmkr.ensemble.models import ItemBlend
from recbole_hcmkr.scoring.evaluation import Holdout, evaluate_rankings
from recbole_hcmkr.scoring.predictor import Predictor
from recbole_hcmkr.scoring.protocols import FitContext
from recbole_hcmkr.scoring.validation import build_training_set
from tests.helpers import build_fitted_scorer, build_unfitted_scorer

OPTIONS = {"model": "ItemBlend", "topk": [5], "valid_metric": "Recall@5", "eval_batch_size": 500}


@pytest.mark.parametrize("seed", range(3))
def test_shortlists_give_the_dense_lists_with_cold_users_and_items(seed, tiny_corpus):
    rng = np.random.default_rng(seed)
    cold_users, cold_items = rng.integers(1, 50, (2, 2))
    is_cold = np.isin(tiny_corpus.user_indices, cold_users) | np.isin(tiny_corpus.item_indices, cold_items)
    corpus = replace(tiny_corpus, splits=np.where(is_cold, TEST, tiny_corpus.splits).astype(np.int8))
    # A user with several validation items needs more than these candidates, and so dense scores.
    options, _, ensemble = build_fitted_scorer(corpus, candidates=6 + 2 * seed, seed=seed, **OPTIONS)
    predictor = Predictor(ensemble, build_training_set(corpus, options, TRAIN))
    predictor.score = Mock(wraps=predictor.score)

    def rank_test_items():
        return evaluate_rankings(predictor, options, Holdout.from_corpus(corpus, TEST), ["exclude"])[
            "exclude"
        ].items

    actual = rank_test_items()
    dense_block_count = predictor.score.call_count
    predictor.rank_shortlists = Mock(return_value=None)
    np.testing.assert_array_equal(actual, rank_test_items())
    assert 0 < dense_block_count < predictor.rank_shortlists.call_count


def test_a_subclass_with_its_own_scores_is_ranked_by_them(tiny_corpus):
    class ReversedBlend(ItemBlend):
        def score_histories(self, histories, users):
            return -super().score_histories(histories, users)

    options, valid, ensemble = build_unfitted_scorer(tiny_corpus, **OPTIONS)
    scorers = ensemble, ReversedBlend(options, valid.train.corpus)
    recalls = [scorer.fit(valid, FitContext()).valid["recall@5"] for scorer in scorers]
    assert recalls[1] < recalls[0] / 2
