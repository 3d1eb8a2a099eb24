"""The options of an import."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recbole_hcmkr.data.tables import Source
from recbole_hcmkr.errors import OptionError

COLUMN_KINDS = ("category", "flag", "number", "year", "words", "vector", "item")
_EVENT_OPTIONS = (
    *("test", "header", "user_column", "item_column", "rating_column", "time_column", "clock_column"),
    *("quantity_column", "event_column", "label_column", "cancelled_column", "min_rating", "event_weights"),
    "date_format",
)
_ATTRIBUTE_OPTIONS = (
    *("attribute_header", "attribute_item_column", "title_column", "ignore_columns", "column_kinds"),
    *("value_separator", "title_words", "max_words"),
)
TRIPLE_TABLE_OPTIONS = ("triple_header", "head_column", "relation_column", "tail_column")
_OPTIONS_BY_INPUT = {
    "interactions": _EVENT_OPTIONS,
    "attributes": (*_ATTRIBUTE_OPTIONS, "item_column", "item_relations", "separate_tails"),
    "triples": (*TRIPLE_TABLE_OPTIONS, "links", "item_relations", "separate_tails"),
}


@dataclass(frozen=True)
class ImportOptions:
    """The options of `hcmkr import`. A column set to `none` is not read.

    A list may be passed as `a,b`, and a mapping as `a=1,b=2`, as on the command line.
    """

    test: Source | Sequence[Source] | None = None
    """Interactions to test on."""
    links: Source | None = None
    """A table from item ids to the entity ids of the triples."""
    encoding: str = "utf-8"

    header: Sequence[str] = ()
    user_column: str | None = None
    item_column: str | None = None
    rating_column: str | None = None
    time_column: str | None = None
    clock_column: str | None = None
    quantity_column: str | None = None
    event_column: str | None = None
    label_column: str | None = None
    cancelled_column: str | None = None
    min_rating: float | None = None
    event_weights: Mapping[str, float | str] = field(default_factory=dict)
    """By event type: a weight, or the name of a well-known type."""
    date_format: str | None = None

    attribute_header: Sequence[str] = ()
    attribute_item_column: str | None = None
    title_column: str | None = None
    ignore_columns: Sequence[str] = ()
    column_kinds: Mapping[str, str] = field(default_factory=dict)
    value_separator: str | None = None
    """By default `|`, and a comma or a semicolon in each column whose cells are such lists."""
    title_words: bool | None = None
    """By default true for a table's titles, and false for the names in a research directory."""
    max_words: int = 32

    triple_header: Sequence[str] = ()
    head_column: str | None = None
    relation_column: str | None = None
    tail_column: str | None = None
    item_relations: Sequence[str] = ()
    separate_tails: bool = False

    def __post_init__(self) -> None:
        list_options = ("header", "attribute_header", "triple_header", "ignore_columns", "item_relations")
        parsed: dict[str, object] = {name: _parse_list(getattr(self, name)) for name in list_options}
        parsed["column_kinds"] = kinds = _parse_mapping("column_kinds", self.column_kinds, "price=number")
        weights = _parse_mapping("event_weights", self.event_weights, "view=0.1,purchase=1")
        parsed["event_weights"] = {
            name: value if str(value)[:1].isalpha() else _parse_number("event_weights", value)
            for name, value in weights.items()
        }
        if self.min_rating is not None:
            parsed["min_rating"] = _parse_number("min_rating", self.min_rating)
        vars(self).update(parsed)
        if unknown := [kind for kind in kinds.values() if kind not in COLUMN_KINDS]:
            raise OptionError(f"--column_kinds: '{unknown[0]}' is not one of {', '.join(COLUMN_KINDS)}.")
        if not isinstance(self.max_words, int) or self.max_words < 0:
            raise OptionError(f"--max_words={self.max_words}: expected a non-negative integer.")
        if self.separate_tails and self.item_relations:
            raise OptionError("Pass --item_relations or --separate_tails, not both.")
        for name in kinds.keys() & set(self.ignore_columns):
            raise OptionError(f"--column_kinds has no effect on '{name}', which is in --ignore_columns.")

    def get_non_default_values(self) -> dict[str, object]:
        """Return the options that differ from their defaults."""
        defaults = vars(ImportOptions())
        return {
            name: value
            for name, value in vars(self).items()
            if (value is not None if defaults[name] is None else value != defaults[name])
        }

    def to_stored_dict(self) -> dict[str, Any]:
        """Return the options as JSON values, without the tables and the column names."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("test", "links") and not name.endswith("_column")
        }


def reject_unused_options(options: Mapping[str, object], inputs: Mapping[str, object]) -> None:
    """Raise OptionError if one of `options` applies only to tables that are None or absent in `inputs`.

    `inputs` may have the keys `interactions`, `attributes` and `triples`. An option that is None is not set.
    """
    for name, value in options.items():
        targets = [target for target, names in _OPTIONS_BY_INPUT.items() if name in names]
        is_set = value is not None and not (isinstance(value, list | tuple) and not value)
        if is_set and targets and all(inputs.get(target) is None for target in targets):
            raise OptionError(f"--{name} has no effect without a table of {' or '.join(targets)}. Omit it.")


def _parse_list(value: str | Sequence[str]) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    return [name for name in (str(name).strip() for name in names) if name]


def _parse_mapping(option: str, value: str | Mapping[str, object], example: str) -> dict[str, object]:
    if not isinstance(value, str):
        return {str(name): entry for name, entry in value.items()}
    pairs = [pair.rpartition("=") for pair in _parse_list(value)]
    if not all(name for name, _, _ in pairs):
        raise OptionError(f"--{option}={value}: expected NAME=VALUE pairs, as in --{option}={example}.")
    return {name.strip(): entry.strip() for name, _, entry in pairs}


def _parse_number(option: str, value: object) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    raise OptionError(f"--{option}: '{value}' is not a number.")
