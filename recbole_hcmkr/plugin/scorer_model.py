"""An adapter from a `Scorer` to RecBole's model interface, for scripts that call RecBole directly."""

from typing import ClassVar

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender, GeneralRecommender
from recbole.utils import InputType, ModelType
from torch import Tensor, nn

from recbole_hcmkr.data.corpus import TRAIN, Corpus
from recbole_hcmkr.data.recbole_reader import convert_recbole_datasets
from recbole_hcmkr.options.registry import get_model_spec
from recbole_hcmkr.options.resolve import get_model_defaults, resolve_options
from recbole_hcmkr.options.upstream import is_knowledge_aware
from recbole_hcmkr.runs.auto_options import resolve_auto_options
from recbole_hcmkr.runs.factory import get_scorer_factory
from recbole_hcmkr.runs.migrations.format2 import upgrade_weights
from recbole_hcmkr.scoring.evaluation import split_into_blocks
from recbole_hcmkr.scoring.protocols import FitContext, FitReport, Scorer, State
from recbole_hcmkr.scoring.validation import Validation, build_training_set
from recbole_hcmkr.training.dataset import CorpusDataset


class ScorerModel(GeneralRecommender):
    """The plugin's Trainer calls `fit`. Under RecBole's trainers it fits itself at the first batch."""

    input_type = InputType.POINTWISE
    model_name: ClassVar[str]

    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__(config, dataset)
        overrides = {key: config[key] for key in get_model_defaults(self.model_name) if key in config}
        self._train = dataset
        self.options = resolve_options(overrides | {"model": self.model_name})
        self.options = resolve_auto_options(self.options, self._build_corpus())
        self.scorer: Scorer | None = None
        self.unused = nn.Parameter(torch.zeros(1))  # an optimizer rejects an empty parameter list

    def _build_corpus(self, *valid: Dataset) -> Corpus:
        if isinstance(self._train, CorpusDataset):
            return self._train.corpus
        return convert_recbole_datasets([self._train, *valid], self.options, True)

    def _build_scorer(self, show_progress: bool = False) -> Scorer:
        options = self.options | {"show_progress": show_progress}
        train = build_training_set(self._build_corpus(), options, TRAIN)
        return get_scorer_factory(options)(options, train.corpus)

    def fit(self, valid: Dataset | None = None, show_progress: bool = False) -> FitReport:
        """Fit a new scorer, and select its options on `valid`, or else on a holdout from the train split."""
        validation = Validation(self.options, self._build_corpus(valid)) if valid else None
        scorer = self._build_scorer(show_progress)
        with torch.enable_grad():
            report = scorer.fit(validation or None, FitContext(self.options.model.rpartition(":")[2]))
        self.scorer = scorer
        return report

    def _get_fitted_scorer(self) -> Scorer:
        if self.scorer is None:
            self.fit()
        assert self.scorer is not None
        return self.scorer

    def state_dict(self) -> State:
        return self.scorer.state_dict() if self.scorer else {}

    def load_state_dict(self, state: State) -> None:
        if state:
            self.scorer = self.scorer or self._build_scorer()
            self.scorer.load_state_dict(upgrade_weights({key: value.cpu() for key, value in state.items()}))

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        self._get_fitted_scorer()
        return self.unused.sum() * 0

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        users = interaction[self.USER_ID].cpu().numpy()
        return self._get_fitted_scorer().score(users).to(self.device).reshape(-1)

    def predict(self, interaction: Interaction) -> Tensor:
        scores = torch.zeros(len(interaction), device=self.device)
        if self.scorer is None and len(interaction) == 1:
            return scores  # run_recbole counts FLOPs on one row with a copy of the model, so skip the fit
        users, rows = interaction[self.USER_ID].unique(return_inverse=True)
        for block in split_into_blocks(len(users), self.options, self.n_items):
            table = self.full_sort_predict(Interaction({self.USER_ID: users[block]})).view(len(block), -1)
            mask = (rows >= block[0]) & (rows <= block[-1])
            scores[mask] = table[rows[mask] - block[0], interaction[self.ITEM_ID][mask]].float()
        return scores


def to_recbole_model(model: str | type) -> type[AbstractRecommender]:
    """Return the class of `model` if it is a complete RecBole model, or else a `ScorerModel` wrapper."""
    spec = get_model_spec(model)
    cls = spec.load_class() if isinstance(model, str) else model
    if issubclass(cls, AbstractRecommender) and not spec.scorer:
        return cls
    model_type = ModelType.KNOWLEDGE if is_knowledge_aware(cls) else ModelType.TRADITIONAL
    return type(cls.__name__, (ScorerModel,), {"model_name": spec.name, "wraps": cls, "type": model_type})
