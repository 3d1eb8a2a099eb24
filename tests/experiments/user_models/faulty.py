"""User-defined models that fail on request."""

import os
import sys
import time
from pathlib import Path
from typing import ClassVar

import torch

from recbole_hcmkr.model import HCMKR


def block_worker(marker_directory):
    """Write this process's id to `marker_directory`, and sleep until it is killed."""
    Path(marker_directory, str(os.getpid())).touch()
    time.sleep(600)


class FaultInjectingModel(HCMKR):
    defaults: ClassVar = {"fault": "healthy", "marker_directory": ""}

    def training_passes(self, epoch):
        match self.config["fault"]:
            case "raise":
                raise ValueError("injected <fault>")
            case "out_of_memory":
                torch.empty(2**50)
            case "hang":
                time.sleep(600)
            case "hang_once" if epoch == 1 and not any(Path(self.config["marker_directory"]).iterdir()):
                block_worker(self.config["marker_directory"])
        return super().training_passes(epoch)


class RaisingModel(FaultInjectingModel):
    defaults: ClassVar = FaultInjectingModel.defaults | {"fault": "raise"}


class OutOfMemoryModel(FaultInjectingModel):
    defaults: ClassVar = FaultInjectingModel.defaults | {"fault": "out_of_memory"}


class HangingModel(FaultInjectingModel):
    defaults: ClassVar = FaultInjectingModel.defaults | {"fault": "hang"}


class NodeBlockingModel(FaultInjectingModel):
    """Scoring hangs on a worker of the second node, which has no GPU. Workers of the head wait for that."""

    def full_sort_predict(self, interaction):
        ray, marker_directory = sys.modules.get("ray"), Path(self.config["marker_directory"])
        if ray and ray.is_initialized() and (context := ray.get_runtime_context()).get_task_id():
            node = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
            if "GPU" not in node["Resources"]:
                block_worker(marker_directory)
            while not any(marker_directory.iterdir()):
                time.sleep(0.1)
        return super().full_sort_predict(interaction)
