"""The interface between an ensemble and its candidate sources."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.ensemble.budget import TrainingBudget
from recbole_hcmkr.ensemble.features import FeatureBlock
from recbole_hcmkr.ensemble.query import Candidates, Query
from recbole_hcmkr.ensemble.similarity import ColdTargets
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.scoring.protocols import FitContext, FitReport, HasVectors, State
from recbole_hcmkr.scoring.validation import Validation


class Explanation:
    """One target's score for a one-row query. `by_item`, `paths` and `named` are as in `Attribution`."""

    def __init__(self, query: Query, target: int, mix: sp.csr_array, entity_count: int) -> None:
        self.query, self.target = query, target
        self.mix = mix
        """[1, items]: the target as a weighted mean of trained items."""
        self.items = query.histories.item_indices
        self.order = np.argsort(self.items)
        """The permutation from the history's order to that of `by_item` and `paths`."""
        self.amounts: dict[tuple[str, str | None], float] = defaultdict(float)
        """The score's terms by `Feature.source` and `weighting`. Retrieval terms have the weighting None."""
        self.by_item = np.zeros(len(self.items))
        self.paths = sp.csr_array((len(self.items), entity_count))
        self.named: dict[str, float] = {}
        self._entries: dict[int, tuple[sp.csr_array, np.ndarray]] = {}

    def get_entries(self, matrix: sp.csr_array) -> np.ndarray:
        """Return [history]: the entries of an [items, targets] `matrix` from the history to the target."""
        if id(matrix) not in self._entries:  # the stored reference keeps the id from being reused
            self._entries[id(matrix)] = matrix, matrix[self.items][:, [self.target]].toarray()[:, 0]
        return self._entries[id(matrix)][1]

    def attribute_to_history(self, source: str, entries: np.ndarray) -> np.ndarray:
        """Add the amounts of `source` to `by_item`, and return what was added.

        Each amount is divided in proportion to the [history] `entries`, under that amount's weighting.
        """
        by_item = np.zeros(len(self.items))
        for (name, weighting), amount in self.amounts.items():
            if name == source:
                weights = self.query.weightings[weighting] if weighting else self.query.retrieval_weights
                by_item += amount * compute_fractions(entries * weights)[self.order]
        self.by_item += by_item
        return by_item

    def add_paths(self, common: sp.csr_array, by_item: np.ndarray) -> None:
        """Divide each of `by_item` among its row of the [history, entities] weights `common`, in `paths`."""
        self.paths += common * (by_item / np.maximum(common.sum(1), 1e-30))[:, None]

    def attribute_to_target(self, source: str) -> None:
        """Report the amount of `source` as a named term, unless it is 0."""
        if amount := self.amounts.get((source, None)):
            self.named[source] = amount


def compute_fractions(terms: np.ndarray) -> np.ndarray:
    """Return each term's fraction of those that have the sign of the sum, and 0 for the others."""
    magnitudes = np.maximum(terms * np.sign(terms.sum()), 0)
    return magnitudes / (magnitudes.sum() or 1)


@dataclass
class SourceContext:
    """The data that all sources of one ensemble can read."""

    options: RunOptions
    train: Corpus
    budget: TrainingBudget
    has_repeats: bool = False
    """Whether items from a user's history are candidates too. It is set before any source is fitted."""
    matrices: dict[str, sp.csr_array] = field(default_factory=dict)
    """[items, targets] matrices that a source publishes, for the others to read after the fit."""
    embedding: HasVectors | None = None
    """The embedding that a source publishes."""

    @cached_property
    def item_links(self) -> sp.csr_array:
        return self.train.build_item_links()

    @cached_property
    def is_concentrated(self) -> bool:
        return self.budget.is_covered_by_ease(self.train.histories.matrix)

    @cached_property
    def item_rarity(self) -> np.ndarray:
        """[items]: degree^(-1/4)."""
        histories = self.train.histories
        degrees = np.bincount(histories.item_indices, minlength=histories.n_items)
        return (np.maximum(degrees, 1) ** -0.25).astype(np.float32)

    @cached_property
    def end_time(self) -> float:
        return float(self.train.histories.timestamps.max())

    def compute_ages(self, timestamps: np.ndarray) -> np.ndarray:
        """Return the time from `timestamps` to the last training interaction, in validation periods."""
        return np.maximum(self.end_time - timestamps, 0) / (self.train.valid_duration or 1)


class CandidateSource:
    """One input of an ensemble. A subclass must implement only `compute_features`.

    The targets are the items being ranked: the trained items, or `ColdTargets` for a derived source.
    Several threads may score at once, so data of one call belongs in `Query.cache`.
    """

    def __init__(self, context: SourceContext) -> None:
        self.context = context

    def is_applicable(self) -> bool:
        """Return whether the first fit on `self.context.train` uses this source. Later fits follow it."""
        return True

    def inherit_features(self, previous: Self) -> None:
        """Before a later fit, copy what defines the features from `previous`, whose ranker is kept."""

    def fit(self, valid: Validation | None, context: FitContext) -> FitReport | None:
        """Fit on `self.context.train`. The arguments are those of `Scorer.fit`.

        Returns:
            A report if the source trains in epochs. Only one source of an ensemble may write checkpoints.
        """
        return None

    def continue_fit(self, previous: Self, context: FitContext) -> FitReport | None:
        """As `fit`, but incrementally from `previous`, which was fitted on fewer events. Do not modify it."""
        return self.fit(None, context)

    def add_retrieval_scores(self, query: Query, scores: Tensor) -> None:
        """Add logits in place to the [rows, targets] `scores`, whose top columns become the candidates."""

    def add_repeat_scores(self, query: Query, scores: np.ndarray) -> None:
        """Add in place to the [entries] `scores`, whose top history entries become repeat candidates."""

    def compute_features(self, query: Query, candidates: Candidates) -> list[FeatureBlock]:
        """Return the ranker's inputs for `candidates`. Every query must give the same list of features."""
        raise NotImplementedError

    def explain_retrieval(self, explanation: Explanation) -> dict[str, float | None]:
        """Return what `add_retrieval_scores` added for the explanation's target, by `Feature.source`.

        One term of an ensemble may be None, which stands for the retrieval score minus all other terms.
        """
        return {}

    def attribute(self, explanation: Explanation) -> None:
        """Attribute this source's `explanation.amounts`. Unattributed amounts count as `Attribution.own`."""

    def derive_for_cold_items(self, cold: ColdTargets) -> CandidateSource | None:
        """Return a fitted source whose targets are `cold`, or None if this source cannot score them."""
        return None

    def state_dict(self) -> State:
        """Return everything that `fit` learned, under keys that no other source uses."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Restore this source's keys from the whole ensemble's `state`."""
