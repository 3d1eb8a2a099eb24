"""The stages of a run, and the result that they write."""

import json
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from recbole_hcmkr import load, thresholds
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.errors import TrainingError
from recbole_hcmkr.model import HCMKR
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import complete_run
from recbole_hcmkr.runs.trained import TrainedRun
from tests.helpers import make_options, train_run, write_files
from tests.runs.helpers import read_outcome


def count_fitted_pairs(path):
    return TrainedRun(path).predictor.train.corpus.histories.matrix.nnz


def test_the_directory_holds_the_documented_result_and_no_pickle(tiny):
    result = train_run(tiny, "run", epochs=200, stopping_step=2, min_gain=0, learning_rate=0.05)
    assert result == json.loads(Path("run/result.json").read_text())
    assert set(result["test"]) == set(result["valid"]) == {"recall@10", "recall@20", "ndcg@10", "ndcg@20"}
    assert set(result["seconds"]) == {"prepare", "train", "evaluate"}
    assert (result["format"], result["stopped"]) == (1, "patience")
    assert result["epochs"] == result["best_epoch"] + 3
    curve = [record["valid"]["recall@20"] for record in result["history"]]
    assert result["valid"]["recall@20"] == max(curve)
    assert "auto" not in result["config"].values()
    assert {path.suffix for path in Path("run").glob("[!.]*.*")} == {".json", ".yaml", ".safetensors"}
    events = EventAccumulator("run/tensorboard/train").Reload().Scalars("valid/recall@20")
    assert [event.value for event in events] == pytest.approx(curve)


@pytest.mark.parametrize(("size", "init", "selection"), [(200_000, "random", "below"), (1, "als", "above")])
def test_a_run_logs_its_auto_options_and_thresholds(size, init, selection, train_tiny, monkeypatch):
    monkeypatch.setattr(thresholds.LARGE_DATASET, "value", size)
    log = train_tiny().err
    assert log.count(getattr(thresholds.LARGE_DATASET, selection)) == 1
    (line,) = (line for line in log.splitlines() if "Resolved auto" in line)
    assert f"init={init}" in line and "train_batch_size=1024" in line and "threads" not in line


@pytest.mark.parametrize(
    ("model", "key"), [("RippleNet", "stopping_step"), ("BPR", "learning_rate"), ("HCMKR", "weight_decay")]
)
def test_auto_is_rejected_where_a_model_has_no_rule_for_it(model, key, train_tiny):
    train_tiny(f"--model={model}", f"--{key}=auto", fails=f"{key}=auto: {model} has")
    assert not Path("run").exists()


@pytest.mark.parametrize("threads", [1, 2])
def test_the_seed_determines_the_result(threads, tiny):
    for output, seed in (("a", 1), ("b", 1), ("c", 2)):
        train_run(tiny, output, seed=seed, epochs=2, threads=threads, model="HCMKR-D")
    assert read_outcome("a") == read_outcome("b") != read_outcome("c")


def test_the_saved_config_reproduces_the_run(finished_runs, hcmkr):
    hcmkr("train", "--config_files=other/config.yaml", "--output=new")
    assert read_outcome("new") == read_outcome("other")


def test_a_moved_run_loads_without_its_data_set(tiny):
    train_run(Path(shutil.copytree(tiny, "tiny")), "run", epochs=1)
    expected = load("run").recommend()
    shutil.rmtree("tiny")
    assert load(Path("run").rename("moved")).recommend().equals(expected)


def test_a_user_without_a_history_is_scored_by_popularity(finished_runs):
    predictor = TrainedRun("run").predictor
    degrees = predictor.train.corpus.histories.matrix.sum(0)
    assert (
        predictor.score(np.array([0, 1]))[0, predictor.train.full_item_indices].tolist() == degrees.tolist()
    )


@pytest.mark.parametrize("model", ["HCMKR", "HCMKRPlus", "EASE"])
def test_the_test_split_does_not_affect_training(model, tiny, tiny_corpus):
    mask = (tiny_corpus.splits != TEST) | (np.arange(len(tiny_corpus.splits)) % 2 == 0)
    for output, corpus in (("a", tiny_corpus), ("b", tiny_corpus.select_events(mask))):
        options = make_options(tiny, model=model, output=output, epochs=2, refit=True)
        complete_run(RunDirectory.create(options), corpus)
    assert read_outcome("a")[1:] == read_outcome("b")[1:]


