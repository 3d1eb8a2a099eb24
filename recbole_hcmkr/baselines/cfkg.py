"""RecBole's CFKG, with ranking of all items at once."""

from typing import ClassVar, Literal

import torch
from recbole.data.interaction import Interaction
from recbole.model import knowledge_aware_recommender
from torch import Tensor

from recbole_hcmkr.baselines.common.layers import FastLayers
from recbole_hcmkr.baselines.common.options import AutoWeightDecay
from recbole_hcmkr.options.schema import Auto, StartOptions


class CFKGOptions(StartOptions):
    loss_function: Literal["transe", "inner_product"] | Auto


class CFKG(AutoWeightDecay, FastLayers, knowledge_aware_recommender.CFKG):
    prior_precision = 0.04
    values_by_init: ClassVar = {
        "loss_function": ("transe", "inner_product"),  # ALS's factors are fitted to inner products
        "learning_rate": (0.01, 0.004),
        "stopping_step": (30, 4),
    }

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users = self.user_embedding(interaction[self.USER_ID]) + self.relation_embedding.weight[-1]
        items = self.entity_embedding.weight[: self.n_items]
        return (-torch.cdist(users, items) if self.loss_function == "transe" else users @ items.T).view(-1)
