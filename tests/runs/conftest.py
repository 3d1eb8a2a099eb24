import shutil
from pathlib import Path

import pytest

from recbole_hcmkr.training import neural
from tests.helpers import train_run


@pytest.fixture(scope="session")
def _finished_runs(tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    for seed, name in enumerate(("run", "other")):
        train_run(tiny, directory / name, epochs=1, seed=seed)
    return directory


@pytest.fixture
def finished_runs(_finished_runs, tmp_path):
    """The paths `run` and `other`, with writable copies of two HCMKR runs of different seeds."""
    shutil.copytree(_finished_runs, tmp_path, dirs_exist_ok=True)
    return Path("run"), Path("other")


@pytest.fixture
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(neural, "WORK_PER_CHECKPOINT", 0)


@pytest.fixture
def train_tiny(tiny, hcmkr):
    """`hcmkr train` for one epoch on the tiny data set, into `run`."""

    def call(*arguments, fails=None):
        common = ("--dataset=tiny", f"--data_path={tiny.parent}", "--threads=1", "--epochs=1", "--output=run")
        return hcmkr("train", *common, *arguments, fails=fails)

    return call
