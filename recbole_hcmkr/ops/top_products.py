"""The top-k entries in each row of a sparse product, without materializing the product."""

import numpy as np
import scipy.sparse as sp
import torch

from recbole_hcmkr.ops.compiled import CsrArrays, jit_compile, replace_heap_minimum, to_csr_arrays
from recbole_hcmkr.ops.item_item import build_neighbour_matrix
from recbole_hcmkr.ops.threads import run_in_slices


def find_largest_entries(
    left: sp.sparray,
    right: sp.sparray,
    k: int,
    skip: np.ndarray | None = None,
    cosine: tuple[np.ndarray, float] | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the [rows, k] largest values of `left @ right` and their columns, unordered and zero-padded.

    Args:
        left, right: Non-negative factors.
        k: The number of entries per row.
        skip: [rows]: a column to exclude from each row.
        cosine: For a square product, (norms, shrinkage). Entry [i, j] is first divided by
            norms[i] · norms[j] + shrinkage.
    """
    (offsets, *entries), factors, width = to_csr_arrays(left), to_csr_arrays(right), right.shape[1]
    values = np.zeros((left.shape[0], min(k, width)), np.float32)
    columns, excluded = np.zeros(values.shape, np.int32), np.full(len(values), -1) if skip is None else skip
    norms, shrinkage = cosine or (np.empty(0), 0.0)
    norms, excluded = norms.astype(np.float32), excluded.astype(np.int64)

    def fill_chunk(rows: slice) -> None:
        chunk = offsets[rows.start : rows.stop + 1], entries[0], entries[1]
        divisors = norms[rows], norms, np.float32(shrinkage)
        _fill_largest(chunk, factors, width, excluded[rows], divisors, values[rows], columns[rows])

    run_in_slices(fill_chunk, len(values))
    return torch.from_numpy(values), torch.from_numpy(columns)


def multiply_top_k(
    left: sp.sparray, right: sp.sparray, k: int, skip: np.ndarray | None = None
) -> sp.csr_array:
    """Return the result of `find_largest_entries` as a sparse matrix."""
    return build_neighbour_matrix(*find_largest_entries(left, right, k, skip), right.shape[1])


@jit_compile
def _fill_largest(
    left: CsrArrays,
    right: CsrArrays,
    width: int,
    skip: np.ndarray,
    divisors: tuple[np.ndarray, np.ndarray, np.float32],
    values: np.ndarray,
    columns: np.ndarray,
) -> None:
    sums, nonzero = np.zeros(width, np.float32), np.empty(width + 1, np.uint32)
    row_norms, column_norms, shrinkage = divisors
    k = values.shape[1]
    for row in range(len(values)):
        count, filled_count = 0, 0
        for a in range(left[0][row], left[0][row + 1]):
            inner_index, factor = left[1][a], left[2][a]
            for b in range(right[0][inner_index], right[0][inner_index + 1]):
                column = right[1][b]
                nonzero[count] = column
                count += sums[column] == 0
                sums[column] += max(factor * right[2][b], np.float32(1e-30))
        for column in nonzero[:count]:
            value, sums[column] = sums[column], 0
            if column == skip[row]:
                continue
            if len(column_norms):
                value /= row_norms[row] * column_norms[column] + shrinkage
            if count <= k:
                values[row, filled_count], columns[row, filled_count] = value, column
                filled_count += 1
            elif value > values[row, 0]:
                replace_heap_minimum(values[row], columns[row], value, column)
