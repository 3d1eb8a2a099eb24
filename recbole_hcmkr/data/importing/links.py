"""The reader of link tables, which map item ids to the entity ids of a knowledge graph."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.filters import RowFilter
from recbole_hcmkr.data.importing import column_specs, ids
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.tables import ColumnSpec, HeaderFallback, Source, read_table
from recbole_hcmkr.errors import DataError

type Links = dict[str, list[str]]
"""The item ids of each entity id."""

_ENTITY = ColumnSpec(
    "the header entity_id",
    (
        "entity_id",
        "entity entity_uri uri iri",
        "dbpedia dbpedia_uri wikidata wikidata_id qid freebase_id mid",
        "url",
    ),
)


def read_links(source: Source, context: ImportContext, item_ids: pa.Array, notes: list[str]) -> Links:
    """Return the links in a table of items and entities. Raise DataError if it is invalid.

    A file without a header must start with a number or one of `item_ids`, and has the entity last.
    """

    def detect_names(line: str) -> list[str]:
        row = [cell.strip('" ') for cell in re.split("\t" if "\t" in line else "[,;]|(?<![,;]) +", line)]
        is_data = row[0].isdecimal() or pc.index(item_ids, row[0]).as_py() >= 0
        return ["item_id", *[""] * (len(row) - 2), "entity_id"] if is_data else []

    item_spec = column_specs.ATTRIBUTE_ITEM.with_preferred_name(context.settings.columns.get("item_column"))
    specs = {"item": replace(item_spec, flag="the header item_id"), "entity": _ENTITY}
    fallback = HeaderFallback("a first line such as item_id,entity_id", (), detect_names)
    table = read_table(source, specs, encoding=context.options.encoding, fallback=fallback)
    table.require_rows()
    linked_ids = ids.read_item_ids(table, "item", context.settings)
    if context.is_fitting:
        ids.require_overlap(table, "item", linked_ids, item_ids)
    else:
        ids.reject_changed_padding(table, "item", linked_ids, item_ids)
    entity_ids = remove_brackets(ids.read_item_ids(table, "entity", context.settings))
    rows = RowFilter(len(table), "links")
    rows.drop(cells.is_empty(linked_ids), "no item id")
    rows.drop(cells.is_one_of(entity_ids, cells.NULL_VALUES), "no entity id")
    if not rows.mask.any():
        raise DataError(f"{table.name} has no row with both an item id and an entity id.")
    notes += [*table.notes, *rows.format_notes()]
    links: Links = {}
    pairs = zip(
        entity_ids.filter(rows.mask).to_pylist(), linked_ids.filter(rows.mask).to_pylist(), strict=True
    )
    for entity_id, item_id in dict.fromkeys(pairs):
        links.setdefault(entity_id, []).append(item_id)
    return links


def merge_links(stored: Links, new: Links) -> Links:
    """Return the union of two sets of links."""
    return stored | {
        entity: list(dict.fromkeys(stored.get(entity, []) + items)) for entity, items in new.items()
    }


def remove_brackets(entity_ids: pa.Array) -> pa.Array:
    """Return `entity_ids` without the angle brackets of IRIs."""
    return pc.replace_substring_regex(entity_ids, r"^<(.*)>$", r"\1")
