"""The reader of knowledge graphs: tables of heads, relations and tails, and RDF files."""

import shlex
from os import fspath
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.filters import RowFilter, encode_pairs
from recbole_hcmkr.data.importing import column_specs, ids, rdf
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.knowledge import ENTITY_PREFIX, ITEM_PREFIX, Knowledge
from recbole_hcmkr.data.importing.links import Links, merge_links, read_links, remove_brackets
from recbole_hcmkr.data.importing.options import TRIPLE_TABLE_OPTIONS, ImportOptions
from recbole_hcmkr.data.importing.report import format_column_report
from recbole_hcmkr.data.tables import Source, Table
from recbole_hcmkr.data.tables.table import normalize_name
from recbole_hcmkr.errors import DataError, OptionError, format_suggestion, truncate_text
from recbole_hcmkr.utils.resources import require_memory

_MIN_USER_HEADS = 5
"""Fewer distinct numeric heads of a relation may be user ids by chance."""


def read_triples(
    source: Source, context: ImportContext, item_ids: pa.Array, user_ids: pa.Array, knowledge: Knowledge
) -> None:
    """Add the triples in `source` to `knowledge`. Raise DataError or OptionError if they are invalid.

    With links, exactly the linked entities are items. Otherwise a head in `item_ids` is that item, and a
    tail is an item only under one of `settings.item_relations`.
    """
    table, is_literal, labels = _read_graph(source, context, knowledge.notes)
    table.columns["relation"] = pa.chunked_array([ids.read_item_ids(table, "relation", context.settings)])
    heads, tails = (ids.read_item_ids(table, role, context.settings) for role in ("head", "tail"))
    rows = RowFilter(len(table), "triples")
    for role in column_specs.TRIPLE:
        rows.drop(cells.is_empty(table.columns[role]), f"no {role}")
    if uses_links := context.options.links is not None or bool(context.settings.links):
        head_items, tail_items = _resolve_links(table, heads, tails, is_literal, context, item_ids, knowledge)
    else:
        head_items, tail_items = _resolve_ids(table, heads, tails, is_literal, context, item_ids, knowledge)
    is_item_head = np.asarray(head_items.is_valid())
    rows.drop(
        _find_user_triples(table, heads, is_item_head, user_ids, item_ids, uses_links), "the head is a user"
    )
    if context.is_fitting and not rows.mask.any():
        raise DataError(f"{table.name} has no triple about an item. {' '.join(rows.format_notes())}")
    knowledge.notes += rows.format_notes()

    def convert_to_entities(names: pa.Array, items: pa.Array, is_iri: np.ndarray) -> pa.Array:
        """Return the list of entity ids of each retained row, and record their titles."""
        is_entity = rows.mask & np.asarray(items.is_null())
        entity_ids, titles = cells.add_prefix(ENTITY_PREFIX, names), names
        if labels is not None:
            iris = names.filter(is_iri).unique()
            iri_titles = [labels.get(iri) or rdf.format_local_name(iri) for iri in iris.to_pylist()]
            titles = pc.coalesce(pa.array(iri_titles, pa.string()).take(pc.index_in(names, iris)), names)
            item_names = names.take(pc.list_parent_indices(items)).to_pylist()
            for item_id, iri in zip(items.flatten().to_pylist(), item_names, strict=True):
                if iri in labels and (context.is_fitting or item_id in new_item_ids):
                    knowledge.item_titles.setdefault(item_id, labels[iri])
        knowledge.add_entity_titles(entity_ids.filter(is_entity), titles.filter(is_entity))
        item_entities = pa.ListArray.from_arrays(items.offsets, cells.add_prefix(ITEM_PREFIX, items.values))
        return pc.if_else(items.is_null(), _wrap_in_lists(entity_ids), item_entities).filter(rows.mask)

    new_item_ids = set(knowledge.items)
    head_lists = convert_to_entities(heads, head_items, np.ones(len(table), bool))
    tail_lists = convert_to_entities(tails, tail_items, ~is_literal)
    # An entity that is linked to several items gives its triples to each.
    copy_counts = np.asarray(pc.list_value_length(head_lists), float) * np.asarray(
        pc.list_value_length(tail_lists)
    )
    require_memory(200 * copy_counts.sum(), f"Copying each entity's triples in {table.name} to its items")
    head_rows = pc.list_parent_indices(head_lists)
    tail_lists = tail_lists.take(head_rows)
    tail_rows = pc.list_parent_indices(tail_lists)
    relations = table.columns["relation"].filter(rows.mask).take(head_rows).take(tail_rows)
    knowledge.add_triples(head_lists.flatten().take(tail_rows), relations, tail_lists.flatten())


