"""Validation on a sample of the users."""

import numpy as np
import pytest
import torch

from recbole_hcmkr.data.corpus import VALID
from tests.helpers import build_fitted_scorer, train_run


def test_valid_users_selects_fixed_sample_but_keeps_all_relevant_pairs(tiny_corpus):
    _, valid, scorer = build_fitted_scorer(tiny_corpus, model="ItemKNN", valid_users=25)
    requested_users, score = [], scorer.score
    scorer.score = lambda users: requested_users.append(users) or score(users)
    recalls = [valid.measure(scorer).metrics["recall@20"] for _ in range(2)]
    assert len(requested_users[0]) == 25 and np.array_equal(*requested_users)
    assert valid.relevant.nnz == tiny_corpus.build_positive_matrix(VALID).nnz
    users = requested_users[0]
    scores = score(users).numpy() - 1e9 * valid.train.corpus.histories[users].matrix.toarray()
    scores[:, 0] = -np.inf
    relevant = torch.from_numpy(valid.relevant[users].toarray())
    recall = (relevant.gather(1, torch.from_numpy(scores).topk(20).indices).sum(1) / relevant.sum(1)).mean()
    assert recalls == pytest.approx([recall.item()] * 2, abs=1e-5)


def test_valid_users_does_not_affect_test_metrics(tiny):
    results = [train_run(tiny, f"run{limit}", model="Pop", valid_users=limit) for limit in (10, None)]
    assert results[0]["test"] == results[1]["test"] and results[0]["valid"] != results[1]["valid"]
