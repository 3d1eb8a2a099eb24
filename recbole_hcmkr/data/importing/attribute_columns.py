"""Conversion of one catalogue column to triples."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells
from recbole_hcmkr.data.cells import StringArray
from recbole_hcmkr.data.importing import ids, vectors
from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.knowledge import ITEM_PREFIX, Knowledge
from recbole_hcmkr.data.importing.settings import Attribute
from recbole_hcmkr.data.importing.values import (
    InvalidCellError,
    are_urls,
    detect_separator,
    fit_attribute,
    parse_numbers,
    split_values,
)
from recbole_hcmkr.data.tables.table import split_atomic_type, tokenize_name
from recbole_hcmkr.errors import truncate_text

FLAG_RELATION = "tag"
MAX_VALUES_PER_CELL = 10_000
_RELATED_ITEM_WORDS = {
    *("also", "related", "similar", "together", "sequel", "prequel", "accessories", "substitute"),
    *("substitutes", "replaces", "upsell", "upsells", "recommended", "recommendations"),
}
_MIN_MATCHED_CODES = 10
"""So many distinct values such as B00X4WHP5E cannot equal item ids by chance."""


@dataclass
class AttributeColumn:
    """The cells of the catalogue column `name`. Methods raise InvalidCellError."""

    name: str
    relation: str
    texts: StringArray
    row_item_ids: pa.Array
    all_item_ids: pa.Array
    """The items of the interactions and of the catalogue."""
    context: ImportContext

    def fit(self, kind: str | None) -> Attribute:
        """Return the encoding of the column. Infer `kind` if it is None."""
        options, atomic_type = self.context.options, split_atomic_type(self.name)[1]
        if kind == "vector" or (kind is None and vectors.is_vector_column(self.texts)):
            self._require_short_lists(np.asarray(pc.count_substring_regex(self.texts[:100], r"[\d.e+-]+")))
            return vectors.fit_vectors(self.texts)
        separator = None
        if options.value_separator is None and kind != "words":
            separator = " " if atomic_type.endswith("_seq") else detect_separator(self.name, self.texts)
        values, rows = self._split_values(Attribute(separator=separator))
        if kind is None and not options.separate_tails and self._are_item_ids(values, rows):
            kind = "item"
        attribute = fit_attribute(self.name, values, kind)
        attribute.separator = separator
        return attribute

    def add_triples(self, knowledge: Knowledge, attribute: Attribute) -> str:
        """Add the triples of a column that is not free text, and return its line for the column report."""
        if attribute.kind == "unused":
            return self._describe_unused_column(attribute)
        # Escaping distinguishes column `a:b` with value `c` from column `a` with value `b:c`.
        prefix = f"attribute:{self.relation.replace('%', '%25').replace(':', '%3A')}:"
        knowledge.columns.append(prefix)
        if attribute.kind == "vector":
            rows, centroids, weights = vectors.find_nearest_centroids(self.texts, attribute)
            tails = cells.add_prefix(prefix, pa.array(centroids).cast(pa.string()))
            knowledge.add_triples(self._get_heads(rows), self.relation, tails, weights)
            return f"vectors of {attribute.dimensions:,} dimensions"
        values, rows = self._split_values(attribute)
        self._require_short_lists(np.bincount(rows))
        if attribute.kind == "item":
            return self._add_item_links(knowledge, prefix, values, rows)
        relation = self.relation
        if attribute.kind == "flag":
            for index in np.flatnonzero(~cells.is_one_of(values, cells.TRUE_VALUES + cells.FALSE_VALUES))[:1]:
                raise InvalidCellError(rows[index], "is not one of yes, no, true, false, 1 and 0")
            rows, relation = rows[cells.is_one_of(values, cells.TRUE_VALUES)], FLAG_RELATION
            keys, titles = pa.repeat("1", len(rows)), pa.repeat(split_atomic_type(self.name)[0], len(rows))
            usage = "a tag of the items that have 1 or yes"
        elif attribute.kind == "category":
            keys, titles = pc.utf8_lower(pc.utf8_normalize(values, "NFKD")), values
            usage = f"{len(keys.unique()):,} categories"
            if attribute.separator and len(np.unique(rows)) < len(rows):
                usage += f", split at '{attribute.separator}'"
            elif not attribute.separator and cells.compute_match_fraction(values, ",") > 0.1:
                usage += "; --value_separator=, would split them at commas"
        else:
            numbers = parse_numbers(values, attribute)
            is_valid = ~np.isnan(numbers) & bool(attribute.labels)
            rows, bins = rows[is_valid], np.searchsorted(attribute.edges, numbers[is_valid], "right")
            keys = titles = pa.array(attribute.labels, pa.string()).take(bins)
            usage = f"{len(attribute.labels)} ranges of {attribute.kind}s"
            if invalid_values := values.filter(~is_valid):
                usage += (
                    f"; {len(invalid_values):,} values such as '{truncate_text(invalid_values[0])}' dropped"
                )
        entity_ids = cells.add_prefix(prefix, keys)
        knowledge.add_triples(self._get_heads(rows), relation, entity_ids)
        knowledge.add_entity_titles(entity_ids, titles)
        return usage

    def _get_heads(self, rows: np.ndarray) -> pa.Array:
        return cells.add_prefix(ITEM_PREFIX, self.row_item_ids.take(rows))

    def _split_values(self, attribute: Attribute) -> tuple[pa.Array, np.ndarray]:
        separators = [self.context.options.value_separator]
        if separators == [None]:
            separators = ["|", attribute.separator]
        values, rows = split_values(self.texts, list(filter(None, separators)))
        if self.context.settings.origin != "atomic":  # pandas writes 7 as 7.0
            values = pc.replace_substring_regex(values, r"^(\d+)\.0$", r"\1")
        return values, rows

    def _require_short_lists(self, value_counts: np.ndarray) -> None:
        for row in np.flatnonzero(value_counts > MAX_VALUES_PER_CELL)[:1]:
            raise InvalidCellError(
                row, f"has {value_counts[row]:,} values; the limit is {MAX_VALUES_PER_CELL:,}"
            )

    def _match_items(self, values: pa.Array, rows: np.ndarray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
        """Return `values` as ids, whether each is an item's, and whether it is that of its own row."""
        values = ids.canonicalize_ids(values, "item", self.context.settings)
        is_item = cells.find_indices(values, self.all_item_ids) >= 0
        return values, is_item, np.asarray(pc.equal(values, self.row_item_ids.take(rows)))

    def _are_item_ids(self, values: pa.Array, rows: np.ndarray) -> bool:
        """Return whether `values` refer to other items. Numbers count only under a name like `also_buy`."""
        values, is_item, is_self = self._match_items(values, rows)
        if not len(matches := values.filter(is_item & ~is_self)):
            return False
        if tokenize_name(self.name) & _RELATED_ITEM_WORDS and not cells.is_one_of(values, ("0", "1")).all():
            return True
        matches = matches.filter(pc.invert(pc.match_substring_regex(matches, cells.NUMBER_PATTERN)))
        codes = matches.filter(pc.match_substring_regex(matches, r"\d")).unique()
        is_majority = 2 * len(matches) > len(values) and len(matches.unique()) > 1
        return is_majority or len(codes) >= _MIN_MATCHED_CODES

    def _add_item_links(self, knowledge: Knowledge, prefix: str, values: pa.Array, rows: np.ndarray) -> str:
        values, is_item, is_self = self._match_items(values, rows)
        if self.context.is_fitting and len(values) and not is_item.any():
            raise InvalidCellError(rows[0], "is not an item's id, nor is any other value of that column")
        # An unknown id still connects the items that list it.
        tails = pc.if_else(is_item, cells.add_prefix(ITEM_PREFIX, values), cells.add_prefix(prefix, values))
        knowledge.add_triples(self._get_heads(rows[~is_self]), self.relation, tails.filter(~is_self))
        knowledge.item_relations.append(self.relation)
        unknown_count = np.count_nonzero(~is_item)
        return "links to other items" + (f"; {unknown_count:,} ids are not items" if unknown_count else "")

    def _describe_unused_column(self, attribute: Attribute) -> str:
        if not self.context.is_fitting:
            return "ignored, as at the import"
        if not len(values := self._split_values(attribute)[0]):
            return "ignored; it is empty"
        if are_urls(values):
            return "ignored; its values are URLs. --column_kinds=NAME=category would use it"
        return "ignored; all values are distinct. --column_kinds=NAME=words or NAME=category would use it"
