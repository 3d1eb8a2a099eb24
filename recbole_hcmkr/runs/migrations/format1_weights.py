"""The weights of release 0.1.0: a scorer for its HCMKRPlus, and checks that replace its missing digests."""

import numpy as np
import scipy.sparse as sp
import torch
from safetensors.numpy import load_file
from torch import Tensor

from recbole_hcmkr.data.corpus import TRAIN, VALID, Corpus
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.errors import RunError
from recbole_hcmkr.model.scorers import GraphScorer
from recbole_hcmkr.ops.item_item import build_neighbour_matrix
from recbole_hcmkr.ops.sparse import SparseMatrix
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.integrity import make_mismatch_error
from recbole_hcmkr.scoring.evaluation import PriorInteractions
from recbole_hcmkr.scoring.protocols import (
    Attribution,
    FitContext,
    FitReport,
    Record,
    Scorer,
    ScorerFactory,
    State,
    Vectors,
)
from recbole_hcmkr.scoring.validation import Validation
from recbole_hcmkr.training.neural import build_neural_scorer
from recbole_hcmkr.training.state import extract_prefixed

_SAMPLED_USERS = 128


def select_factory(weights: State, default: ScorerFactory) -> ScorerFactory:
    """Return `LinearBlend` if `weights` belong to the HCMKRPlus of release 0.1.0, and otherwise `default`."""
    return LinearBlend if "blend.ease" in weights else default


class LinearBlend:
    """Scores item i as the embedding model does, plus Σ W[j, i] over the history's items j."""

    def __init__(self, options: RunOptions, train: Corpus) -> None:
        embedding = build_neural_scorer(options, train)
        assert isinstance(embedding, GraphScorer)
        self._embedding, self._train = embedding, train

    def fit(self, valid: Validation | None, context: FitContext) -> FitReport:
        raise RunError("This model of release 0.1.0 can be used, but not trained further. Train a new run.")

    def state_dict(self) -> State:
        return self._state

    def load_state_dict(self, state: State) -> None:
        from recbole_hcmkr.ensemble.similarity import weight_rare_links  # slow: imports Numba

        self._state, blend = state, extract_prefixed("blend.", state)
        self._embedding.load_state_dict({key: state[key] for key in state if not key.startswith("blend.")})
        self._entity_similarity, cooccurrence = (
            build_neighbour_matrix(
                blend[f"{name}.values"], blend[f"{name}.columns"], len(self._train.item_ids)
            )
            for name in ("entities", "cooccurrence")
        )
        self._similarity = self._entity_similarity + cooccurrence
        self._head_items, self._ease = blend["head"], blend["ease"]
        self._entity_weight = float(blend["entity_weight"])
        self._links = weight_rare_links(self._train.build_item_links())

    def _add_blend(self, scores: Tensor, positives: sp.csr_array) -> Tensor:
        blend = torch.from_numpy((positives @ self._similarity).toarray())
        head_positives = SparseMatrix(positives[:, self._head_items.numpy()], blend.device)
        return scores.add_(
            blend.index_add_(1, self._head_items, head_positives @ self._ease).to(scores.device)
        )

    def score(self, users: np.ndarray) -> Tensor:
        return self._add_blend(self._embedding.score(users), self._train.histories[users].matrix)

    def score_histories(self, histories: Histories, users: np.ndarray) -> Tensor:
        return self._add_blend(self._embedding.score_histories(histories, users), histories.matrix)

    def vectors(self) -> Vectors:
        return self._embedding.vectors()._replace(whole_score=False)

    def explain(self, user: int, history: Histories, target: sp.csr_array) -> Attribution:
        terms = self._embedding.explain(user, history, target)
        items, head, weights = history.matrix.indices, self._head_items.numpy(), target.toarray()[0]
        by_item, in_head = self._similarity[items] @ weights, np.isin(items, head)
        by_item[in_head] += self._ease.numpy()[np.searchsorted(head, items[in_head])] @ weights[head]
        target_links = ((self._entity_similarity[items] > 0) * weights) @ self._links
        paths = self._links[items] * target_links * self._entity_weight
        return Attribution(terms.own, terms.by_item + by_item, sp.csr_array(terms.paths + paths))


def verify_corpus(directory: RunDirectory, result: Record, corpus: Corpus) -> None:
    """If `result` has no digests, raise RunError unless it has the fingerprints of `corpus`."""
    if not result["digests"] and not corpus.compute_fingerprints().items() <= result.items():
        raise make_mismatch_error(
            directory.path, "ids.json or split.safetensors is damaged, or from another run."
        )


def verify_scorer(directory: RunDirectory, result: Record, corpus: Corpus, scorer: Scorer) -> None:
    """If `result` has no digests, raise RunError unless `scorer` reproduces the stored test lists."""
    if result["digests"]:
        return
    stored = load_file(directory.ranking_path)
    rows = np.unique(np.linspace(0, len(stored["users"]) - 1, _SAMPLED_USERS).astype(int))
    prior, differs = PriorInteractions.from_corpus(corpus, (TRAIN, VALID)), False
    for block in np.array_split(rows, max(1, len(rows) // 8)):
        users, items = stored["users"][block], torch.from_numpy(stored["items"][block]).long()
        scores, repeated_scores = (
            prior.select_users(users).mask_scores(scorer.score(users).cpu(), "exclude") for _ in range(2)
        )
        if not scores.equal(repeated_scores):  # the model samples noise when it scores
            return
        top_scores = scores.topk(min(items.shape[1], scores.shape[1]))[0]
        tolerance = 1e-3 * top_scores.nan_to_num(neginf=0).abs().amax(1, True)
        differs |= bool((top_scores - scores.gather(1, items[:, : top_scores.shape[1]]) > tolerance).any())
    if differs:
        cause = f"{directory.weights_path.name} does not give the lists in {directory.ranking_path.name}."
        raise make_mismatch_error(directory.path, cause)
