"""The scorer that fits, stores and serves any list of candidate sources."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.ensemble import learning
from recbole_hcmkr.ensemble.budget import THOROUGH, TrainingBudget
from recbole_hcmkr.ensemble.cold_items import ColdItemScorer, fit_cold_item_ranker
from recbole_hcmkr.ensemble.learning import Ranker
from recbole_hcmkr.ensemble.retrieval import Retriever
from recbole_hcmkr.ensemble.source import CandidateSource, SourceContext
from recbole_hcmkr.ensemble.two_stage import TwoStageModel
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.scoring.protocols import (
    Attribution,
    FitContext,
    FitReport,
    NewItemScorer,
    Shortlists,
    State,
)
from recbole_hcmkr.scoring.validation import Validation
from recbole_hcmkr.training.state import add_prefix, extract_prefixed

SourceFactory = Callable[[SourceContext], CandidateSource]


class Ensemble:
    """Candidate sources retrieve items, and a ranker that is fitted on validation data orders them."""

    source_factories: Mapping[str, SourceFactory]
    """In the order of the ranker's features. A run stores the names of the sources that it uses."""

    def __init__(self, options: RunOptions, train: Corpus, budget: TrainingBudget = THOROUGH) -> None:
        self.options, self.train, self.budget = options, train, budget
        self.context = SourceContext(options, train, budget)
        self._available_sources = {name: build(self.context) for name, build in self.source_factories.items()}
        self._select_sources(self._available_sources)
        self._rankers: dict[str, Ranker] = {}
        self._fold_rankers: Sequence[Ranker] = ()

    def _select_sources(self, names: Collection[str]) -> None:
        self.sources = {name: source for name, source in self._available_sources.items() if name in names}
        self.retriever = Retriever(self.context, list(self.sources.values()), self.options["candidates"])

    def _select_applicable_sources(self) -> None:
        self._select_sources(
            [name for name, source in self._available_sources.items() if source.is_applicable()]
        )

    def _inherit_features(self, previous: Self) -> None:
        self.context.has_repeats = previous.context.has_repeats
        self._select_sources(previous.sources)
        for name, source in self.sources.items():
            source.inherit_features(previous.sources[name])

    def fit(self, valid: Validation | None, context: FitContext) -> FitReport:
        """Fit the sources and the rankers. Without `valid`, the rankers use held-out training events."""
        start = time.perf_counter()
        if valid is None and (inner_valid := Validation.from_training_corpus(self.train, self.options)):
            inner = type(self)(self.options, inner_valid.train.corpus)
            report = inner.fit(inner_valid, context)
            full = type(self)(self.options | report.chosen, self.train)
            report = _merge_reports(report, full.refit(inner, FitContext(context.label)))
            self.load_state_dict(full.state_dict())
            return replace(report, valid={}, score=None)

        positives = self.train.histories.matrix
        relevant = valid.relevant if valid else sp.csr_array(positives.shape)
        allows_repeats = self.train.valid_duration is not None or self.options.repeats != "exclude"
        self.context.has_repeats = allows_repeats and bool((relevant * positives).nnz)
        report, blocks = self._fit_sources_by_period(valid, context)
        latest_blocks, features = learning.collect_examples(
            self.retriever, relevant, self.budget.ranker_user_count
        )
        blocks += latest_blocks
        del latest_blocks  # so that select_ranker can free the blocks
        metric, repeats = valid.metric if valid else "ndcg@20", self.options.repeats
        selection = learning.select_ranker(
            blocks, features, repeats, metric, self.options.seed, self.budget, bool(self.options.enable_amp)
        )
        self._rankers = {"ranker": Ranker.from_average(selection.fold_rankers)}
        if cold_item_ranker := fit_cold_item_ranker(self.retriever, relevant, metric):
            self._rankers["new_item_ranker"] = cold_item_ranker
        report.details["blend"] = learning.compute_importances(self._rankers["ranker"], features)
        report.details["ranker"] = {"kind": selection.name, "tried": selection.ndcg_by_name}
        end = time.perf_counter()
        report.seconds["blend"] = report.seconds.get("blend", 0) + end - start - sum(report.seconds.values())
        if valid:
            out_of_fold = copy.copy(self)
            out_of_fold._fold_rankers = selection.fold_rankers
            report.valid, report.score = valid.measure(out_of_fold)
            report.seconds["evaluate"] = report.seconds.get("evaluate", 0) + time.perf_counter() - end
        return report

    def _fit_sources_by_period(
        self, valid: Validation | None, context: FitContext
    ) -> tuple[FitReport, list[learning.Examples]]:
        """Fit the sources. With periods, also return examples from the period before validation."""
        has_periods = valid and self.train.valid_duration
        if not (has_periods and (earlier_valid := Validation.from_training_corpus(self.train, self.options))):
            self._select_applicable_sources()
            return self._fit_sources(valid, context), []
        earlier = type(self)(self.options, earlier_valid.train.corpus)
        earlier.context.has_repeats = self.context.has_repeats
        earlier._select_applicable_sources()
        report = earlier._fit_sources(earlier_valid, context)
        self._inherit_features(earlier)
        blocks, _ = learning.collect_examples(
            earlier.retriever, earlier_valid.relevant, self.budget.ranker_user_count, is_latest=False
        )
        return _merge_reports(report, self._fit_sources(None, FitContext(context.label), earlier)), blocks

    def _fit_sources(
        self, valid: Validation | None, context: FitContext, previous: Self | None = None
    ) -> FitReport:
        # A source's validation metrics are not the ensemble's, so they must not reach `on_epoch`.
        context, reports, blend_seconds = replace(context, on_epoch=lambda record: None), [], 0.0
        # In reverse, so that the matrices at the start of a list take no memory while an embedding trains.
        for name, source in reversed(self.sources.items()):
            start = time.perf_counter()
            earlier = previous.sources[name] if previous else None
            if report := source.continue_fit(earlier, context) if earlier else source.fit(valid, context):
                reports.append(report)
            else:
                blend_seconds += time.perf_counter() - start
        report = reduce(_merge_reports, reports or [FitReport()])
        return replace(report, seconds=report.seconds | {"blend": blend_seconds})

    def refit(self, previous: Self, context: FitContext, briefly: bool = False) -> FitReport:
        """Keep the rankers of `previous`, and fit the sources again.

        With periods they continue from `previous`, as they did for the ranker's examples. Otherwise they
        continue only if `briefly` is set: a fit from scratch was about 3% more accurate on validation data.
        """
        self._rankers = previous._rankers
        self._inherit_features(previous)
        return self._fit_sources(None, context, previous if briefly or self.train.valid_duration else None)

    @property
    def _model(self) -> TwoStageModel:
        return TwoStageModel(self.retriever, self._rankers["ranker"], self._fold_rankers)

    def score(self, users: np.ndarray) -> Tensor:
        return self.score_histories(self.train.histories[users], users)

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        return self._model.score(histories, users)

    def score_shortlists(self, users: np.ndarray, depth: int) -> Shortlists | None:
        cls = type(self)
        is_overridden = (cls.score, cls.score_histories) != (Ensemble.score, Ensemble.score_histories)
        if is_overridden or depth > self.retriever.candidate_count:
            return None
        return self._model.score_shortlists(self.train.histories[users], users)

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        return self._model.explain(user, history, int(target.indices[target.data.argmax()]), target)

    def new_item_scorer(self, links: sp.csr_array) -> NewItemScorer | None:
        ranker = self._rankers.get("new_item_ranker")
        return ColdItemScorer(self.retriever, links, ranker) if ranker else None

    def state_dict(self) -> State:
        state = {"repeats": torch.tensor(self.context.has_repeats)}
        for name, source in self.sources.items():
            state |= source.state_dict() | {f"sources.{name}": torch.tensor(True)}
        for name, ranker in self._rankers.items():
            state |= add_prefix(f"{name}.", {key: value.clone() for key, value in ranker._asdict().items()})
        return state

    def load_state_dict(self, state: State) -> None:
        self.context.has_repeats = bool(state["repeats"])
        self._select_sources(extract_prefixed("sources.", state))
        for source in self.sources.values():
            source.load_state_dict(state)
        weights = {name: extract_prefixed(f"{name}.", state) for name in ("ranker", "new_item_ranker")}
        self._rankers = {name: Ranker(**tensors) for name, tensors in weights.items() if tensors}


def _merge_reports(first: FitReport, second: FitReport) -> FitReport:
    """Return `first` with the steps, the seconds and any further chosen options of `second`."""
    seconds = Counter(first.seconds) + Counter(second.seconds)
    chosen = second.chosen | first.chosen
    return replace(first, chosen=chosen, steps=first.steps + second.steps, seconds=dict(seconds))
