"""Row filters that count what they drop, and helpers for integer codes."""

import re
from collections import Counter

import numpy as np

from recbole_hcmkr.errors import OptionError

UNBOUNDED_INTERVALS = (None, "[0,inf)")


class RowFilter:
    """A mask of retained rows. A dropped row is counted under the first reason that applied."""

    def __init__(self, row_count: int, noun: str) -> None:
        self.mask = np.ones(row_count, bool)
        self.noun = noun
        self.drop_counts: Counter[str] = Counter()

    def drop(self, drop_mask: np.ndarray, reason: str) -> int:
        """Drop the rows in `drop_mask`, and return how many of them had been retained."""
        if count := int(np.count_nonzero(drop_mask & self.mask)):
            self.drop_counts[reason] += count
            self.mask &= ~drop_mask
        return count

    def drop_duplicates(self, keys: np.ndarray, ranks: np.ndarray | None = None) -> None:
        """Among rows with equal `keys`, retain only the one of lowest rank, by default the first."""
        rows = np.flatnonzero(self.mask)
        sorted_keys = np.sort(keys[rows])
        repeated_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
        if len(repeated_keys):
            rows = rows[np.isin(keys[rows], repeated_keys)]
            rows = rows[np.lexsort((rows if ranks is None else ranks[rows], keys[rows]))]
            is_duplicate = np.zeros(len(keys), bool)
            is_duplicate[rows[1:][keys[rows[1:]] == keys[rows[:-1]]]] = True
            self.drop(is_duplicate, "duplicates")

    def drop_ids_without_positives(self, is_positive: np.ndarray, **codes_by_kind: np.ndarray) -> None:
        """Drop all rows of each user or item that has no retained row in the mask `is_positive`."""
        for kind, codes in codes_by_kind.items():
            has_positive = np.zeros(codes.max(initial=0) + 1, bool)
            has_positive[codes[self.mask & is_positive]] = True
            if not has_positive.all():
                self.drop((~has_positive)[codes], f"the {kind} has no positive interaction")

    def apply_k_core(
        self, limits: dict[str, tuple[str | None, list[np.ndarray]]], count_mask: np.ndarray | None = None
    ) -> None:
        """Drop rows until the number of occurrences of each id is within its interval.

        `limits` maps an option to its interval and code columns. Only rows in `count_mask` are counted.
        """
        limits = {option: limit for option, limit in limits.items() if limit[0] not in UNBOUNDED_INTERVALS}
        drop_count = 1
        while drop_count and self.mask.any():
            drop_count = 0
            for option, (interval, columns) in limits.items():
                id_count = max(column.max() for column in columns) + 1
                rows = self.mask if count_mask is None else self.mask & count_mask
                counts = sum(np.bincount(column[rows], minlength=id_count) for column in columns)
                is_outside = ~is_in_intervals(np.asarray(counts), interval, option)
                drop_mask = np.any([is_outside[column] for column in columns], axis=0)
                drop_count += self.drop(drop_mask, f"outside {option}")

    def format_notes(self) -> list[str]:
        """Return one sentence per reason."""
        return [f"{count:,} {self.noun} dropped: {reason}." for reason, count in self.drop_counts.items()]


def is_in_intervals(values: np.ndarray, intervals: object, option: str) -> np.ndarray:
    """Return whether each value is in `intervals`, such as '(0,2];[4,5]'. An OptionError names `option`."""
    mask = np.zeros(len(values), bool)
    number = r"\s*([-+]?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?))\s*"
    for interval in str(intervals).split(";"):
        match = re.fullmatch(rf"\s*([\[(]){number},{number}([\])])\s*", interval)
        if match is None:
            raise OptionError(f"{option}={intervals}: expected an interval in quotes, such as '[5,inf)'.")
        is_above = values >= float(match[2]) if match[1] == "[" else values > float(match[2])
        mask |= is_above & (values <= float(match[3]) if match[4] == "]" else values < float(match[3]))
    return mask


def encode_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return an int64 key for each pair of indices. The keys sort in the pairs' lexicographic order."""
    keys = first.astype(np.int64)
    keys <<= 32
    keys |= second
    return keys


def compact_codes(codes: np.ndarray, *extra_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `codes` and `extra_codes`, and `codes` as 1-based indices into them."""
    is_used = np.zeros(max(array.max(initial=0) for array in (codes, *extra_codes)) + 1, bool)
    for array in (codes, *extra_codes):
        is_used[array] = True
    return np.flatnonzero(is_used), is_used.cumsum(dtype=np.int32)[codes]
