"""A run resumes after any interruption, and ends with the same result."""

import errno
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import recbole_hcmkr
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import complete_run
from recbole_hcmkr.training.loop import TrainingLoop
from tests.helpers import make_command, make_options, train_run
from tests.runs.helpers import create_interrupted_run, read_outcome, replace_text, zero_file_end

pytestmark = pytest.mark.usefixtures("checkpoint_every_epoch")


@pytest.mark.parametrize("model", ["HCMKR-D", "HCMKRPlus", "KGAT", "EASE"])
def test_a_full_disk_at_every_write_loses_nothing(model, tiny, monkeypatch):
    options = {"model": model, "epochs": 2, "refit": "all", "train_batch_size": 600}
    train_run(tiny, "expected", **options)
    directory = RunDirectory.create(make_options(tiny, output="run", **options))
    replace, failures, checkpoints = Path.replace, set(), []

    def fail_once(source, target):
        """Fail the first attempt to write each file after each checkpoint."""
        target = Path(target)
        if target.parent == directory.path and not target.name.startswith("."):
            if (write := (target.name, len(checkpoints))) not in failures:
                failures.add(write)
                raise OSError(errno.ENOSPC, "No space left on device")
            if target in (directory.checkpoint_path, directory.stages_path):
                checkpoints.append(target)
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    for _ in range(30):
        with suppress(OSError):
            complete_run(directory)
    assert read_outcome("run") == read_outcome("expected") and len(failures) > 6


def test_a_killed_run_resumes_elsewhere_without_its_data(tiny, hcmkr):
    shutil.copytree(tiny, "dataset/tiny")
    options = {"epochs": 20, "stopping_step": 20, "train_batch_size": 300, "threads": 1, "use_gpu": False}
    train_run(tiny, "expected", **options)
    arguments = (f"--{key}={value}" for key, value in options.items())
    command = make_command("train", "--dataset=tiny", "--output=run", *arguments)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not Path("run/checkpoint.safetensors").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            process.send_signal(signal.SIGSTOP)
            hcmkr("train", "--resume=run", fails="already training")
        finally:
            process.kill()
    shutil.rmtree("dataset")
    assert "Resuming after epoch" in hcmkr("train", f"--resume={Path('run').rename('moved')}").err
    assert read_outcome("moved") == read_outcome("expected")


def test_an_interrupt_prints_the_resume_command(train_tiny, tiny, hcmkr, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TrainingLoop, "run_step", interrupt)
        assert "Traceback" not in train_tiny(fails="hcmkr train --resume=run").err
    hcmkr("train", "--resume=run")
    train_run(tiny, "expected", epochs=1)
    assert read_outcome("run") == read_outcome("expected")


def test_a_run_resumes_on_another_device_with_another_eval_batch_size(tiny, hcmkr, monkeypatch):
    train_run(tiny, "expected", epochs=3)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        directory = create_interrupted_run(tiny, "run", use_gpu=True, gpu_id="3")
    with monkeypatch.context() as patch:  # the next node has one GPU
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        hcmkr("train", "--resume=run", fails="gpu_id=3")
    hcmkr("train", "--resume=run", "--eval_batch_size=0", fails="eval_batch_size=0")
    hcmkr("train", "--resume=run", "--gpu_id=0", "--learning_rate=1", fails="leave out --learning_rate")
    assert directory.read_options().gpu_id == "3"
    log = hcmkr("train", "--resume=run", "--use_gpu=false", "--eval_batch_size=500", "--epochs=3").err
    assert "Resuming after epoch 1" in log
    assert recbole_hcmkr.load("run").result["config"]["eval_batch_size"] == 500
    assert read_outcome("run") == read_outcome("expected")


def test_a_run_that_never_started_resumes_from_python_with_other_options(tiny):
    RunDirectory.create(make_options(tiny, output="run", epochs=1))
    assert recbole_hcmkr.train(resume="run", eval_batch_size=500).result["config"]["eval_batch_size"] == 500


@pytest.mark.parametrize("fault", ["damaged", "other run", "edited option"])
def test_a_mismatched_checkpoint_is_rejected_and_the_advice_works(fault, tiny, hcmkr):
    directory = create_interrupted_run(tiny, "run")
    if fault == "damaged":
        zero_file_end(directory.checkpoint_path)
    elif fault == "other run":
        shutil.copy(create_interrupted_run(tiny, "other", seed=1).checkpoint_path, "run")
    else:
        replace_text(directory.config_path, "train_batch_size: 1024", "train_batch_size: 512")
    hcmkr("train", "--resume=run", fails="delete this one")
    directory.checkpoint_path.unlink()
    hcmkr("train", "--resume=run")