def _read_graph(
    source: Source, context: ImportContext, notes: list[str]
) -> tuple[Table, np.ndarray, dict[str, str] | None]:
    """Return the fields of `RdfGraph`. A table has no literals, and None for its labels."""
    if rdf.is_rdf(source):
        for name in TRIPLE_TABLE_OPTIONS if context.is_fitting else ():
            if getattr(context.options, name):
                raise OptionError(f"--{name} has no effect on the RDF file {source}. Omit it.")
        graph = rdf.read_rdf(Path(fspath(source)).expanduser(), context.options.encoding)
        notes += graph.table.notes
        return graph
    specs = context.resolve_specs(column_specs.TRIPLE)
    table = context.read_table(source, specs, "triple_header")
    table.require_rows()
    context.record_columns(table, specs)
    usages = {index: role for role, index in table.roles.items()}
    usages |= dict.fromkeys(table.list_unassigned_columns(), "ignored; a triple has three columns")
    notes += [format_column_report(table, usages), *table.notes]
    return table, np.zeros(len(table), bool), None


def _wrap_in_lists(values: pa.Array, mask: np.ndarray | None = None) -> pa.Array:
    """Return a list of one element for each of `values`, and null where `mask` is false."""
    lists = pa.ListArray.from_arrays(np.arange(len(values) + 1), values)
    return lists if mask is None else lists.take(pa.array(np.arange(len(values)), mask=~mask))


def _resolve_links(
    table: Table,
    heads: pa.Array,
    tails: pa.Array,
    is_literal: np.ndarray,
    context: ImportContext,
    item_ids: pa.Array,
    knowledge: Knowledge,
) -> tuple[pa.Array, pa.Array]:
    """Return the list of items of each head and tail, or null. Add the items that only the links name."""
    options, settings = context.options, context.settings
    new_links: Links = {}
    if options.links is not None:
        new_links = read_links(options.links, context, item_ids, knowledge.notes)
    links = merge_links(settings.links, new_links)
    if context.is_fitting:
        _reject_unknown_relations(options, knowledge, table.name, [])
        settings.links = links
    elif settings.links:
        knowledge.changed_settings["links"] = links
    entity_ids, items = pa.array(list(links), pa.string()), pa.array(links.values(), pa.list_(pa.string()))
    head_indices = pc.index_in(remove_brackets(heads), entity_ids)
    tail_indices = pc.index_in(
        pc.if_else(is_literal | options.separate_tails, None, remove_brackets(tails)), entity_ids
    )
    used_indices = pa.concat_arrays([head_indices, tail_indices]).drop_null().unique().sort()
    used_entities = set(entity_ids.take(used_indices).to_pylist())
    if options.links is not None and not used_entities & new_links.keys():
        raise DataError(
            f"No entity id of --links occurs in {table.name}: it has ids like "
            f"'{truncate_text(next(iter(new_links)))}', "
            f"and the heads are like '{truncate_text(heads[0])}'."
        )
    if count := len(new_links.keys() - used_entities):
        knowledge.notes.append(f"{count:,} linked entities are in no triple.")
    linked_ids = items.take(used_indices).flatten().unique()
    knowledge.items += linked_ids.filter(cells.find_indices(linked_ids, item_ids) < 0).to_pylist()
    knowledge.has_links = True
    return items.take(head_indices), items.take(tail_indices)


def _resolve_ids(
    table: Table,
    heads: pa.Array,
    tails: pa.Array,
    is_literal: np.ndarray,
    context: ImportContext,
    item_ids: pa.Array,
    knowledge: Knowledge,
) -> tuple[pa.Array, pa.Array]:
    """Return what `_resolve_links` does, for a graph that has the items' own ids."""
    options, settings = context.options, context.settings
    head_is_item, tail_is_item = (cells.find_indices(column, item_ids) >= 0 for column in (heads, tails))
    tail_is_item &= ~is_literal
    if context.is_fitting:
        # Numeric ids collide by chance (author 7, item 7), so they count only if no head is an item.
        is_evidence = tail_is_item & ~(np.asarray(pc.ascii_is_decimal(tails)) & head_is_item.any())
        settings.item_relations = _select_item_relations(table, tail_is_item, is_evidence, options, knowledge)
    elif not head_is_item.any():
        ids.reject_changed_padding(table, "head", heads, item_ids)
    if settings.origin == "tables" or options.separate_tails:
        item_relations = pa.array(settings.item_relations, pa.string())
        tail_is_item &= cells.find_indices(table.columns["relation"], item_relations) >= 0
    if context.is_fitting and not tail_is_item.any():
        try:
            ids.require_overlap(table, "head", heads, item_ids)
        except DataError as error:
            raise DataError(
                f"{error} The graph must describe items. If it has other ids for them, pass a table "
                "with the columns item_id and entity_id as --links."
            ) from None
    return _wrap_in_lists(heads, head_is_item), _wrap_in_lists(tails, tail_is_item)


