"""`hcmkr reproduce`. A tiny dataset named yelp2018 gets that dataset's published columns."""

import json
import re
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import numpy as np
import pytest

from recbole_hcmkr import reproduce
from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.experiments import api
from recbole_hcmkr.experiments.reproduce_plan import plan_reproduction
from recbole_hcmkr.experiments.reproduce_timing import RunCost, Stage, estimate_epoch_seconds, format_forecast
from recbole_hcmkr.reports import paper_tables
from recbole_hcmkr.reports.model_results import ModelResult
from recbole_hcmkr.reports.published import EXTRA_MODELS, PAPER_MODELS, get_published_values
from recbole_hcmkr.training.loop import TrainingLoop
from tests.experiments.helpers import SHARED_CLUSTER
from tests.helpers import build_model, copy_dataset, make_options, make_random_corpus


def call_reproduce(cluster, directory):
    """Return the table from the Python API, and the command's output."""
    options = {"data_path": directory, "epochs": 2, "use_gpu": False, "threads": 2}
    options["contrast_layers"] = [1, 3]  # one of the pairs of Fig. 6c
    options |= {"panels": ["5a", "5d", "5e", "6c", "6d"], "models": ["KGCL", "HCMKR-C", "iALS"]}
    outputs = []
    with (
        chdir(directory),
        patch.object(api, "run_command", lambda arguments: outputs.append(cluster.run(*arguments))),
    ):
        table = reproduce("yelp2018", output=directory / "paper", **options)
    return table.set_index(["table", "row", "quantity"]), outputs[0]


@pytest.fixture(scope="module")
def reproduction(cluster, tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reproduce")
    copy_dataset(tiny, directory / "yelp2018")
    table, stdout = call_reproduce(cluster, directory)
    return directory / "paper", table, stdout


def read_result(output, model):
    return json.loads((output / f"datasets/yelp2018/runs/{model}/seed-2020/result.json").read_text())


@SHARED_CLUSTER
def test_table_has_measured_and_published_values(reproduction):
    output, table, stdout = reproduction
    result = read_result(output, "HCMKR-C")
    assert result["config"]["preset"] == "paper"
    for key, measured, published in (
        ((1, "users", "count"), 120, 45919),
        ((2, "HCMKR-C", "recall@20"), result["test"]["recall@20"], 0.0835),
        ((3, "HCMKR-C", "seconds an epoch"), result["history"][-1]["seconds"] / 2, 283.1),
    ):
        actual = table.loc[key, ["ours", "published", "difference"]].tolist()
        assert actual == pytest.approx([measured, published, measured - published])
    # As the paper prints them.
    assert round(table.loc[(2, "HCMKR-C, gain in %", "recall@20"), "published"], 2) == 10.45
    assert round(table.loc[(3, "HCMKR-C", "times KGCL"), "published"], 2) == 0.88
    assert stdout.index("Runs left to train: 17. Expect") < stdout.index("[1/3]")
    latex = (output / "table2-yelp2018.tex").read_text()
    assert "epochs=2" in latex and "iALS (not in the paper)" in latex
    assert read_result(output, "iALS")["config"]["preset"] == "fast"
    assert (
        table.loc[(2, "iALS", "recall@20")].isna().to_dict().items()
        >= {"ours": False, "published": True}.items()
    )


@SHARED_CLUSTER
def test_page_links_to_every_table_and_figure(reproduction):
    output = reproduction[0]
    page = (output / "index.html").read_text()
    links = [unquote(link) for link in re.findall(r'<a href="([^"#]+)"', page)]
    assert all((output / link).stat().st_size for link in links)
    figure_numbers = [re.search(r"Figure_(\d[a-e]?)", link)[1] for link in links if link.endswith(".pdf")]
    assert figure_numbers == ["1", "3", "5a", "5d", "5e", "6c", "6d"]
    assert page.count("prints no numbers") == len(figure_numbers) and "Figure 6: the best settings" in page
    assert "Omitted by --panels: Figure 5b" in page and "Figure 6d omits HCMKR-P and HCMKR-D" in page


@SHARED_CLUSTER
def test_nothing_is_trained_twice(cluster, reproduction):
    output, table, _ = reproduction
    trials = [json.loads(file.read_text())["options"] for file in output.rglob("trials/*.json")]
    keys = ("geometry", "contrast_weight", "contrast_layers", "c2", "knowledge")
    varied = {str([options[key] for key in keys]) for options in trials}
    assert len(trials) == len(varied) == 14 and str(["lorentz", 0.5, [1, 3], 1.0, "real"]) not in varied
    shared_recall = f"{read_result(output, 'HCMKR-C')['test']['recall@20']:.4f}"
    assert all(
        shared_recall in (output / f"figure{name}-yelp2018.tex").read_text() for name in ("5a", "6c", "6d")
    )

    def get_modification_times():
        return {file: file.stat().st_mtime_ns for file in output.glob("datasets/*/*/*/**/*.json")}

    before = get_modification_times()
    repeated_table, stdout = call_reproduce(cluster, output.parent)
    assert get_modification_times() == before and repeated_table.equals(table) and "Timing" not in stdout


def test_default_plan_covers_the_whole_paper():
    plan = plan_reproduction(None, [], 1)
    assert list(plan.runs_by_dataset) == ["yelp2018", "amazon-book", "ml-20m"]
    for dataset, runs in plan.runs_by_dataset.items():
        assert [run["model"] for run in runs] == [*PAPER_MODELS, *EXTRA_MODELS]
        for run in runs[: len(PAPER_MODELS)]:
            assert run["preset"] == "paper" and get_published_values(dataset, run["model"])
    assert plan.studies.base_options["dataset"] == "yelp2018"
    assert len({point.study for point in plan.studies.points}) == 9 and len(plan.get_shared_trials()) == 3
    assert not plan.omissions


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [(0.5, 30), (0.1, 25), (0.1, 5)]),
        ({"epochs": 3}, [(0.5, 3), (0.1, 3), (0.1, 3)]),
        ({"preset": "fast", "epochs": 3}, [("auto", 3)] * 3),
    ],
)
def test_authors_options_for_each_dataset_are_defaults_of_the_paper_preset(overrides, expected):
    plan = plan_reproduction(["HCMKR-D"], [overrides], 1, ["6a"])
    assert [(run["contrast_weight"], run["epochs"]) for (run,) in plan.runs_by_dataset.values()] == expected
    assert {(run["contrast_weight"], run["epochs"]) for run in plan.studies.trials.values()} == {expected[0]}


