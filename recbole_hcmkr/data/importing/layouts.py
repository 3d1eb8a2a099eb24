"""The import of the layouts in which research datasets are published, with the papers' protocols."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.atomic_source import TITLE_COLUMN, try_read_titles
from recbole_hcmkr.data.corpus import SPLITS
from recbole_hcmkr.data.importing import column_specs
from recbole_hcmkr.data.importing.atomic_files import AtomicFiles
from recbole_hcmkr.data.importing.attributes import read_attributes, reject_unknown_item_relations
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.id_files import IdFile, read_names
from recbole_hcmkr.data.importing.knowledge import ITEM_PREFIX, Knowledge
from recbole_hcmkr.data.importing.options import ImportOptions, reject_unused_options
from recbole_hcmkr.data.importing.settings import ImportSettings
from recbole_hcmkr.data.importing.user_files import add_events, list_sources
from recbole_hcmkr.data.importing.words import add_words
from recbole_hcmkr.data.tables import HeaderFallback, Source, read_table
from recbole_hcmkr.errors import DataError, OptionError

_LINK_FILE, _REHASHED_LINK_FILE = "item_index2entity_id.txt", "item_index2entity_id_rehashed.txt"
_LAYOUT_BY_FILE = {
    _LINK_FILE: "kgcn",
    _REHASHED_LINK_FILE: "kgcn",
    "ratings_final.txt": "ripplenet",
    "kg_final.txt": "kgat",
    "train.txt": "kgcl",
}
"""The first of these files that exists determines the layout."""


def import_directory(
    directory: Path,
    layout: str | None,
    ratings: Source | Sequence[Source] | None,
    options: ImportOptions,
    attributes: Source | None = None,
) -> AtomicFiles:
    """Return the dataset in a research directory, with the triples of the catalogue `attributes` added.

    `layout`, and the `ratings` file of the kgcn layout, are detected if None. Raise DataError or OptionError.
    """
    layout, ratings = _resolve_layout(directory, layout), list_sources(ratings)
    if layout != "kgcn" and (options.min_rating is not None or ratings or list_sources(options.test)):
        raise OptionError(
            f"The {layout} layout has its own interactions and no ratings; "
            "omit --min_rating, --interactions and --test."
        )
    overrides = options.get_non_default_values()
    overrides.pop("title_words", None)  # it applies to the directory's titles too
    if options.title_words:
        overrides.pop("max_words", None)
    reject_unused_options(overrides, {"interactions": layout == "kgcn" or None, "attributes": attributes})
    context = ImportContext(options, ImportSettings(origin="research", options=options.to_stored_dict()))
    dataset = AtomicFiles(settings=context.settings)
    if layout == "kgcn":
        item_ids = _read_kgcn(dataset, directory, ratings or [_find_ratings_file(directory)], context)
        titles = _read_movie_titles(directory, options.encoding, dataset.notes)
    elif layout == "ripplenet":
        item_ids, titles = _read_ripplenet(dataset, directory, options.encoding), {}
    else:
        item_ids = _read_presplit(dataset, directory, layout, options.encoding)
        titles = read_names(directory / "item_list.txt", options.encoding)
    dataset.add_titles("item", titles)
    word_titles = {
        item: titles[item] for item in item_ids.to_pylist() if item in titles and options.title_words
    }
    if attributes is not None:
        knowledge = read_attributes(attributes, context, item_ids, word_titles)
        reject_unknown_item_relations(options, knowledge)
        _add_knowledge(dataset, knowledge)
    elif options.title_words:
        if not word_titles:
            raise OptionError(f"--title_words: {directory} has no titles, such as those of an item_list.txt.")
        knowledge = Knowledge()
        add_words(knowledge, {item: [title] for item, title in word_titles.items()}, context)
        _add_knowledge(dataset, knowledge)
    context.reject_unused_headers()
    return dataset


def _resolve_layout(directory: Path, layout: str | None) -> str:
    if not directory.is_dir():
        raise DataError(f"{directory} is not a directory. Pass your own table as --interactions={directory}.")
    detected = [name for file_name, name in _LAYOUT_BY_FILE.items() if (directory / file_name).exists()]
    if "kgcl" in detected and "ripplenet" in detected:  # a published split takes precedence over its source
        detected.remove("ripplenet")
    if not layout and not detected:
        raise DataError(
            f"{directory} has none of {', '.join(_LAYOUT_BY_FILE)}, so it is not in a known layout. "
            "Pass tables as --interactions=FILE and --attributes=FILE."
        )
    # KGCN's preprocessing writes RippleNet's files too.
    return detected[0] if not layout or (layout == "kgcn" and detected[:1] == ["ripplenet"]) else layout


def _read_presplit(dataset: AtomicFiles, directory: Path, layout: str, encoding: str) -> pa.Array:
    for split in SPLITS:
        if split != "valid" or (directory / "valid.txt").exists():
            dataset.files[f"{split}.inter"] = IdFile(directory / f"{split}.txt", encoding).read_histories()
    item_ids = pa.concat_tables(dataset.files.values())["item_id"].unique()
    graph_path = directory / ("kg_final.txt" if layout == "kgat" else "kg.txt")
    tail_prefix = "t" if layout == "kgcl" else ""  # kgcl numbers its tails from 0, independently of the items
    if graph_path.exists() or layout == "kgat":
        _read_numbered_graph(dataset, graph_path, item_ids, tail_prefix, encoding)
    names = read_names(directory / "entity_list.txt", encoding)
    dataset.add_titles("entity", {tail_prefix + entity_id: name for entity_id, name in names.items()})
    return item_ids


def _read_numbered_graph(
    dataset: AtomicFiles, path: Path, item_ids: pa.Array, tail_prefix: str, encoding: str
) -> None:
    """Add a graph in which each item is the entity with the same id."""
    heads, relations, tails = IdFile(path, encoding).read_columns(3, integer_columns=(0, 1, 2))
    tails = cells.add_prefix(tail_prefix, tails)
    names = read_names(path.with_name("relation_list.txt"), encoding)
    if names and len(set(names.values())) == len(names):
        indices = pc.index_in(relations, pa.array(list(names)))
        relations = pc.coalesce(pa.array(list(names.values())).take(indices), relations)
    linked_ids = item_ids.filter(pc.is_in(item_ids, pa.concat_arrays([heads, tails])))
    dataset.add_triples(heads, relations, tails)
    dataset.add_links(linked_ids, linked_ids)


def _read_ripplenet(dataset: AtomicFiles, directory: Path, encoding: str) -> pa.Array:
    """Add the output of RippleNet's or KGCN's preprocessing, and return the item ids."""
    users, items, labels = IdFile(directory / "ratings_final.txt", encoding).read_columns(3, (0, 1, 2))
    is_positive = cells.cast_to_float(labels) > 0
    dataset.files["inter"] = pa.table({"user_id": users, "item_id": items}).filter(is_positive)
    if count := (~is_positive).sum():
        dataset.notes.append(f"{count:,} interactions dropped: label 0, a sampled negative.")
    item_ids = items.filter(is_positive).unique()
    _read_numbered_graph(dataset, directory / "kg_final.txt", item_ids, "", encoding)
    return item_ids


def _find_ratings_file(directory: Path) -> Path:
    files = (file for file in directory.iterdir() if not file.name.startswith("ratings_final"))
    candidates = [file for file in files if "ratings" in file.name.lower() or file.name == "user_artists.dat"]
    if len(candidates) != 1:
        raise DataError(
            f"{directory} has {len(candidates)} ratings files, expected 1. Pass it as --interactions."
        )
    return candidates[0]


def _read_kgcn(
    dataset: AtomicFiles, directory: Path, ratings: list[Source], context: ImportContext
) -> pa.Array:
    """Add KGCN's or RippleNet's raw files, retaining only linked items, and return the item ids."""
    options = context.options
    is_rehashed = not (directory / _LINK_FILE).exists() and (directory / _REHASHED_LINK_FILE).exists()
    link_path = directory / (_REHASHED_LINK_FILE if is_rehashed else _LINK_FILE)
    linked_ids, entity_ids = IdFile(link_path, options.encoding).read_columns(2, integer_columns=(1,))
    dataset.add_links(linked_ids, entity_ids)
    for path in (is_rehashed and sorted(directory.glob("kg*_rehashed.txt"))) or [directory / "kg.txt"]:
        # Relation names may contain spaces, so only tabs separate fields.
        dataset.add_triples(
            *IdFile(path, options.encoding, r"\s*\t\s*").read_columns(3, integer_columns=(0, 2))
        )
    options = replace(
        options,
        quantity_column=options.quantity_column or "none",
        event_column=options.event_column or "none",
    )
    return add_events(dataset, ratings, replace(context, options=options), linked_ids)


def _read_movie_titles(directory: Path, encoding: str, notes: list[str]) -> dict[str, str]:
    if not (path := next(filter(Path.exists, (directory / "movies.csv", directory / "movies.dat")), None)):
        return {}
    specs = {"id": column_specs.ATTRIBUTE_ITEM, "title": replace(TITLE_COLUMN, required=True)}
    fallback = HeaderFallback("--attribute_header", (), column_specs.detect_movielens_movies)
    return try_read_titles(lambda: read_table(path, specs, encoding=encoding, fallback=fallback), notes)


def _add_knowledge(dataset: AtomicFiles, knowledge: Knowledge) -> None:
    """Attach each item's triples to its linked entity, or else to a new entity with the item's id."""
    dataset.notes += knowledge.notes
    dataset.add_titles("item", knowledge.item_titles)
    if not len(graph := knowledge.triples):
        return
    # A tail is an item too, if a column lists other items.
    endpoints = cells.concat_arrays([graph["head"], graph["tail"]])
    is_item = pc.starts_with(endpoints, ITEM_PREFIX)
    item_ids = pc.if_else(is_item, pc.utf8_slice_codeunits(endpoints, len(ITEM_PREFIX)), None)
    links = dataset.files.get("link", pa.table({"item_id": item_ids[:0], "entity_id": item_ids[:0]}))
    entity_ids = links["entity_id"].take(pc.index_in(item_ids, links["item_id"].combine_chunks()))
    unlinked_ids = item_ids.filter(entity_ids.is_null()).drop_null().unique()
    endpoints = pc.coalesce(entity_ids, item_ids, endpoints)
    dataset.add_triples(endpoints[: len(graph)], graph["relation"], endpoints[len(graph) :], graph["weight"])
    dataset.add_links(unlinked_ids, unlinked_ids)
    dataset.add_titles("entity", knowledge.entity_titles)
