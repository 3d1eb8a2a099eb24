"""ItemBlend and HCMKRPlus as whole scorers."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

from recbole_hcmkr import load, thresholds
from recbole_hcmkr.ensemble import learning, models, two_stage
from recbole_hcmkr.ensemble.budget import QUICK, THOROUGH, Schedule
from recbole_hcmkr.ensemble.features import FeatureBlock, describe_sums
from recbole_hcmkr.ensemble.scorer import Ensemble
from recbole_hcmkr.ensemble.source import CandidateSource
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import Pipeline
from recbole_hcmkr.scoring.protocols import FitContext
from tests.helpers import build_fitted_scorer, build_unfitted_scorer, make_options, train_run


@pytest.fixture(autouse=True)
def _use_short_schedule(monkeypatch):
    monkeypatch.setattr(models, "THOROUGH", THOROUGH._replace(linear=Schedule(1, 20, 32)))


@pytest.mark.parametrize("seed", range(3))
def test_validation_recall_is_at_least_that_of_the_embedding(seed, tiny_corpus):
    _, valid, ensemble = build_unfitted_scorer(tiny_corpus, model="HCMKRPlus", epochs=4, seed=seed)
    report = ensemble.fit(valid, FitContext())
    assert report.valid["recall@20"] >= valid.measure(ensemble.embedding).metrics["recall@20"]
    assert sum(report.details["blend"].values()) == pytest.approx(1, abs=1e-2)


def test_on_epoch_gets_only_the_ensembles_metrics_and_the_variant_is_the_plain_embedding(tiny):
    options = make_options(tiny, model="HCMKRPlus", epochs=3, extra_tests=True)
    pipeline, records = Pipeline(RunDirectory.create(options)), []
    pipeline.on_epoch = records.append
    report = pipeline.fit_train_stage()
    assert [record["valid"] for record in records] == [report.valid] and len(report.history) == 3
    embedding_result = train_run(tiny, "embedding", model="HCMKRPlus", blend=False, epochs=3)
    assert pipeline.run_stages()["test_without_blend"] == embedding_result["test"]
    assert "blend" not in embedding_result


def test_ensembles_work_without_a_graph(tiny):
    popularity_recall = train_run(tiny, "Pop", model="Pop", refit=True)["test"]["recall@20"]
    for model, options in (("HCMKRPlus", {"epochs": 3}), ("ItemBlend", {})):
        result = train_run(tiny, model, model=model, knowledge="none", refit=True, **options)
        assert result["blend"]["entities"] == 0 and "relations" not in result["blend"]
        assert ("embedding" in result["blend"]) == (model == "HCMKRPlus")
        assert result["test"]["recall@20"] > popularity_recall


def test_item_blend_defaults_to_the_quick_budget_on_large_data(tiny_corpus, monkeypatch):
    def get_budget(**options):
        return build_unfitted_scorer(tiny_corpus, model="ItemBlend", **options)[2].budget

    assert get_budget() is models.THOROUGH
    monkeypatch.setattr(thresholds.QUICK_BLEND, "value", 1)
    assert get_budget() is QUICK and get_budget(thorough=True) is models.THOROUGH


@pytest.mark.parametrize(("item_count", "expected"), [(1000, 200), (10_000, 100)])
def test_quick_budget_has_more_candidates_where_ease_applies(item_count, expected):
    interactions = sp.eye_array(item_count, format="csr")
    assert models.ItemBlend.auto_settings({"thorough": False}, interactions)["candidates"] == expected


@pytest.mark.parametrize("model", ["ItemBlend", "EASE"])
def test_metrics_and_lists_do_not_depend_on_the_thread_count(model, tiny, monkeypatch):
    monkeypatch.setattr(learning, "_BLOCK_SIZE", 16)
    options = {"model": model, "eval_batch_size": 1000, "metrics": ["Recall", "NDCG", "GAUC"]}
    results, lists = [], []
    for threads in (1, 3):
        results.append(train_run(tiny, f"run{threads}", threads=threads, **options))
        lists.append(load(f"run{threads}").recommend().drop(columns="score"))
    assert results[0]["test"] == pytest.approx(results[1]["test"], abs=1e-4)
    pd.testing.assert_frame_equal(*lists)


def test_users_are_scored_in_bounded_chunks(tiny_corpus, monkeypatch):
    ensemble, users = build_fitted_scorer(tiny_corpus, model="ItemBlend")[2], np.arange(1, 101)
    expected, retrieve = ensemble.score(users), Mock(wraps=ensemble.retriever.retrieve)
    monkeypatch.setattr(two_stage, "MAX_CHUNK_ROWS", 30)
    monkeypatch.setattr(ensemble.retriever, "retrieve", retrieve)
    torch.testing.assert_close(ensemble.score(users), expected, atol=1e-4, rtol=0)
    assert [len(call.args[1]) for call in retrieve.call_args_list] == [25] * 4


class ToySource(CandidateSource):
    """Evidence from each item for the next item index, with one learned tensor."""

    def fit(self, valid, context):
        self.matrix = torch.eye(len(self.context.train.item_ids)).roll(1, 1)

    def add_retrieval_scores(self, query, scores):
        query.cache[self] = torch.from_numpy(query.histories.matrix.toarray()) @ self.matrix
        scores += 100 * query.cache[self]

    def compute_features(self, query, candidates):
        values = query.cache[self].gather(1, candidates.targets)[:, :, None]
        return [FeatureBlock(describe_sums(["toy"], ["all"]), values)]

    def explain_retrieval(self, explanation):
        return {"toy": 100 * float(explanation.query.cache[self][0, explanation.target])}

    def attribute(self, explanation):
        explanation.attribute_to_history("toy", self.matrix[explanation.items, explanation.target].numpy())

    def derive_for_cold_items(self, cold):
        derived = ToySource(self.context)
        derived.matrix = self.matrix @ torch.from_numpy(cold.mix.toarray()).T
        return derived

    def state_dict(self):
        return {"toy.matrix": self.matrix}

    def load_state_dict(self, state):
        self.matrix = state["toy.matrix"]


@pytest.mark.parametrize("base", [{}, models.ItemBlend.source_factories], ids=["alone", "with ItemBlend's"])
def test_a_new_source_needs_only_its_class_and_a_list_entry(base, tiny_corpus):
    class ToyEnsemble(Ensemble):
        source_factories = base | {"toy": ToySource}

    options, valid, _ = build_unfitted_scorer(tiny_corpus, model="ItemBlend")
    train, users = valid.train.corpus, np.arange(1, 9)
    fitted, refitted, loaded = (ToyEnsemble(options, train, models.THOROUGH) for _ in range(3))
    details = fitted.fit(valid, FitContext()).details
    assert "toy" in details["blend"] and "toy" in details["ranker"]["tried"]
    refitted.refit(fitted, FitContext(), briefly=True)
    loaded.load_state_dict(refitted.state_dict())
    assert torch.equal(loaded.score(users), fitted.score(users))

    user = int(users[0])
    history = train.histories[users[:1]]
    items = np.sort(history.item_indices)
    position = next(index for index, item in enumerate(items) if item + 1 not in items)
    target = items[position] + 1
    assert loaded.retriever.retrieve(history, users[:1]).scores[0, target] >= 99
    terms = loaded.explain(user, history, sp.eye_array(len(train.item_ids), format="csr")[[target]])
    total = terms.own + terms.by_item.sum() + sum(terms.named.values())
    assert total == pytest.approx(float(loaded.score(users[:1])[0, target]), abs=1e-4)
    assert terms.by_item[position] != 0 and (base or np.count_nonzero(terms.by_item) == 1)

    cold_scorer = loaded.new_item_scorer(train.build_item_links()[[1, 2]])
    scores = cold_scorer.score(train.histories[users], users, loaded.score(users))
    assert scores.shape == (len(users), 2) and scores.isfinite().all()


def test_only_the_model_lists_import_a_source():
    package = Path(models.__file__).parent
    importers = [path.name for path in package.rglob("*.py") if "ensemble.sources" in path.read_text("utf-8")]
    assert importers == ["models.py"]