def test_panels_select_studies_and_the_others_are_listed():
    plan = plan_reproduction(["HCMKR-C", "HCMKR-D"], [], 1, ["6"])
    assert list(dict.fromkeys(point.study[7:9] for point in plan.studies.points)) == ["6a", "6c", "6d"]
    rows, by_panels, by_models, partial = plan.omissions
    assert "BPR" in rows and re.findall(r"Figure (\w+)", by_panels) == ["5a", "5b", "5c", "5d", "5e"]
    assert "lacks HCMKR-P: Figure 6b" in by_models and partial.startswith("Figure 6d omits HCMKR-P,")
    assert plan_reproduction(None, [], 1, ["none"]).studies is None
    with pytest.raises(OptionError, match="'6e' is unknown"):
        plan_reproduction(None, [], 1, ["6e"])


def test_options_for_one_variant_apply_to_its_studies():
    plan = plan_reproduction(None, [{"dataset": "a,b", "HCMKR-D": {"temperature": 0.7}}], [1, 2])
    assert len(plan.get_shared_trials()) == 6
    for run in plan.studies.trials.values():
        assert run["dataset"] == "a" and (run["temperature"] == 0.7) == (run["model"] == "HCMKR-D")


def test_model_outside_the_paper_is_rejected(hcmkr):
    hcmkr("reproduce", "--models=EASE", "--output=paper", fails="not in the paper's Table 2")
    assert not Path("paper").exists()


@pytest.mark.parametrize(("dataset", "counts_items"), [("amazon-book", True), ("ml-20m", False)])
def test_entities_are_counted_as_in_the_paper(dataset, counts_items):
    corpus = make_random_corpus(0, items=10, entities=18)
    count = paper_tables.build_statistics_table(dataset, corpus).rows["entities"]["count"]
    assert count.measured == (18 if counts_items else 8)


