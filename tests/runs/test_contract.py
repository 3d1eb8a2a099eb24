"""The contract of every registered model. Checks that do not depend on the model are in other modules."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr import load
from recbole_hcmkr.data.corpus import TEST
from recbole_hcmkr.experiments.spec import read_sweep
from recbole_hcmkr.options.registry import get_model_names, get_model_spec
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import complete_run
from recbole_hcmkr.scoring.protocols import Explains, Scorer, ScoresHistories
from recbole_hcmkr.training.state import seed_everything
from tests.helpers import get_pairs, make_options

MODELS = sorted(set(get_model_names().values()) - (set() if find_spec("faiss") else {"NCL"}))
STOCHASTIC_MODELS = {"Random", "KTUP", "DiffRec", "LDiffRec"}
"""These sample noise when they score, by design."""
OPTIONS = {"NCL": {"num_clusters": 4}, "ConvNCF": {"cnn_channels": [1, 2, 2, 2, 2]}}


def test_all_presets_and_search_spaces_are_valid():
    for model in set(get_model_names().values()):
        for preset in ("fast", "paper"):
            assert resolve_options({"model": model, "dataset": "d", "preset": preset}).model == model
        if get_model_spec(model).search:
            assert read_sweep("tune", {}, {"model": model, "dataset": "d"}).space, model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_reloads_and_scores_consistently(model, tiny, tiny_corpus):
    options = make_options(tiny, model=model, output="run", epochs=2, **OPTIONS.get(model, {}))
    assert complete_run(RunDirectory.create(options))["split"] == tiny_corpus.compute_split_fingerprint()
    recommender = load("run")
    predictor, users = recommender.snapshot.predictor, np.array([5, 9, 2])
    assert isinstance(predictor.scorer, Scorer)
    scores = predictor.scorer.score(users)
    assert scores.shape == (3, len(predictor.train.corpus.item_ids)) and scores[:, 1:].isfinite().all()

    if model not in STOCHASTIC_MODELS:
        expected = scores.clone()
        scores.zero_()  # the caller may overwrite the result
        actual = torch.cat([predictor.scorer.score(user) for user in users[:, None]])
        assert_close(actual[:, 1:], expected[:, 1:], rtol=1e-3, atol=1e-4)

    assert compute_recall(recommender, tiny_corpus) == pytest.approx(
        recommender.result["test"]["recall@20"], abs=1e-6
    )
    if isinstance(predictor.scorer, ScoresHistories | Explains):
        folded_in = predictor.score(users, predictor.get_histories(users))
        assert_close(folded_in, predictor.score(users), rtol=1e-3, atol=1e-5)
        assert_explanations_match_scores(recommender)


def compute_recall(recommender, corpus):
    relevant = get_pairs(corpus, TEST)
    counts = dict(zip(*np.unique([user for user, _ in relevant], return_counts=True), strict=True))
    seed_everything(recommender.result["seed"], 4)
    lists = recommender.recommend([user for user in recommender.users if user in counts], keep_test=True)
    lists["hit"] = [pair in relevant for pair in zip(lists["user_id"], lists["item_id"], strict=True)]
    return np.mean([hits / counts[user] for user, hits in lists.groupby("user_id")["hit"].sum().items()])


def assert_explanations_match_scores(recommender):
    for query in ({"user": "3"}, {"history": ["1", "7", "20"]}):
        ranking = recommender.recommend(query.get("user"), 10**6, history=query.get("history"))
        for _, _, item, score in ranking.iloc[[0, 1, 30, -1]].itertuples(index=False):
            explanation = recommender.explain(item=item, **query)
            assert explanation.score == pytest.approx(score, rel=1e-4, abs=1e-6)
            assert explanation.contributions["contribution"].sum() == pytest.approx(score, rel=1e-4, abs=1e-5)
