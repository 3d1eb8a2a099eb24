"""Gathering a few rows of a large table, without allocating a dense gradient for them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def gather_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return `table[index]`. On a CPU its gradient is sparse, and is added in place to the dense one.

    `table` must therefore get a dense gradient too, or come from `densify_gradient`.
    """
    return F.embedding(index, table, sparse=True) if table.is_cpu else table.index_select(0, index)


def densify_gradient(table: Tensor) -> Tensor:
    """Return a view of `table` that converts the sparse gradients of `gather_rows` to one dense tensor."""
    return _DenseGradient.apply(table)


class _DenseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        return table.view_as(table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad.to_dense()
