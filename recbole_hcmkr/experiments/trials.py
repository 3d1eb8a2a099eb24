"""Trials on Ray Tune. The only metric that Tune's searcher and scheduler see is the validation score."""

import logging
import time
from collections.abc import Callable
from copy import deepcopy
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune

from recbole_hcmkr.experiments.worker import MAX_ATTEMPTS, Job, describe_failure
from recbole_hcmkr.options.evaluation import format_mode_suffix
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.values import Options
from recbole_hcmkr.reports.option_format import format_options
from recbole_hcmkr.scoring.protocols import Record
from recbole_hcmkr.utils.ray_cluster import Allocation

SCORE = "score"
"""The key of the best validation score so far. Higher is better."""
RecordCallback = Callable[[dict[str, Any], Record], None]
"""Called with the Tune config and the record of each trial that ends."""
logger = logging.getLogger(__name__)

_ROW_FORMAT = "%9s  %-8s  %15s  %6s  %7s  %s"


def _run_trial(config: dict[str, Any], jobs: dict[str, Job], should_test: bool) -> None:
    """Run `jobs[config["job"]]`. `config["changes"]` has pairs, since Tune interprets nested dicts."""
    start = time.perf_counter()
    record: Record = {}

    def report_record(**metrics: float) -> None:
        record["seconds"] = time.perf_counter() - start
        tune.report({"record": tuple(deepcopy(record).items()), **metrics})

    def on_epoch(epoch: Record) -> None:
        if valid := epoch.get("valid"):
            if SCORE not in record or epoch[SCORE] > record[SCORE]:
                record.update({SCORE: epoch[SCORE], "valid": valid, "best_epoch": epoch["epoch"]})
            record.update(epochs=epoch["epoch"], curve=[*record.get("curve", ()), record[SCORE]])
            report_record(score=record[SCORE], epochs=epoch["epoch"])

    try:
        with jobs[config["job"]].open_pipeline(dict(config["changes"])) as pipeline:
            pipeline.on_epoch = on_epoch
            record["config"] = pipeline.options.to_dict() | {"output": None}
            report_record()
            if should_test:
                record["test"] = pipeline.run_stages()["test"]
            else:
                pipeline.fit_train_stage()
        record["status"] = "finished"
    except Exception as error:
        record.update(status="failed", reason=describe_failure(error))
    report_record()


class _RecordCollector(tune.Callback):
    """Passes the last record that each trial reported to `on_record`."""

    def __init__(self, on_record: RecordCallback) -> None:
        self.on_record = on_record
        self.scored_trials: dict[str, Any] = {}
        """The running trials that have a validation score."""
        self.error: OSError | None = None

    def __reduce__(self) -> Any:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that is never used

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Record, **info: Any) -> None:
        if SCORE in result:
            self.scored_trials[trial.trial_id] = trial

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.end_trial(trial, status="stopped")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        error = trial.get_pickled_error() or RuntimeError("the worker died")
        self.end_trial(trial, status="failed", reason=describe_failure(error))

    def end_trial(self, trial: Any, **defaults: str) -> None:
        self.scored_trials.pop(trial.trial_id, None)
        record = {"changes": dict(trial.config["changes"]), **defaults}
        try:
            self.on_record(trial.config, record | dict(trial.last_result.get("record", ())))
        except OSError as error:  # Tune would wrap it in an error of its own
            self.error = error
            raise


def run_trials(
    jobs: dict[str, Job], allocation: Allocation, on_record: RecordCallback, search: Record | None = None
) -> None:
    """Train and test each of `jobs`; or with the TuneConfig arguments `search`, search untested."""
    collector, concurrency = _RecordCollector(on_record), allocation.concurrency
    trainable = tune.with_parameters(_run_trial, jobs=jobs, should_test=search is None)
    trainable = tune.with_resources(trainable, {"cpu": allocation.threads, "gpu": allocation.gpus})
    space = None if search else {"job": tune.grid_search(list(jobs)), "changes": ()}
    tune_config = tune.TuneConfig(reuse_actors=True, max_concurrent_trials=concurrency, **(search or {}))
    retry = tune.FailureConfig(max_failures=MAX_ATTEMPTS - 1)
    with TemporaryDirectory(prefix="hcmkr") as path:
        run_config = tune.RunConfig(storage_path=path, callbacks=[collector], verbose=0, failure_config=retry)
        try:
            tune.Tuner(trainable, param_space=space, tune_config=tune_config, run_config=run_config).fit()
        finally:
            if collector.error:
                raise collector.error
    for trial in list(collector.scored_trials.values()):  # stopped by the time budget
        collector.end_trial(trial, status="stopped")


class TrialLogger:
    """Logs a header, and then a row for each trial as it ends. `total_count` is None if it is unbounded."""

    def __init__(self, options: RunOptions, finished_count: int, total_count: int | None) -> None:
        self.metric = options.valid_metric.lower()
        self.finished_count, self.total_count = finished_count, total_count
        if finished_count:
            logger.info("%d trials are finished already.", finished_count)
        if finished_count != total_count:
            metric_header = f"valid {self.metric}{format_mode_suffix(options, 'valid')}"
            logger.info(_ROW_FORMAT, "trial", "status", metric_header, "epochs", "seconds", "options")

    def log_trial(self, record: Record, params: Options) -> None:
        """Log a trial's `record`, and the `params` that distinguish it."""
        self.finished_count += 1
        number = f"{self.finished_count}/{self.total_count}" if self.total_count else self.finished_count
        score = f"{record['valid'][self.metric]:.4f}" if "valid" in record else ""
        epochs, seconds = record.get("epochs", ""), round(record.get("seconds", 0))
        details = "  ".join(filter(None, [format_options(params) or "the defaults", record.get("reason")]))
        logger.info(_ROW_FORMAT, number, record["status"], score, epochs, seconds, details)