def test_only_positive_pairs_count_as_interactions():
    corpus = make_random_corpus(0)
    weights = (np.arange(len(corpus.splits)) < 7).astype(np.float32)
    table = paper_tables.build_statistics_table("ml-20m", replace(corpus, stored_weights=weights))
    assert table.rows["interactions"]["count"].measured == 7


def test_other_dataset_has_no_published_column_and_failures_are_noted(tiny, tiny_corpus):
    history = [{"epoch": 1, "seconds": 4.0}, {"epoch": 2, "seconds": 5.0}]
    timed_out = {"test": {"recall@20": 0.5}, "stopped": "time_budget", "history": history}
    timed_out |= {"device": "cpu", "config": {"threads": 1}}
    rows = [
        ModelResult("KGCL", make_options(tiny, model="KGCL"), results={1: timed_out}),
        ModelResult("HCMKR-C", make_options(tiny, model="HCMKR-C"), failures={1: "Ran out of memory."}),
    ]
    name = "shop"
    statistics = paper_tables.build_statistics_table(name, tiny_corpus).to_table()
    accuracy, times = (
        build_table(name, rows).to_table()
        for build_table in (paper_tables.build_accuracy_table, paper_tables.build_epoch_time_table)
    )
    assert not any("published" in table.header for table in (statistics, accuracy, times))
    assert [[cell.text for cell in row] for row in accuracy.rows] == [["KGCL", "0.5000"], ["HCMKR-C", ""]]
    assert accuracy.notes[-2:] == ["KGCL was cut by its time budget.", "HCMKR-C failed: Ran out of memory."]
    assert times.rows[0][1].value == 4.0


@pytest.mark.parametrize("model", ["BPR", "KGCL"])
def test_epoch_duration_is_extrapolated_from_the_first_steps(model, tiny_corpus):
    config, dataset, module = build_model(tiny_corpus, model=model, train_batch_size=64)
    loop, steps = TrainingLoop(config, module, dataset, None), []
    step = loop.run_step
    loop.run_step = lambda *arguments: steps.append(1) or step(*arguments)
    estimate = estimate_epoch_seconds(loop, clock=lambda: 0.5 * len(steps))
    sampled = len(steps)
    next(loop.run_epochs())
    assert sampled < loop.progress.steps and estimate == pytest.approx(0.5 * loop.progress.steps)


def test_forecast_follows_the_measured_costs(tiny):
    options = make_options(
        tiny, model="BPR", epochs=100, stopping_step=8, eval_step=1, refit=False, init="random"
    )
    stages = [Stage([RunCost(options, 0, 3600, 0, 0)] * 4, concurrency=2)]
    forecast = format_forecast(stages, [])
    assert "about 2.5 days: between 10.0 hours" in forecast and "20.8 days" in forecast
    finished = [
        {"model": "BPR", "epochs": 15},
        {"model": "BPR", "epochs": 25},
        {"model": "CKE", "epochs": 90},
    ]
    assert "about 40.0 hours" in format_forecast(stages, finished)


@pytest.mark.parametrize(("extra_tests", "test_count"), [(False, 1), (True, 2)])
@pytest.mark.parametrize(("warm_refit", "refit_epochs"), [(False, 30), (True, 6)])
def test_run_cost_counts_validations_tests_and_the_refit(
    warm_refit, refit_epochs, extra_tests, test_count, tiny
):
    options = make_options(tiny, epochs=100, stopping_step=4, eval_step=2, refit=True, warm_refit=warm_refit)
    options |= {"extra_tests": extra_tests, "init": "random"}
    cost = RunCost(options, prepare_seconds=7, epoch_seconds=1000, validation_seconds=10, test_seconds=50)
    duration = cost.estimate_duration([{"model": options.model, "epochs": 40}])
    assert duration.expected == (40 + refit_epochs) * 1000 + 20 * 10 + 2 * 7 + test_count * 50
    assert duration.minimum < duration.expected < duration.maximum
