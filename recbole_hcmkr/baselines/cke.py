"""RecBole's CKE, with one projection per relation."""

from typing import ClassVar

import torch.nn.functional as F
from recbole.model import knowledge_aware_recommender
from torch import Tensor

from recbole_hcmkr.baselines.common.layers import FastLayers, GroupedTransR
from recbole_hcmkr.baselines.common.options import AutoWeightDecay


class CKE(AutoWeightDecay, FastLayers, GroupedTransR, knowledge_aware_recommender.CKE):
    prior_precision = 0.25
    values_by_init: ClassVar = {"stopping_step": (30, 4)}

    def _get_kg_embedding(
        self, heads: Tensor, relations: Tensor, tails: Tensor, negatives: Tensor
    ) -> tuple[Tensor, ...]:
        embeddings = super()._get_kg_embedding(heads, relations, tails, negatives)
        return (*map(F.normalize, embeddings), self.trans_w.weight)  # the caller ignores the last element
