"""Dropout and pruning masks for whole embedding tables."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Weights sampled to estimate the pruning threshold. The pruned fraction is then accurate to about ±0.005.
THRESHOLD_SAMPLE_SIZE = 2**16


def draw_random_bytes(template: Tensor) -> Tensor:
    """Return uniform bytes in the shape of `template`, eight from each draw of the generator."""
    words = torch.empty(math.ceil(template.numel() / 8), dtype=torch.int64, device=template.device)
    return words.random_(-(2**63), None).view(torch.uint8)[: template.numel()].view(template.shape)


def draw_dropout_mask(template: Tensor, ratio: float) -> Tensor:
    """Return an inverted-dropout mask in the shape of `template`. `ratio` is rounded to 1/256."""
    cutoff = min(max(round(ratio * 256), 1), 255)
    return draw_random_bytes(template).ge_(cutoff).to(template.dtype).mul_(256 / (256 - cutoff))


def apply_dropout(x: Tensor, ratio: float) -> Tensor:
    """Return `x` with the fraction `ratio` of its entries at 0, and the others scaled up."""
    return x * draw_dropout_mask(x, ratio) if ratio else x


def estimate_pruning_threshold(tensors: Sequence[Tensor], ratio: float) -> Tensor:
    """Return ξ of Eq. 16: the `ratio` quantile of the magnitudes of all entries of `tensors`."""
    stride = math.ceil(sum(tensor.numel() for tensor in tensors) / THRESHOLD_SAMPLE_SIZE)
    widths = math.prod(tensor.shape[-1] for tensor in tensors if tensor.dim())
    while math.gcd(stride, widths) > 1:  # or the sample would miss some columns
        stride += 1
    sample = torch.cat([tensor.detach().flatten()[::stride] for tensor in tensors]).abs()
    rank = round(ratio * len(sample))
    return sample.kthvalue(rank).values if rank else sample.new_full((), -1)


def prune_weights(x: Tensor, threshold: Tensor) -> Tensor:
    """Return Eq. 16: `x` with the entries whose magnitude is at most `threshold` at 0."""
    return x * x.detach().abs().gt_(threshold)
