"""The optimized model against the literal equations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import KnowledgeRecommender
from torch.testing import assert_close

from recbole_hcmkr.model.encoder import USERS, Nodes
from recbole_hcmkr.ops import masks
from tests.helpers import build_model, get_first_batch, make_random_corpus
from tests.model.oracle import Oracle

VARIANTS = ["HCMKR-C", "HCMKR-D", "HCMKR-P"]
SMALL_MODEL = {
    "embedding_size": 6,
    "init_std": 0.4,
    "curvature": 0.7,
    "c1": 1.5,
    "c2": 0.5,
    "reg_weight": 0.01,
    "dropout": 0.2,
    "hard_negatives": 0,
    "hide_batch": False,
}
CASES = {
    "paper": {"preset": "paper"},
    "sliced last layer": {"train_batch_size": 2, "contrast_weight": 0.3},
    "dot": {"contrast_similarity": "dot", "contrast_layers": [0, 2], "n_layers": 2, "contrast_weight": 0.3},
    "euclidean": {"geometry": "euclidean", "contrast_weight": 0.3},
    "no contrast": {"contrast_weight": 0},
}


def score_all_users(model):
    return model.full_sort_predict(Interaction({"user_id": torch.arange(model.n_users)})).view(
        model.n_users, -1
    )


def compute_gradients(loss, model):
    names, weights = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, weights, materialize_grads=True), strict=True))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_scores_loss_and_gradients_match_oracle(variant, seed, case, float64, monkeypatch):
    corpus = make_random_corpus(seed)
    config, dataset, model = build_model(corpus, model=variant, **SMALL_MODEL | CASES[case])
    recorded_masks, draw = [], masks.draw_dropout_mask
    monkeypatch.setattr(
        masks,
        "draw_dropout_mask",
        lambda *arguments: recorded_masks.append(draw(*arguments)) or recorded_masks[-1],
    )
    batch = get_first_batch(config, dataset)
    loss = model.calculate_loss(batch)

    oracle = Oracle(corpus, model, recorded_masks * 2)  # without contrast the model draws no second view
    ids = (ids.tolist() for ids in model.batch_ids(batch))
    expected = oracle.compute_loss(model.weights(), variant, *ids)
    assert_close(loss, expected, rtol=1e-9, atol=0)
    actual = compute_gradients(loss, model)
    assert_close(actual, compute_gradients(expected, model), rtol=1e-6, atol=1e-10)
    assert (abs(actual["raw_curvature"]) > 1e-8) == (case != "euclidean")
    with torch.no_grad():
        assert_close(score_all_users(model), oracle.compute_scores(model.weights()), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("variant", VARIANTS)
def test_float32_is_close_to_float64(variant, tiny_corpus, request):
    def compute_loss_and_gradients(state=None):
        config, dataset, model = build_model(tiny_corpus, model=variant, preset="paper")
        model.load_state_dict(state or model.state_dict())
        torch.manual_seed(0)
        loss = model.calculate_loss(get_first_batch(config, dataset))
        return model.state_dict(), compute_gradients(loss, model) | {"loss": loss}

    state, float32_result = compute_loss_and_gradients()
    request.getfixturevalue("float64")
    assert_close(
        float32_result, compute_loss_and_gradients(state)[1], check_dtype=False, rtol=1e-3, atol=1e-6
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("case", ["zero", "tiny", "huge", "coinciding", "flat", "curved"])
def test_values_and_gradients_stay_finite(variant, case):
    config, dataset, model = build_model(
        make_random_corpus(0), model=variant, preset="paper", embedding_size=6
    )
    with torch.no_grad():
        for table in (model.user_embedding, model.entity_embedding, model.relation_embedding):
            table *= {"zero": 0, "tiny": 1e-20, "huge": 1e7}.get(case, 1)
            if case == "coinciding":  # W(z_t ‖ z_i) = z_t = r
                table.fill_(0.3)
                model.projection.copy_(torch.eye(6, 12))
        model.raw_curvature += {"flat": 1e6, "curved": -1e6}.get(case, 0)
    loss = model.calculate_loss(get_first_batch(config, dataset))
    assert model.weights().curvature > 0
    assert all(
        value.isfinite().all()
        for value in (loss, score_all_users(model), *compute_gradients(loss, model).values())
    )


def test_pruning_does_not_modify_weights(tiny_corpus):
    config, dataset, model = build_model(tiny_corpus, model="HCMKR-P")
    initial = {name: value.clone() for name, value in model.state_dict().items()}
    model.calculate_loss(get_first_batch(config, dataset)).backward()
    assert_close(model.state_dict(), initial, rtol=0, atol=0)
    assert isinstance(model, KnowledgeRecommender)


def test_training_step_invalidates_cached_embeddings(tiny_corpus):
    config, dataset, model = build_model(tiny_corpus)
    initial = score_all_users(model)
    model.calculate_loss(get_first_batch(config, dataset)).backward()
    torch.optim.SGD(model.parameters(), lr=10).step()
    assert not torch.equal(score_all_users(model), initial)


def test_gradients_are_finite_without_triples(tiny_corpus):
    config, dataset, model = build_model(
        replace(tiny_corpus, triples=tiny_corpus.triples[:0]), preset="paper"
    )
    loss = model.calculate_loss(get_first_batch(config, dataset))
    assert all(value.isfinite().all() for value in compute_gradients(loss, model).values())


def test_loss_on_few_rows_gives_dense_gradients(tiny_corpus):
    model = build_model(tiny_corpus, n_layers=1, contrast_layers=[0, 1])[2]
    model().layer(0)(Nodes(USERS, np.array([1, 2]), model.device)).sum().backward()
    assert model.user_embedding.grad.layout == torch.strided
    assert model.user_embedding.grad.any(1).nonzero()[:, 0].tolist() == [1, 2]


def test_knowledge_ablations_change_only_the_triples(tiny_corpus):
    none, shuffled = (tiny_corpus.with_knowledge(kind, 1) for kind in ("none", "shuffled"))
    assert (
        none.compute_split_fingerprint()
        == shuffled.compute_split_fingerprint()
        == tiny_corpus.compute_split_fingerprint()
    )
    assert not len(none.triples)
    assert (shuffled.triples[:, 0] != tiny_corpus.triples[:, 0]).mean() > 0.8
    degrees = (sorted(np.bincount(corpus.triples[:, 0], minlength=100)) for corpus in (shuffled, tiny_corpus))
    assert next(degrees) == next(degrees)
