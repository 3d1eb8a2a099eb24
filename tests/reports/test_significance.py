"""Intervals and p-values, against simulated users and seeds whose true difference is known."""

import numpy as np
import pytest
from scipy import stats

from recbole_hcmkr.reports.significance import apply_holm_correction, estimate_mean

USER_COUNT, SIMULATION_COUNT = 150, 500
TRUE_DIFFERENCE = 0.02


def simulate_scores(rng, seeds, user_std, seed_std, noise_std, test_fraction):
    """Return two models' scores, with user effects, user-model interactions, seed effects and noise."""
    user_effects, differences = (
        rng.exponential(0.2, USER_COUNT),
        (TRUE_DIFFERENCE + user_std * rng.normal(size=USER_COUNT), 0),
    )
    nan_mask = np.where(rng.random((max(seeds), USER_COUNT)) < test_fraction, 0, np.nan)
    return [
        {
            seed: user_effects
            + difference
            + seed_std * rng.normal()
            + noise_std * rng.normal(size=USER_COUNT)
            + nan_mask[seed]
            for seed in range(count)
        }
        for count, difference in zip(seeds, differences, strict=True)
    ]


@pytest.mark.parametrize(
    ("seeds", "user_std", "seed_std", "noise_std", "test_fraction", "max_coverage"),
    [
        pytest.param((3, 3), 0.1, 0, 0, 1, 0.975, id="users alone"),
        pytest.param((3, 3), 0.01, 0.05, 0.02, 1, 0.975, id="seeds alone"),
        pytest.param((3, 3), 0.1, 0.015, 0.05, 1, 0.99, id="both"),
        pytest.param((2, 2), 0.1, 0.03, 0.05, 1, 0.99, id="two seeds"),
        pytest.param((10, 10), 0.1, 0.01, 0.1, 0.7, 0.99, id="a split for each seed"),
        pytest.param((3, 2), 0.05, 0.03, 0.05, 0.7, 1, id="fewer seeds"),
        pytest.param((3, 1), 0.05, 0.03, 0.05, 0.7, 0.99, id="one seed against three"),
    ],
)
def test_intervals_cover_the_true_difference(
    seeds, user_std, seed_std, noise_std, test_fraction, max_coverage
):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_mean(*simulate_scores(rng, seeds, user_std, seed_std, noise_std, test_fraction))
        for _ in range(SIMULATION_COUNT)
    ]
    # 0.925 is 0.95 minus two and a half standard errors of this simulation.
    assert (
        0.925
        <= np.mean(
            [abs(estimate.value - TRUE_DIFFERENCE) <= estimate.compute_margin() for estimate in estimates]
        )
        <= max_coverage
    )


def test_seed_effects_cause_false_positives_only_in_a_plain_t_test():
    rng = np.random.default_rng(1)
    rejections, t_test_rejections = [], []
    for _ in range(200):
        first, second = simulate_scores(rng, (3, 3), 0.01, 0.05, 0.02, 1)
        first = {seed: values - TRUE_DIFFERENCE for seed, values in first.items()}
        rejections.append(estimate_mean(first, second).compute_p_value() < 0.05)
        t_test_rejections.append(stats.ttest_rel(sum(first.values()), sum(second.values())).pvalue < 0.05)
    assert np.mean(rejections) < 0.09 and np.mean(t_test_rejections) > 0.8


def test_repeating_a_seed_adds_no_evidence_to_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 50))
    expected = stats.ttest_rel(first, second)
    for seeds in (range(1), range(5)):
        estimate = estimate_mean(dict.fromkeys(seeds, first), dict.fromkeys(seeds, second))
        assert estimate.compute_p_value() == pytest.approx(expected.pvalue)
        assert estimate.value + estimate.compute_margin() == pytest.approx(
            expected.confidence_interval().high
        )


def test_p_value_is_the_level_at_which_the_interval_reaches_zero():
    estimate = estimate_mean(*simulate_scores(np.random.default_rng(2), (3, 3), 0.1, 0.015, 0.05, 0.7))
    assert estimate.compute_margin(estimate.compute_p_value()) == pytest.approx(abs(estimate.value))


def test_p_value_is_one_for_equal_scores_or_a_single_user():
    scores = {0: np.array([0.1, np.nan, 0.7]), 1: np.array([0.2, 0.3, np.nan])}
    assert estimate_mean(scores, scores).compute_p_value() == 1
    assert estimate_mean({0: np.array([1.0])}, {0: np.array([0.0])}).compute_p_value() == 1


def test_holm_correction():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
