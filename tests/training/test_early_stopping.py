"""Early stopping with a minimum gain."""

import pytest

from recbole_hcmkr.training.early_stopping import EarlyStopping


@pytest.mark.parametrize(
    ("scores", "gain_step"),
    [([0.0, 0.0], 1), ([1.0, 1.06, 1.09], 1), ([1.0, 1.06, 1.12], 3), ([-1.0, -0.95], 1), ([-1.0, -0.8], 2)],
)
def test_gain_is_relative_to_score_of_last_gain(scores, gain_step):
    stopping = EarlyStopping(min_gain=0.1, stopping_step=2)
    for step, score in enumerate(scores, 1):
        stopping.update(score, step)
    assert stopping.last_step == gain_step + 3


def test_stopping_step_counts_validations():
    stopping = EarlyStopping(min_gain=0, stopping_step=1, interval=5)
    stopping.update(0.3, 5)
    assert stopping.last_step == 15
