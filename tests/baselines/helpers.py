"""Reference implementations and assertions for the baselines' tests."""

import torch
import torch.nn.functional as F
from recbole.model import general_recommender, knowledge_aware_recommender
from torch.testing import assert_close

from recbole_hcmkr.options.registry import get_model_spec
from recbole_hcmkr.training.model_scores import prepare_for_scoring, score_all_items


def score_all_users(model, config):
    """Return the [users, items] scores without the padding row and column."""
    prepare_for_scoring(model)
    with torch.no_grad():
        return score_all_items(model, config, torch.arange(1, model.n_users), model.n_items)[:, 1:]


def import_upstream_class(name):
    is_knowledge_aware = get_model_spec(name).requires_graph()
    return getattr(knowledge_aware_recommender if is_knowledge_aware else general_recommender, name)


def assert_close_with_gradients(actual, expected, parameters):
    parameters = list(parameters)
    assert_close(*((value, torch.autograd.grad(value, parameters)) for value in (actual, expected)))


def compute_bpr(batch, users, items):
    margins = (users[batch["user_id"]] * (items[batch["item_id"]] - items[batch["neg_item_id"]])).sum(1)
    return -margins.sigmoid().log().mean()


def compute_l2_penalty(batch, users, items):
    rows = torch.cat([users[batch["user_id"]], items[batch["item_id"]], items[batch["neg_item_id"]]])
    return rows.square().sum() / (2 * len(batch))


def normalize_dense(interactions):
    matrix = torch.tensor(interactions.toarray() > 0).double()
    return matrix / (matrix.sum(1, True) * matrix.sum(0)).clamp_min(1).sqrt()


def add_inverse_triples(corpus, model):
    triples = corpus.triples.tolist()
    return triples + [[tail, relation + model.n_relations, head] for head, relation, tail in triples]


def propagate_by_loop(triples, entities, relations, depth, compute_logit=lambda *triple: torch.zeros(())):
    layers = [entities]
    for _ in range(depth):
        rows = [torch.zeros(entities.shape[1])] * len(entities)
        for head in {triple[0] for triple in triples}:
            group = [triple for triple in triples if triple[0] == head]
            messages = torch.stack([relations[relation] * layers[-1][tail] for _, relation, tail in group])
            attention = torch.stack([compute_logit(*triple) for triple in group]).softmax(0)
            rows[head] = attention @ messages / len(group)
        layers.append(F.normalize(torch.stack(rows)))
    return layers
