"""The ranker, its training on validation data, and its selection by cross-validation over users."""

import math
import zlib
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_hcmkr import thresholds
from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.ensemble.budget import Schedule, TrainingBudget
from recbole_hcmkr.ensemble.features import RETRIEVAL_SCORE, Feature
from recbole_hcmkr.ensemble.retrieval import Retriever
from recbole_hcmkr.ops.adam import Adam
from recbole_hcmkr.ops.dense import project_rows
from recbole_hcmkr.ops.precision import get_dense_dtype, mixed_precision
from recbole_hcmkr.ops.threads import map_in_threads
from recbole_hcmkr.scoring.metrics import sum_recall_and_ndcg

FOLD_COUNT = 3
HIDDEN_UNITS = 32
_RETRIEVAL_ORDER = "rough sum"
"""The name in result.json of the ranker that keeps the retrieval order."""
_CONSTANT_FEATURE_SCALE = 1e6
"""Mutes a feature that was constant in training, in case it varies later."""
_BLOCK_SIZE, _EVALUATION_BATCH_SIZE = 256, 64
_MAX_USERS_PER_EXAMPLE = 4
_MIN_BATCH_SIZE = 32


class Ranker(NamedTuple):
    """score(x) = linear · z + output · relu(hidden · z + bias), where z = (x − mean) / scale."""

    mean: Tensor
    """[features]"""
    scale: Tensor
    linear: Tensor
    hidden: Tensor
    """[units, features]. A linear ranker has no units."""
    bias: Tensor
    """[units]"""
    output: Tensor

    @classmethod
    def from_weights(cls, weights: Tensor) -> Self:
        """Return the linear ranker with these `weights` on the raw features."""
        size, empty = len(weights), torch.zeros(0)
        return cls(torch.zeros(size), torch.ones(size), weights, torch.zeros(0, size), empty, empty)

    @classmethod
    def from_average(cls, rankers: Sequence[Self]) -> Self:
        """Return one ranker whose score is the mean of `rankers`, which have equal `mean` and `scale`."""
        mean, scale, linear, hidden, bias, output = zip(*rankers, strict=True)
        hidden_layer = torch.cat(hidden), torch.cat(bias), torch.cat(output) / len(rankers)
        return cls(mean[0], scale[0], torch.stack(linear).mean(0), *hidden_layer)

    def standardize(self, mean: Tensor, scale: Tensor) -> Self:
        """Return the ranker that gives the same scores to (x − `mean`) / `scale`."""
        return self._replace(mean=(self.mean - mean) / scale, scale=self.scale / scale)

    def __call__(self, values: Tensor) -> Tensor:
        """Return [...] scores for [..., features] `values`."""
        # Standardization is folded into the weights, so that `values` is read once.
        weights = torch.cat([self.linear[None], self.hidden]) / self.scale
        linear, units = project_rows(weights, values.reshape(-1, len(self.mean))).split([1, len(self.hidden)])
        centre = weights @ self.mean
        units = (units + (self.bias - centre[1:])[:, None]).relu_()
        return (linear[0] - centre[0] + self.output @ units).view(values.shape[:-1])

    def compute_contributions(self, values: Tensor, baseline: Tensor) -> Tensor:
        """Return the exact [features] integrated gradients along the line from `baseline` to `values`."""
        start, end = ((x - self.mean) / self.scale for x in (baseline, values))
        before, after = (self.hidden @ z + self.bias for z in (start, end))
        has_changed = (after - before).abs() > 1e-6
        slopes = ((after.relu() - before.relu()) / (after - before)).where(has_changed, (after > 0).float())
        return (end - start) * (self.linear + (self.output * slopes) @ self.hidden)


class Examples(NamedTuple):
    """The candidates of the users who have at least one relevant candidate."""

    values: Tensor
    """[users, candidates, features], in float16."""
    is_relevant: Tensor
    """[users, candidates]"""
    is_unseen: Tensor
    is_repeat: Tensor
    """[users, candidates]. Padding is neither unseen nor a repeat."""
    relevant_unseen_counts: Tensor
    """[users], including items that are not candidates."""
    relevant_repeat_counts: Tensor
    folds: Tensor
    is_latest: Tensor
    """[users]: whether the example is from the run's validation split, and not from the period before."""


