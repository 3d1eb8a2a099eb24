"""Decoding of text files, with limits on line length and memory."""

import codecs
import errno
import io
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.resources import require_memory

MAX_LINE_LENGTH = 2**22
"""In characters. A kgat line with 300,000 items fits."""
MEMORY_PER_BYTE = 5
"""Peak bytes of memory per byte of text during parsing and indexing."""
MAX_COMPRESSION_RATIO, MIN_LIMITED_LENGTH = 100, 2**24
"""Compressed text may exceed the ratio only within its first MIN_LIMITED_LENGTH characters."""
_CODECS_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path` before any compression suffix: `.csv` for `log.CSV.gz`."""
    return (Path(path.stem) if path.suffix in _CODECS_BY_SUFFIX else path).suffix.lower()


def read_text(path: Path, encoding: str) -> str:
    """Return the decompressed text of `path`, without a UTF-8 BOM and with LF line endings.

    Raise DataError if the file is unreadable, is not in `encoding` or exceeds a limit.
    """
    return "".join(_read_chunks(path, encoding))


def read_utf8(path: Path, encoding: str) -> bytearray:
    """Return `read_text(path, encoding)` encoded as UTF-8, without holding two copies in memory."""
    text = bytearray()
    for chunk in _read_chunks(path, encoding):
        text += chunk.encode()
    return text


def _read_chunks(path: Path, encoding: str) -> Iterator[str]:
    try:
        "".encode(encoding)  # rejects binary codecs too
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise DataError(f"encoding={encoding}: no such encoding.") from None
    try:
        require_memory(path.stat().st_size * MEMORY_PER_BYTE, f"Reading {path}")
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        file = pa.OSFile(str(path))
        with io.TextIOWrapper(pa.input_stream(file, _CODECS_BY_SUFFIX.get(path.suffix)), codec) as stream:
            yield from _enforce_limits(stream, file, path, encoding)
    except UnicodeError:
        raise DataError(
            f"{path} is not {encoding} text. Save it as UTF-8, or pass its encoding, as in --encoding=cp1252."
        ) from None
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else f"the file is corrupt or truncated ({error})"
        raise DataError(f"{path}: {reason}.") from None


def _enforce_limits(stream: io.TextIOWrapper, file: pa.OSFile, path: Path, encoding: str) -> Iterator[str]:
    line_number, line_length, total_length = 1, 0, 0
    while chunk := stream.read(MAX_LINE_LENGTH):
        total_length += len(chunk)
        ratio = total_length / file.tell()
        if ratio > MAX_COMPRESSION_RATIO and total_length > MIN_LIMITED_LENGTH:
            raise DataError(
                f"{path} expands to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. "
                "If that is expected, decompress it and pass the result."
            )
        require_memory(ratio * file.size() * MEMORY_PER_BYTE, f"Reading {path}")  # extrapolated to its end
        first_break, last_break = chunk.find("\n"), chunk.rfind("\n")
        if line_length + (len(chunk) if first_break < 0 else first_break) > MAX_LINE_LENGTH:
            raise DataError(
                f"{path} line {line_number}: longer than the limit of {MAX_LINE_LENGTH:,} characters."
            )
        if "\0" in chunk:
            raise DataError(f"{path} contains NUL characters, so it is corrupt or not {encoding} text.")
        line_length = line_length + len(chunk) if last_break < 0 else len(chunk) - last_break - 1
        line_number += chunk.count("\n")
        yield chunk
