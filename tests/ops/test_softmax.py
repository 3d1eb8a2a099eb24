"""The blockwise log-partition function against `logsumexp`."""

from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr.ops import softmax
from tests.ops.helpers import assert_close_with_gradients

pytestmark = pytest.mark.usefixtures("seed")


@pytest.mark.parametrize("cached_bytes", [0, 2**30])
@pytest.mark.parametrize("scale", [0.3, 30])
def test_log_partition_over_several_key_blocks(scale, cached_bytes, float64, monkeypatch):
    monkeypatch.setattr(softmax, "MAX_CACHED_BYTES", cached_bytes)
    monkeypatch.setattr(softmax, "CPU_BLOCK_SIZE", 1)
    queries, keys = ((torch.randn(rows, 5) * scale).requires_grad_() for rows in (37, 300))
    actual = softmax.compute_log_partition(queries, keys, (queries @ keys.T).abs().max().item())
    assert_close_with_gradients(actual, (queries @ keys.T).logsumexp(1), queries, keys)


def test_log_partition_over_several_query_chunks(monkeypatch):
    monkeypatch.setattr(softmax, "_CPU_CHUNK_ROWS", 128)
    inputs = torch.randn(300, 5, requires_grad=True), torch.randn(40, 5, requires_grad=True)
    logs = softmax.compute_log_partition(*inputs), (inputs[0] @ inputs[1].T).logsumexp(1)
    assert_close(*((log, torch.autograd.grad(log.square().mean(), inputs)) for log in logs))


@pytest.mark.parametrize("cached_tiles", [0, 1, 2, 3])
def test_the_sum_computes_no_logit_twice_if_a_tile_can_be_cached(cached_tiles, float64, monkeypatch):
    monkeypatch.setattr(softmax, "MAX_CACHED_BYTES", cached_tiles * 128 * 40 * 8)
    monkeypatch.setattr(softmax, "_compute_logits", compute_logits := Mock(wraps=softmax._compute_logits))
    queries, keys = (torch.randn(size, 5, requires_grad=True) for size in (300, 40))
    actual = softmax.sum_log_partition(queries, keys)
    assert_close_with_gradients(actual, (queries @ keys.T).logsumexp(1).sum(), queries, keys)
    row_count = sum(len(call.args[0]) for call in compute_logits.call_args_list)
    assert row_count == 384 * (1 if cached_tiles else 2)
