"""The import of a user's tables: interactions, with item attributes or triples."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.filters import compact_codes
from recbole_hcmkr.data.importing.atomic_files import AtomicFiles
from recbole_hcmkr.data.importing.attributes import read_attributes, reject_unknown_item_relations
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.events import read_events
from recbole_hcmkr.data.importing.knowledge import ITEM_PREFIX, Knowledge
from recbole_hcmkr.data.importing.options import ImportOptions, reject_unused_options
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.importing.triples import read_triples
from recbole_hcmkr.data.tables import Source
from recbole_hcmkr.errors import DataError, OptionError


def import_tables(
    interactions: Source | Sequence[Source],
    attributes: Source | None,
    triples: Source | None,
    options: ImportOptions,
) -> AtomicFiles:
    """Return the dataset in files or DataFrames. Items that are only in `attributes` are included.

    Raise DataError for an invalid table, and OptionError if `options` do not fit the tables.
    """
    inputs = {"interactions": interactions, "attributes": attributes, "triples": triples}
    reject_unused_options(options.get_non_default_values(), inputs)
    context = ImportContext(options, ImportSettings(origin="tables", options=options.to_stored_dict()))
    dataset = AtomicFiles(settings=context.settings)
    item_ids = add_events(dataset, interactions, context)
    knowledge = Knowledge() if attributes is None else read_attributes(attributes, context, item_ids)
    item_ids = cells.concat_arrays([item_ids, pa.array(knowledge.items, pa.string())]).unique()
    if triples is not None:
        user_ids = cells.concat_arrays(
            [table["user_id"].unique().cast(pa.string()) for table in dataset.files.values()]
        )
        read_triples(triples, context, item_ids, user_ids.unique(), knowledge)
        item_ids = cells.concat_arrays([item_ids, pa.array(knowledge.items, pa.string())]).unique()
    else:
        reject_unknown_item_relations(options, knowledge)
    context.reject_unused_headers()
    dataset.notes += knowledge.notes
    dataset.add_titles("item", dict.fromkeys(knowledge.items, "") | knowledge.item_titles)
    if len(graph := knowledge.triples):
        entity_ids = cells.add_prefix(ITEM_PREFIX, item_ids)
        is_linked = pc.is_in(entity_ids, cells.concat_arrays([graph["head"], graph["tail"]]).unique())
        dataset.add_triples(*graph.columns)
        dataset.add_links(item_ids.filter(is_linked), entity_ids.filter(is_linked))
        dataset.add_titles("entity", knowledge.entity_titles)
    return dataset


def add_events(
    dataset: AtomicFiles,
    interactions: Source | Sequence[Source],
    context: ImportContext,
    linked_item_ids: pa.Array | None = None,
) -> pa.Array:
    """Add the `.inter` file, or with `options.test` a train and a test file, and return their item ids.

    `linked_item_ids` is as in `read_events`.
    """
    train, test = list_sources(interactions), list_sources(context.options.test)
    if not train:
        raise OptionError("interactions is empty. Pass at least one table.")
    paths = [Path(source).resolve() for source in train + test if isinstance(source, str | PathLike)]
    if len(set(paths)) < len(paths):
        raise OptionError(f"{max(paths, key=paths.count)} is passed twice.")
    table, source_indices, notes, *_ = read_events(
        train + test, context, linked_item_ids, test_source_count=len(test)
    )
    dataset.notes += notes
    if test:
        is_test = source_indices >= len(train)
        if is_test.all() or not is_test.any():
            raise DataError(f"--{'interactions' if is_test.any() else 'test'} has no usable interaction.")
        dataset.files |= {"train.inter": table.filter(~is_test), "test.inter": table.filter(is_test)}
    else:
        dataset.files["inter"] = table
    items = table["item_id"].combine_chunks()
    return items.dictionary.take(compact_codes(np.asarray(items.indices))[0])


def list_sources(sources: Source | Sequence[Source] | None) -> list[Source]:
    """Return None, one source or a sequence of sources as a list."""
    if sources is None:
        return []
    return list(sources) if isinstance(sources, list | tuple) else [sources]
