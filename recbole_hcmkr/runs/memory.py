"""Rejecting weights or rankings that cannot fit in memory, before the OS kills the process."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from recbole_hcmkr.data.corpus import TEST, VALID, Corpus
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.utils.resources import require_memory

TRAINING_COPIES = 10
"""Copies of each weight: itself, its gradient, two moments, the best epoch's, and a checkpoint of these."""
BYTES_PER_RANKED_ITEM = 64
"""The peak memory of an evaluation for each rank of each user's top-k list."""
_ALLOCATORS = (torch.empty, torch.rand, torch.randn)
_SIZE_KEYS = re.compile(r"(?!.*batch).*(size|dim|hidden|layer|arch|factors).*")


def require_memory_for_rankings(options: RunOptions, corpus: Corpus) -> None:
    """Raise DataError if the top-k lists of the held-out users of `corpus` cannot fit in memory."""
    user_count = max(
        int(np.count_nonzero(np.bincount(corpus.user_indices[corpus.splits == split])))
        for split in (VALID, TEST)
    )
    k = max(options.topk)
    require_memory(
        BYTES_PER_RANKED_ITEM * user_count * k, f"topk={k} for {user_count:,} users", "Choose a smaller topk."
    )


class WeightBudget(TorchFunctionMode):
    """Sums the tensors that a constructor allocates, and raises before `copies` of them exceed memory."""

    def __init__(self, options: RunOptions, copies: int) -> None:
        super().__init__()
        self._description = _describe_model_size(options)
        self._copies, self._byte_count = copies, 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ALLOCATORS:
            shape = kwargs.get("size", args[0] if args and isinstance(args[0], list | tuple) else args)
            dtype = kwargs.get("dtype") or torch.get_default_dtype()
            self._byte_count += math.prod(map(int, shape)) * dtype.itemsize
            require_memory(self._copies * self._byte_count, self._description, "Choose a smaller model.")
        return func(*args, **kwargs)


def _describe_model_size(options: RunOptions) -> str:
    """Return the model's name and the option that most likely makes it large."""
    sizes = [
        (size, f" with {key}={value}")
        for key, value in options.items()
        if _SIZE_KEYS.fullmatch(key)
        for size in (value if isinstance(value, list) else [value])
        if isinstance(size, int)
    ]
    return options.model + max(sizes, default=(0, ""))[1]
