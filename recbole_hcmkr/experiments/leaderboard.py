"""Training models × seeds on the same splits of each dataset. Requires a Ray session."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from recbole_hcmkr.errors import OptionError, RunError
from recbole_hcmkr.experiments.search import Search, run_searches, select_best_params
from recbole_hcmkr.experiments.spec import Sweep
from recbole_hcmkr.experiments.storage import archive_superseded, get_run_code_version, get_stale_reason
from recbole_hcmkr.experiments.tasks import run_jobs
from recbole_hcmkr.experiments.worker import JobFactory
from recbole_hcmkr.options.evaluation import format_mode_suffix
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.values import Options, drop_environment_options, merge_options
from recbole_hcmkr.reports.model_results import get_failure_path, validate_same_protocol, write_tuning_record
from recbole_hcmkr.reports.option_format import format_options
from recbole_hcmkr.runs.directory import RESULT_FORMAT, RunDirectory, slugify
from recbole_hcmkr.scoring.protocols import Record
from recbole_hcmkr.utils.files import read_json, write_json

logger = logging.getLogger(__name__)


def run_leaderboard(
    runs: Sequence[RunOptions],
    output: Path,
    gpus_per_run: float,
    searches: Sequence[Sweep] = (),
    names: Mapping[str, str] = {},
) -> list[Path]:
    """Train the `runs` that are missing from `output`, and return each one's directory or failure file.

    The `searches` run first, and their best parameters apply to their models' runs. `names` are the display
    names for their tables.
    """
    # Read and validate every dataset first, so that no error is raised after hours of training.
    leaderboards, paths = {}, []
    for dataset, directory in _get_dataset_directories(output, [run.dataset for run in runs]).items():
        dataset_runs = [options for options in runs if options.dataset == dataset]
        sweeps = [sweep for sweep in searches if sweep.base_options.dataset == dataset]
        leaderboards[dataset] = _DatasetLeaderboard(dataset_runs, sweeps, directory, output, gpus_per_run)
    for dataset, leaderboard in leaderboards.items():
        if len(leaderboards) > 1:
            logger.info("On %s:", dataset)
        leaderboard.tune_models(names)
        paths += leaderboard.train_missing_runs()
    return paths


def _get_dataset_directories(output: Path, datasets: Sequence[str]) -> dict[str, Path]:
    """Return each dataset's directory. A leaderboard that starts with one dataset keeps it in `output`."""
    directories = {dataset: output / "datasets" / slugify(dataset) for dataset in datasets}
    if len(set(directories.values())) < len(directories):
        raise OptionError(f"Two of the datasets {', '.join(directories)} map to one directory. Rename one.")
    if len(directories) == 1 and not directories[datasets[0]].exists():
        return {datasets[0]: output}
    root_dataset = _find_root_dataset(output)
    return directories | ({root_dataset: output} if root_dataset in directories else {})


def _find_root_dataset(output: Path) -> str | None:
    for manifest in output.glob("runs/*/seed-*/run.json"):
        return RunDirectory(manifest.parent).read_requested_options().dataset
    for manifest in output.glob("tuning/*/sweep.json"):
        with RunDirectory(manifest.parent).translate_read_errors():
            return str(read_json(manifest)["options"]["dataset"])
    return None


