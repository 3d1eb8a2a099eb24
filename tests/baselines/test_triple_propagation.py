"""Propagation over triples, and the models that use it."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr.baselines import mcclk
from recbole_hcmkr.baselines.common.triple_propagation import Triples, propagate_triples
from recbole_hcmkr.scoring.protocols import FitContext
from recbole_hcmkr.training.loop import TrainingLoop
from tests.baselines.helpers import assert_close_with_gradients, propagate_by_loop, score_all_users
from tests.helpers import build_model, build_unfitted_scorer, get_first_batch, make_random_corpus


@pytest.mark.parametrize("triple_count", [0, 12, 40])
def test_pruned_propagation_equals_full_propagation(triple_count, float64):
    torch.manual_seed(0)
    triples, ids = make_random_corpus(1).triples[:triple_count].astype(np.int64), np.array([2, 0, 1, 2, 17])
    tables = [torch.randn(row_count, 4, requires_grad=True) for row_count in (19, 4)]
    actual = torch.stack(propagate_triples(Triples(*triples.T), *tables, ids, 3))
    expected = torch.stack(propagate_by_loop(triples.tolist(), *tables, 3))[:, ids]
    assert_close(actual, expected)
    weights = torch.randn_like(actual)
    assert_close_with_gradients(
        (actual * weights).sum(), (expected * weights).sum(), tables[: 1 + bool(triple_count)]
    )


@pytest.mark.parametrize("name", ["LightKG", "KGRec", "KGIN", "MCCLK"])
def test_training_on_a_single_triple_is_finite(name):
    corpus = make_random_corpus(0)
    _, _, scorer = build_unfitted_scorer(replace(corpus, triples=corpus.triples[3:4]), model=name, epochs=6)
    assert all(np.isfinite(record["loss"]) for record in scorer.fit(None, FitContext()).history)
    assert score_all_users(scorer.model, scorer.config).isfinite().all()


@pytest.mark.parametrize(("rebuild_graph", "build_count"), [("epoch", 1 + 2), ("step", 2 * (3 + 1))])
def test_mcclk_scores_with_the_knn_graph_of_its_latest_weights(rebuild_graph, build_count, monkeypatch):
    corpus = make_random_corpus(0)
    config, dataset, model = build_model(corpus, model="MCCLK", rebuild_graph=rebuild_graph)
    loop, batch = TrainingLoop(config, model, dataset, None), get_first_batch(config, dataset)
    monkeypatch.setattr(mcclk, "build_knn_graph", spy := Mock(wraps=mcclk.build_knn_graph))
    for _ in range(2):
        model.train()
        for _ in range(3):
            loop.run_step(model.calculate_loss, batch)
        expected = score_all_users(model, config)
    assert spy.call_count == 2 * build_count
    restored = build_model(corpus, model="MCCLK")[2]
    score_all_users(restored, config)
    restored.load_state_dict(model.state_dict())
    assert_close(score_all_users(restored, config), expected)
