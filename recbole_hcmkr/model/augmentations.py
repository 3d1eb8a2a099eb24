"""Model-level augmentations: mixins that turn the ranking pass into two views of every node."""

from typing import Protocol

from recbole_hcmkr.model.base import Weights
from recbole_hcmkr.model.encoder import Encoding, Inputs, View
from recbole_hcmkr.ops.masks import estimate_pruning_threshold, prune_weights
from recbole_hcmkr.options.hcmkr import HCMKROptions


class Encoder(Protocol):
    """The part of `HCMKRBase` that a mixin uses."""

    options: HCMKROptions

    def weights(self) -> Weights: ...
    def aggregate(self, weights: Weights) -> Inputs: ...
    def encode(self, inputs: Inputs) -> Encoding: ...


class DropoutViews:
    """Eq. 13: the same inputs under two dropout masks."""

    def views(self: Encoder, ranking: Encoding) -> tuple[View, View]:
        return ranking.mean, self.encode(ranking.inputs).mean


class CrossLayerViews:
    """Eq. 14: the two `contrast_layers` of one pass."""

    needs_dropout = False

    def views(self: Encoder, ranking: Encoding) -> tuple[View, View]:
        first, second = (
            ranking.mean if k == "mean" else ranking.layer(k) for k in self.options.contrast_layers
        )
        return first, second


class PruningViews:
    """Eqs. 15 and 16: the model, and a copy whose smallest weights are pruned."""

    uses_dropout = False

    def views(self: Encoder, ranking: Encoding) -> tuple[View, View]:
        weights = self.weights()
        threshold = estimate_pruning_threshold(weights, self.options.prune_ratio)
        pruned = Weights(*(prune_weights(weight, threshold) for weight in weights))
        return ranking.mean, self.encode(self.aggregate(pruned)).mean
