"""Sparse matrix helpers that several baselines share."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch

from recbole_hcmkr.ops.sparse import SparseMatrix


class SparseOperand(SparseMatrix):
    """Replaces a sparse tensor: `torch.sparse.mm(operand, x)` dispatches to `SparseMatrix`'s product."""

    def to(self, device: torch.device) -> Self:
        return self

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] @ args[1] if function is torch.sparse.mm else NotImplemented


def filter_entries(matrix: sp.csr_array, mask: np.ndarray) -> sp.csr_array:
    """Return a copy of `matrix` with only the stored entries that `mask` selects."""
    result = matrix.copy()
    result.data *= mask
    result.eliminate_zeros()
    return result
