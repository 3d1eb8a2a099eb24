"""The records that describe the ranker's inputs."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Kind(Enum):
    """What a feature measures. This sets its baseline in an explanation."""

    HISTORY = auto()
    """Evidence from the user's history. The baseline is 0."""
    RATIO = auto()
    """A HISTORY feature divided by its maximum over the user's candidates. The baseline is 0."""
    GAP = auto()
    """A HISTORY feature minus that maximum. The baseline is the negated maximum."""
    PRIOR = auto()
    """A property of the item or of the user. The baseline is the mean over the user's candidates."""


class Feature(NamedTuple):
    source: str
    """The key under which result.json's `blend` and explanations count it. One class may use several."""
    statistic: str
    weighting: str | None = None
    """The key in `Query.weightings` of the weights with which it aggregates the history."""
    kind: Kind = Kind.HISTORY
    standalone_priority: int | None = None
    """If set, ranking by this feature alone competes with the learned rankers. The lowest wins a tie."""
    standalone_weight: float = 0.0
    """Its weight in the standalone rankers of the other features."""


RETRIEVAL_SCORE = Feature("rough", "gap", kind=Kind.PRIOR, standalone_priority=0, standalone_weight=1e-4)
"""The retrieval score minus the user's highest. It breaks the ties of the other standalone rankers."""


class FeatureBlock(NamedTuple):
    features: list[Feature]
    values: Tensor
    """[rows, candidates, features], in float32."""


def describe_sums(sources: Sequence[str], weightings: Sequence[str]) -> list[Feature]:
    """Return a feature for each source's sum over the history under each weighting, grouped by source."""
    return [
        Feature(source, "sum", weighting, standalone_priority=4 if weighting == "all" else None)
        for source, weighting in product(sources, weightings)
    ]


def scale_sums(features: list[Feature], sums: np.ndarray, unseen_count: int) -> list[FeatureBlock]:
    """Return the signed square roots of the [rows, candidates, ...] `sums`, and their RATIO features."""
    values = torch.from_numpy(sums).flatten(2)
    roots = values.abs().sqrt_().copysign_(values)
    ratios = (roots / roots[:, :unseen_count].amax(1, True).clamp_min_(1e-4)).clamp_(-2, 3)
    return [FeatureBlock(features, roots), FeatureBlock(derive_features(features, Kind.RATIO), ratios)]


def derive_features(features: list[Feature], kind: Kind) -> list[Feature]:
    """Return the RATIO or GAP counterparts of HISTORY `features`."""
    return [Feature(feature.source, feature.statistic, feature.weighting, kind) for feature in features]
