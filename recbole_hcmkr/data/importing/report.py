"""The summary that an import prints."""

from collections.abc import Mapping

import numpy as np
from tabulate import tabulate

from recbole_hcmkr.data.corpus import SPLITS, Corpus
from recbole_hcmkr.data.tables import Table
from recbole_hcmkr.errors import truncate_text

_NAMES_WIDTH, _MAX_NAMES = 44, 30


def format_column_report(table: Table, usages: Mapping[int, str]) -> str:
    """Return one line per distinct value of `usages` (keyed by column index), with its columns."""
    names_by_usage: dict[str, list[str]] = {}
    for index, usage in sorted(usages.items()):
        names_by_usage.setdefault(usage, []).append(truncate_text(table.header[index]) or "(no name)")
    rows = [[_join_names(names), usage] for usage, names in names_by_usage.items()]
    text = tabulate(rows, tablefmt="plain", maxcolwidths=[_NAMES_WIDTH, None], disable_numparse=True)
    return "\n  ".join([f"{table.name}:", *text.splitlines()])


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")


def count_sizes(corpus: Corpus) -> dict[str, int]:
    """Return the numbers of users, items, interactions (positive pairs, as in the papers) and triples."""
    users, items = corpus.user_indices, corpus.item_indices
    has_repeats = ((users[1:] == users[:-1]) & (items[1:] == items[:-1])).any()  # aggregating is slower
    return {
        "users": len(corpus.user_ids) - 1,
        "items": len(corpus.item_ids) - 1,
        "interactions": corpus.count_positives(*SPLITS.values())
        if has_repeats
        else int((corpus.weights > 0).sum()),
        "triples": len(corpus.triples),
    }


def format_summary(corpus: Corpus) -> str:
    """Return the sizes of `corpus` and its notes."""
    user_count, item_count, positive_count, triple_count = count_sizes(corpus).values()
    event_count, linked_count = len(corpus.splits), corpus.count_linked_items()
    split_sizes = {name: np.count_nonzero(corpus.splits == split) for name, split in SPLITS.items()}
    split_text = ", ".join(f"{count:,} {name}" for name, count in split_sizes.items() if count)
    lines = [
        f"{user_count:,} users, {item_count:,} items, {positive_count:,} interactions"
        + (f", from {event_count:,} events" if positive_count != event_count else "")
        + (f" ({split_text})." if corpus.splits.any() else "."),
        f"{triple_count:,} triples, {len(corpus.relation_ids) - 1:,} relations, "
        f"{len(corpus.entity_ids) - 1 - item_count:,} entities besides the items; "
        f"{linked_count:,} items ({linked_count / item_count:.1%}) have knowledge."
        if linked_count
        else "No knowledge graph: models will learn from the interactions alone.",
        *corpus.notes,
    ]
    return "\n".join(lines)
