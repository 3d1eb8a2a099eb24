"""`hcmkr leaderboard` on the shared cluster."""

import re
from pathlib import Path

import pandas as pd
import torch

from recbole_hcmkr.options.values import read_yaml
from recbole_hcmkr.runs.directory import RunDirectory
from tests.experiments.helpers import (
    SERIAL,
    SHARED_CLUSTER,
    copy_user_models,
    kill_processes,
    make_data_flags,
    wait_for_blocked_worker,
)
from tests.experiments.ray_driver import HANGING_RUN_BUDGET
from tests.helpers import copy_dataset, train_run, write_files

pytestmark = SHARED_CLUSTER


def read_table(directory):
    return pd.read_csv(Path(directory, "leaderboard.csv")).set_index("model")


def read_results(pattern):
    return [RunDirectory(path).read_result() for path in Path().glob(pattern) if path.is_dir()]


def test_failures_become_rows_dead_workers_are_retried_and_finished_runs_are_skipped(
    cluster, tiny, marker_directory
):
    copy_user_models()
    arguments = ("leaderboard", *make_data_flags(tiny), "--output=results", "--threads=1", "--epochs=3")
    retried, hanging, raising, out_of_memory = faulty_models = [
        f"faulty:{name}Model" for name in ("FaultInjecting", "Hanging", "Raising", "OutOfMemory")
    ]
    future = cluster.submit(
        *arguments,
        f"--models={','.join(faulty_models)},HCMKR,BPR",
        f"--{retried}.fault=hang_once",
        f"--marker_directory={marker_directory}",
        f"--{hanging}.time_budget={HANGING_RUN_BUDGET}",
        "--BPR.time_budget=1e-6",
    )
    kill_processes([wait_for_blocked_worker(marker_directory, future.done)])
    cluster.wait(future)
    notes, recall = read_table("results")["note"], read_table("results")["recall@20"]
    assert "ValueError: injected <fault>" in notes[raising] and "out of memory" in notes[out_of_memory]
    assert "far past its time budget" in notes[hanging] and "cut by the time budget" in notes["BPR"]
    assert recall[retried] == recall["HCMKR"] == train_run(tiny, "single", epochs=3)["test"]["recall@20"]
    run = RunDirectory("results/runs/HCMKR/seed-2020")
    assert run.read_options().time_budget is None
    assert all(Path(f"results/leaderboard.{suffix}").exists() for suffix in ("html", "md", "tex"))

    arguments = (*(argument for argument in arguments if argument != "--threads=1"), SERIAL)
    original_result = run.result_path.read_text()
    assert "1 of 4 runs are finished already" in cluster.run(*arguments, "--models=HCMKR,EASE", "--seeds=2")
    assert run.result_path.read_text() == original_result and read_table("results")["recall@20"]["EASE"] > 0
    splits = {(result["seed"], result["split"]) for result in read_results("results/runs/*/seed-*")}
    assert len(splits) == len({split for _, split in splits}) == 2
    output = cluster.run(*arguments, "--models=HCMKR", "--dropout=0.45", expected_status=1)
    assert "was trained with dropout=" in output


def test_editing_a_model_repeats_only_its_runs(cluster, tiny):
    source = "from recbole_hcmkr.model import HCMKR\nclass Edited(HCMKR): pass"
    write_files(Path(), {"edited.py": source, "Edited.yaml": "defaults: {epochs: 1}"})
    arguments = (
        "leaderboard",
        *make_data_flags(tiny),
        SERIAL,
        "--output=results",
        "--models=edited:Edited,Pop",
    )
    cluster.run(*arguments)
    original_recall = read_table("results")["recall@20"]
    Path("Edited.yaml").write_text("defaults: {epochs: 3}")
    output = cluster.run(*arguments, "--seeds=2")
    assert "1 finished run is repeated, because the code of edited:Edited has changed" in output
    assert "1 of 4 runs are finished already" in output
    assert [result["epochs"] for result in read_results("results/runs/edited*/seed-*")] == [3, 3]
    assert read_table("results/superseded/1")["recall@20"].equals(original_recall)
    assert set(read_table("results")["seeds"]) == {2}


def test_tuning_on_two_datasets_replaces_untuned_runs(cluster, tiny):
    copy_user_models()
    Path("common.yaml").write_text("epochs: 4\nembedding_size: 8\nn_memory: 2")
    for name in ("first", "second"):
        copy_dataset(tiny, Path("dataset", name))
    untuned = train_run(
        Path("dataset/first"),
        "results/runs/plain_Plain/seed-2020",
        model="plain:Plain",
        epochs=4,
        refit=False,
    )
    has_cuda = torch.backends.cuda.is_built()
    output = cluster.run(
        *(
            "leaderboard",
            "--config_files=common.yaml",
            "--output=results",
            SERIAL,
            f"--use_gpu={not has_cuda}",
        ),
        *("--models=plain:Plain,Pop,BPR", "--reference=plain:Plain", "--names=plain:Plain=Ours"),
        *("--dataset=first,second", "--tune=2", "--seeds=2"),
    )
    assert "1 finished run is repeated, because the search chose other options for plain:Plain" in output
    assert "Pop has nothing to search" in output and output.count("n_memory") == 1
    for directory in map(Path, ("results", "results/datasets/second")):
        assert [len(list(trials.iterdir())) for trials in directory.glob("tuning/*/trials")] == [2, 2]
        best_rate = read_yaml(directory / "tuning/plain_Plain/best.yaml")["learning_rate"]
        results = read_results(directory / "runs/plain_Plain/seed-*")
        assert (
            best_rate >= 0.1 and [result["config"]["learning_rate"] for result in results] == [best_rate] * 2
        )
        assert all(result["test"] != untuned["test"] for result in results)
        # The cluster advertises GPUs, which a CPU build of torch must not be assigned.
        assert all(result["config"]["gpu_id"] == "" for result in results)
    table = pd.read_csv("results/leaderboard.csv")
    assert table.groupby("dataset").size().to_dict() == {"first": 3, "second": 3}
    assert re.search(r"Ours.*tuned|tuned.*Ours", Path("results/leaderboard.md").read_text())
