"""Runs a private Ray with two cores and two fake GPUs until stdin closes, adding a node for each input line.

It prints a JSON line when the head, or a node, is ready. It does not import torch.
"""

import json
import os
import sys
from unittest.mock import patch

from recbole_hcmkr.utils import ray_cluster

FAKE_GPUS = ["5", "7"]

if __name__ == "__main__":
    with (
        patch.multiple(ray_cluster, select_gpus=lambda gpu_id: FAKE_GPUS, get_core_limit=lambda: 2),
        ray_cluster.open_ray_session(None),
    ):
        import ray
        from ray.cluster_utils import Cluster

        address = ray.get_runtime_context().gcs_address
        print(json.dumps({"address": address, "environment": dict(os.environ)}), flush=True)
        for _ in sys.stdin:
            cluster = Cluster(shutdown_at_exit=False)
            cluster.head_node = ray._private.worker._global_node
            node = cluster.add_node(
                wait=False, num_cpus=2, object_store_memory=10**8, temp_dir=os.environ["HOME"]
            )
            print(json.dumps({"node_id": node.node_id}), flush=True)
