"""RecBole's BPR, with faster layers."""

from typing import ClassVar

from recbole.model import general_recommender

from recbole_hcmkr.baselines.common.layers import FastLayers
from recbole_hcmkr.baselines.common.options import AutoWeightDecay


class BPR(AutoWeightDecay, FastLayers, general_recommender.BPR):
    prior_precision = 0.25
    values_by_init: ClassVar = {"stopping_step": (30, 4)}