class _DatasetLeaderboard:
    """The runs and searches of one dataset, validated against the existing content of `directory`."""

    def __init__(
        self, runs: list[RunOptions], sweeps: list[Sweep], directory: Path, output: Path, gpus_per_run: float
    ) -> None:
        self.output, self.factory = output, JobFactory(gpus_per_run)
        runs = list(map(self.factory.get_comparison_options, runs))
        validate_same_protocol([(options.model, options) for options in runs])
        self.runs = {directory / "runs" / slugify(run.model) / f"seed-{run.seed}": run for run in runs}
        self.factory.validate_same_split(runs)
        by_model = {sweep.base_options.model: sweep for sweep in sweeps}
        self._validate_finished_runs({model: set(sweep.space) for model, sweep in by_model.items()})
        paths = {model: directory / "tuning" / slugify(model) for model in by_model}
        self.searches = [Search(sweep, paths[model], self.factory) for model, sweep in by_model.items()]
        self.tuning_records: dict[str, tuple[int, Options]] = {}
        """The trial count and the best parameters, by model."""

    def _validate_finished_runs(self, searched_keys: dict[str, set[str]]) -> None:
        """Archive runs of other code. Raise for other data, or other options outside `searched_keys`."""
        stale_reasons: dict[Path, str] = {}
        for path in filter(Path.exists, self.runs):
            run, options = RunDirectory(path), self.runs[path]
            if reason := get_stale_reason(options, get_run_code_version(run.read_result())):
                stale_reasons[path] = reason
                continue
            run.verify_integrity()
            mutable_keys = {key.partition(".")[0] for key in searched_keys.get(options.model, ())}
            for key, value in self._find_differences(path).items():
                if key not in mutable_keys:
                    difference = f"{key}={value}" if key in options else "other data"
                    advice = "Choose another --output, or remove that run."
                    raise RunError(f"{path} was trained with {difference}. {advice}")
        self._archive_runs(stale_reasons)

    def _find_differences(self, path: Path) -> Options:
        """Return the options and data fingerprints of the run at `path` that differ from the planned ones."""
        run, fingerprints = RunDirectory(path), self.factory.compute_fingerprints(self.runs[path])
        actual = run.read_requested_options() | {key: run.read_result().get(key) for key in fingerprints}
        expected = drop_environment_options(self.runs[path]) | fingerprints
        return {key: actual[key] for key, value in expected.items() if actual.get(key, value) != value}

    def _archive_runs(self, reasons: dict[Path, str]) -> None:
        reports = [*self.output.glob("leaderboard[.-]*"), self.output / "figures"]
        archive_superseded(self.output, reasons, reports)

    def tune_models(self, names: Mapping[str, str]) -> None:
        """Run the searches, and apply each one's best parameters to its model's runs."""
        if not self.searches:
            return
        trial_count = sum(search.trial_count for search in self.searches)
        run_searches(self.searches, self.factory.allocate(trial_count, next(iter(self.runs.values()))))
        for search in self.searches:
            # An earlier invocation may have run more trials than the other models get.
            params = select_best_params(search.records[: search.trial_count])
            if params is None:
                logger.warning("No trial of %s got a validation score; it keeps its defaults.", search.model)
                continue
            logger.info("The best options of %s: %s.", search.model, format_options(params) or "the defaults")
            search.save_best_options(params)
            search.write_option_table(params, names)
            self.tuning_records[search.model] = search.trial_count, params
        stale_reasons = {}
        for path, options in self.runs.items():
            if tuning := self.tuning_records.get(options.model):
                self.runs[path] = resolve_options(merge_options([options, tuning[1]]))
            if path.exists() and self._find_differences(path):
                stale_reasons[path] = f"the search chose other options for {options.model}"
        self._archive_runs(stale_reasons)

    def train_missing_runs(self) -> list[Path]:
        """Train the missing runs, and return every planned run's directory or failure file."""
        missing = {path: options for path, options in self.runs.items() if not path.exists()}
        if finished_count := len(self.runs) - len(missing):
            logger.info("%d of %d runs are finished already.", finished_count, len(self.runs))
        for path in filter(Path.exists, self.runs):
            self._record_tuning(path)
        allocation = self.factory.allocate(len(missing), next(iter(self.runs.values())))
        jobs = {path: self.factory.create_job(options, allocation) for path, options in missing.items()}
        for number, (path, failure) in enumerate(run_jobs(jobs, allocation), 1):
            options, failure_path = missing[path], get_failure_path(path)
            failure_path.unlink(missing_ok=True)
            if failure:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_json(failure_path, {"format": RESULT_FORMAT, "options": options, "reason": failure})
            else:
                self._record_tuning(path)
            summary = failure or _format_result(RunDirectory(path).read_result())
            logger.info("[%d/%d] %s, seed %d: %s", number, len(jobs), options.model, options.seed, summary)
        return [path if path.exists() else get_failure_path(path) for path in self.runs]

    def _record_tuning(self, path: Path) -> None:
        if tuning := self.tuning_records.get(self.runs[path].model):
            write_tuning_record(path, *tuning)


def _format_result(result: Record) -> str:
    options = RunOptions(result["config"])
    metric, seconds = options.valid_metric.lower(), sum(result["seconds"].values())
    return f"test {metric}{format_mode_suffix(options)} {result['test'][metric]:.4f} in {seconds:.0f} s"
