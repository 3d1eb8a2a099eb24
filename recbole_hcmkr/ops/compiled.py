"""Utilities for Numba kernels, which release the GIL."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
import scipy.sparse as sp

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""(indptr, indices, data)"""


def jit_compile[F: Callable[..., object]](function: F) -> F:
    """Return `function` compiled on first use, and cached on disk if possible."""
    settings: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}}
    try:
        return cast(F, numba.njit(cache=True, **settings)(function))
    except RuntimeError:  # no cache directory is writable, as in a read-only container
        return cast(F, numba.njit(**settings)(function))


def to_csr_arrays(matrix: sp.sparray) -> CsrArrays:
    """Return `matrix` in the dtypes that the kernels are compiled for. Unsigned indices are faster."""
    matrix = sp.csr_array(matrix)
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), columns, matrix.data.astype(np.float32, copy=False)


@jit_compile
def replace_heap_minimum(values: np.ndarray, columns: np.ndarray, value: float, column: int) -> None:
    """Replace the root of the min-heap `values` with `value`, and store `column` in parallel in `columns`."""
    parent, size = 0, len(values)
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size and values[child + 1] < values[child]:
            child += 1
        if values[child] >= value:
            break
        values[parent], columns[parent] = values[child], columns[child]
        parent = child
    values[parent], columns[parent] = value, column
