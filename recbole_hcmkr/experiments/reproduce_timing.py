"""Estimating the duration of runs from a few steps on the workers. Requires a Ray session."""

import logging
import time
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np
import ray

from recbole_hcmkr.data.corpus import TEST, VALID, Corpus
from recbole_hcmkr.experiments.worker import Job, JobFactory, describe_failure
from recbole_hcmkr.model.scorers import count_warm_refit_epochs
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.reports.published import EXTRA_MODELS
from recbole_hcmkr.runs.pipeline import Pipeline
from recbole_hcmkr.scoring.protocols import FitContext, Record
from recbole_hcmkr.scoring.validation import Validation
from recbole_hcmkr.training.initialization import initialize_weights
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.training.model_scores import prepare_for_scoring
from recbole_hcmkr.training.neural import NeuralScorer
from recbole_hcmkr.training.schedule import get_epoch_passes
from recbole_hcmkr.utils.resources import retain_freed_memory

logger = logging.getLogger(__name__)

_SAMPLE_SECONDS = 1.0
"""Training and ranking are timed for about this long, and then extrapolated."""
_INITIAL_USER_COUNT = 32
_SAMPLE_EVENT_COUNT = 5000
"""A model without epochs to time is fitted on the histories of as many users as have this many events."""
_TYPICAL_EPOCH_FACTORS = {"random": 3, "als": 2}
"""Without a finished run of a model, it is expected to train for this multiple of its minimum epochs."""
_TIMING_ERROR = 2.0
"""A second of steps predicts hours within this factor: caches, and other runs that compete for them, vary."""
_RUN_OVERHEAD_SECONDS, _STAGE_OVERHEAD_SECONDS = 5.0, 30.0
"""Upper bounds for starting a worker and saving its run, and for plotting."""


class Duration(NamedTuple):
    """An estimate in seconds."""

    minimum: float
    expected: float
    maximum: float


class RunCost(NamedTuple):
    """The durations of the phases of one run of a neural model."""

    options: RunOptions
    prepare_seconds: float
    epoch_seconds: float
    validation_seconds: float
    test_seconds: float

    def estimate_duration(self, finished_results: Sequence[Record]) -> Duration:
        """Return the run's duration. It is expected to take as many epochs as its model's finished runs."""
        options = self.options
        min_epochs = (options.stopping_step + 2) * options.eval_step or options.epochs
        counts = [result["epochs"] for result in finished_results if result["model"] == options.model]
        typical_epochs = _TYPICAL_EPOCH_FACTORS[options.get("init") or "random"] * min_epochs
        expected_epochs = max(min_epochs, fmean(counts)) if counts else typical_epochs
        return Duration(*map(self._estimate_seconds, (min_epochs, expected_epochs, np.inf)))

    def _estimate_seconds(self, stopping_epoch: float) -> float:
        """Return the duration of the run if early stopping would end it at `stopping_epoch`."""
        options = self.options
        epochs = min(stopping_epoch, options.epochs, (options.time_budget or np.inf) / self.epoch_seconds)
        validation_count = max(1, epochs / options.eval_step) if options.eval_step else 0
        seconds = validation_count * self.validation_seconds
        fit_epochs = [epochs]
        if options.refit:
            best_epoch = min(epochs, max(1, stopping_epoch - (options.stopping_step + 1) * options.eval_step))
            is_warm = options.get("warm_refit")
            fit_epochs.append(count_warm_refit_epochs(best_epoch) if is_warm else best_epoch)
        seconds += sum(self.prepare_seconds + count * self.epoch_seconds for count in fit_epochs)
        seconds += self.test_seconds * (len(fit_epochs) if options.extra_tests else 1)
        return float(seconds)


class SampleCost(NamedTuple):
    """The duration of a fit on a sample of the users, and the ratio of all events to the sample's."""

    options: RunOptions
    sample_seconds: float
    size_ratio: float

    def estimate_duration(self, finished_results: Sequence[Record]) -> Duration:
        """Return the run's duration, between the sample's and its linear extrapolation for each fit."""
        maximum = self.sample_seconds * self.size_ratio * (2 if self.options.refit else 1)
        # Fixed costs dominate the sample, so the extrapolation is far too high.
        return Duration(self.sample_seconds, geometric_mean([self.sample_seconds, maximum]), maximum)


class Stage(NamedTuple):
    """Runs that are scheduled together, `concurrency` at a time."""

    costs: list[RunCost | SampleCost]
    concurrency: int

    def estimate_duration(self, finished_results: Sequence[Record]) -> Duration:
        """Return the time until the last run ends and the report is written."""
        if not self.costs:
            return Duration(0, 0, 0)
        minima, expected, maxima = np.array(
            [cost.estimate_duration(finished_results) for cost in self.costs]
        ).T
        maxima = _TIMING_ERROR * maxima + _RUN_OVERHEAD_SECONDS
        # In the worst order, the longest run starts last.
        worst_seconds = (maxima.sum() - maxima.max()) / self.concurrency + maxima.max()
        return Duration(
            max(minima.sum() / self.concurrency, minima.max()) / _TIMING_ERROR,
            max(expected.sum() / self.concurrency, expected.max()),
            worst_seconds + _STAGE_OVERHEAD_SECONDS,
        )


