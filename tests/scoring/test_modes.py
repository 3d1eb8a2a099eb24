"""Sampled ranking, and AUC and LogLoss on labelled rows."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.data import data_preparation
from recbole.trainer import Trainer as RecBoleTrainer
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.reports.summary import format_run_summary
from recbole_hcmkr.scoring.modes import SplitEvaluator
from recbole_hcmkr.scoring.predictor import Predictor
from recbole_hcmkr.training.dataset import CorpusDataset
from tests.helpers import build_fitted_scorer, load_split_corpus, make_options, train_run
from tests.plugin.rated_dataset import write_rated_dataset

LABELLED = {"eval_args.mode": "labeled", "threshold": {"rating": 4}}


@pytest.fixture(scope="module")
def rated_dataset(tmp_path_factory):
    return write_rated_dataset(tmp_path_factory.mktemp("data") / "rated")


@pytest.mark.parametrize("mode", ["uni10", "pop10"])
def test_sampled_metrics_match_recbole_within_sampling_error(mode, tiny_corpus):
    overrides = {"eval_args.mode": mode, "metrics": ["Recall", "NDCG"], "topk": [5], "learning_rate": 0.05}
    options, valid, scorer = build_fitted_scorer(tiny_corpus, model="BPR", epochs=8, eval_step=8, **overrides)
    predictor = Predictor(scorer, valid.train)

    def compute_metrics(**changes):
        return (
            SplitEvaluator(options | changes, tiny_corpus, TEST)
            .compute_rankings(predictor, ["exclude"])["exclude"]
            .metrics
        )

    test = data_preparation(scorer.config, CorpusDataset(scorer.config, tiny_corpus))[2]
    trainer = RecBoleTrainer(scorer.config, scorer.model)
    expected = np.mean([trainer.evaluate(test, load_best_model=False)["recall@5"] for _ in range(4)])
    mean = np.mean([compute_metrics(seed=seed)["recall@5"] for seed in range(4)])
    assert mean == pytest.approx(expected, abs=0.025)
    assert mean > compute_metrics(eval_args={"mode": "full"})["recall@5"] + 0.05
    assert compute_metrics() == compute_metrics(eval_batch_size=200)


def test_negatives_are_unseen_and_follow_mode(tiny, tiny_corpus):
    negatives_by_mode = {
        mode: SplitEvaluator(make_options(tiny, **{"eval_args.mode": mode}), tiny_corpus, TEST).negatives
        for mode in ("uni7", "pop7")
    }
    seen = tiny_corpus.build_seen_matrix(TRAIN, VALID, TEST)
    for negatives in negatives_by_mode.values():
        assert not (negatives * seen).nnz
        assert np.array_equal(negatives.sum(1), 7 * tiny_corpus.build_positive_matrix(TEST).sum(1))
    assert negatives_by_mode["pop7"].sum(0) @ seen.sum(0) > 1.2 * negatives_by_mode["uni7"].sum(0) @ seen.sum(
        0
    )


@pytest.mark.parametrize(
    ("model", "overrides", "to_probability"),
    [
        ("KGCN", {}, expit),
        ("RippleNet", {"n_memory": 4}, expit),
        ("NeuMF", {"train_neg_sample_args": None}, np.asarray),
    ],
)
def test_auc_and_logloss_match_sklearn(model, overrides, to_probability, rated_dataset):
    corpus = load_split_corpus(rated_dataset, **LABELLED)
    options, valid, scorer = build_fitted_scorer(corpus, model=model, epochs=2, **LABELLED | overrides)
    users, items = corpus.build_seen_matrix(TEST).nonzero()
    labels = corpus.build_positive_matrix(TEST)[users, items]
    assert 0.2 < labels.mean() < 0.8 and (
        corpus.build_seen_matrix(TRAIN) - corpus.build_positive_matrix(TRAIN)
    ).nnz > len(labels)
    with torch.no_grad():
        scores = to_probability(scorer.score(users).double().numpy()[np.arange(len(users)), items])
    actual = SplitEvaluator(options, corpus, TEST).evaluate_values(Predictor(scorer, valid.train), "exclude")
    expected = {"auc": roc_auc_score(labels, scores), "logloss": log_loss(labels, scores)}
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "suffix", "warning"),
    [
        (["--eval_args.mode=uni5"], "(sampled, uni5)", "Sampled metrics (uni5)"),
        (["--eval_args.mode=uni1", "--metrics=AUC,LogLoss"], "(sampled, uni1)", "Sampled metrics (uni1)"),
        (
            ["--eval_args.mode=labeled", "--threshold={rating: 4}", "--valid_metric=LogLoss"],
            "(labelled)",
            "Labelled",
        ),
    ],
)
def test_outputs_name_evaluation_mode(arguments, suffix, warning, rated_dataset, hcmkr, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")  # or the progress bar is truncated
    common = ("train", "--dataset=rated", f"--data_path={rated_dataset.parent}", "--epochs=3", "--output=run")
    outcome = hcmkr(*common, "--threads=1", *arguments)
    result = json.loads(Path("run/result.json").read_text())
    assert f"test {suffix}" in outcome.out and suffix in outcome.err and outcome.out.count(warning) == 1
    assert result["warnings"][0].startswith(warning)
    if "--valid_metric=LogLoss" in arguments:
        hcmkr("report", "run", "--output=report")
        assert suffix in Path("report/leaderboard.md").read_text()
        assert result["valid"]["logloss"] == min(record["valid"]["logloss"] for record in result["history"])


def test_validation_and_test_modes_are_independent(rated_dataset):
    mixed = train_run(
        rated_dataset, "mixed", model="Pop", **{"eval_args.mode": {"valid": "uni2", "test": "full"}}
    )
    full = train_run(rated_dataset, "full", model="Pop")
    assert mixed["test"] == full["test"] and mixed["valid"]["recall@10"] > full["valid"]["recall@10"]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "EASE", "eval_args.split": {"RS": [0.8, 0, 0.2]}},
        {"model": "EASE", "protocol": "recbole", "load_col": None},
        {"model": "EASE", "new_items": "graph", "refit": True},
    ],
)
def test_labelled_run_separates_labels(options, rated_dataset):
    assert train_run(rated_dataset, "run", **LABELLED | options)["test"]["auc"] > 0.7


def test_labelled_mode_without_negative_labels_raises(rated_dataset):
    with pytest.raises(DataError, match="--threshold"):
        train_run(rated_dataset, "run", model="Pop", **{"eval_args.mode": "labeled"})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("overrides", "description"), [(LABELLED, "the mean score"), ({}, "the most popular items")]
)
def test_summary_describes_fallback_for_new_users(overrides, description, rated_dataset):
    result = train_run(rated_dataset, "run", model="Pop", **overrides)
    result["test_counts"]["new_users"] = 3
    assert f"3 had no history and got {description}." in format_run_summary(result)
