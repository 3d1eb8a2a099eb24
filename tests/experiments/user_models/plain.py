"""A model as RecBole's guide has users write it. Plain.yaml has its options."""

import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.model.loss import BPRLoss
from recbole.utils import InputType


class Plain(GeneralRecommender):
    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.users = torch.nn.Embedding(self.n_users, config["factors"], device=config["device"])
        self.items = torch.nn.Embedding(self.n_items, config["factors"], device=config["device"])
        self.scale = config["scale"] or 1.0

    def calculate_loss(self, batch):
        users = self.scale * self.users(batch[self.USER_ID])
        scores = ((users * self.items(batch[key])).sum(1) for key in (self.ITEM_ID, self.NEG_ITEM_ID))
        return BPRLoss()(*scores)

    def full_sort_predict(self, batch):
        return self.users(batch[self.USER_ID]) @ self.items.weight.T
