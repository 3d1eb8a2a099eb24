"""User histories: the positive items of each user, with weights and timestamps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True)
class Histories:
    """A CSR-like batch with one row per user and one entry per positive item, in ascending time order."""

    offsets: np.ndarray
    """[rows + 1]: the index of each row's first entry."""
    item_indices: np.ndarray
    timestamps: np.ndarray
    """[entries]: of the latest positive event. All zero if the model may not use timestamps."""
    event_counts: np.ndarray
    """[entries]: the number of positive events."""
    weights: np.ndarray
    """[entries]: the sum of the event weights."""
    n_items: int

    @classmethod
    def from_events(
        cls,
        rows: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        weights: np.ndarray,
        shape: tuple[int, int],
    ) -> Self:
        """Aggregate unsorted events by row and item, keeping the pairs whose `weights` sum to more than 0.

        The four arrays have one value per event, and `weights` are resolved by `data.preferences`.
        `shape` is the number of rows and of items.
        """
        keys = rows.astype(np.int64) * shape[1] + items
        order = np.argsort(keys, kind="stable")
        pair_offsets = np.flatnonzero(np.diff(keys[order], prepend=-1))
        is_positive = weights[order] > 0
        totals = np.add.reduceat(weights[order], pair_offsets)
        counts = np.add.reduceat(is_positive, pair_offsets, dtype=np.int32)
        latest = np.maximum.reduceat(np.where(is_positive, times[order], -np.inf), pair_offsets)
        rows, items = rows[order][pair_offsets], items[order][pair_offsets]
        positives = np.flatnonzero(totals > 0)
        positives = positives[np.lexsort((latest[positives], rows[positives]))]
        return cls(
            np.r_[0, np.bincount(rows[positives], minlength=shape[0]).cumsum()],
            items[positives].astype(np.int32),
            latest[positives].astype(np.float64),
            counts[positives],
            totals[positives].astype(np.float32),
            shape[1],
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: np.ndarray) -> Self:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        offsets = np.concatenate([[0], lengths.cumsum()])
        entries = np.arange(offsets[-1]) + np.repeat(self.offsets[rows] - offsets[:-1], lengths)
        items, timestamps = self.item_indices[entries], self.timestamps[entries]
        return type(self)(
            offsets, items, timestamps, self.event_counts[entries], self.weights[entries], self.n_items
        )

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return np.diff(self.offsets)

    @cached_property
    def row_indices(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def recency_ranks(self) -> np.ndarray:
        """For each entry, the number of entries in its row with a strictly later timestamp."""
        ends = np.flatnonzero(
            np.diff(self.row_indices, append=-1) | (np.diff(self.timestamps, append=0) != 0)
        )
        return self.offsets[self.row_indices + 1] - 1 - np.repeat(ends, np.diff(ends, prepend=-1))

    @cached_property
    def matrix(self) -> sp.csr_array:
        """The binary [rows, items] matrix."""
        ones, indptr = np.ones(len(self.item_indices), np.float32), self.offsets.astype(np.int32)
        matrix = sp.csr_array((ones, self.item_indices.copy(), indptr), (len(self), self.n_items))
        matrix.sort_indices()
        return matrix
