"""The base classes of baselines that are fitted without epochs, by a coordinate search over option grids."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.options.values import Options
from recbole_hcmkr.scoring.protocols import Attribution, FitContext, FitReport, Record, State
from recbole_hcmkr.scoring.validation import Validation

logger = logging.getLogger(__name__)

Params = dict[str, float]
"""One value for each of the `grid_options`."""
_MAX_WORSE_VALUES = 2
"""The search of an option ends after this many consecutive values that score below its best."""
_BLOCK_SIZE = 128


class GridScorer(ABC):
    """A `Scorer` whose subclass defines `compute_state` and `score`."""

    grid_options: ClassVar[tuple[str, ...]] = ()
    """The options that hold grids. They are searched in order, with the later ones at their middle value."""

    def __init__(self, options: RunOptions, train: Corpus) -> None:
        self.options, self.train = options, train
        self.state: State = {}

    @abstractmethod
    def compute_state(self, params: Params) -> State:
        """Fit the model with `params` and return its tensors."""

    @abstractmethod
    def score(self, users: np.ndarray) -> Tensor: ...

    def fit(self, valid: Validation | None, context: FitContext) -> FitReport:
        """Search the grids on `valid`, or without it on a holdout from the train split."""
        if valid:
            return self._search_grids(valid)
        start, report = time.perf_counter(), FitReport()
        has_alternatives = any(len(self.options[key]) > 1 for key in self.grid_options)
        if has_alternatives and (holdout := Validation.from_training_corpus(self.train, self.options)):
            report = type(self)(self.options, holdout.train.corpus).fit(holdout, context)
            message = "There is no validation split, so %s was selected on a holdout from the train split."
            logger.info(message, " and ".join(self.grid_options))
        params = self._get_middle_params(report.chosen or self.options)
        self.load_state_dict(self.compute_state(params))
        seconds = {"train": time.perf_counter() - start}
        return FitReport(_to_grids(params), seconds=seconds, details=report.details)

    def _get_middle_params(self, grids: Mapping[str, Any]) -> Params:
        return {key: grids[key][len(grids[key]) // 2] for key in self.grid_options}

    def _search_grids(self, valid: Validation) -> FitReport:
        seconds = {"train": 0.0, "evaluate": 0.0}
        report, best_state, best_params = FitReport(), self.state, self._get_middle_params(self.options)
        scores: dict[tuple[float, ...], float] = {}
        trials: list[Record] = []

        def evaluate_params(params: Params) -> float:
            nonlocal report, best_state, best_params
            if (point := tuple(params.values())) not in scores:
                start = time.perf_counter()
                self.load_state_dict(self.compute_state(params))
                fit_end = time.perf_counter()
                metrics, scores[point] = valid.measure(self)
                seconds["train"] += fit_end - start
                seconds["evaluate"] += time.perf_counter() - fit_end
                trials.append({**params, "valid": metrics})
                if report.score is None or scores[point] > report.score:
                    report = FitReport(_to_grids(params), metrics, scores[point])
                    best_state, best_params = self.state, params
            return scores[point]

        for key in self.grid_options:
            best_score, worse_count = -math.inf, 0
            for value in self.options[key]:
                if seconds["train"] > (self.options.time_budget or math.inf):
                    report.stopped = "time_budget"
                    break
                score = evaluate_params(best_params | {key: value})
                if score > best_score:
                    best_score, worse_count = score, 0
                elif score < best_score and (worse_count := worse_count + 1) == _MAX_WORSE_VALUES:
                    break
        evaluate_params(best_params)  # cached, unless there are no grid options
        self.load_state_dict(best_state)
        report.seconds, report.details = seconds, {"search": trials} if self.grid_options else {}
        return report

    def state_dict(self) -> State:
        return self.state

    def load_state_dict(self, state: State) -> None:
        self.state = state


def _to_grids(params: Params) -> Options:
    return {key: [value] for key, value in params.items()}


class ClosedFormScorer(GridScorer):
    """A subclass defines `compute_state` and `score_histories`."""

    @abstractmethod
    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor: ...

    def score(self, users: np.ndarray) -> Tensor:
        return self.score_histories(self.train.histories[users], users)

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        """Split the score into that of an empty history and one term per history item."""
        length, order = len(history.item_indices), np.argsort(history.item_indices)
        columns = history.item_indices, history.timestamps, history.event_counts, history.weights
        offsets = np.r_[0, : length + 1]  # row 0 is empty, and every other row has one item
        items, timestamps, counts, weights = (column[order] for column in columns)
        singletons = Histories(offsets, items, timestamps, counts, weights, history.n_items)
        blocks = np.split(np.arange(length + 1), range(_BLOCK_SIZE, length + 1, _BLOCK_SIZE))
        tables = (self.score_histories(singletons[rows], rows * 0).numpy() for rows in blocks)
        scores = np.concatenate([(target @ table.T)[0] for table in tables])
        paths = sp.csr_array((length, len(self.train.entity_ids)))
        return Attribution(float(scores[0]), scores[1:] - scores[0], paths)
