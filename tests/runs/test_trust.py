"""Opening a run imports a user's module only with explicit trust."""

import sys
from pathlib import Path

import pytest

from recbole_hcmkr import load
from recbole_hcmkr.errors import RunError
from recbole_hcmkr.runs.directory import RunDirectory
from tests.helpers import train_run
from tests.runs.helpers import create_interrupted_run, replace_text

MODULE = """
import pathlib
from recbole_hcmkr.model import HCMKR
pathlib.Path("imported").touch()
class Untrusted(HCMKR): pass
"""
MODEL = "untrusted:Untrusted"


@pytest.fixture(autouse=True)
def _user_module(monkeypatch, tmp_path):
    """A module that creates the file `imported` when it is imported."""
    (tmp_path / "untrusted.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("untrusted", None)


def unload_module():
    Path("imported").unlink()
    del sys.modules["untrusted"]


@pytest.fixture
def user_run(tiny):
    train_run(tiny, "run", model=MODEL, epochs=1)
    unload_module()


def test_the_module_is_imported_only_with_trust(user_run, tiny, hcmkr):
    create_interrupted_run(tiny, "unfinished", model=MODEL)
    for command in (
        ("recommend", "run", "--users=1"),
        ("explain", "run", "--user=1"),
        ("export", "run", "--output=export"),
        ("train", "--resume=unfinished"),
    ):
        unload_module()
        hcmkr(*command, fails="--trust_code")
        assert not Path("imported").exists()
        assert "has changed" not in hcmkr(*command, "--trust_code").err
        assert Path("imported").exists()


def test_a_report_needs_no_trust_and_imports_nothing(user_run, hcmkr):
    assert MODEL in hcmkr("report", "run", "--output=report").out
    assert not Path("imported").exists()


def test_passing_a_class_trusts_only_that_class(user_run):
    with pytest.raises(RunError, match="trust_code"):
        load("run", model="other:Other")
    assert not Path("imported").exists()
    from untrusted import Untrusted

    assert len(load("run", model=Untrusted).recommend("1", k=3)) == 3


def test_a_module_that_only_the_config_names_is_not_imported(finished_runs, tiny, hcmkr):
    create_interrupted_run(tiny, "unfinished")
    for directory in ("run", "unfinished"):
        replace_text(Path(directory, "config.yaml"), "model: HCMKR", f"model: {MODEL}")
    for command in (
        ("recommend", "run", "--all"),
        ("report", "run", "--output=out"),
        ("train", "--resume=unfinished"),
    ):
        hcmkr(*command, fails="do not belong together")
    assert not Path("imported").exists()


def test_changed_code_gives_a_warning_and_its_runs_are_never_averaged(tiny, hcmkr):
    for seed in (1, 2):
        Path("untrusted.py").write_text(f"{MODULE}VERSION = {seed}")
        train_run(tiny, f"runs/{seed}", model=MODEL, epochs=1, seed=seed)
    assert "has changed" in hcmkr("recommend", "runs/1", "--users=1", "--trust_code").err
    source_digest = RunDirectory("runs/1").read_result()["source"]
    assert source_digest in hcmkr("report", "runs", "--output=report", fails="has no run on seed").err
