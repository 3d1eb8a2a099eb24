"""Negative sampling from a sparse matrix of positives."""

import numpy as np
import scipy.sparse as sp

_REJECTION_ROUNDS = 20


class NegativeSampler:
    """Samples columns that a row of `positives` lacks, uniformly or by `weights`. Column 0 is padding."""

    def __init__(self, positives: sp.sparray, weights: np.ndarray | None = None) -> None:
        self.positives = sp.csr_array(positives)
        self.positives.sum_duplicates()
        row_count, self.column_count = self.positives.shape
        self.weights = weights
        self.positive_rows = np.repeat(np.arange(row_count), np.diff(self.positives.indptr))
        keys = self.positive_rows * self.column_count + self.positives.indices
        self._keys = np.append(keys, np.iinfo(np.int64).max)

    def has_negative(self, rows: np.ndarray) -> np.ndarray:
        """Return whether each of `rows` has a column that is not positive."""
        return np.diff(self.positives.indptr)[rows] < self.column_count - 1

    def sample(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one negative column for each of `rows`. Sorted rows are fastest."""
        negatives, pending = np.empty(len(rows), np.int64), np.arange(len(rows))
        for _ in range(_REJECTION_ROUNDS):
            if self.weights is None:
                negatives[pending] = rng.integers(1, self.column_count, len(pending))
            else:
                negatives[pending] = rng.choice(
                    self.column_count, len(pending), p=self.weights / self.weights.sum()
                )
            keys = rows[pending] * self.column_count + negatives[pending]
            pending = pending[self._keys[np.searchsorted(self._keys, keys)] == keys]
            if not len(pending):
                break
        for row in np.unique(rows[pending]):  # nearly full rows, where rejection sampling failed
            candidates = np.setdiff1d(np.arange(1, self.column_count), self.positives[[row]].indices)
            positions = pending[rows[pending] == row]
            negatives[positions] = rng.choice(candidates, len(positions))
        return negatives
