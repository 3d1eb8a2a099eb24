"""Dropout and pruning masks."""

import pytest
import torch

from recbole_hcmkr.ops import masks

pytestmark = pytest.mark.usefixtures("seed")


def test_dropout_zeroes_the_ratio_and_preserves_the_mean():
    mask = masks.draw_dropout_mask(torch.empty(1001, 63), 0.3)
    assert (mask == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert mask.mean() == pytest.approx(1, abs=0.015)


def test_the_estimated_threshold_prunes_the_ratio():
    tensors = [torch.randn(9000, 64) * torch.rand(64), torch.randn(3000, 64) * 3, torch.ones(())]
    threshold = masks.estimate_pruning_threshold(tensors, 0.2)
    pruned = torch.cat([masks.prune_weights(tensor, threshold).flatten() for tensor in tensors])
    assert (pruned == 0).float().mean() == pytest.approx(0.2, abs=0.006)
