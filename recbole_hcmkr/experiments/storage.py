"""A sweep's stored trials, and the archiving of results that other code produced. Nothing is deleted."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from recbole_hcmkr import __version__
from recbole_hcmkr.errors import RunError
from recbole_hcmkr.experiments.worker import read_run_code
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.user_metrics import list_user_metrics
from recbole_hcmkr.reports.model_results import SUPERSEDED_DIRECTORY
from recbole_hcmkr.runs.migrations.format1_trials import upgrade_trial
from recbole_hcmkr.scoring.protocols import Record
from recbole_hcmkr.utils.files import read_json, write_json

FORMAT = 1
JOURNAL_FILE = "study.log"
_DERIVED_FILES = (
    "trials.csv",
    "summary.csv",
    "sweep.html",
    "sweep.tex",
    "sweep-*.tex",
    "figures",
    "best.yaml",
    "best",
    JOURNAL_FILE,
)
logger = logging.getLogger(__name__)


class TrialStore:
    """One JSON file for each trial. The directory may be moved between invocations."""

    def __init__(self, output: Path, manifest: Record, runs: Sequence[RunOptions]) -> None:
        """Open or create the sweep in `output`, and archive the trials that other code produced.

        `runs` are those of this invocation; a record without `options` belongs to the first.
        Raises RunError if the stored sweep is damaged, or its sweep.json differs from `manifest`.
        """
        self.directory, self._default_options = output / "trials", runs[0]
        imported_names = {name for run in runs for name in _list_user_classes(run)}
        manifest_path, manifest = output / "sweep.json", {"format": FORMAT} | manifest
        try:
            stored = read_json(manifest_path) if manifest_path.exists() else manifest
            records = {path: upgrade_trial(read_json(path)) for path in sorted(self.directory.glob("*.json"))}
        except ValueError as error:
            raise RunError(f"The sweep in {output} is damaged: {error}") from None
        stale_reasons: dict[Path, str] = {}
        if stored.get("kind") != manifest["kind"] or stored["data"]["split"] != manifest["data"]["split"]:
            compared_keys = ["kind", "data"]
        else:
            for path, record in records.items():
                options = self._get_options(record)
                # Do not import a user-defined class that this invocation does not run.
                may_import = imported_names.issuperset(_list_user_classes(options))
                if may_import and (reason := get_stale_reason(options, record["code"])):
                    stale_reasons[path] = reason
            # Another release may have other options and defaults, so stale trials impose no constraint.
            compared_keys = [] if len(stale_reasons) == len(records) else list(manifest)
        for key in compared_keys:
            if stored.get(key) != manifest[key]:
                raise RunError(f"{output} holds a sweep that differs in its {key}. Choose another --output.")
        archive_superseded(
            output, stale_reasons, [path for pattern in _DERIVED_FILES for path in output.glob(pattern)]
        )
        self.records = {path.stem: record for path, record in records.items() if path not in stale_reasons}
        self.directory.mkdir(parents=True, exist_ok=True)
        write_json(manifest_path, manifest)

    def add_record(self, name: str, record: Record) -> None:
        """Store the `record` of the trial `name`, with the current code version."""
        self.records[name] = record | {"code": get_code_version(self._get_options(record))}
        write_json(self.directory / f"{name}.json", self.records[name])

    def _get_options(self, record: Record) -> Mapping[str, Any]:
        options: Mapping[str, Any] = record.get("options", self._default_options)
        return options


def _list_user_classes(options: Mapping[str, Any]) -> list[str]:
    return [options["model"]] * (":" in options["model"]) + list_user_metrics(options["metrics"])


def get_code_version(options: Mapping[str, Any]) -> dict[str, str]:
    """Return the package version and the source digest of a run with `options`, as a trial stores them."""
    return {"version": __version__, "source": read_run_code(options)[0]}


def get_run_code_version(result: Record) -> dict[str, str]:
    """Return the code version in a run's `result`, in the format of `get_code_version`."""
    return {"version": result["versions"]["recbole_hcmkr"], "source": result["source"]}


def get_stale_reason(options: Mapping[str, Any], code_version: Mapping[str, object]) -> str | None:
    """Return why a result with `options` and the stored `code_version` is stale, or None if it is current."""
    if code_version["version"] != __version__:
        return f"recbole-hcmkr was {code_version['version']} then, and is {__version__} now"
    names = " or ".join([options["model"], *list_user_metrics(options["metrics"])])
    return None if code_version == get_code_version(options) else f"the code of {names} has changed"


def archive_superseded(output: Path, reasons: Mapping[Path, str], reports: Iterable[Path]) -> None:
    """Move the stale paths in `reasons`, and the `reports` built from them, to a new archive in `output`."""
    if not reasons:
        return
    candidates = (output / SUPERSEDED_DIRECTORY / str(number) for number in count(1))
    archive = next(path for path in candidates if not path.exists())
    # Reports move first: if the process is killed, the remaining stale results trigger this again.
    for path in [*filter(Path.exists, reports), *reasons]:
        target = archive / path.relative_to(output)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    for reason, run_count in Counter(reasons.values()).items():
        subject = "run is" if run_count == 1 else "runs are"
        logger.info("%d finished %s repeated, because %s.", run_count, subject, reason)
    logger.info("The earlier results are now in %s.", archive)
