import shutil
from pathlib import Path

import pytest

from recbole_hcmkr.data.atomic import read_atomic
from recbole_hcmkr.data.reader_config import ReaderConfig
from tests.helpers import write_files


@pytest.fixture
def run_import(hcmkr):
    """A function that writes `files`, runs `hcmkr import` on them, and returns the corpus and the summary."""

    def call(files, *arguments, fails=None):
        shutil.rmtree("dataset", ignore_errors=True)
        write_files(Path("source"), files)
        options = {name: name.partition(".")[0] for name in files if name != "test.txt"}
        flags = [
            f"--{option}=source/{name}"
            for name, option in options.items()
            if option in ("interactions", "test", "attributes", "triples")
        ]
        directory = [] if "interactions" in options.values() else ["source"]
        summary = hcmkr("import", *directory, *flags, "--name=shop", *arguments, fails=fails).out
        if fails:
            assert not list(Path("dataset").glob("*"))
            return None
        return read_atomic(Path("dataset/shop"), ReaderConfig()), summary

    return call
