"""Confidence intervals and p-values that treat users and seeds as crossed random effects.

A user recurs on every seed, and a seed affects all users, so more of one cannot replace the other.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

ALPHA = 0.05
_MIN_P_VALUE = 1e-12

type UserScores = Mapping[int, np.ndarray]
"""A metric value for each user, by seed. It is NaN for a user without test items in that seed's split."""


class Estimate(NamedTuple):
    """A mean or a difference of means, with its variance components."""

    value: float
    user_variance: float  # infinite with one user
    seed_variance: float  # zero with one seed
    residual_variance: float  # of one user on one seed; both other components include it
    user_df: float
    seed_df: float

    def compute_margin(self, alpha: float = ALPHA) -> float:
        """Return the half-width of the confidence interval at significance level `alpha`."""
        # Each component has its own t quantile. Satterthwaite's pooled degrees of freedom give intervals
        # that are far too narrow when three seeds agree by chance.
        user_weight, seed_weight = stdtrit([self.user_df, self.seed_df], alpha / 2) ** 2
        seed_term = max(seed_weight * self.seed_variance - user_weight * self.residual_variance, 0)
        return float(np.sqrt(user_weight * self.user_variance + seed_term))

    def compute_p_value(self) -> float:
        """Return the two-sided p-value against zero. With one seed it is that of the paired t-test."""
        magnitude = abs(self.value)
        if magnitude < _MIN_P_VALUE or np.isinf(self.user_variance):  # rounding error, or a single user
            return 1.0
        if self.compute_margin(_MIN_P_VALUE) <= magnitude:
            return _MIN_P_VALUE
        log_p = brentq(lambda x: self.compute_margin(np.exp(x)) - magnitude, np.log(_MIN_P_VALUE), 0)
        return float(np.exp(log_p))


class _Sample(NamedTuple):
    means: np.ndarray  # [seeds]
    influences: np.ndarray  # [seeds, users]: each user's contribution to the error of each mean
    user_mask: np.ndarray  # [users]: tested on any seed

    @classmethod
    def from_scores(cls, scores: UserScores, factor: float = 1.0) -> Self:
        values = factor * np.stack([scores[seed] for seed in sorted(scores)])
        means, mask = np.nanmean(values, 1), ~np.isnan(values)
        return cls(means, np.nan_to_num(values - means[:, None]) / mask.sum(1, keepdims=True), mask.any(0))


def estimate_mean(scores: UserScores, reference: UserScores | None = None, factor: float = 1.0) -> Estimate:
    """Estimate mean(`scores`) - `factor` * mean(`reference`), where a mean is that of the seeds' means.

    Users are paired, and so are seeds if both samples have the same ones. Otherwise a sample with one seed
    is assumed to have the seed variance of the other.
    """
    samples = [_Sample.from_scores(scores), *([_Sample.from_scores(reference, -factor)] if reference else [])]
    if reference and set(scores) == set(reference):
        samples = [_Sample(*map(np.add, *samples, strict=True))]  # adding masks gives their union
    user_count = int(np.any([sample.user_mask for sample in samples], 0).sum())
    influences = np.sum([sample.influences.mean(0) for sample in samples], 0)
    user_variance = (influences**2).sum() * user_count / (user_count - 1) if user_count > 1 else np.inf

    seed_variance, residual_variance, seed_df = 0.0, 0.0, 1.0
    if replicated := [sample for sample in samples if len(sample.means) > 1]:
        seed_counts = np.array([len(sample.means) for sample in replicated])
        moments = [[means.var(ddof=1), terms.var(0, ddof=1).sum()] for means, terms, _ in replicated]
        variances = np.array(moments) * (1 / seed_counts + len(samples) - len(replicated))[:, None]
        seed_variance, residual_variance = variances.sum(0)
        if seed_variance > 1e-30:  # Welch's degrees of freedom; for one sample, its seed count minus one
            seed_df = seed_variance**2 / (variances[:, 0] ** 2 / (seed_counts - 1)).sum()
    value, user_df = sum(sample.means.mean() for sample in samples), max(user_count - 1, 1)
    return Estimate(*map(float, (value, user_variance, seed_variance, residual_variance, user_df, seed_df)))


def apply_holm_correction(p_values: Sequence[float]) -> np.ndarray:
    """Return `p_values` adjusted by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1)
