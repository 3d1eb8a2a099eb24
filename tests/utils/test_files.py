"""Atomic writes and directory locks."""

import errno
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from recbole_hcmkr.errors import RunError
from recbole_hcmkr.utils.files import (
    LOCK_FILE,
    create_atomic_directory,
    lock_directory,
    write_bytes,
    write_tensors,
)
from tests.helpers import write_files

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux system calls")


def test_an_empty_directory_is_replaced_where_renaming_onto_one_fails(tmp_path, monkeypatch):
    replace = Path.replace

    def replace_as_on_windows(path, target):
        if target.is_dir():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    (output := tmp_path / "out").mkdir()
    with create_atomic_directory(output) as temporary_path:
        write_files(temporary_path, {"new": ""})
    with pytest.raises(OSError), create_atomic_directory(output):
        pass
    assert [path.name for path in output.iterdir()] == ["new"]


@linux_only
def test_tensors_are_written_atomically_with_the_usual_permissions():
    import resource

    path, limits = Path("weights"), resource.getrlimit(resource.RLIMIT_FSIZE)
    write_tensors(path, {"a": torch.ones(3)})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write_tensors(path, {"a": torch.zeros(2**20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, "weights")
    assert list(Path().iterdir()) == [path] and load_file(path)["a"].tolist() == [1, 1, 1]
    write_bytes(Path("other"), b"")
    assert path.stat().st_mode == Path("other").stat().st_mode


def test_locking_deletes_only_temporary_files():
    directory = write_files(Path("out"), {".tmpbackup": "text", ".weights.1234.partial": ""})
    write_files(directory / ".5678.partial", {".tmpAbCdEf": ""})
    with lock_directory(directory):
        assert {path.name for path in directory.iterdir()} == {LOCK_FILE, ".tmpbackup"}


@linux_only
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_the_error_names_the_marker_file_to_delete(code, tmp_path, monkeypatch):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", fail)
    with lock_directory(tmp_path):
        with pytest.raises(RunError, match="already training") as raised, lock_directory(tmp_path):
            pass
        marker = Path(re.search(r"delete (.*)\.$", str(raised.value))[1])
        assert marker.exists()
    marker.write_text("1\nanother-node\n")  # left by a process that was killed there
    with pytest.raises(RunError, match=marker.name), lock_directory(tmp_path):
        pass
    marker.unlink()
    with lock_directory(tmp_path):
        assert marker.exists()