def measure_stage(runs: Sequence[RunOptions], factory: JobFactory) -> Stage:
    """Return the costs of `runs` on one dataset. A model that fails is logged and omitted."""
    if not runs:
        return Stage([], 1)
    allocation = factory.allocate(len(runs), runs[0])
    task = ray.remote(num_cpus=allocation.threads, num_gpus=allocation.gpus, max_retries=0)(_measure_job)
    # The runs of one model cost about the same, unless the contrastive loss is off.
    groups: dict[tuple[str, bool], list[RunOptions]] = {}
    for run in runs:
        groups.setdefault((run.model, run.get("contrast_weight") == 0), []).append(run)
    futures = [task.remote(factory.create_job(group[0], allocation)) for group in groups.values()]
    costs: list[RunCost | SampleCost] = []
    for group, future in zip(groups.values(), futures, strict=True):
        try:
            outcome = ray.get(future)
        except ray.exceptions.RayError as error:
            outcome = describe_failure(error)
        if not isinstance(outcome, str):
            costs += [outcome] * len(group)
        else:
            message = "%s on %s could not be timed, and is not counted. %s"
            logger.warning(message, group[0].model, group[0].dataset, outcome)
    return Stage(costs, allocation.concurrency)


def _measure_job(job: Job) -> RunCost | SampleCost | str:
    """Return the cost of `job`, or the reason for its failure."""
    try:
        with job.open_pipeline() as pipeline, retain_freed_memory():
            return (_fit_sample if pipeline.options.model in EXTRA_MODELS else _time_phases)(pipeline)
    except Exception as error:
        return describe_failure(error)


def _time_phases(pipeline: Pipeline) -> RunCost:
    options, corpus, start = pipeline.options, pipeline.corpus, time.perf_counter()
    scorer = pipeline.build_scorer(options, Validation(options, corpus).train.corpus)
    assert isinstance(scorer, NeuralScorer)
    initialize_weights(scorer.model, scorer.config, scorer.dataset)
    loop = TrainingLoop(scorer.config, scorer.model, scorer.dataset, None)
    prepare_seconds = pipeline.seconds["prepare"] + time.perf_counter() - start
    epoch_seconds = estimate_epoch_seconds(loop)
    return RunCost(
        options, prepare_seconds, epoch_seconds, *estimate_ranking_seconds(scorer, options, corpus)
    )


def _fit_sample(pipeline: Pipeline) -> SampleCost:
    corpus, options = pipeline.corpus, pipeline.options | {"new_items": "graph"}  # omits the unsampled items
    stride = max(1, len(corpus.user_indices) // _SAMPLE_EVENT_COUNT)
    mask = (corpus.user_indices - 1) % stride == 0
    start, valid = time.perf_counter(), Validation(options, corpus.select_events(mask))
    pipeline.build_scorer(options, valid.train.corpus).fit(valid or None, FitContext())
    return SampleCost(pipeline.options, time.perf_counter() - start, float(1 / mask.mean()))


def estimate_epoch_seconds(loop: TrainingLoop, clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the duration of one epoch of `loop`, extrapolated from the first steps of each pass."""
    start, extrapolated_seconds = clock(), 0.0
    loop.model.train()
    for kind, loss_function in get_epoch_passes(loop.model, loop.config, 0):
        batches = loop.batches(kind, np.random.default_rng(0))
        for batch in islice(batches, 1):  # the first step also samples the negatives and fills caches
            loop.run_step(loss_function, batch).item()
        sample_start = clock()
        for step_count, batch in enumerate(batches, 1):
            loop.run_step(loss_function, batch).item()
            if (elapsed := clock() - sample_start) > _SAMPLE_SECONDS:
                remaining_steps = loop.batches.count_batches(kind) - 1 - step_count
                extrapolated_seconds += elapsed / step_count * remaining_steps
                break
    return clock() - start + extrapolated_seconds


def estimate_ranking_seconds(
    scorer: NeuralScorer, options: RunOptions, corpus: Corpus
) -> tuple[float, float]:
    """Return the durations of a validation and of the test of `scorer`, from growing subsets of users."""
    users, test_users = (np.unique(corpus.user_indices[corpus.splits == split]) for split in (VALID, TEST))
    users = users[: options.valid_users]

    def time_validation(user_count: int) -> float:
        mask = (corpus.splits != VALID) | np.isin(corpus.user_indices, users[:user_count])
        valid = Validation(options, corpus.select_events(mask))
        start = time.perf_counter()
        prepare_for_scoring(scorer.model)
        if valid:
            valid.measure(scorer)
        return time.perf_counter() - start

    user_count = _INITIAL_USER_COUNT
    seconds = fixed_seconds = min(time_validation(user_count) for _ in range(2))  # the first fills caches
    while user_count < len(users) and seconds - fixed_seconds < _SAMPLE_SECONDS:
        user_count = min(4 * user_count, len(users))
        seconds = time_validation(user_count)
    seconds_per_user = max(0, seconds - fixed_seconds) / max(1, user_count - _INITIAL_USER_COUNT)
    return fixed_seconds + seconds_per_user * len(users), fixed_seconds + seconds_per_user * len(test_users)


def _format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} seconds"


def format_forecast(stages: Sequence[Stage], finished_results: Sequence[Record]) -> str:
    """Return a description of the duration of `stages`, given the result.json of each finished run."""
    run_count = sum(len(stage.costs) for stage in stages)
    if not run_count:
        return "No run is left to time."
    totals = np.sum([stage.estimate_duration(finished_results) for stage in stages], 0)
    minimum, expected, maximum = map(_format_duration, totals)
    return (
        f"Runs left to train: {run_count}. Expect about {expected}: between {minimum}, if each run stops at "
        f"the earliest epoch, and {maximum}, if none stops early."
    )