class Selection(NamedTuple):
    name: str
    fold_rankers: list[Ranker]
    """The ranker at index f did not train on fold f."""
    ndcg_by_name: dict[str, float]
    """For every ranker that was compared, over the users with a relevant candidate."""


def assign_folds(train: Corpus, users: np.ndarray) -> np.ndarray:
    """Return the fold of each of `users`. It is a hash of the user id, and so equal in all periods."""
    return np.array([zlib.crc32(train.user_ids[user].encode()) % FOLD_COUNT for user in users])


def collect_examples(
    retriever: Retriever, relevant: sp.csr_array, max_users: int, is_latest: bool = True
) -> tuple[list[Examples], list[Feature]]:
    """Return blocks of about `max_users` examples of the [users, targets] `relevant`, and their features."""
    train = retriever.context.train
    users = np.flatnonzero(np.diff(relevant.indptr) * train.histories.lengths)
    # In a large catalogue few users may have a relevant candidate, so the users tried are bounded too.
    users = np.random.default_rng(0).permutation(users)[: _MAX_USERS_PER_EXAMPLE * max_users]
    first_user = train.histories.row_indices[:1]
    features = retriever.retrieve(train.histories[first_user], first_user).features  # also fills the caches

    def build_examples(block: np.ndarray) -> Examples:
        histories, positives = train.histories[block], relevant[block]
        retrieval = retriever.retrieve(histories, block)
        targets = retrieval.candidates.targets
        rows = np.repeat(np.arange(len(block)), targets.shape[1])
        hits = torch.from_numpy(positives[rows, targets.numpy().ravel()] > 0).view(targets.shape)
        is_repeat = (targets > 0) & (torch.arange(targets.shape[1]) >= retrieval.candidates.unseen_count)
        repeat_counts = np.zeros(len(block)) if retriever.cold else (positives * histories.matrix).sum(1)
        per_user = positives.sum(1) - repeat_counts, repeat_counts, assign_folds(train, block)
        fields = [retrieval.values.half(), hits, (targets > 0) & ~is_repeat, is_repeat]
        fields += [torch.from_numpy(array).long() for array in per_user]
        fields.append(torch.full((len(block),), is_latest))
        return Examples(*(field[hits.any(1)] for field in fields))

    blocks, user_count = [], 0
    user_blocks = [users[start : start + _BLOCK_SIZE] for start in range(0, len(users), _BLOCK_SIZE)]
    for examples in map_in_threads(build_examples, user_blocks):
        blocks.append(examples)
        if (user_count := user_count + len(examples.folds)) >= max_users:
            break
    return blocks, features


