"""Selecting the torch device."""

from collections.abc import Mapping
from typing import Any

import torch

from recbole_hcmkr.errors import OptionError


def choose_device(options: Mapping[str, Any]) -> torch.device:
    """Return the GPU that `use_gpu` and the first `gpu_id` select, or the CPU if CUDA is unavailable.

    `options` may be RecBole's unvalidated ones. Raise OptionError if `gpu_id` is out of range.
    """
    gpu_id = str(options["gpu_id"]).strip("([").partition(",")[0].strip("])")
    if not (gpu_id and options["use_gpu"] and torch.cuda.is_available()):
        return torch.device("cpu")
    gpu_count = torch.cuda.device_count()
    if not gpu_id.isdigit() or int(gpu_id) >= gpu_count:
        raise OptionError(f"gpu_id={gpu_id}: choose one of the {gpu_count} visible GPUs, from 0.")
    return torch.device("cuda", int(gpu_id))
