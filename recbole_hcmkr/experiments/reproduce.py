"""Training the runs for the paper's tables and figures, and writing the report. Requires a Ray session."""

import logging
from collections.abc import Iterable
from pathlib import Path

from recbole_hcmkr.experiments.leaderboard import run_leaderboard
from recbole_hcmkr.experiments.reproduce_plan import ReproductionPlan
from recbole_hcmkr.experiments.reproduce_timing import Stage, format_forecast, measure_stage
from recbole_hcmkr.experiments.storage import get_code_version, get_run_code_version
from recbole_hcmkr.experiments.sweep import run_study_trials
from recbole_hcmkr.experiments.worker import JobFactory
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.reports.model_results import ModelResult, load_model_results
from recbole_hcmkr.reports.reproduction import ReproductionReport
from recbole_hcmkr.runs.directory import RunDirectory, slugify
from recbole_hcmkr.scoring.protocols import Record
from recbole_hcmkr.utils.files import read_json

logger = logging.getLogger(__name__)


def run_reproduction(plan: ReproductionPlan, output: Path, gpus_per_run: float, estimate_only: bool) -> str:
    """Log the estimated duration of `plan`, execute it in `output`, and return the tables as text.

    The report is rewritten after each dataset. With `estimate_only`, return the estimate and train nothing.
    """
    factory = JobFactory(gpus_per_run)
    directories = {dataset: output / "datasets" / slugify(dataset) for dataset in plan.runs_by_dataset}
    stages = _measure_missing_runs(plan, directories, factory)

    def estimate_remaining_time(first_stage: int) -> str:
        return format_forecast(stages[first_stage:], _read_results(directories.values()))

    if estimate_only:
        return estimate_remaining_time(0)
    report, results = ReproductionReport(output, plan.overrides, plan.omissions), {}
    for index, (dataset, runs) in enumerate(plan.runs_by_dataset.items()):
        logger.info("%s\nTables 2 and 3 on %s:", estimate_remaining_time(index), dataset)
        results[dataset] = load_model_results(run_leaderboard(runs, directories[dataset], gpus_per_run))
        report.add_dataset(dataset, factory.load_data(runs[0]).corpus, results[dataset])
        summary = report.write_files()
    if plan.studies:
        dataset = plan.studies.base_options.dataset
        logger.info("%s\nFigures 5 and 6 on %s:", estimate_remaining_time(len(directories)), dataset)
        trials = plan.get_shared_trials()
        records = {name: _to_trial_record(run, results[dataset]) for name, run in trials.items()}
        studies = run_study_trials(plan.studies, directories[dataset] / "studies", gpus_per_run, records)
        report.add_studies(dataset, studies, plan.studies.base_options.valid_metric.lower())
        summary = report.write_files()
    return summary


def _read_results(directories: Iterable[Path]) -> list[Record]:
    paths = (path for directory in directories for path in directory.glob("runs/*/seed-*/result.json"))
    return [RunDirectory(path.parent).read_result() for path in paths]


def _measure_missing_runs(
    plan: ReproductionPlan, directories: dict[str, Path], factory: JobFactory
) -> list[Stage]:
    """Return one stage for each dataset, and then one for the studies. A result of other code is missing."""
    results, missing = _read_results(directories.values()), []
    code_versions = {
        (result["dataset"], result["model"], result["seed"]): get_run_code_version(result)
        for result in results
    }
    for dataset, runs in plan.runs_by_dataset.items():
        factory.get_comparison_options(runs[0])  # raises for an unusable dataset before any training
        missing.append(
            [
                run
                for run in runs
                if code_versions.get((dataset, run.model, run.seed)) != get_code_version(run)
            ]
        )
    if plan.studies:
        directory = directories[plan.studies.base_options.dataset] / "studies"
        with RunDirectory(directory).translate_read_errors():
            records = {path.stem: read_json(path) for path in directory.glob("trials/*.json")}
            finished = {
                name: trial.get("code") for name, trial in records.items() if trial["status"] == "finished"
            }
        trials, shared = plan.studies.trials.items(), plan.get_shared_trials()
        missing.append(
            [
                run
                for name, run in trials
                if name not in shared and finished.get(name) != get_code_version(run)
            ]
        )
    if any(missing):
        logger.info("Timing a few steps of each model.")
    return [measure_stage(runs, factory) for runs in missing]


def _to_trial_record(options: RunOptions, results: list[ModelResult]) -> Record:
    """Return the run with `options` among the `results` of Table 2 as the record of a study's trial."""
    model_result = next(result for result in results if result.options["model"] == options.model)
    record: Record = {"options": options.to_dict()}
    if reason := model_result.failures.get(options.seed):
        return record | {"status": "failed", "reason": reason}
    result = model_result.results[options.seed]
    record |= {key: result[key] for key in ("valid", "test", "epochs", "best_epoch", "config")}
    return record | {"status": "finished", "seconds": sum(result["seconds"].values())}
