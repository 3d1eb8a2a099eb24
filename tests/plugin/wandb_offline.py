"""Weights & Biases without network access, confined to the test's directory."""

import json
import struct
import sys
from collections import defaultdict
from pathlib import Path

import pytest


@pytest.fixture
def offline_wandb(tmp_path, monkeypatch):
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "CONSOLE": "off"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    yield
    if "wandb" in sys.modules:
        sys.modules["wandb"].teardown()


def read_logged_values():
    """Return the values, by name, of the only wandb run in the working directory."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = Path().glob("wandb/offline-run-*/*.wandb")
    values = defaultdict(list, summary={})
    for record in map(Record.FromString, _read_records(file.read_bytes())):
        for name, value in _parse_items(record.history.item):
            values[name].append(value)
        values["summary"].update(_parse_items(record.summary.update))
        values["tags"] += record.run.tags
        values["project"].append(record.run.project)
    return values


def _parse_items(items):
    return [(item.key or "/".join(item.nested_key), json.loads(item.value_json)) for item in items]


def _read_records(log):
    """Yield the records of a LevelDB log with a 7-byte header. A record may span several blocks."""
    offset, fragments = 7, b""
    while offset + 7 <= len(log):
        if (remaining := -offset % 32768) in range(1, 7):
            offset += remaining
            continue
        _, size, kind = struct.unpack_from("<IHB", log, offset)
        fragments, offset = fragments + log[offset + 7 : offset + 7 + size], offset + 7 + size
        if kind in (1, 4):  # a full record, or its last fragment
            yield fragments
            fragments = b""
