"""The package as users install and first run it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from recbole_hcmkr.data.atomic import get_bundled_directory
from tests.helpers import ROOT, train_run

PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")


def run_process(*arguments, **environment):
    process = subprocess.run(
        list(map(str, arguments)), env=os.environ | environment, text=True, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_git_url_installs_a_wheel_that_runs_in_another_directory(tiny, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for directory in ("recbole_hcmkr", "properties"):
        shutil.copytree(ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    expected_files = {
        Path("recbole_hcmkr", *(name for name in file.relative_to(source).parts if name != "recbole_hcmkr"))
        for file in source.glob("*/**/*.*")
    }
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run_process(*git, *arguments)
    # pip installs a git URL by building a wheel and installing that, so this covers both.
    run_process(*PIP, "install", *OFFLINE, "--target", site, f"git+{source.as_uri()}")
    assert expected_files <= {file.relative_to(site) for file in site.rglob("*")}
    code = "from recbole_hcmkr.options.values import PROPERTIES_DIRECTORY as path; print(path)"
    assert Path(run_process(sys.executable, "-c", code, PYTHONPATH=str(site)).strip()).is_relative_to(site)
    arguments = ("--dataset=tiny", f"--data_path={tiny.parent}", "--epochs=1")
    assert "recall@20" in run_process(site / "bin/hcmkr", "train", *arguments, PYTHONPATH=str(site))

    # A clone's script imports the clone's package, whatever is installed.
    shutil.copy(ROOT / "run_recbole.py", source)
    (source / "properties/model/Pop.yaml").write_text(
        "{class: recbole_hcmkr.baselines.pop:Pop, defaults: {only_in_this_clone: 1}}"
    )
    run_process(
        sys.executable, source / "run_recbole.py", *arguments, "--model=Pop", "--only_in_this_clone=2"
    )


def test_the_default_run_on_ml_100k_is_far_above_popularity():
    arguments = ("--model=HCMKR", "--dataset=ml-100k", "--output=run")
    stdout = run_process(sys.executable, ROOT / "run_recbole.py", *arguments, OMP_NUM_THREADS="1")
    result = json.loads(Path("run/result.json").read_text())
    baseline = train_run(get_bundled_directory("ml-100k"), "pop", model="Pop")
    assert result["split"] == baseline["split"]
    assert result["test"]["recall@20"] >= 1.75 * baseline["test"]["recall@20"]
    assert all(f"{value:.4f}" in stdout for value in result["test"].values())
