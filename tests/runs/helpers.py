"""Interrupting runs, comparing them, and corrupting their files."""

import json
import shutil
from pathlib import Path

import pytest

from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import Pipeline
from tests.helpers import make_options


def create_interrupted_run(dataset, output, **options):
    """Return the directory of a run of three epochs that was interrupted after the first."""

    def interrupt(record):
        raise KeyboardInterrupt

    pipeline = Pipeline(RunDirectory.create(make_options(dataset, output=output, epochs=3, **options)))
    pipeline.on_epoch = interrupt
    with pytest.raises(KeyboardInterrupt):
        pipeline.run_stages()
    return pipeline.directory


def read_outcome(path):
    """Return the parts of the run at `path` that do not depend on the clock."""
    result = json.loads(Path(path, "result.json").read_text())
    keys = ("split", "epochs", "best_epoch", "steps", "valid", "test", "test_before_refit")
    history = [(record["loss"], record.get("valid")) for record in result["history"]]
    return [result.get(key) for key in keys], history, Path(path, "weights.safetensors").read_bytes()


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def zero_file_end(path):
    path.write_bytes(path.read_bytes()[:-600] + bytes(600))


FAULTS = {
    "zeroed weights": lambda run, other: zero_file_end(run / "weights.safetensors"),
    "other weights": lambda run, other: shutil.copy(other / "weights.safetensors", run),
    "other split": lambda run, other: shutil.copy(other / "split.safetensors", run),
    "edited option": lambda run, other: replace_text(run / "config.yaml", "n_layers: 3", "n_layers: 4"),
    "edited ids": lambda run, other: replace_text(run / "ids.json", '"7"', '"seven"'),
    "other manifest": lambda run, other: shutil.copy(other / "run.json", run),
}
"""Functions that corrupt the run at the first path, possibly with files of the run at the second."""
