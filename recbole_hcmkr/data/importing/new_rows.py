"""Reading later rows with the columns, weights, bins and vocabulary of a dataset's import.

Each function takes the `import_settings` of a Corpus. They are empty for atomic files that were not imported;
then ids are unchanged, and every attribute value is an entity.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from recbole_hcmkr.data.atomic_source import EVENT_KIND, EVENT_WEIGHT
from recbole_hcmkr.data.importing.attributes import read_attributes
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.event_columns import ROLES
from recbole_hcmkr.data.importing.events import KnownLog, read_events, require_option_columns
from recbole_hcmkr.data.importing.ids import canonicalize_ids
from recbole_hcmkr.data.importing.knowledge import Knowledge
from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.importing.triples import read_triples
from recbole_hcmkr.data.importing.user_files import list_sources
from recbole_hcmkr.data.preferences import QUANTITY
from recbole_hcmkr.data.tables import Source
from recbole_hcmkr.errors import OptionError, format_suggestion

logger = logging.getLogger(__name__)


def normalise_ids(import_settings: Mapping[str, Any], kind: str, names: Iterable[object]) -> list[str]:
    """Convert ids to the form that the import stored: `15606.0` becomes `15606`, and text becomes NFC.

    Args:
        import_settings: `Corpus.import_settings`.
        kind: `user` or `item`.
        names: The ids, as strings or numbers.

    Returns:
        One string per id.
    """
    # This may run for every request, and validating the vocabulary is slow.
    id_settings = {key: import_settings[key] for key in ("origin", "decimal_ids") if key in import_settings}
    ids = pa.array([str(name).strip() for name in names], pa.string())
    return list(canonicalize_ids(ids, kind, ImportSettings(**id_settings)).to_pylist())


def read_new_events(
    import_settings: Mapping[str, Any],
    interactions: Source | Sequence[Source],
    known_log: KnownLog | None = None,
    **options: Any,
) -> pa.Table:
    """Read events as the import did, and log how each column was used and which rows were dropped.

    Args:
        import_settings: `Corpus.import_settings`.
        interactions: A file or a DataFrame, or several.
        known_log: The ids and the end of the log that the events extend. Unless it marks an update, only the
            user and item columns are required.
        **options: Options of `hcmkr import` that override the stored ones. None overrides nothing.

    Returns:
        One row per event, with `user_id`, `item_id`, `weight`, `kind` and, given timestamps, `time`. The
        metadata's `input_count` also counts the copies of events that several tables have.

    Raises:
        DataError: A table is invalid, does not match the import, or has no usable row.
        OptionError: An option is unknown or invalid.
    """
    context = _restore_context(import_settings, options)
    table, _, notes, roles, duplicate_count = read_events(
        list_sources(interactions), context, known_log=known_log
    )
    require_option_columns(options, roles)
    for note in notes:
        logger.info(note)
    columns = {name: table[name].cast(pa.string()) for name in ("user_id", "item_id")}
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    columns["weight"] = arrays.get(EVENT_WEIGHT, np.ones(len(table), np.float32))
    columns["kind"] = np.asarray(arrays.get(EVENT_KIND, np.full(len(table), QUANTITY))).astype(np.int8)
    if "timestamp" in arrays:
        columns["time"] = arrays["timestamp"]
    return pa.table(columns, metadata={"input_count": str(len(table) + duplicate_count)})


def merge_event_weights(import_settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `import_settings` with the `event_weights` in `overrides` added to the stored ones."""
    if not (weights := ImportOptions(event_weights=overrides.get("event_weights") or {}).event_weights):
        return dict(import_settings)
    options = import_settings.get("options", {})
    weights = {**options.get("event_weights", {}), **weights}
    return {**import_settings, "options": options | {"event_weights": weights}}


def read_new_knowledge(
    import_settings: Mapping[str, Any],
    items: Iterable[str],
    attributes: Source | None = None,
    triples: Source | None = None,
    users: Iterable[str] = (),
    **options: Any,
) -> Knowledge:
    """Read catalogue rows and triples with the import's bins and vocabulary. A new category is a new entity.

    Args:
        import_settings: `Corpus.import_settings`.
        items: The ids that denote items in `triples`, in addition to those in `attributes`.
        attributes: A file or a DataFrame with one row per new or existing item.
        triples: A file or a DataFrame of heads, relations and tails, or an RDF file.
        users: The user ids, by which triples about users are recognised.
        **options: Options of `hcmkr import` that override the stored ones. None overrides nothing.

    Returns:
        The items, titles and weighted triples.

    Raises:
        DataError: A table is invalid.
        OptionError: An option is unknown or invalid.
    """
    context = _restore_context(import_settings, options)
    item_ids = pa.array(items, pa.string())
    knowledge = Knowledge() if attributes is None else read_attributes(attributes, context, item_ids)
    if triples is not None:
        item_ids = pa.concat_arrays([item_ids, pa.array(knowledge.items, pa.string())]).unique()
        read_triples(triples, context, item_ids, pa.array(users, pa.string()), knowledge)
    return knowledge


def _restore_context(import_settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> ImportContext:
    settings = ImportSettings.model_validate(merge_event_weights(import_settings, overrides))
    option_names = [spec.name for spec in fields(ImportOptions)]
    for name in overrides:
        if name not in option_names:
            raise OptionError(f"Unknown import option '{name}'.{format_suggestion(name, option_names)}")
    options = dict(settings.options)
    if settings.origin == "tables" and settings.event_layouts:
        options |= dict.fromkeys(settings.disabled_columns, "none")
    elif settings.columns.get("user_column"):  # any role without a column may have been disabled
        options |= {
            spec.option_name: "none"
            for spec in ROLES.values()
            if not spec.required and spec.option_name not in settings.columns
        }
    options |= {
        name: value for name, value in overrides.items() if value is not None and name != "event_weights"
    }
    return ImportContext(ImportOptions(**options), settings, is_fitting=False)
