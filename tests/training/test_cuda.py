"""Tests that need a CUDA device. They run on their own, without Ray."""

import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr import load
from recbole_hcmkr.training.loop import TrainingLoop
from tests.helpers import build_model, get_first_batch, train_run
from tests.training.device_cases import CASES, HCMKR_MODELS, run_case

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("name", HCMKR_MODELS)
def test_step_matches_cpu_gradients_and_does_not_synchronize(name, tiny_corpus):
    options = {"model": name, "dropout": 0}
    config, dataset, on_cpu = build_model(tiny_corpus, **options)
    cuda_config, _, on_gpu = build_model(tiny_corpus, **options, use_gpu=True)
    batch = get_first_batch(config, dataset)
    for model in (on_cpu, on_gpu):
        torch.manual_seed(0)  # HCMKRPlus samples its negatives in the loss
        model.calculate_loss(batch).backward()
    assert_close(on_gpu.entity_embedding.grad.cpu(), on_cpu.entity_embedding.grad, rtol=1e-3, atol=1e-6)
    loop = TrainingLoop(cuda_config, on_gpu, dataset, None)
    loop.run_step(on_gpu.calculate_loss, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loop.run_step(on_gpu.calculate_loss, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("case", CASES)
def test_model_trains_resumes_and_serves(case, tmp_path):
    run_case(case, tmp_path, "cuda:0")


@pytest.mark.parametrize("name", [*HCMKR_MODELS, "LightGCN", "KGCL"])
def test_run_is_reproducible_and_loading_preserves_random_state(name, tiny):
    first, second = (train_run(tiny, output, model=name, epochs=2, use_gpu=True) for output in "ab")
    assert first["digests"] == second["digests"]
    state = torch.cuda.get_rng_state()
    load("a", use_gpu=True)
    assert torch.equal(torch.cuda.get_rng_state(), state)
