"""What `preset=fast` changes in the optimization: hard negatives, reused attention and their defaults."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from recbole_hcmkr.model import HCMKR
from recbole_hcmkr.model.encoder import ITEMS, USERS, Nodes
from recbole_hcmkr.model.losses import HARDNESS, bpr
from tests.helpers import build_model, get_first_batch, make_random_corpus


class OwnLoss(HCMKR):
    def ranking_loss(self, encoding, user_ids, positive_ids, negative_ids):
        return bpr(encoding, user_ids, positive_ids, negative_ids, self.options.reg_weight)


@pytest.mark.parametrize(
    "score", [None, lambda users, items: -(users[..., None, :] - items[..., None, :, :]).square().sum(-1)]
)
@pytest.mark.parametrize(("seed", "candidate_count"), [(0, 1), (1, 4), (2, 7), (3, 64)])
def test_hard_negative_loss_is_the_expected_bpr_loss(seed, candidate_count, score, float64):
    config, dataset, model = build_model(make_random_corpus(seed), init_std=0.5)
    users, positives, negatives = model.batch_ids(get_first_batch(config, dataset))
    encoding, interactions = model(), dataset.inter_matrix().toarray()
    user_vectors, item_vectors = encoding.mean(Nodes(USERS)), encoding.mean(Nodes(ITEMS))
    scores = score(user_vectors, item_vectors) if score else user_vectors @ item_vectors.T
    distinct_users = np.unique(users).tolist()
    block_size = -(-len(distinct_users) // -(-len(negatives) // candidate_count))
    expected = 0
    for user, positive in zip(users, positives, strict=True):
        start = distinct_users.index(user) // block_size * candidate_count
        candidates = negatives.take(range(start, start + candidate_count), mode="wrap")
        negative_scores = scores[user, candidates[interactions[user, candidates] == 0]]
        probabilities = (HARDNESS * negative_scores.detach()).softmax(0)
        expected += probabilities @ -F.logsigmoid(scores[user, positive] - negative_scores) / len(users)

    actual = bpr(encoding, users, positives, negatives, 0, score, candidate_count)
    assert_close(actual, expected)
    tables = (model.user_embedding, model.entity_embedding)
    assert_close(*(torch.autograd.grad(loss, tables, retain_graph=True) for loss in (actual, expected)))


def test_attention_gets_a_gradient_once_per_interval_and_at_the_start_of_an_epoch(tiny_corpus):
    config, dataset, model = build_model(tiny_corpus, attention_interval=3)
    batch, has_gradient, losses = get_first_batch(config, dataset), [], []
    for step_count in (5, 1):
        model.train()
        for _ in range(step_count):
            model.zero_grad()
            losses.append(model.calculate_loss(batch))
            losses[-1].backward()
            has_gradient.append(model.projection.grad is not None)
    assert has_gradient == [True, False, False, True, False, True]
    assert all(loss == losses[0] for loss in losses)


@pytest.mark.parametrize(
    ("model", "hard_negatives", "dropout"),
    [("HCMKR", 64, 0), ("HCMKR-D", 64, 0.2), (f"{__name__}:OwnLoss", 0, 0.2)],
)
def test_defaults_follow_the_views_and_the_loss_of_a_variant(model, hard_negatives, dropout, tiny_corpus):
    config = build_model(tiny_corpus, model=model)[0]
    assert (config["hard_negatives"], config["dropout"]) == (hard_negatives, dropout)
