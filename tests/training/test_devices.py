"""Device handling, checked without a GPU."""

import json
import os
import subprocess
import sys

import pytest
import torch

from recbole_hcmkr.utils.resources import get_core_limit
from tests.helpers import ROOT, build_model, get_first_batch, train_run
from tests.training.device_cases import CASES, HCMKR_MODELS

FAULTY_CASES = {
    "scorer/__main__:CpuTensorModel": "on the same device",
    "scorer/__main__:NumpyModel": ".numpy()",
}


@pytest.fixture(scope="module")
def tracebacks():
    command = [sys.executable, "-m", "tests.training.run_on_simulated_device", *CASES, *FAULTY_CASES]
    process = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.xdist_group("simulated-device")
@pytest.mark.parametrize("case", CASES)
def test_model_trains_resumes_and_serves_on_simulated_device(case, tracebacks):
    assert tracebacks[case] is None, tracebacks[case]


@pytest.mark.xdist_group("simulated-device")
@pytest.mark.parametrize("case", FAULTY_CASES)
def test_simulated_device_raises_where_cuda_would(case, tracebacks):
    assert FAULTY_CASES[case] in tracebacks[case]


@pytest.mark.parametrize("name", HCMKR_MODELS)
@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_step_reads_nothing_from_device(name, preset, tiny_corpus, monkeypatch):
    """Meta tensors hold no values, so any read or any mix with a host tensor raises."""
    config, dataset, _ = build_model(tiny_corpus, model=name, preset=preset, train_batch_size=16)
    config["device"] = torch.device("meta")
    # This one product has no meta kernel.
    monkeypatch.setattr(
        "recbole_hcmkr.ops.sparse.CsrLayout.sample", lambda self, left, _: left.new_empty(len(self.columns))
    )
    model = config.model_class(config, dataset).to("meta")
    model.calculate_loss(get_first_batch(config, dataset)).backward()
    assert model.user_embedding.grad.is_meta and model.entity_embedding.grad.is_meta


def test_cuda_visible_devices_is_not_modified(tiny, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    train_run(tiny, "run", epochs=1)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_core_limit_follows_cpu_affinity(request):
    cores = os.sched_getaffinity(0)
    request.addfinalizer(lambda: os.sched_setaffinity(0, cores))
    os.sched_setaffinity(0, [min(cores)])
    assert get_core_limit() == 1
