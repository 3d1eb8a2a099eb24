"""The pairs and negatives of an epoch, and the kernels that `reproducibility` selects."""

import numpy as np
import pytest
import torch

from recbole_hcmkr.data.corpus import TRAIN
from recbole_hcmkr.training.batches import BatchLoader, NegativeSampler
from recbole_hcmkr.training.state import use_deterministic_kernels
from tests.helpers import build_model


@pytest.mark.parametrize("seed", range(3))
def test_an_epoch_has_each_pair_once_and_only_true_negatives(seed, tiny_corpus):
    config, dataset, _ = build_model(tiny_corpus, train_batch_size=100)
    batches = list(BatchLoader(config, dataset)("interactions", np.random.default_rng(seed)))
    users, items, negatives = (
        np.concatenate([batch[key] for batch in batches]) for key in ("user_id", "item_id", "neg_item_id")
    )
    train = tiny_corpus.build_positive_matrix(TRAIN)
    assert sorted(zip(users, items, strict=True)) == sorted(zip(*train.nonzero(), strict=True))
    assert negatives.min() > 0 and not train[users, negatives].any()


def test_the_only_possible_negative_is_always_sampled():
    positives = np.ones((1, 500))
    positives[0, [0, 123]] = 0
    assert set(NegativeSampler(positives).sample(np.zeros(50, int), np.random.default_rng(0))) == {123}


@pytest.mark.parametrize(
    ("device", "reproducibility", "expected"),
    [("cuda", True, True), ("cuda", False, False), ("cpu", True, False)],
)
def test_reproducibility_selects_deterministic_cuda_kernels(device, reproducibility, expected, monkeypatch):
    environment = {}
    monkeypatch.setattr("os.environ", environment)
    with use_deterministic_kernels(torch.device(device), reproducibility):
        assert torch.are_deterministic_algorithms_enabled() == expected
        assert torch.is_deterministic_algorithms_warn_only_enabled() == expected
        assert ("CUBLAS_WORKSPACE_CONFIG" in environment) == expected
    assert not torch.are_deterministic_algorithms_enabled()