def _find_user_triples(
    table: Table,
    heads: pa.Array,
    is_item: np.ndarray,
    user_ids: pa.Array,
    item_ids: pa.Array,
    uses_links: bool,
) -> np.ndarray:
    """Return the mask of triples whose head is a user. Raise DataError if such heads are item ids too."""
    relation_codes, relations = cells.encode_sorted(table.columns["relation"])
    head_codes, distinct_heads = cells.encode_sorted(heads)
    is_user = (cells.find_indices(distinct_heads, user_ids) >= 0)[head_codes]
    if not is_user.any():
        return is_user
    rows = np.unique(encode_pairs(relation_codes, head_codes), return_index=True)[1]
    head_counts = np.bincount(relation_codes[rows])
    user_counts, item_counts = (np.bincount(relation_codes[rows], mask[rows]) for mask in (is_user, is_item))
    user_jaccard = user_counts / (head_counts + len(user_ids) - user_counts)
    item_jaccard = item_counts / (head_counts + len(item_ids) - item_counts)
    # Both kinds of id may be 1, 2, 3, so the test is which set of ids a relation's heads resemble more.
    is_ambiguous = (user_counts >= 0.9 * head_counts) & (head_counts >= _MIN_USER_HEADS) & (item_counts > 0)
    is_ambiguous &= (user_jaccard > item_jaccard) & ((user_jaccard > 0.9) | (item_counts < 0.8 * head_counts))
    is_declared = uses_links or normalize_name(table.get_column_name("head")) in ("item", "itemid")
    if is_ambiguous.any() and not is_declared:
        index = int(is_ambiguous.argmax())
        raise DataError(
            f"{table.name}: the triples of the relation '{relations[index]}' seem to describe users. Of "
            f"their {head_counts[index]:,} heads, {user_counts[index]:,.0f} are user ids and "
            f"{item_counts[index]:,.0f} are item ids. Remove the triples about users. "
            "If the heads are items, name their column item_id."
        )
    # Other users would be entities, and an edge from one to an item could leak a test interaction.
    is_user &= ~is_item & ~np.asarray(pc.ascii_is_decimal(heads))
    return is_user & (2 * user_counts > head_counts)[relation_codes]


def _reject_unknown_relations(
    options: ImportOptions, knowledge: Knowledge, file_name: str, names: list[str]
) -> None:
    for name in options.item_relations:
        if name not in names and name.casefold() not in knowledge.item_relations:
            if options.links is not None:
                raise OptionError(f"--item_relations={name} has no effect with --links. Omit it.")
            suggestion = format_suggestion(name, names)
            raise OptionError(f"--item_relations: {file_name} has no relation '{name}'.{suggestion}")


def _select_item_relations(
    table: Table,
    tail_is_item: np.ndarray,
    is_evidence: np.ndarray,
    options: ImportOptions,
    knowledge: Knowledge,
) -> list[str]:
    """Return the relations in `options`, or else those for which `is_evidence` holds in most rows."""
    codes, relations = cells.encode_sorted(table.columns["relation"])
    names: list[str] = relations.to_pylist()
    if options.item_relations == ["all"]:
        return names
    _reject_unknown_relations(options, knowledge, table.name, names)
    if (requested := [name for name in options.item_relations if name in names]) or options.separate_tails:
        return requested

    is_selected = 2 * np.bincount(codes[is_evidence], minlength=len(names)) > np.bincount(codes)
    if selected := relations.filter(is_selected).to_pylist():
        knowledge.notes.append(
            f"The tails of {', '.join(selected)} are items. If they are not, pass --separate_tails."
        )
    if len(collisions := codes[tail_is_item & ~is_selected[codes]]):
        argument = shlex.quote(",".join(selected + relations.take(np.unique(collisions)).to_pylist()))
        knowledge.notes.append(
            f"{len(collisions):,} tails have an item's id, but are treated as separate entities. "
            f"If they are items, name their relations, as in --item_relations={argument}."
        )
    return list(selected)
