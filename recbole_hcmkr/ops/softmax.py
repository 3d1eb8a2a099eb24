"""The log-partition function of a softmax over many keys, computed one block of keys at a time."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from recbole_hcmkr.ops.dense import compute_inner_products
from recbole_hcmkr.ops.precision import get_dense_dtype

# Logits held at once: they should fit a CPU's cache, while a GPU needs few kernel launches.
CPU_BLOCK_SIZE = 2**20
GPU_BLOCK_SIZE = 2**26
_CPU_CHUNK_ROWS = 2048
# Up to this many bytes of exponentials are cached for the backward pass; more are recomputed.
MAX_CACHED_BYTES = 2**29
# exp of a logit within ± this, summed over any number of keys, neither overflows nor underflows.
_SAFE_LOGIT = 50.0
# inner_products compiles and keeps a kernel for each new shape, so shapes are multiples of this.
_TILE = 128
_LN2 = math.log(2)


def compute_log_partition(queries: Tensor, keys: Tensor, bound: float = math.inf) -> Tensor:
    """Return [n]: log Σ_j exp(q_i · k_j), for [n, d] `queries` and [m, d] `keys`.

    A known `bound` on |q · k| avoids the search for each row's maximum.
    """
    padded = F.pad(queries, (0, 0, 0, -len(queries) % _TILE))
    dtype = get_dense_dtype(queries, len(keys) * queries.numel())
    is_cached = len(queries) * len(keys) * dtype.itemsize <= MAX_CACHED_BYTES
    chunks = padded.split(_CPU_CHUNK_ROWS) if queries.is_cpu else [padded]
    logs = [_LogPartition.apply(chunk, keys, bound > _SAFE_LOGIT, dtype, is_cached) for chunk in chunks]
    return torch.cat(logs)[: len(queries)]


def sum_log_partition(queries: Tensor, keys: Tensor, bound: float = math.inf) -> Tensor:
    """Return `compute_log_partition(queries, keys, bound).sum()`.

    If the exponentials exceed MAX_CACHED_BYTES, the gradient is accumulated over chunks of queries during
    the forward pass, so that none is computed twice.
    """
    tile_bytes = _TILE * len(keys) * get_dense_dtype(queries, len(keys) * queries.numel()).itemsize
    tiles, max_tiles = math.ceil(len(queries) / _TILE), MAX_CACHED_BYTES // tile_bytes
    if not 0 < max_tiles < tiles:
        return compute_log_partition(queries, keys, bound).sum()
    rows = math.ceil(tiles / math.ceil(tiles / max_tiles)) * _TILE  # chunks of about equal size
    return _ChunkedSum.apply(queries, keys, bound, rows)


class _ChunkedSum(torch.autograd.Function):
    @staticmethod
    @torch.enable_grad()
    def forward(ctx: Any, queries: Tensor, keys: Tensor, bound: float, rows: int) -> Tensor:
        queries, keys = queries.detach().requires_grad_(), keys.detach().requires_grad_()
        total = queries.new_zeros(())
        for start in range(0, len(queries), rows):
            chunk_sum = compute_log_partition(queries[start : start + rows], keys, bound).sum()
            chunk_sum.backward()
            total += chunk_sum.detach()
            del chunk_sum  # its graph holds the exponentials
        ctx.save_for_backward(queries.grad, keys.grad)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries_grad, keys_grad = ctx.saved_tensors
        return grad * queries_grad, grad * keys_grad, None, None


def _split_keys(keys: Tensor, query_count: int) -> tuple[Tensor, ...]:
    """Return `keys` in blocks, zero-padded to a whole tile."""
    size = max(1, (CPU_BLOCK_SIZE if keys.is_cpu else GPU_BLOCK_SIZE) // (query_count * _TILE)) * _TILE
    return F.pad(keys, (0, 0, 0, -len(keys) % _TILE)).split(size)


def _compute_logits(queries: Tensor, block: Tensor, remaining_keys: int) -> Tensor:
    logits = compute_inner_products(queries, block)
    if remaining_keys < len(block):
        logits[:, remaining_keys:] = -math.inf
    return logits


class _LogPartition(torch.autograd.Function):
    """Works in base 2, since exp2 is several times faster than exp on CPUs."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, is_shifted: bool, dtype: torch.dtype, is_cached: bool
    ) -> Tensor:
        total = queries.new_zeros(len(queries), 1)
        mean_keys = torch.zeros_like(queries)
        shift = torch.full_like(total, -math.inf if is_shifted else 0)
        scaled, blocks = (queries / _LN2).to(dtype), _split_keys(keys.to(dtype), len(queries))
        ctx.exps, ctx.shifts = [], []
        for index, block in enumerate(blocks):
            logits = _compute_logits(scaled, block, len(keys) - index * len(blocks[0]))
            if is_shifted:
                maximum = torch.maximum(shift, logits.amax(1, keepdim=True))
                decay, shift = (shift - maximum).exp2_(), maximum
                total *= decay
                mean_keys *= decay
                logits -= shift.to(dtype)
            exps = logits.exp2_()
            total += exps.sum(1, keepdim=True)
            mean_keys += compute_inner_products(exps, block.T)
            ctx.exps.append(exps if is_cached else None)
            ctx.shifts.append(shift if is_shifted else None)
        ctx.blocks, ctx.key_count = blocks, len(keys)
        ctx.save_for_backward(queries, scaled, mean_keys / total, total, shift)
        return (total.log() + shift * _LN2).squeeze(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        queries, scaled, mean_keys, total, last_shift = ctx.saved_tensors
        query_weights = (queries * (grad[:, None] / total)).T.contiguous().to(scaled.dtype)
        key_grads = []
        for index, (block, exps, shift) in enumerate(zip(ctx.blocks, ctx.exps, ctx.shifts, strict=True)):
            if exps is None:
                logits = _compute_logits(scaled, block, ctx.key_count - index * len(ctx.blocks[0]))
                exps = (logits if shift is None else logits.sub_(shift.to(logits.dtype))).exp2_()
            # A block's exponentials are relative to the highest logit that was seen up to that block.
            weights = query_weights
            if shift is not None:
                weights = weights * (shift - last_shift).exp2_().T.to(weights.dtype)
            key_grads.append(compute_inner_products(weights, exps.T).T.contiguous())
        keys_grad = torch.cat(key_grads)[: ctx.key_count].to(queries.dtype)
        return grad[:, None] * mean_keys, keys_grad, None, None, None
