"""A run that cannot fit in memory is rejected before training, and leaves its output path unused."""

from pathlib import Path

import pytest
import torch

from recbole_hcmkr import load
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.utils import resources
from tests.helpers import train_run


def test_oversized_weights_and_rankings_are_rejected_before_training(train_tiny, monkeypatch):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 50 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "run_step", lambda *args: pytest.fail("Training started."))
        for model, option in {
            "BPR": "embedding_size=100000000000",
            "NeuMF": "mlp_hidden_size=[64, 100000]",
            "HCMKRPlus": "embedding_size=4096",
            "Pop": "topk=10000",
        }.items():
            train_tiny(f"--model={model}", f"--{option}", fails=option)
            assert not Path("run").exists()
    train_tiny("--model=BPR")


def test_a_model_that_is_too_large_to_train_can_still_be_served(tiny, monkeypatch):
    train_run(tiny, "run", model="BPR", embedding_size=1024, epochs=1)
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 2 << 20)
    assert len(load("run").recommend("1", k=3)) == 3


def test_a_first_step_that_runs_out_of_memory_removes_the_run(train_tiny, monkeypatch):
    monkeypatch.setattr(TrainingLoop, "run_step", lambda *args: torch.empty(2**60, dtype=torch.uint8))
    assert "--resume" not in train_tiny(fails="train_batch_size").err
    assert not Path("run").exists()
