"""The interface of a model: `Scorer`, and one small protocol for each optional ability.

All user and item indices are those of the training corpus that the scorer was built on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.values import Options

if TYPE_CHECKING:
    from recbole_hcmkr.scoring.validation import Validation

State = dict[str, Tensor]
"""Tensors by name. They are stored without pickle."""
Record = dict[str, Any]
"""JSON-serializable values."""


class Checkpoint(NamedTuple):
    """The state from which an interrupted fit resumes exactly."""

    progress: Record
    state: State


@dataclass(frozen=True)
class FitContext:
    """Progress reporting and checkpointing for a fit. The defaults do nothing; a fast fit may ignore it."""

    label: str = ""
    """The label of the progress bar."""
    log_folder: Path | None = None
    """The directory of the TensorBoard log."""
    resume_from: Checkpoint | None = None
    save: Callable[[Checkpoint], None] | None = None
    rescue: Callable[[State], None] = lambda weights: None
    """Called with the best weights so far if training fails."""
    on_epoch: Callable[[Record], None] = lambda record: None
    """Called with each epoch's record, whose `valid` and `score` must be those of the complete model."""


@dataclass
class FitReport:
    """The selected options and the measurements of a fit. It is stored in result.json."""

    chosen: Options = field(default_factory=dict)
    """The options that validation selected. A later fit with these needs no validation."""
    valid: dict[str, float] = field(default_factory=dict)
    """The validation metrics of the fitted model."""
    score: float | None = None
    """The validation score that selected the options. Higher is better."""
    epochs: int = 0
    best_epoch: int = 0
    steps: int = 0
    stopped: str | None = None
    """`patience`, `epochs` or `time_budget`."""
    seconds: dict[str, float] = field(default_factory=dict)
    """By phase, such as `train` and `evaluate`."""
    history: list[Record] = field(default_factory=list)
    details: Record = field(default_factory=dict)
    """Additional keys for result.json."""


@runtime_checkable
class Scorer(Protocol):
    """A model. It is constructed as `Class(options, train)`, and then either fitted or loaded."""

    def fit(self, valid: Validation | None, context: FitContext) -> FitReport:
        """Fit on the training corpus, and return the report of the fit.

        Args:
            valid: Evaluates the scorer on held-out events, to select options. None if there are no such
                events, or if an earlier fit selected the options.
            context: Reports and saves the progress.
        """

    def score(self, users: np.ndarray) -> Tensor:
        """Return the [users, items] scores of the indices `users`, in a tensor that the caller may modify."""

    def state_dict(self) -> State:
        """Return all tensors that `fit` learned."""

    def load_state_dict(self, state: State) -> None:
        """Restore the `state` that `state_dict` returned."""


ScorerFactory = Callable[[RunOptions, Corpus], Scorer]


@runtime_checkable
class ScoresHistories(Protocol):
    """Scores new users, and known users with additional events. Its scoring must be thread-safe."""

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        """Return [rows, items] scores.

        Args:
            histories: The complete history of each row.
            users: The user of each row, or 0 for a new user.
        """


class Shortlists(NamedTuple):
    """[users, size] items outside the histories, and their scores. Item 0 pads a row."""

    items: Tensor
    scores: Tensor


@runtime_checkable
class HasShortlists(Protocol):
    """Scores a few items of each user above all others, so a top-k list needs no row of all scores."""

    def score_shortlists(self, users: np.ndarray, depth: int) -> Shortlists | None:
        """Return shortlists that contain the best `depth` items outside each history, or None."""


class Attribution(NamedTuple):
    """The terms of one score. `own`, `by_item` and `named` sum to it."""

    own: float
    """The remainder, such as the term of the user's input embedding."""
    by_item: np.ndarray
    """[history]: each history item's total contribution, in the order of the item indices."""
    paths: sp.csr_array
    """[history, entities]: the part of a contribution that passes through an entity of both items."""
    named: Mapping[str, float] = {}
    """Terms of the scored item: `popularity`, `trend`, `repeat` and `new_item`."""


@runtime_checkable
class Explains(Protocol):
    """Decomposes a score into terms."""

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        """Return the terms of a score.

        Args:
            user: The user's index, or 0 for a new user.
            history: The user's history, as one row.
            target: [1, items] weights that sum to one: an item, or the neighbours of a new item.
        """


class Vectors(NamedTuple):
    """Embeddings whose inner product is the score, or a part of it."""

    users: Tensor
    items: Tensor
    curvature: float | None = None
    """The c of a model that works on the hyperboloid."""
    whole_score: bool = True


@runtime_checkable
class HasVectors(Protocol):
    """May rank by an inner product."""

    def vectors(self) -> Vectors | None:
        """Return the user and item vectors, or None if the score is not their inner product."""


class ItemTangents(NamedTuple):
    """Items in hyperbolic space of curvature −1/`curvature`."""

    tangents: Tensor
    """[items, d]: tangent vectors at the origin. Their norms are the geodesic distances from it."""
    curvature: float


@runtime_checkable
class HasItemTangents(Protocol):
    """May embed the items in hyperbolic space, whatever its score."""

    def get_item_tangents(self) -> ItemTangents | None:
        """Return the items' embeddings, or None if they are Euclidean."""


@runtime_checkable
class ComparesItems(Protocol):
    """Has an item similarity but no vectors, and its scores include other terms, such as a trend."""

    def similarities(self, items: sp.csr_array) -> Tensor:
        """Return the [rows, items] similarity to each row of `items`, which are weights that sum to one."""


class NewItemScorer(Protocol):
    """Scores a fixed set of items that have links to the graph and no events."""

    def score(self, histories: Histories, users: np.ndarray, known_scores: Tensor) -> Tensor:
        """Return [rows, new items] scores.

        Args:
            histories, users: As in `ScoresHistories`.
            known_scores: The same rows' scores of the trained items, whose scale the result must match.
        """

    def explain(self, user: int, history: Histories, item: int, known_scores: Tensor) -> Attribution:
        """Return the terms of the score of the new `item`. Other arguments are as in `score`, for one row."""


@runtime_checkable
class ScoresNewItems(Protocol):
    """Has a model-specific way to score items without events."""

    def new_item_scorer(self, links: sp.csr_array) -> NewItemScorer | None:
        """Return a scorer of the items with the [new items, entities] `links`, or None for the default."""


@runtime_checkable
class Refits(Protocol):
    """Transfers learned state from one fit to the next."""

    def refit(self, previous: Self, context: FitContext, briefly: bool = False) -> FitReport:
        """Fit, starting from a fit on fewer events, and return the report.

        Args:
            previous: The same model, fitted. It is not modified.
            context: As in `Scorer.fit`.
            briefly: Whether to favour speed over accuracy, as in an incremental update.
        """


@runtime_checkable
class HasVariants(Protocol):
    """Has components that are also evaluated on their own."""

    def variants(self) -> dict[str, Scorer]:
        """Return the components by name. Their metrics are stored in result.json as `test_NAME`."""


@runtime_checkable
class HasAutoSettings(Protocol):
    """A model class that derives some of its options from the data."""

    def auto_settings(self, options: RunOptions, train: sp.csr_array) -> Options:
        """Return values for the `options` that may be `auto`, from the [users, items] `train` matrix."""
