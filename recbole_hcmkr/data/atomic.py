"""The reader of RecBole's atomic files."""

from importlib import resources
from pathlib import Path
from typing import Any

from recbole_hcmkr.data.atomic_events import EventLog, filter_and_sort_events, read_event_log
from recbole_hcmkr.data.atomic_graph import read_graph
from recbole_hcmkr.data.atomic_source import AtomicSource
from recbole_hcmkr.data.corpus import PAD, Corpus
from recbole_hcmkr.data.reader_config import ReaderConfig
from recbole_hcmkr.errors import DataError
from recbole_hcmkr.utils.files import read_json


def get_bundled_directory(name: str) -> Path:
    """Return the directory of RecBole's example dataset `name`, which may not exist."""
    return Path(str(resources.files("recbole"))) / "dataset_example" / name


def read_atomic(directory: Path, config: ReaderConfig, log: EventLog | None = None) -> Corpus:
    """Return the dataset in `directory`, with only the splits that its files define.

    `log` replaces parsing the `.inter` files, if the caller has just written them. Raise DataError for an
    invalid file, and OptionError if `config` names a missing column.
    """
    source = AtomicSource(directory, config)
    import_settings = _read_import_settings(source.get_path("import.json"))
    log = filter_and_sort_events(source, log or read_event_log(source, import_settings))
    item_ids = [PAD, *log.item_ids.to_pylist()]
    graph = read_graph(source, log.item_ids)
    return Corpus(
        user_ids=[PAD, *log.user_ids.to_pylist()],
        item_ids=item_ids,
        item_titles=source.read_titles("item", item_ids),
        entity_titles=source.read_titles("entity", graph.entity_ids),
        notes=list(dict.fromkeys(source.notes)),
        import_settings=import_settings,
        **graph._asdict(),
        **log.get_event_arrays(),
    )


def _read_import_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(read_json(path)) if path.exists() else {}
    except ValueError, TypeError:
        raise DataError(f"{path} is corrupt. Import the dataset again.") from None
