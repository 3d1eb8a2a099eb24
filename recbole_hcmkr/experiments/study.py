"""The Optuna study that samples and prunes a search's trials."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import TPESampler
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from recbole_hcmkr.errors import RunError
from recbole_hcmkr.experiments.spec import Range
from recbole_hcmkr.options.values import Options

_RANDOM_TRIAL_COUNT = 6
_STATES = {"finished": TrialState.COMPLETE, "stopped": TrialState.PRUNED, "failed": TrialState.FAIL}
_MAX_EPOCHS = "max_epochs"
"""The user attribute that holds a trial's option `epochs`."""
_MIN_WINDOW = 10


class CatchUpPruner(optuna.pruners.BasePruner):
    """Prunes a trial whose score, extrapolated linearly to its last epoch, is below the best trial's.

    Optuna's built-in pruners compare trials at equal epochs, which favours large learning rates and stops
    a model on an initial plateau. Steps are epochs, and values are the best validation score so far.
    """

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        curve = sorted(trial.intermediate_values.items())
        window = max(_MIN_WINDOW, len(curve) // 4)
        if len(curve) <= window or not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
            return False
        best = study.best_trial
        (earlier_epoch, earlier_score), (epoch, score) = curve[-1 - window], curve[-1]
        if epoch < (best.last_step or 0):  # a plateau has no slope, so allow the best trial's epoch count
            return False
        slope = (score - earlier_score) / (epoch - earlier_epoch)
        return bool(score + slope * (trial.user_attrs[_MAX_EPOCHS] - epoch) < best.value)


def _to_distribution(value_range: Range) -> BaseDistribution:
    if value_range.choice:  # by index, since Optuna does not accept lists as choices
        return CategoricalDistribution(range(len(value_range.choice)))
    low, high = value_range.get_boundary_values()
    if value_range.integer:
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=bool(value_range.log_uniform))


def _open_storage(journal_path: Path) -> JournalStorage:
    if journal_path.exists():
        # A full disk can leave a partial line, which Optuna would append to.
        with journal_path.open("r+b") as stream:
            stream.truncate(stream.read().rfind(b"\n") + 1)
    # The directory is locked already, and Optuna's lock file would outlive a killed process.
    null_lock: Any = SimpleNamespace(acquire=lambda: True, release=lambda: None)
    return JournalStorage(JournalFileBackend(str(journal_path), null_lock))


class OptunaStudy:
    """A study over `space`, created in or resumed from `journal_path`. Trials are identified by number."""

    def __init__(self, journal_path: Path, space: dict[str, Range], seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            storage, pruner = _open_storage(journal_path), CatchUpPruner()
            self._study = optuna.create_study(
                storage=storage, study_name="search", direction="maximize", pruner=pruner, load_if_exists=True
            )
        except ValueError, KeyError:
            raise RunError(f"{journal_path} is damaged. Delete it to continue the search.") from None
        previous_trials = self._study.get_trials(deepcopy=False)
        for trial in previous_trials:
            if trial.state == TrialState.RUNNING:  # the last invocation was interrupted
                self._study.tell(trial.number, state=TrialState.FAIL)
        # With the same seed, a resumed search would sample the first trials again.
        seed = (seed + len(previous_trials)) % 2**32
        # Without `group`, the default trial, which has no parameters, would empty the joint search space.
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            self._study.sampler = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIAL_COUNT, group=True)
        self._space = space
        self._running_trials: dict[int, optuna.Trial] = {}

    def ask(self, options: Mapping[str, Any], use_defaults: bool = False) -> tuple[int, Options]:
        """Return a new trial's number, and its changes to `options`, which are empty with `use_defaults`."""
        space = {} if use_defaults else self._space
        trial = self._study.ask({key: _to_distribution(value_range) for key, value_range in space.items()})
        choices = {key: value_range.choice for key, value_range in space.items() if value_range.choice}
        params = trial.params | {key: values[trial.params[key]] for key, values in choices.items()}
        trial.set_user_attr(_MAX_EPOCHS, params.get("epochs", options["epochs"]))
        self._running_trials[trial.number] = trial
        return trial.number, params

    def should_prune(self, number: int, epoch: int, score: float) -> bool:
        """Report the best `score` of trial `number` up to `epoch`, and return whether to prune it."""
        trial = self._running_trials[number]
        with warnings.catch_warnings(action="ignore"):  # a retried trial reports its epochs again
            trial.report(score, epoch)
        return bool(trial.params) and trial.should_prune()

    def tell(self, number: int, status: str, score: float | None) -> None:
        """End trial `number` with the `status` and `score` of its record."""
        state = TrialState.FAIL if score is None else _STATES[status]
        self._study.tell(self._running_trials.pop(number), score if status == "finished" else None, state)
