"""Seeding and determinism, and optimizer state as a flat dict of tensors, which needs no pickle."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from recbole_hcmkr.ops.adam import Optimizer
from recbole_hcmkr.scoring.protocols import State


def seed_everything(*key: int) -> np.random.Generator:
    """Seed Python, NumPy and torch from the integers of `key`, and return a generator for the same key.

    Each epoch is seeded from its index, so a checkpoint needs no random state.
    """
    rng = np.random.default_rng(key)
    seed = int(rng.integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    # torch.manual_seed would also seed devices that are not in use, and that could not be undone.
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    return rng


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the random state of Python, NumPy and torch after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(gpus, device_type="cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def use_deterministic_kernels(device: torch.device, reproducibility: bool) -> Iterator[None]:
    """Use deterministic kernels within the block, with `reproducibility` on a CUDA `device`.

    An operation without such a kernel only warns. CPU kernels are always deterministic.
    """
    if not reproducibility or device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # is read at the first matrix product
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.set_deterministic_debug_mode(mode or "warn")
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


def extract_prefixed(prefix: str, state: State) -> State:
    """Return the tensors of `state` whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def add_prefix(prefix: str, state: State) -> State:
    """Return `state` with `prefix` added to each key."""
    return {prefix + key: value for key, value in state.items()}


def get_optimizer_state(optimizer: Optimizer) -> State:
    """Return the moments and step counts of `optimizer`."""
    return {
        f"{index}.{key}": value.cpu().contiguous()
        for index, slots in optimizer.state_dict()["state"].items()
        for key, value in slots.items()
        if value is not None
    }


def load_optimizer_state(optimizer: Optimizer, state: State) -> None:
    """Load the `state` from `get_optimizer_state` into `optimizer`."""
    slots: dict[int, State] = defaultdict(dict)
    for name, value in state.items():
        index, key = name.split(".")
        slots[int(index)][key] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
