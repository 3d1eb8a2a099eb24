"""Parsing of the values in a catalogue column, and inference of the column's kind."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_hcmkr.data import cells, times
from recbole_hcmkr.data.cells import StringArray, compute_match_fraction
from recbole_hcmkr.data.importing.settings import Attribute
from recbole_hcmkr.data.importing.words import UNSPACED_SCRIPTS
from recbole_hcmkr.data.tables.table import LIST_SEPARATOR, tokenize_name

MAX_BINS = 10
FORMATTED_NUMBER = r"^[^\d\[({,;]{0,4}(\d+|\d{1,3}([., ]\d{3})+)([.,]\d+)?[^\d,;]{0,4}$"
"""Matches one number, whose commas and spaces separate no list elements, such as `$1,200.50` or `4,99 €`."""
_URL = r"(?i)^(([a-z][a-z0-9]*:)?//|www\.|data:\w+/)\S|^\S+\.(jpe?g|png|gif|webp|avif|svg|html?)(\?\S*)?$"
_LIST_LITERAL = r"(?s)^\[.*\]$|^\(['\"].*\)$|^\{['\"].*\}$"
_LIST_WORDS = {
    *("genre", "genres", "tag", "tags", "keywords", "categories", "labels", "topics", "subjects", "themes"),
    *("cast", "actors", "ids", "skus", "also", "related", "similar", "ingredients", "amenities", "skills"),
}
_MAX_WORDS_PER_ELEMENT = 4
_MAX_SAMPLED_CELLS = 10_000
_MIN_MATCH_FRACTION = 0.75
_CODE_WORDS = {
    *("id", "ids", "code", "no", "key", "zip", "postcode", "isbn", "ean", "upc", "sku", "category", "cat"),
    *("class", "type", "group", "genre", "genres", "tag", "tags", "brand", "author", "artist", "seller"),
    *("vendor", "supplier", "department", "aisle", "colour", "color", "publisher", "director"),
}
"""Integers in a column with such a name are categorical, not ordinal."""
_TEXT_WORDS = {
    *("description", "desc", "text", "summary", "synopsis", "plot", "overview", "abstract", "about"),
    *("blurb", "bio", "details", "review", "caption", "tagline", "subtitle", "name", "title"),
}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


class InvalidCellError(Exception):
    """The cell at `row` of a column has a `problem`, which is a predicate such as `is not a number`."""

    def __init__(self, row: int | np.integer, problem: str) -> None:
        self.row, self.problem = int(row), problem


def are_urls(values: StringArray) -> bool:
    """Return whether most of `values` are URLs, or paths of images or pages."""
    return compute_match_fraction(values, _URL) > 0.5


def detect_separator(name: str, column: StringArray) -> str | None:
    """Return `;` or `,` if the cells are lists such as `Action, Drama`, unlike `Leeds, UK`."""
    column, words = cells.mask_nulls(column).drop_null(), tokenize_name(name)
    if (
        compute_match_fraction(column, rf"[|{LIST_SEPARATOR}]")
        or compute_match_fraction(column, _LIST_LITERAL) == 1
    ):
        return None
    sample = column[:: 1 + len(column) // _MAX_SAMPLED_CELLS]
    for separator in ";,":
        lists = sample.filter(pc.match_substring(sample, separator))
        if not len(lists) or are_urls(lists) or compute_match_fraction(lists, times.DATE_PATTERN) > 0.5:
            continue
        if compute_match_fraction(lists, FORMATTED_NUMBER) > 0.9 and not words & _LIST_WORDS:
            continue
        values, rows = split_values(sample, [separator])
        if not len(values) or pc.mean(pc.count_substring(values, " ")).as_py() + 1 > _MAX_WORDS_PER_ELEMENT:
            continue
        if words & _LIST_WORDS or (not words & _TEXT_WORDS and _has_list_structure(values, rows)):
            return separator
    return "," if words & _LIST_WORDS and not compute_match_fraction(column, ",") else None


def _has_list_structure(values: pa.Array, rows: np.ndarray) -> bool:
    """Return whether values occur at varying positions, or the cells have varying lengths above two."""
    codes, lengths = cells.encode_sorted(pc.utf8_lower(values))[0], np.bincount(rows)[rows]
    is_first = np.diff(rows, prepend=-1) > 0
    is_leading, is_following = (np.bincount(codes, mask) > 0 for mask in (is_first, ~is_first))
    is_movable = (is_following & is_leading)[codes]
    if not (is_listed := lengths > 1).any():
        return False
    list_lengths = lengths[is_first & is_listed]
    has_varying_lengths = np.mean(list_lengths > 2) > 0.25 and np.bincount(list_lengths).max() < 0.8 * len(
        list_lengths
    )
    return bool(is_movable[is_listed].mean() > 0.25 or has_varying_lengths)


def split_values(column: StringArray, separators: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """Return the non-null values and the row of each. Cells are list literals or split at `separators`."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if compute_match_fraction(cells.mask_nulls(column), _LIST_LITERAL) == 1:
        lists = pa.array(map(_parse_list_literal, column.to_pylist()), pa.list_(pa.string()))
    else:
        for separator in separators:
            column = pc.replace_substring(column, separator, LIST_SEPARATOR)
        lists = pc.split_pattern(column, LIST_SEPARATOR)
    values = cells.remove_line_breaks(lists.flatten())
    mask = ~cells.is_one_of(values, (*cells.NULL_VALUES, "(no genres listed)"))
    return values.filter(mask), np.asarray(pc.list_parent_indices(lists))[mask]


