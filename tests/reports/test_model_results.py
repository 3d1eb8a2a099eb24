"""Grouping runs into labelled rows, and rejecting runs that are not comparable."""

from pathlib import Path

import pytest

from recbole_hcmkr.reports.leaderboard_tables import build_metric_table
from recbole_hcmkr.reports.model_results import write_tuning_record
from tests.helpers import copy_dataset, train_run
from tests.reports.helpers import REPORTS_GROUP, load_leaderboard, read_leaderboard_csv


@REPORTS_GROUP
@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--reference=EAS", "Did you mean 'EASE'?"),
        ("--names=HCMKR=Ours", "neither a model nor a data set"),
        ("--names=Pop=A,EASE", "'EASE' is not of the form NAME=LABEL"),
        ("--names=Pop=EASE", "'EASE' is not unique"),
        ("--names=Pop=A,Pop=B", "two labels"),
    ],
)
def test_invalid_names_are_rejected(argument, message, workspace, hcmkr):
    hcmkr("report", workspace / "runs/b", "--output=report", argument, fails=message)
    assert not Path("report").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 3}, "no run on seed"),
        ({"eval_args": {"split": {"RS": [0.8, 0.1, 0.1]}}}, "cannot mix protocols"),
        ({"user_inter_num_interval": "[8,inf)"}, "same seed but different data"),
        ({"model": "Pop"}, "same model, options and seed"),
    ],
)
def test_incomparable_runs_are_rejected(options, message, tiny, hcmkr):
    train_run(tiny, "runs/a", model="Pop")
    train_run(tiny, "runs/b", **{"model": "RecentPop"} | options)
    hcmkr("report", "runs", "--output=report", fails=message)
    assert not Path("report").exists()


def test_seeds_on_different_data_are_rejected(tiny, hcmkr):
    train_run(tiny, "runs/a", model="Pop", seed=1)
    modified = copy_dataset(tiny, Path("tiny"))
    with (modified / "tiny.inter").open("a") as stream:
        stream.write("new user\t1\n")
    train_run(modified, "runs/b", model="Pop", seed=2)
    hcmkr("report", "runs", "--output=report", fails="has other users or items")


def test_runs_with_and_without_refit_form_separate_groups(tiny):
    for model, refit in (("Pop", False), ("EASE", False), ("Pop", True), ("ItemKNN", True)):
        train_run(tiny, f"runs/{model}-{refit}", model=model, refit=refit)
    leaderboard = load_leaderboard("runs")
    assert build_metric_table(leaderboard).column_groups == [
        ("tiny without refit", 4),
        ("tiny with refit", 4),
    ]
    assert leaderboard.to_dataframe().query("model == 'Pop'")["reference"].tolist() == ["EASE", "ItemKNN"]


def test_different_options_of_one_model_form_separate_rows(tiny, hcmkr, monkeypatch):
    monkeypatch.setattr("recbole_hcmkr.reports.leaderboard.plot_group", lambda *arguments: [])  # slow
    for k in (5, 50, 70):
        train_run(tiny, f"runs/k{k}", model="ItemKNN", k=k)
    write_tuning_record(Path("runs/k70"), 9, {"k": 70})
    assert set(load_leaderboard("runs/k5", "runs/k70").labels) == {"ItemKNN", "ItemKNN (tuned in 9 trials)"}
    arguments = ("report", "runs/k5", "runs/k50", "--output=report")
    hcmkr(*arguments, "--reference=ItemKNN", fails="It has ItemKNN (k=5), ItemKNN (k=50).")
    hcmkr(*arguments, "--reference=ItemKNN (k=5)", "--names=itemknn=KNN,ItemKNN (k=5)=Small (k=5, fixed)")
    references = read_leaderboard_csv(Path("report"), "tiny")["reference"]
    assert references.dropna().to_dict() == {"KNN (k=50)": "Small (k=5, fixed)"}