def select_ranker(
    blocks: list[Examples],
    features: list[Feature],
    repeats: str,
    metric: str,
    seed: int,
    budget: TrainingBudget,
    enable_amp: bool = False,
) -> Selection:
    """Return the best ranker on held-out users, among those that no standalone feature beats in `metric`.

    `blocks` is emptied to free its memory. `repeats` is the run's option, and `metric` e.g. recall@20.
    """
    standalone = _build_standalone_rankers(features)
    rankers = {name: [ranker] * FOLD_COUNT for name, ranker in standalone.items()}
    if not any(block.is_latest.any() for block in blocks):
        return Selection(_RETRIEVAL_ORDER, rankers[_RETRIEVAL_ORDER], {})
    examples = _concatenate_blocks(blocks)
    sample = examples.values[:2000][(examples.is_unseen | examples.is_repeat)[:2000]].float()
    mean, scale = sample.mean(0), sample.std(0, correction=0)
    scale = torch.where(scale > 1e-3, scale, _CONSTANT_FEATURE_SCALE)
    examples.values.sub_(mean.half()).mul_(scale.reciprocal().half())  # bfloat16 products need centred inputs
    architectures = {"network": (HIDDEN_UNITS, budget.network), "linear": (0, budget.linear)}
    min_users = {"network": thresholds.NETWORK_RERANKER, "linear": thresholds.LINEAR_RERANKER}
    if thresholds.NETWORK_ONLY.is_reached(len(examples.folds)):
        names = ["network"]
    else:
        names = [name for name in architectures if min_users[name].is_reached(len(examples.folds))]

    def fit_fold(job: tuple[str, int]) -> Ranker:
        name, fold = job
        with mixed_precision(enable_amp):
            ranker = _fit_ranker(examples, examples.folds != fold, *architectures[name], seed + fold)
        return ranker._replace(mean=mean, scale=scale)

    jobs = list(product(names, range(FOLD_COUNT)))  # the longest first
    fitted = dict(zip(jobs, map_in_threads(fit_fold, jobs), strict=True))
    # The first of equally good rankers is selected, so the simpler ones come first.
    rankers |= {name: [fitted[name, fold] for fold in range(FOLD_COUNT)] for name in reversed(names)}

    standardized = {name: [ranker.standardize(mean, scale) for ranker in rankers[name]] for name in rankers}
    metric_name, _, cutoff = metric.partition("@")
    metrics = _evaluate_rankers(examples, standardized, repeats, int(cutoff or 20))
    index = 0 if metric_name in ("recall", "hit", "precision") else 1
    minimum = max(metrics[name][index] for name in standalone)
    eligible = (name for name in rankers if metrics[name][index] >= minimum)
    best = max(eligible, key=lambda name: sum(metrics[name]))
    return Selection(best, rankers[best], {name: round(ndcg, 6) for name, (_, ndcg) in metrics.items()})


def compute_importances(ranker: Ranker, features: list[Feature]) -> dict[str, float]:
    """Return each `Feature.source`'s fraction of the absolute weights on the standardized features."""
    magnitudes = ranker.linear.abs() + ranker.output.abs() @ ranker.hidden.abs() / 2
    magnitudes *= ranker.scale < _CONSTANT_FEATURE_SCALE
    totals: dict[str, float] = {}
    for feature, magnitude in zip(features, magnitudes.tolist(), strict=True):
        totals[feature.source] = totals.get(feature.source, 0.0) + magnitude
    return {source: round(total / (sum(totals.values()) or 1), 4) for source, total in totals.items()}


def _build_standalone_rankers(features: list[Feature]) -> dict[str, Ranker]:
    rankers, eligible = {}, [feature for feature in features if feature.standalone_priority is not None]
    for feature in sorted(eligible, key=lambda feature: feature.standalone_priority or 0):
        weights = torch.tensor([1.0 if other == feature else other.standalone_weight for other in features])
        name = _RETRIEVAL_ORDER if feature == RETRIEVAL_SCORE else feature.source
        rankers[name] = Ranker.from_weights(weights)
    return rankers


def _concatenate_blocks(blocks: list[Examples]) -> Examples:
    """Concatenate and empty `blocks`. A small catalogue has fewer candidates in the earlier period."""
    width = max(block.is_unseen.shape[1] for block in blocks)

    def pad_candidates(field: Tensor) -> Tensor:
        missing = width - field.shape[1] if field.dim() > 1 else 0
        return F.pad(field, (0, 0) * (field.dim() - 2) + (0, missing)) if missing else field

    columns = [torch.cat(list(map(pad_candidates, fields))) for fields in zip(*blocks, strict=True)]
    blocks.clear()
    return Examples(*columns)


def _compute_loss(scores: Tensor, is_allowed: Tensor, is_relevant: Tensor) -> Tensor:
    """Return the softmax loss over the allowed candidates. A user with n relevant ones has weight √n."""
    is_relevant = is_relevant & is_allowed
    log_likelihoods = (scores.masked_fill(~is_allowed, -1e4).log_softmax(1) * is_relevant).sum(1)
    counts = is_relevant.sum(1)
    return -(log_likelihoods / counts.clamp_min(1).sqrt()).sum() / counts.sqrt().sum().clamp_min(1)


