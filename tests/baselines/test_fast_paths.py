"""Blocked scoring and fast paths change no result."""

import pytest
from torch.testing import assert_close

from tests.baselines.helpers import score_all_users
from tests.helpers import build_model, make_random_corpus


@pytest.mark.parametrize(
    ("name", "module"),
    [("KGCN", "common.sampled_neighbours"), ("NeuMF", "neumf"), ("RippleNet", "ripplenet")],
)
def test_scores_depend_on_the_state_dict_only_and_not_on_the_block_size(name, module, monkeypatch):
    corpus = make_random_corpus(0)
    config, _, first = build_model(corpus, model=name)
    expected = score_all_users(first, config)
    second = build_model(corpus, model=name, seed=1)[2]
    second.load_state_dict(first.state_dict())
    monkeypatch.setattr(f"recbole_hcmkr.baselines.{module}.get_block_rows", lambda width, device: 7)
    assert_close(score_all_users(second, config), expected)


@pytest.mark.parametrize(("name", "method"), [("KGCN", "aggregate"), ("NeuMF", "forward")])
def test_an_override_disables_the_fast_path(name, method, tiny_corpus):
    config, dataset, model = build_model(tiny_corpus, model=name)
    original = getattr(type(model), method)
    negated = type("Negated", (type(model),), {method: lambda *args: -original(*args)})(config, dataset)
    negated.load_state_dict(model.state_dict())
    scores = score_all_users(model, config)
    assert_close(score_all_users(negated, config), 1 - scores if name == "NeuMF" else -scores)
