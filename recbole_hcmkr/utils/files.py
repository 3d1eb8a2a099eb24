"""Atomic writes and directory locks."""

import errno
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from recbole_hcmkr.errors import OptionError, RunError

if TYPE_CHECKING:
    from torch import Tensor

LOCK_FILE = ".lock"
PARTIAL_SUFFIX = ".partial"


def _make_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


@contextmanager
def _replace_on_success(path: Path) -> Iterator[Path]:
    temporary_path = _make_temporary_path(path)
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.filename in (None, str(temporary_path)) and error.errno:
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose content replaces `path` if the block raises no error."""
    with _replace_on_success(path) as temporary_path, temporary_path.open("x+b") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def create_atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a temporary directory with the name of `path`, and move it there if the block raises no error.

    `path` must be absent or an empty directory.
    """
    temporary_path = _make_temporary_path(path) / path.name
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        with suppress(FileNotFoundError):
            path.rmdir()  # Windows cannot rename onto a directory, even an empty one
        temporary_path.replace(path)
    except OSError as error:
        if error.errno:
            error.filename = str(error.filename or path).replace(str(temporary_path), str(path))
        raise
    finally:
        shutil.rmtree(temporary_path.parent, ignore_errors=True)


def require_empty_directory(output: Path) -> None:
    """Raise OptionError unless `output` is absent or an empty directory."""
    if output.is_file() or any(output.glob("*")):
        raise OptionError(f"{output} already exists and is not an empty directory. Choose another --output.")


def _acquire_lock(path: Path) -> BaseFileLock:
    """Lock `path` with flock, or with a marker file on a file system without it, such as Lustre or NFS."""
    message = f"Another process is already training in {path.parent}."
    lock: BaseFileLock = FileLock(path, timeout=0, fallback_to_soft=False)
    try:
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # The failed attempt may have created `path`, so the marker has another name.
            lock = SoftFileLock(path.with_name(f"{LOCK_FILE}.marker"), timeout=0)
            message += f" If that process was killed, delete {lock.lock_file}."
            lock.acquire()
    except Timeout:
        raise RunError(message) from None
    return lock


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for this process, and delete the temporary files of killed processes in it.

    Raise RunError if another process holds the lock.
    """
    lock = _acquire_lock(directory / LOCK_FILE)
    try:
        for path in directory.glob(f".*{PARTIAL_SUFFIX}"):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        yield
    finally:
        lock.release()


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with open_atomic(path) as stream:
        stream.write(content)


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write `tensors` and `metadata` to the safetensors file `path` atomically, without a copy in memory."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    # safetensors creates its own temporary files. In this subdirectory, `lock_directory` cleans them up.
    with (
        _replace_on_success(path) as temporary_path,
        TemporaryDirectory(PARTIAL_SUFFIX, ".", path.parent) as directory,
    ):
        temporary_path.touch()
        saved_path = Path(directory, path.name)
        try:
            save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, saved_path, metadata)
        except SafetensorError as error:
            if not (match := re.search(r"\(os error (\d+)\)", str(error))):
                raise
            raise OSError(int(match[1]), os.strerror(int(match[1]))) from None
        shutil.copymode(temporary_path, saved_path)  # safetensors makes it readable only by its owner
        saved_path.replace(temporary_path)
        with temporary_path.open("r+b") as stream:
            os.fsync(stream.fileno())


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Write `value` to `path` as JSON atomically. Any mapping is written as an object."""
    write_bytes(path, (json.dumps(value, indent=indent, ensure_ascii=False, default=dict) + "\n").encode())


def read_json(path: Path) -> Any:
    """Return the value in the JSON file at `path`."""
    return json.loads(path.read_bytes())
