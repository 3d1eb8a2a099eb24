"""Runs docs/tutorial.md as it is written."""

import json
import os
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, read_code_blocks, require_program


@pytest.fixture(autouse=True)
def _copy_example_data(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # another test worker uses the other core
    shutil.copytree(ROOT / "dataset/example", tmp_path / "dataset/example")


@require_program("curl")
def test_commands_import_train_serve_and_update():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = str(listener.getsockname()[1])
    script = "".join(read_code_blocks("docs/tutorial.md", "sh")).replace("8000", free_port)
    kill_on_failure = "trap '[ $? = 0 ] || kill $server' EXIT\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "no_proxy": "*", "HCMKR_TOKEN": ""}
    result = subprocess.run(
        ["sh", "-ec", kill_on_failure + script], env=environment, text=True, capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert "test 2024-06-01 to 2024-06-30" in result.stdout and "in your history (+" in result.stdout
    responses = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert [response["run"] for response in responses] == ["tea"] * 4 + ["tea-2024-07-01"] * 2
    assert all("green" in item["title"] for item in responses[-1]["lists"][0]["items"])


def test_python_example_runs(capsys):
    Path("example.py").write_text("".join(read_code_blocks("docs/tutorial.md", "python")))
    runpy.run_path("example.py")
    stdout = capsys.readouterr().out
    assert "in your history." in stdout and "900" in stdout and "c251" in stdout
