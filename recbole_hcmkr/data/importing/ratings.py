"""The scale of a column of ratings, and which ratings are positive."""

import math

import numpy as np

from recbole_hcmkr.data.importing.context import ImportContext
from recbole_hcmkr.data.importing.settings import RatingScale
from recbole_hcmkr.data.tables import Table
from recbole_hcmkr.errors import DataError

_SCALE_MAXIMA = (1, 5, 7, 10, 20, 100)
_SCALE_QUANTILE = 0.95
"""The scale covers this quantile of the ratings, so that an outlier cannot make all others low."""
_MIN_UNRATED_FRACTION = 0.1


def fit_rating_scale(ratings: np.ndarray, context: ImportContext) -> None:
    """Store in `context.settings` which of `ratings` are positive by default. NaN is a missing rating."""
    settings, ratings = context.settings, ratings[~np.isnan(ratings)]
    low, high = (ratings.min(), ratings.max()) if len(ratings) else (0, 0)
    settings.zero_is_dislike = bool(low < 0 or high == 1)
    is_signed = low < 0 and not (low == -1 and high >= 5)  # -1 on a star scale marks a missing rating
    if settings.origin != "tables" or is_signed or high == 0:
        return
    quantile = np.quantile(ratings[ratings > 0], _SCALE_QUANTILE, method="higher")
    if (maximum := next((limit for limit in _SCALE_MAXIMA if quantile <= limit), None)) is None:
        return
    if maximum == 1 and high > 1:
        maximum = _SCALE_MAXIMA[1]
    midpoint = maximum / 2 if maximum in (1, 20, 100) else (maximum + 1) / 2
    # Goodreads and Book-Crossing write 0 for read but not rated, which is far more frequent than low ratings.
    zero_count, low_count = (
        np.count_nonzero(mask) for mask in (ratings == 0, (ratings > 0) & (ratings < midpoint))
    )
    is_unrated = maximum > 1 and zero_count > max(float(low_count), _MIN_UNRATED_FRACTION * len(ratings))
    settings.rating_scale = RatingScale(
        maximum=maximum, min_positive=midpoint, zero_is_unrated=bool(is_unrated)
    )


def get_max_rating(context: ImportContext) -> float:
    """Return the maximum of the inferred scale, or infinity if no scale is in use."""
    scale = context.settings.rating_scale
    return scale.maximum if scale and context.options.min_rating is None else math.inf


def require_rating_rule(table: Table, context: ImportContext) -> None:
    """Raise DataError if later rows have ratings, but neither the import nor an option defines a limit."""
    settings = context.settings
    if (
        settings.event_layouts
        and "rating_column" not in settings.columns
        and context.options.min_rating is None
    ):
        raise DataError(
            f"{table.name} has ratings in the column '{table.get_column_name('rating')}', but the import had "
            "none, so the scale is unknown. Pass --min_rating or --rating_column=none, or remove the column."
        )


def classify_ratings(ratings: np.ndarray, context: ImportContext) -> tuple[np.ndarray, np.ndarray, str]:
    """Return a mask of the rated rows, a mask of the non-positive rows, and a description of the latter."""
    min_rating, scale, is_rated = (
        context.options.min_rating,
        context.settings.rating_scale,
        ~np.isnan(ratings),
    )
    if min_rating is not None:
        return is_rated, ~(ratings >= min_rating), f"not rated {min_rating:g} or more"
    if scale is None:
        if context.settings.zero_is_dislike:
            return is_rated, ratings <= 0, "rated 0 or less"
        return is_rated, ratings < 0, "rated below 0"
    if scale.zero_is_unrated:
        is_rated &= ratings != 0
    reason = (
        f"rated below {scale.min_positive:g} on a scale up to {scale.maximum:g}; --min_rating sets the limit"
    )
    return is_rated, is_rated & (ratings < scale.min_positive), reason


def describe_positive_ratings(ratings: np.ndarray, context: ImportContext) -> list[str]:
    """Return notes on the low `ratings` that count as positive by default."""
    scale, settings = context.settings.rating_scale, context.settings
    if context.options.min_rating is not None:
        return []
    if scale and scale.zero_is_unrated and (count := np.count_nonzero(ratings == 0)):
        return [f"{count:,} ratings of 0 are read as unrated, and positive; --min_rating sets a limit."]
    low, high = np.fmin.reduce(ratings, initial=np.inf), np.fmax.reduce(ratings, initial=-np.inf)
    if not scale and not settings.zero_is_dislike and 0 <= low < high:
        return [f"Every rating from {low:g} to {high:g} counts as positive; --min_rating sets a limit."]
    return []
