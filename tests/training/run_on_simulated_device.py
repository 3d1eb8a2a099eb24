"""Run `device_cases` on the simulated device, and print each case's traceback or null as JSON.

python -m tests.training.run_on_simulated_device CASE ...
"""

import json
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from recbole.model.general_recommender.bpr import BPR

from recbole_hcmkr.utils import device
from tests.training.simulated_device import install_device

DEVICE = install_device()
device.choose_device = lambda options: DEVICE if options["use_gpu"] else torch.device("cpu")

# ruff: noqa: E402 (the package imports choose_device by name)
from tests.training.device_cases import run_case


class CpuTensorModel(BPR):
    def forward(self, user, item):
        users, items = super().forward(user, item)
        return users * torch.ones(self.embedding_size), items


class NumpyModel(BPR):
    def full_sort_predict(self, interaction):
        return torch.from_numpy(super().full_sort_predict(interaction).numpy())


def capture_traceback(case):
    with TemporaryDirectory() as path, redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        try:
            run_case(case, Path(path), str(DEVICE))
        except Exception:
            return traceback.format_exc()
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps({case: capture_traceback(case) for case in sys.argv[1:]}))
