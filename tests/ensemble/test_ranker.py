"""The ranker, and its selection by cross-validation."""

import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr.ensemble.budget import THOROUGH, Schedule
from recbole_hcmkr.ensemble.features import RETRIEVAL_SCORE, Feature, describe_sums
from recbole_hcmkr.ensemble.learning import Examples, Ranker, select_ranker

FEATURES = [
    RETRIEVAL_SCORE,
    *describe_sums(["cooccurrence", "entities"], ["all"]),
    *(Feature("noise", str(index)) for index in range(20)),
]
BUDGET = THOROUGH._replace(linear=Schedule(1, 150, 32), network=Schedule(1, 100, 32))


@pytest.mark.parametrize("seed", range(3))
def test_contributions_are_integrated_gradients_and_an_average_is_the_mean(seed, float64):
    torch.manual_seed(seed)
    mean, scale, (start, end) = torch.randn(5), torch.rand(5) + 0.5, torch.randn(2, 5)
    rankers = [Ranker(mean, scale, torch.randn(5), torch.randn(7, 5), *torch.randn(2, 7)) for _ in range(3)]
    average = Ranker.from_average(rankers)
    assert_close(average(end), sum(ranker(end) for ranker in rankers) / 3)
    path = (start + torch.linspace(0, 1, 20_001)[:, None] * (end - start)).requires_grad_()
    (gradients,) = torch.autograd.grad(average(path).sum(), path)
    contributions = average.compute_contributions(end, start)
    assert_close(contributions, gradients.mean(0) * (end - start), atol=5e-3, rtol=0)
    assert_close(contributions.sum(), average(end) - average(start))


def select_for_relevance(user_count, compute_relevance):
    values = torch.randn(user_count, 50, len(FEATURES), generator=torch.Generator().manual_seed(0))
    is_relevant = torch.nn.functional.one_hot(compute_relevance(values).argmax(1), 50).bool()
    ones, is_unseen = torch.ones(user_count, dtype=torch.int64), torch.ones_like(is_relevant)
    folds = torch.arange(user_count) % 3
    examples = Examples(values.half(), is_relevant, is_unseen, ~is_unseen, ones, ones * 0, folds, ones.bool())
    return select_ranker([examples], FEATURES, "exclude", "recall@5", 0, BUDGET)


@pytest.mark.parametrize(
    ("user_count", "compute_relevance", "expected"),
    [
        (600, lambda x: x[..., 1] * x[..., 2], "network"),
        (100, lambda x: x[..., 1] - x[..., 2], "linear"),
        (600, lambda x: x[..., 2], "entities"),
        (10, lambda x: x[..., 1] + 0.1 * x[..., 2], "cooccurrence"),
    ],
)
def test_the_simplest_ranker_that_fits_held_out_users_is_selected(user_count, compute_relevance, expected):
    assert select_for_relevance(user_count, compute_relevance).name == expected


def test_overfitting_does_not_raise_the_cross_validated_ndcg():
    noise = torch.rand(210, 50, generator=torch.Generator().manual_seed(1))
    assert select_for_relevance(210, lambda values: noise).ndcg_by_name["network"] < 0.11  # chance is 0.06
