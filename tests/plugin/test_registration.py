"""Runs `registered_cases`. `register()` patches the whole process, so they need a process of their own."""

import subprocess
import sys

from tests.helpers import ROOT


def test_recboles_entry_points_after_register(tmp_path):
    arguments = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    command = [sys.executable, "-m", "pytest", *arguments, "tests/plugin/registered_cases.py"]
    process = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert process.returncode == 0, process.stdout + process.stderr