def _parse_list_literal(text: str) -> list[str]:
    """Parse `['a', 'b']`, NumPy's `['a' 'b']`, `[1, 2]`, or the names in `[{'id': 1, 'name': 'a'}]`."""
    content = text[1:-1] if text[:1] in "[({" else ""
    if names := re.findall(rf"""['"]name['"]: *({_QUOTED})""", content):
        return list(map(_unquote_token, names))
    unquoted = r"[^,\s][^,]*" if "," in content or re.fullmatch(r"[^\d'\"]*", content) else r"[^,\s]+"
    return list(map(_unquote_token, re.findall(f"{_QUOTED}|{unquoted}", content)))


def _unquote_token(token: str) -> str:
    if not re.fullmatch(_QUOTED, token):
        return token
    try:
        return str(json.loads(token)).encode(errors="replace").decode()
    except ValueError:
        return re.sub(r"\\(.)", r"\1", token[1:-1])


def parse_numbers(values: pa.Array, attribute: Attribute) -> np.ndarray:
    """Return the `values` of a number or year `attribute` as floats, with NaN for invalid ones."""
    if attribute.kind == "year":
        texts = pc.struct_field(pc.extract_regex(values, r"(?:^|\D)(?P<year>[12]\d{3})(?:\D|$)"), "year")
    else:
        thousands_separator = r"[.'\s\pZ]" if attribute.decimal_comma else r"[,'\s\pZ]"
        texts = pc.replace_substring_regex(
            _strip_currency(values), rf"{thousands_separator}(\d{{3}})\b", r"\1"
        )
        texts = pc.replace_substring(texts, ",", ".")
    numbers = cells.cast_to_float(
        pc.if_else(pc.match_substring_regex(texts, cells.NUMBER_PATTERN), texts, None)
    )
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _strip_currency(values: pa.Array) -> pa.Array:
    currency = r"[\s\pZ]*(\p{Sc}|USD|EUR|GBP|%)[\s\pZ]*"
    return pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), currency, "")


def fit_attribute(name: str, values: pa.Array, kind: str | None) -> Attribute:
    """Return the encoding of the column `name` with `values` from `split_values`. Infer `kind` if None."""
    decimal_comma = compute_match_fraction(_strip_currency(values), r"\d,(\d\d?|\d{4,})$") > 0
    numbers = parse_numbers(values, Attribute(kind="number", decimal_comma=decimal_comma))
    attribute = Attribute.model_validate({"kind": kind or _infer_kind(name, values, numbers)})
    if attribute.kind in ("number", "year"):
        attribute.decimal_comma = decimal_comma
        numbers = parse_numbers(values, attribute)
        attribute.edges, attribute.labels = _compute_quantile_bins(numbers[~np.isnan(numbers)])
    return attribute


def _infer_kind(name: str, values: pa.Array, numbers: np.ndarray) -> str:
    if not len(values) or are_urls(values):
        return "unused"
    words, distinct_count, is_number = tokenize_name(name), len(values.unique()), ~np.isnan(numbers)
    # A column of only F may be a sex, and `category_id` may have only the ids 0 and 1.
    is_boolean = cells.is_one_of(values, cells.TRUE_VALUES + cells.FALSE_VALUES).all()
    if is_boolean and not cells.is_one_of(values, ("f", "n")).all() and not words & {"id", "code"}:
        return "flag"
    if all(
        compute_match_fraction(values, pattern) >= _MIN_MATCH_FRACTION
        for pattern in (times.DATE_PATTERN, r"\d{4}")
    ):
        return "year"
    is_code = (words & _CODE_WORDS and (numbers[is_number] % 1 == 0).all()) or compute_match_fraction(
        values, r"^0\d"
    )
    if len(values.filter(is_number).unique()) >= _MIN_MATCH_FRACTION * distinct_count and not is_code:
        return "number"
    space_count = pc.sum(pc.count_substring(values, " ")).as_py()
    unspaced_count = pc.sum(pc.count_substring_regex(values, UNSPACED_SCRIPTS)).as_py()
    mean_word_count = 1 + (space_count + unspaced_count / 2) / len(values)
    min_word_count = 1.5 if words & _TEXT_WORDS and not words & _CODE_WORDS else 3.5
    if mean_word_count >= 8 or (2 * distinct_count > len(values) and mean_word_count >= min_word_count):
        return "words"
    return "unused" if distinct_count == len(values) >= 20 else "category"


def _compute_quantile_bins(numbers: np.ndarray) -> tuple[list[float], list[str]]:
    """Return the edges and labels of equal-frequency bins. An edge is the midpoint of two adjacent values."""
    if not len(numbers):
        return [], []
    distinct, bin_count = np.unique(numbers), min(MAX_BINS, max(2, len(numbers) // 3))
    quantiles = np.quantile(numbers, np.arange(1, bin_count + 1) / bin_count, method="lower")
    highs = distinct if len(distinct) <= bin_count else np.unique(np.r_[quantiles, distinct[-1]])
    ends = np.searchsorted(distinct, highs)
    lows, highs = distinct[np.r_[0, ends[:-1] + 1]], distinct[ends]
    labels = [
        f"{low:.10g} to {high:.10g}" if high > low else f"{low:.10g}"
        for low, high in zip(lows, highs, strict=True)
    ]
    return (highs[:-1] / 2 + lows[1:] / 2).tolist(), labels
