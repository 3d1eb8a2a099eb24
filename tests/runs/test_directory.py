"""A run directory is never overwritten, and one whose files do not belong together is rejected."""

import errno
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock, Timeout

from recbole_hcmkr import load
from recbole_hcmkr.errors import RunError
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.utils.files import LOCK_FILE
from tests.helpers import make_options, train_run, write_files
from tests.runs.helpers import FAULTS, read_outcome


def test_nothing_is_overwritten(finished_runs, tiny):
    expected = read_outcome("run")
    write_files(Path("notes"), {"todo.txt": "text"})
    for output in ("run", "notes", "notes/todo.txt"):
        with pytest.raises(RunError, match="another --output"):
            train_run(tiny, output, epochs=1, seed=5)
    assert read_outcome("run") == expected
    assert RunDirectory.create(make_options(tiny)).path != RunDirectory.create(make_options(tiny)).path


@pytest.mark.parametrize("fault", FAULTS)
def test_mismatched_files_are_rejected(fault, finished_runs, hcmkr):
    FAULTS[fault](*finished_runs)
    hcmkr("recommend", "run", "--all", fails="do not belong together")
    hcmkr("report", "run", "--output=report", fails="do not belong together")


def test_a_result_without_digests_is_rejected(finished_runs, hcmkr):
    result = RunDirectory("run").read_result()
    del result["digests"]
    Path("run/result.json").write_text(json.dumps(result))
    hcmkr("recommend", "run", "--all", fails="has no digests")


def test_missing_damaged_and_newer_runs_get_a_message(finished_runs, hcmkr):
    hcmkr("train", "--resume=run", "--epochs=5", fails="keeps its options")
    hcmkr("train", "--resume=nowhere", fails="not a run directory")
    Path("run/weights.safetensors").write_bytes(b"truncated")
    hcmkr("recommend", "run", "--all", fails="damaged")
    Path("run/run.json").write_text('{"format": 99}')
    hcmkr("train", "--resume=run", fails="later release")


def test_a_rejected_run_is_removed_after_its_lock_is_released(train_tiny, monkeypatch):
    unlink = Path.unlink

    def unlink_as_on_windows(path, missing_ok=False):
        if path.name == LOCK_FILE and path.exists():
            try:
                with FileLock(path, timeout=0):
                    pass
            except Timeout:
                raise PermissionError(errno.EACCES, "The file is in use") from None
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    train_tiny("--model=KGAT", "--knowledge=none", fails="knowledge graph")
    assert not Path("run").exists()


@pytest.mark.parametrize("is_cuda_initialized", [False, True])
def test_loading_preserves_every_random_state(is_cuda_initialized, finished_runs, monkeypatch):
    """CUDA's generators are mocked. Seeding them before CUDA is initialized would take effect later."""
    gpu_states = {0: "first", 1: "second"}
    for name, function in {
        "is_initialized": lambda: is_cuda_initialized,
        "device_count": lambda: 2,
        "manual_seed_all": lambda seed: gpu_states.update({0: seed, 1: seed}),
        "get_rng_state": gpu_states.get,
        "set_rng_state": lambda state, gpu: gpu_states.update({gpu: state}),
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)

    def get_states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
            dict(gpu_states),
        )

    expected = get_states()
    load("run").recommend("1")
    assert get_states() == expected
