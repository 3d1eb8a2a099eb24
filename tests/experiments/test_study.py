"""A search's Optuna study and its pruning, on synthetic learning curves."""

import math
from pathlib import Path

import pytest
from optuna.samplers import TPESampler

from recbole_hcmkr.errors import RunError
from recbole_hcmkr.experiments.spec import Range
from recbole_hcmkr.experiments.study import OptunaStudy

SPACE = {"learning_rate": Range(log_uniform=(0.001, 0.1)), "layers": Range(choice=[[64], [64, 32]])}
OPTIONS = {"epochs": 300}


def open_study():
    return OptunaStudy(Path("study.log"), SPACE, seed=0)


def make_curve(limit, epochs):
    """Return a curve that approaches `limit` with the time constant `epochs`."""
    return lambda epoch: limit * (1 - math.exp(-epoch / epochs))


def run_trial(study, curve, epochs=300, use_defaults=False):
    """Return the epoch in which the trial ended."""
    number, _ = study.ask(OPTIONS, use_defaults)
    for epoch in range(1, epochs + 1):
        if study.should_prune(number, epoch, curve(epoch)):
            study.tell(number, "stopped", curve(epoch))
            return epoch
    study.tell(number, "finished", curve(epochs))
    return epochs


@pytest.fixture
def study():
    """A resumed study with six trials that converged fast to about 0.2 and ended in epoch 30."""
    original = open_study()
    for index in range(6):
        assert run_trial(original, make_curve(0.19 + index / 500, 3), epochs=30) == 30
    return open_study()


@pytest.mark.parametrize(
    "curve",
    [
        pytest.param(make_curve(0.25, 100), id="a small learning rate, behind until epoch 160"),
        pytest.param(
            lambda epoch: 0.05 + make_curve(0.2, 40)(max(0, epoch - 25)), id="25 epochs on a plateau"
        ),
    ],
)
def test_slowly_converging_trial_is_not_pruned(study, curve):
    assert all(curve(epoch) < make_curve(0.19, 3)(epoch) / 2 for epoch in (6, 12, 24))
    assert run_trial(study, curve) == 300 and curve(300) > 0.2


def test_trial_that_converges_to_a_lower_score_is_pruned(study):
    assert 30 <= run_trial(study, make_curve(0.15, 10)) < 70


def test_default_trial_is_never_pruned(study):
    assert run_trial(study, make_curve(0.15, 10), use_defaults=True) == 300


def test_options_are_sampled_jointly_despite_the_default_trial(study, monkeypatch):
    run_trial(study, make_curve(0.15, 10), epochs=1, use_defaults=True)
    monkeypatch.delattr(TPESampler, "sample_independent")
    assert study.ask(OPTIONS)[1].keys() == SPACE.keys()


def test_nothing_is_pruned_before_a_trial_has_finished():
    assert run_trial(open_study(), lambda epoch: 0.1, epochs=40) == 40


def test_study_resumes_after_a_partial_write():
    number, params = open_study().ask(OPTIONS)
    with Path("study.log").open("a") as journal:
        journal.write('{"op_code":')
    next_number, next_params = open_study().ask(OPTIONS)
    assert next_number == number + 1 and next_params != params and next_params["layers"] in ([64], [64, 32])
    assert open_study().ask(OPTIONS, use_defaults=True) == (next_number + 1, {})


def test_damaged_journal_raises_and_deleting_it_works():
    Path("study.log").write_text("one\ntwo\n")
    with pytest.raises(RunError, match="Delete it"):
        open_study()
    Path("study.log").unlink()
    assert open_study().ask(OPTIONS)[0] == 0
