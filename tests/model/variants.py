"""Subclasses of HCMKR as a user would write them."""

import torch
from torch import nn

from recbole_hcmkr.model import HCMKR, Encoding, HCMKRPlus


class DistanceScore(HCMKR):
    def score(self, user_vectors, item_vectors):
        return -torch.cdist(user_vectors, item_vectors)


class DistanceScorePlus(HCMKRPlus):
    score = DistanceScore.score


class ExplicitInnerProduct(HCMKR):
    def score(self, user_vectors, item_vectors):
        return torch.einsum("...nd,...md->...nm", user_vectors, item_vectors)


class DistanceRanking(HCMKR):
    def full_sort_predict(self, batch):
        users, items = self.vectors()
        return -torch.cdist(users[batch[self.USER_ID]], items).view(-1)


class TanhEncoding(Encoding):
    def mean(self, nodes):
        return super().mean(nodes).tanh()


class NonlinearEncoder(HCMKR):
    encoding_class = TanhEncoding


class Gated(HCMKR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.gate = nn.Parameter(torch.eye(config["embedding_size"]))

    def aggregate(self, weights):
        inputs = super().aggregate(weights)
        return inputs._replace(knowledge=inputs.knowledge @ self.gate)


class WithExtraTensors(Gated):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.item_bias = nn.Parameter(torch.ones(self.n_items))
        self.user_offsets = nn.Embedding.from_pretrained(torch.ones(self.n_users, 2))
        self.entity_scale = nn.Parameter(torch.ones(1, self.n_entities))
        self.relation_scale = nn.Parameter(torch.ones(self.n_relations))
        self.register_buffer("step_count", torch.zeros(()))


class WithEdgeWeights(HCMKR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.edge_weights = nn.Parameter(torch.ones(len(dataset)))


class WithModulePerUser(HCMKR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.offsets = nn.ParameterList(torch.zeros(1) for _ in range(self.n_users))
