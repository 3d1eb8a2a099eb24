"""Sparse products that are differentiable in the values of the sparse matrix."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.ops.sparse import CsrLayout, get_coordinates, to_device


class SparsePattern:
    """A sparsity pattern in CSR order, cheap enough to build for each batch. Entries may repeat."""

    def __init__(self, offsets: np.ndarray, columns: np.ndarray, width: int, device: torch.device) -> None:
        """Take the CSR `indptr` and `indices` of a matrix with `width` columns, for products on `device`."""
        self._host = sp.csr_array((np.arange(len(columns)), columns, offsets), (len(offsets) - 1, width))
        self._device = device
        self._layout = CsrLayout.from_matrix(self._host, device)
        self._is_deduplicated = False

    @classmethod
    def from_rows(cls, columns: np.ndarray, width: int, device: torch.device) -> Self:
        """Return the pattern whose rows have the [rows, m] column indices `columns`."""
        return cls(np.arange(len(columns) + 1) * columns.shape[1], columns.ravel(), width, device)

    @classmethod
    def from_coordinates(
        cls, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], device: torch.device
    ) -> tuple[Self, Tensor]:
        """Return the pattern of the distinct (row, column) pairs, and the entry index of each input pair."""
        keys, inverse = np.unique(rows.astype(np.int64) * shape[1] + columns, return_inverse=True)
        pattern = cls(_compute_offsets(keys // shape[1], shape[0]), keys % shape[1], shape[1], device)
        pattern._is_deduplicated = True
        return pattern, to_device(inverse, device, torch.int64)

    @cached_property
    def _transposed(self) -> tuple[CsrLayout, Tensor]:
        by_column = self._host.T.tocsr()  # a counting sort
        return CsrLayout.from_matrix(by_column, self._device), to_device(by_column.data, self._device)

    def _sample(self, left: Tensor, right: Tensor) -> Tensor:
        # sampled_addmm rejects more entries than cells, and cuSPARSE rejects any duplicate.
        if self._is_deduplicated or (left.is_cpu and self._host.nnz <= len(left) * len(right)):
            return self._layout.sample(left, right)
        rows, columns = get_coordinates(self._host, self._device)
        return (left[rows] * right[columns]).sum(1)

    def _multiply_transposed(self, values: Tensor, dense: Tensor) -> Tensor:
        layout, order = self._transposed
        return layout.multiply(values.index_select(0, order), dense)

    def compute_inner_products(self, left: Tensor, right: Tensor) -> Tensor:
        """Return [entries]: `left`[row] · `right`[column]."""
        return _InnerProducts.apply(self, left, right)

    def compute_weighted_sum(self, weights: Tensor, dense: Tensor) -> Tensor:
        """Return [rows, d]: the sum of `weights`[entry] · `dense`[column] over the entries of each row."""
        return _WeightedSum.apply(self, weights.flatten(), dense)


class Edges:
    """Fixed edges from source nodes to target nodes, with learned weights. Edges may repeat."""

    def __init__(
        self, targets: np.ndarray, sources: np.ndarray, shape: tuple[int, int], device: torch.device
    ) -> None:
        """Take the endpoints of each edge. `shape` is (target count, source count)."""
        self.shape, self.targets = shape, to_device(targets, device, torch.int64)
        self._pattern, self._entry_indices = SparsePattern.from_coordinates(targets, sources, shape, device)
        _ = self._pattern._transposed  # built here, so that no backward pass copies indices to the device

    def compute_softmax(self, logits: Tensor) -> Tensor:
        """Return [edges] weights that sum to 1 for each target, from the [edges] `logits`."""
        return compute_segment_softmax(logits, self.targets, self.shape[0])

    def compute_weighted_sum(self, weights: Tensor, dense: Tensor) -> Tensor:
        """Return [targets, d] from the [edges] `weights` and the [sources, d] matrix `dense`."""
        values = weights.new_zeros(self._pattern._host.nnz).scatter_add(0, self._entry_indices, weights)
        return _WeightedSum.apply(self._pattern, values, dense)


class PairProducts:
    """Inner products of fixed pairs of a table's rows. Neither pass allocates a [pairs, d] tensor."""

    def __init__(self, left: np.ndarray, right: np.ndarray, size: int, device: torch.device) -> None:
        """Take the row indices `left` and `right`, of equal shape, into a table of `size` rows."""
        pattern, self._entry_indices = SparsePattern.from_coordinates(
            left.ravel(), right.ravel(), (size, size), device
        )
        self._shape, self._layout = left.shape, pattern._layout
        # The gradient of X·Xᵀ is (G + Gᵀ)·X: one product over the pattern and its transpose.
        rows, columns = pattern._host.tocoo().coords
        rows, columns = np.r_[rows, columns], np.r_[columns, rows]
        order = np.argsort(rows, kind="stable")
        self._symmetric_layout = CsrLayout(_compute_offsets(rows, size), columns[order], device)
        self._symmetric_order = to_device(order % max(pattern._host.nnz, 1), device)

    def __call__(self, table: Tensor) -> Tensor:
        """Return `table`[left] · `table`[right] in the shape of `left`, for a [size, d] `table`."""
        return _SampledGram.apply(self, table).gather(0, self._entry_indices).view(self._shape)


def compute_segment_softmax(logits: Tensor, segments: Tensor, size: int) -> Tensor:
    """Return the softmax of the [n] `logits` within each segment. `segments` has indices below `size`."""
    zeros = logits.new_zeros(size)
    maxima = zeros.scatter_reduce(0, segments, logits.detach(), "amax", include_self=False)
    exponentials = (logits - maxima.gather(0, segments)).exp()
    return exponentials / zeros.scatter_add(0, segments, exponentials).gather(0, segments)


def _compute_offsets(rows: np.ndarray, row_count: int) -> np.ndarray:
    return np.r_[0, np.bincount(rows, minlength=row_count).cumsum()]


class _InnerProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparsePattern, left: Tensor, right: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(left, right)
        return pattern._sample(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        pattern, (left, right), grad = ctx.pattern, ctx.saved_tensors, grad.contiguous()
        return None, pattern._layout.multiply(grad, right), pattern._multiply_transposed(grad, left)


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: SparsePattern, weights: Tensor, dense: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(weights, dense)
        return pattern._layout.multiply(weights, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor | None, Tensor]:
        pattern, (weights, dense), grad = ctx.pattern, ctx.saved_tensors, grad.contiguous()
        weight_grad = pattern._sample(grad, dense) if ctx.needs_input_grad[1] else None
        return None, weight_grad, pattern._multiply_transposed(weights, grad)


class _SampledGram(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pairs: PairProducts, table: Tensor) -> Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(table)
        return pairs._layout.sample(table, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        values = grad.index_select(0, ctx.pairs._symmetric_order)
        return None, ctx.pairs._symmetric_layout.multiply(values, *ctx.saved_tensors)
