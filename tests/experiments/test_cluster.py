"""Authentication, GPU assignment, and ranking on a cluster."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.utils import ray_cluster
from recbole_hcmkr.utils.ray_cluster import allocate_resources, open_ray_session, select_gpus
from tests.experiments import ray_driver
from tests.experiments.helpers import SHARED_CLUSTER, kill_processes, wait_for_blocked_worker, wait_until
from tests.experiments.ray_head import FAKE_GPUS
from tests.helpers import train_run

CLIENT_SCRIPT = """
import sys
from ray._raylet import GcsClient

GcsClient(sys.argv[1]).get_all_node_info(timeout=20)
"""


@pytest.fixture
def unused_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@SHARED_CLUSTER
def test_client_without_token_is_rejected_even_if_the_environment_disabled_authentication(cluster, tmp_path):
    """The fixture's driver shows that a client with the token is accepted."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_AUTH")}
    environment |= {"HOME": str(tmp_path), "RAY_py_gcs_connect_timeout_s": "2"}
    client = subprocess.run(
        [sys.executable, "-c", CLIENT_SCRIPT, cluster.address],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert client.returncode != 0 and "token" in client.stderr.lower()


@SHARED_CLUSTER
def test_workers_see_only_the_selected_gpus(cluster):
    gpu_count, visible_devices = cluster.call(ray_driver.query_gpus)
    assert gpu_count == 2 and sorted(visible_devices.split(",")) == FAKE_GPUS


@SHARED_CLUSTER
def test_uv_run_adds_no_runtime_environment(cluster):
    assert cluster.call(ray_driver.get_runtime_env_under_uv_run) is None


def test_only_gpus_that_torch_can_use_are_selected(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # as on Apple Silicon
    assert select_gpus("0") == []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert select_gpus("1") == ["1"] and select_gpus("") == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert select_gpus("3,1") == ["5", "7"]
    with pytest.raises(OptionError, match="among the 4 visible GPUs"):
        select_gpus("0,4")


@pytest.mark.parametrize(
    ("gpus_per_run", "threads", "concurrency"),
    [(1, 6, 2), (0.6, 6, 2), (0.4, 3, 4), (1 / 3, 2, 6), (0.1, 1, 12)],
)
def test_gpu_fractions_are_packed_into_each_gpu(gpus_per_run, threads, concurrency, monkeypatch):
    nodes = [{"Alive": True, "Resources": {"CPU": 12.0, "GPU": 2.0}}]
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(nodes=lambda: nodes))
    monkeypatch.setattr(ray_cluster, "_has_usable_gpus", lambda node: True)
    assert allocate_resources(30, 1000, gpus_per_run=gpus_per_run) == (threads, gpus_per_run, concurrency)


def test_gpu_id_is_rejected_on_a_cluster(unused_address):
    with pytest.raises(OptionError, match="assigns its GPUs"), open_ray_session(unused_address, "1"):
        pass


@SHARED_CLUSTER
def test_cluster_gives_the_same_lists_when_a_node_dies(cluster, tiny, marker_directory, hcmkr):
    model = "tests.experiments.user_models.faulty:NodeBlockingModel"
    train_run(tiny, "run", model=model, marker_directory=str(marker_directory), epochs=2, eval_batch_size=700)
    arguments = ("recommend", "run", "--all", "--trust_code", "--k=7", "--exclude=1,2,missing")
    hcmkr(*arguments, "--output=local.parquet")
    cluster.add_node()
    future = cluster.submit(*arguments, "--output=remote.parquet")
    raylet = wait_for_blocked_worker(marker_directory, future.done).parent()
    assert raylet.name() == "raylet"
    kill_processes([raylet, *raylet.children(recursive=True)])
    assert "'missing'" in cluster.wait(future)
    pd.testing.assert_frame_equal(pd.read_parquet("remote.parquet"), pd.read_parquet("local.parquet"))
    wait_until(lambda: cluster.call(ray_driver.count_nodes) == 1)


def test_ranking_on_a_cluster_requires_output_and_rejects_new_items(hcmkr, unused_address):
    arguments = ("recommend", "run", "--all", f"--address={unused_address}")
    hcmkr(*arguments, fails="requires --output")
    hcmkr(*arguments, "--output=lists.parquet", "--new_attributes=new.csv", fails="hcmkr update")
