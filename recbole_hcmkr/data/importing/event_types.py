"""The weight and the kind of each well-known event type, and of those that `--event_weights` defines."""

import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from recbole_hcmkr.data.preferences import QUANTITY, SIGNAL, STATE
from recbole_hcmkr.data.tables.table import normalize_name, tokenize_name
from recbole_hcmkr.errors import OptionError, format_suggestion


class EventType(NamedTuple):
    """The weight of one unit of an event, and its kind in `data.preferences`."""

    weight: float
    kind: int


PURCHASE, RETURN = EventType(1, QUANTITY), EventType(-1, QUANTITY)
CART, REMOVAL = EventType(0.5, SIGNAL), EventType(-0.5, SIGNAL)
IGNORED = EventType(0, -1)
"""The rows of this type are dropped."""
EMPTY_NAME = "(empty)"

_NAMES_BY_TYPE = {
    PURCHASE: "purchase purchased buy bought order ordered transaction sale sold paid placed booked booking",
    RETURN: "return returned refund refunded fully_refunded cancel cancelled canceled cancellation "
    "chargeback charged_back void voided reversal reversed credit_note",
    # A later status of an order adds no quantity, so one return offsets the whole order.
    EventType(1, STATE): "like liked thumbs_up thumb_up upvote upvoted love loved rate rated rating review "
    "reviewed complete completed confirmed fulfilled shipped dispatched delivered",
    EventType(0, STATE): "dislike disliked thumbs_down thumb_down downvote downvoted unlike unliked hide "
    "hidden not_interested uninterested not_for_me dismiss dismissed block blocked",
    EventType(
        1, SIGNAL
    ): "play played listen listened watch watched read stream streamed download downloaded",
    CART: "cart add_to_cart added_to_cart basket add_to_basket added_to_basket add_to_bag checkout "
    "begin_checkout checkout_started wishlist add_to_wishlist added_to_wishlist fav favorite favourite "
    "favorited favourited star starred bookmark bookmarked save saved share shared "
    "pending processing on_hold",
    REMOVAL: "remove removed remove_from_cart removed_from_cart delete_from_cart remove_from_basket "
    "removed_from_basket remove_from_bag remove_from_wishlist removed_from_wishlist unfavorite unfavourite "
    "unfavorited unfavourited unstar unbookmark unsave unsaved failed declined",
    EventType(0.2, SIGNAL): "view viewed pv page_view page_viewed detail detail_view detail_page_view "
    "click clicked select_item visit visited",
    EventType(0, SIGNAL): "impression shown skip skipped",
    IGNORED: "ignore",
}
_FILLER_WORDS = {"order", "item", "product", "payment", "event", "video", "track", "article", "to", "from"}
_TYPES_BY_NAME = {name: type_ for type_, names in _NAMES_BY_TYPE.items() for name in names.split()}
_TYPES_BY_NORMALIZED_NAME = {normalize_name(name): type_ for name, type_ in _TYPES_BY_NAME.items()}
_TYPES_BY_WORDS = {
    frozenset(words): type_
    for name, type_ in _TYPES_BY_NAME.items()
    if (words := tokenize_name(name) - _FILLER_WORDS)
}


def get_default_type(name: str) -> EventType | None:
    """Return the well-known type of `name`, or None.

    Case, word order and filler words do not matter, as in `Order Refunded`. Any other word makes the name
    unknown, since it may invert the meaning, as in `refund_rejected`.
    """
    words = frozenset(tokenize_name(name) - _FILLER_WORDS)
    return _TYPES_BY_NORMALIZED_NAME.get(normalize_type_name(name)) or _TYPES_BY_WORDS.get(words)


def resolve_event_types(names: list[str], overrides: Mapping[str, float | str]) -> list[EventType | None]:
    """Return the type of each of `names`, or None if it is unknown.

    `overrides` maps a name to a weight, or to the name of a well-known type. Raise OptionError if invalid.
    """
    weights = {name: value for name, value in overrides.items() if not isinstance(value, str)}
    # With purchase=5, a return must still offset one purchase.
    defaults: dict[EventType | None, EventType] = {}
    for positive, negative in ((PURCHASE, RETURN), (CART, REMOVAL)):
        candidates = [weight for name, weight in weights.items() if get_default_type(name) == positive]
        weight = max((weight for weight in candidates if weight > 0), default=positive.weight)
        defaults[negative] = negative._replace(weight=-weight)

    types: dict[str, EventType] = {}
    for name, weight in weights.items():
        default = get_default_type(name)
        if default and default != IGNORED and (weight > 0) == (default.weight > 0):
            kind = default.kind
        else:
            kind = QUANTITY if abs(weight) >= -defaults[RETURN].weight else SIGNAL
        types[normalize_type_name(name)] = EventType(weight, kind)

    def get_type(name: str) -> EventType | None:
        default = get_default_type(name)
        return types.get(normalize_type_name(name)) or defaults.get(default, default)

    for name, value in overrides.items():
        if isinstance(value, str):
            if (type_ := get_type(value)) is None:
                raise OptionError(
                    f"--event_weights: '{value}' is neither a number nor a known event type."
                    + format_suggestion(value, _TYPES_BY_NAME)
                )
            types[normalize_type_name(name)] = type_
    return list(map(get_type, names))


def validate_overrides(overrides: Mapping[str, float | str], names: list[str]) -> None:
    """Raise OptionError if a key of `overrides` is neither among the log's `names` nor another's value."""
    used_keys = {normalize_type_name(name) for name in [*names, *overrides.values()] if isinstance(name, str)}
    for name in overrides:
        if normalize_type_name(name) not in used_keys:
            raise OptionError(
                f"--event_weights: no event has the type '{name}'.{format_suggestion(name, names)}"
            )


def normalize_type_name(name: str) -> str:
    """Return the form in which names are compared. Codes such as -1 and 1 remain distinct."""
    name = unicodedata.normalize("NFKC", name or EMPTY_NAME)
    return normalize_name(name) if any(map(str.isalpha, name)) else name