def test_a_refit_also_trains_on_validation_for_the_chosen_epochs(tiny, tiny_corpus):
    single, refitted = (
        train_run(tiny, str(refit), refit=refit, epochs=3, train_batch_size=350, extra_tests=True)
        for refit in (False, True)
    )
    assert (refitted["valid"], refitted["test_before_refit"]) == (single["valid"], single["test"])
    train_steps, refit_steps = (
        -(-tiny_corpus.build_positive_matrix(*splits).nnz // 350) for splits in ([TRAIN], [TRAIN, VALID])
    )
    assert refit_steps > train_steps
    assert refitted["steps"] == single["steps"] + single["best_epoch"] * refit_steps


def test_without_extra_tests_only_the_final_model_is_tested_with_the_same_result(tiny):
    default, extra = (
        train_run(tiny, str(extra_tests), model="HCMKRPlus", epochs=1, refit=True, extra_tests=extra_tests)
        for extra_tests in (False, True)
    )
    assert extra.keys() - default.keys() >= {"test_before_refit", "test_without_blend"}
    assert default["test"] == extra["test"]


@pytest.mark.parametrize("model", ["HCMKR", "HCMKRPlus", "Pop"])
def test_refit_all_keeps_the_test_metrics_and_then_fits_on_all_splits(model, tiny, tiny_corpus, hcmkr):
    tested, served = (
        train_run(tiny, str(refit), model=model, refit=refit, epochs=2) for refit in (True, "all")
    )
    assert served["test"] == tested["test"] and served["fitted_on"] == ["train", "valid", "test"]
    assert count_fitted_pairs("all") == len(tiny_corpus.user_indices)
    assert not load("all").recommend()["score"].equals(load("True").recommend()["score"])
    hcmkr("recommend", "all", "--all", "--keep-test", fails="fitted on the test split")


@pytest.mark.parametrize(
    ("model", "split"),
    [
        *((model, "{RS: [1, 0, 0]}") for model in ("HCMKR", "HCMKRPlus", "EASE")),
        ("HCMKRPlus", "{RS: [0.9, 0.1, 0]}"),
        ("EASE", "{RS: [0.9, 0.1, 0]}"),
        ("HCMKR", "{LS: valid_only}"),
    ],
)
def test_a_run_without_a_test_split_fits_on_every_row(model, split, train_tiny, tiny_corpus, hcmkr):
    assert "no test metrics" in train_tiny(f"--model={model}", f"--eval_args.split={split}", "--refit").out
    recommender = load("run")
    assert count_fitted_pairs("run") == len(tiny_corpus.user_indices)
    assert recommender.result["test"] == {} and len(recommender.recommend("1", k=5)) == 5
    hcmkr("report", "run", "--output=report", fails="no test split")


def test_with_a_small_catalogue_ndcg_selects_the_epoch(hcmkr):
    rng = np.random.default_rng(0)
    rows = [
        f"{user}\t{3 * item + user % 3}\n" for user in range(90) for item in rng.choice(6, 5, replace=False)
    ]
    write_files(Path("dataset/menu"), {"menu.inter": "user_id\titem_id\n" + "".join(rows)})
    output = hcmkr("train", "--dataset=menu", "--threads=1", "--epochs=12", "--output=run").out
    result = RunDirectory("run").read_result()
    assert {record["valid"]["recall@20"] for record in result["history"]} == {1}
    assert result["valid"]["ndcg@20"] == max(record["valid"]["ndcg@20"] for record in result["history"])
    assert result["best_epoch"] > 1 and "selection used ndcg@20" in output
    assert "Warning: The test has only 90 users" in output


def test_a_nan_loss_stops_the_run_and_keeps_the_best_weights(tiny, monkeypatch):
    options = {"train_batch_size": 10_000, "learning_rate": 0.01}
    train_run(tiny, "finite", epochs=3, **options)
    calls, calculate_loss = count(), HCMKR.calculate_loss
    monkeypatch.setattr(
        HCMKR, "calculate_loss", lambda *args: calculate_loss(*args) * (1 if next(calls) < 3 else np.nan)
    )
    with pytest.raises(TrainingError, match=r"(?s)nan in epoch 4.*best weights"):
        train_run(tiny, "nan", **options)
    assert_close(load_file("nan/weights.safetensors"), load_file("finite/weights.safetensors"))
    assert not Path("nan/result.json").exists()


def test_gains_below_min_gain_do_not_delay_early_stopping(tiny):
    result = train_run(tiny, "run", min_gain=10, stopping_step=3)
    assert (result["epochs"], result["best_epoch"]) == (5, 5)


def test_a_time_budget_ends_training_and_the_model_is_still_tested(tiny):
    result = train_run(tiny, "run", time_budget=1e-6)
    assert (result["stopped"], result["steps"]) == ("time_budget", 1)
    assert result["test"]["recall@20"] > 0
