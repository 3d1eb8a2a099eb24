"""Reading the sweep trials that release 0.1.0 wrote."""

from typing import Any


def upgrade_trial(record: dict[str, Any]) -> dict[str, Any]:
    """Return a trial's `record` with the key `code`, which 0.1.0 did not store."""
    return {"code": {"version": "0.1.0"}} | record
