"""LightKG against its equations."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from recbole_hcmkr.data.corpus import TRAIN
from tests.baselines.helpers import (
    add_inverse_triples,
    assert_close_with_gradients,
    compute_bpr,
    score_all_users,
)
from tests.helpers import build_model, get_first_batch, make_random_corpus


@pytest.mark.parametrize("depth", [1, 3])
def test_loss_and_scores_equal_the_equations(depth, float64):
    corpus = make_random_corpus(0)
    options = {"user_contrast_weight": 0.3, "item_contrast_weight": 0.7, "contrast_batch_size": 9}
    config, dataset, model = build_model(corpus, model="LightKG", n_layers=depth, dropout=0.0, **options)
    torch.nn.init.normal_(model.relation_weight)
    offset, user_relation, table = model.n_users, model.n_relations - 1, model.node_embedding
    edges = [
        (offset + head, relation, offset + tail)
        for head, relation, tail in add_inverse_triples(corpus, model)
    ]
    for user, item in zip(*corpus.build_positive_matrix(TRAIN).nonzero(), strict=True):
        edges += [
            (user, user_relation, offset + item),
            (offset + item, user_relation + model.n_relations, user),
        ]
    neighbours = [{j for i, _, j in edges if i == node} for node in range(len(table))]

    def get_norm(i, j):
        return (max(len(neighbours[i]), 1) * max(len(neighbours[j]), 1)) ** 0.5

    def compute_pair_loss(i, j):
        distance = 1 - len(neighbours[i] & neighbours[j]) / get_norm(i, j)
        return (1 - 1 / get_norm(i, j)) * (distance * F.cosine_similarity(table[i], table[j], 0) / 0.6).exp()

    def compute_contrast(left, right):
        return torch.stack([compute_pair_loss(i, j) for i in left[:9] for j in right[:9]]).mean()

    matrix = torch.zeros(len(table), len(table))
    for i, relation, j in edges:
        matrix[i, j] += model.relation_weight[relation] / get_norm(i, j)
    output = sum(matrix.matrix_power(k) @ table for k in range(depth + 1)) / (depth + 1)
    users, items = output[:offset], output[offset : offset + model.n_items]
    batch = get_first_batch(config, dataset)
    expected = compute_bpr(batch, users, items) + 0.3 * compute_contrast(batch["user_id"], batch["user_id"])
    expected += 0.7 * compute_contrast(offset + batch["item_id"], offset + batch["neg_item_id"])
    assert_close_with_gradients(model.calculate_loss(batch), expected, model.parameters())
    assert_close(score_all_users(model, config), users[1:] @ items[1:].T)
