"""Large products in bfloat16 during training. Weights, gradients and all scores stay in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from recbole_hcmkr import thresholds

_CAPABILITIES = torch.cpu.get_capabilities()
NATIVE_BFLOAT16 = any(_CAPABILITIES.get(name) for name in ("avx512_bf16", "amx_bf16"))
"""Without these instructions a dense product in bfloat16 is emulated, and slower than in float32."""
READS_BFLOAT16 = bool(_CAPABILITIES.get("avx2"))
"""A sparse product is memory-bound, so it is faster wherever torch widens bfloat16 in vector registers."""
_ENABLED = ContextVar("mixed_precision", default=False)


@contextmanager
def mixed_precision(enabled: bool = True) -> Iterator[None]:
    """Allow the products in `ops` to round their operands to bfloat16 within the block, if `enabled`."""
    with _ENABLED.set(enabled):
        yield


def get_dense_dtype(operand: Tensor, multiplications: int) -> torch.dtype:
    """Return the dtype for a dense product of `operand` that takes this many `multiplications`."""
    return _select_dtype(operand, multiplications) if NATIVE_BFLOAT16 else operand.dtype


def get_sparse_dtype(operand: Tensor, multiplications: int) -> torch.dtype:
    """Return the dtype for a sparse matrix times `operand`, which takes this many `multiplications`."""
    return _select_dtype(operand, multiplications) if READS_BFLOAT16 else operand.dtype


def _select_dtype(operand: Tensor, multiplications: int) -> torch.dtype:
    is_eligible = _ENABLED.get() and operand.is_cpu and operand.dtype == torch.float32
    return torch.bfloat16 if is_eligible and multiplications >= thresholds.BFLOAT16.value else operand.dtype