@torch.enable_grad()
def _fit_ranker(examples: Examples, mask: Tensor, units: int, schedule: Schedule, seed: int) -> Ranker:
    """Fit on the standardized `examples` in `mask`."""
    generator = torch.Generator().manual_seed(seed)
    size, rows = examples.values.shape[2], mask.nonzero()[:, 0]
    mean, scale = torch.zeros(size), torch.ones(size)
    hidden = torch.randn(units, size, generator=generator) / math.sqrt(size)
    weights = torch.cat([torch.zeros(size), hidden.flatten(), torch.zeros(2 * units)]).requires_grad_()

    def to_ranker(weights: Tensor) -> Ranker:
        linear, hidden, bias, output = weights.split([size, units * size, units, units])
        return Ranker(mean, scale, linear, hidden.view(units, size), bias, output)

    def score_batch(batch: Tensor) -> Tensor:
        values = examples.values.index_select(0, batch).float()  # float16 to bfloat16 is not vectorized
        values = values.to(get_dense_dtype(values, values.numel() * units))
        ranker = to_ranker(weights.to(values.dtype))
        activations = F.linear(values, ranker.hidden, ranker.bias).relu_()
        return (values @ ranker.linear).float() + (activations @ ranker.output).float()

    steps = max(schedule.min_steps, schedule.epochs * len(rows) // schedule.batch_size) if len(rows) else 0
    # Few users are drawn many times each, and then a smaller batch is as accurate.
    batch_size = min(
        schedule.batch_size, max(_MIN_BATCH_SIZE, schedule.epochs * len(rows) // max(steps, 1)), len(rows)
    )
    optimizer = Adam([weights], lr=0, weight_decay=min(1.0, 300 / max(len(rows), 1)), decoupled=True)
    has_repeats = bool(examples.is_repeat.any())
    for step in range(steps):
        batch = rows[torch.randint(len(rows), (batch_size,), generator=generator)]
        scores = score_batch(batch)
        is_unseen, is_relevant = examples.is_unseen[batch], examples.is_relevant[batch]
        loss = _compute_loss(scores, is_unseen, is_relevant)
        if has_repeats:
            loss = loss + _compute_loss(scores, is_unseen | examples.is_repeat[batch], is_relevant)
        optimizer.zero_grad()
        loss.backward()
        optimizer.lr = 0.02 * min((step + 1) / 20, 1 - step / steps)
        optimizer.step()
    return to_ranker(weights.detach())


@torch.no_grad()
def _evaluate_rankers(
    examples: Examples, rankers: dict[str, list[Ranker]], repeats: str, k: int
) -> dict[str, list[float]]:
    """Return the out-of-fold Recall@k and NDCG@k of each of `rankers` on the latest examples."""
    with_unseen, with_repeats = repeats != "only", repeats != "exclude"
    is_allowed = examples.is_unseen & with_unseen | examples.is_repeat & with_repeats
    counts = examples.relevant_unseen_counts * with_unseen + examples.relevant_repeat_counts * with_repeats
    k, mask = min(k, is_allowed.shape[1]), examples.is_latest & (counts > 0)
    totals = {name: torch.zeros(2) for name in rankers}
    for fold in range(FOLD_COUNT):
        for rows in (mask & (examples.folds == fold)).nonzero()[:, 0].split(_EVALUATION_BATCH_SIZE):
            values, is_relevant = examples.values[rows].float(), examples.is_relevant[rows] & is_allowed[rows]
            for name, fold_rankers in rankers.items():
                scores = fold_rankers[fold](values).masked_fill_(~is_allowed[rows], -torch.inf)
                hits = is_relevant.gather(1, scores.topk(k).indices).float()
                totals[name] += sum_recall_and_ndcg(hits, counts[rows])
    return {name: (total / mask.sum().clamp_min(1)).tolist() for name, total in totals.items()}
