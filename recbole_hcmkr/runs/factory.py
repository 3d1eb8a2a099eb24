"""Building the scorer that a run's options name."""

from typing import cast

import torch
from recbole.model.abstract_recommender import AbstractRecommender

from recbole_hcmkr.data.corpus import Corpus
from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.options.registry import get_model_spec, load_object
from recbole_hcmkr.options.schema import RunOptions
from recbole_hcmkr.runs.memory import TRAINING_COPIES, WeightBudget
from recbole_hcmkr.scoring.protocols import Scorer, ScorerFactory
from recbole_hcmkr.training.neural import build_neural_scorer
from recbole_hcmkr.utils.device import choose_device


def get_scorer_factory(options: RunOptions, for_training: bool = True) -> ScorerFactory:
    """Return the function that builds `options.model` from options and a training corpus.

    That function raises DataError if the weights do not fit in memory, with their training state if
    `for_training` is set.
    """
    if choose_device(options).type == "cuda":
        torch.cuda.init()  # `seed_everything` seeds CUDA only once it is initialized
    factory = _load_factory(options.model)

    def build_scorer(options: RunOptions, train: Corpus) -> Scorer:
        with WeightBudget(options, TRAINING_COPIES if for_training else 1):
            return factory(options, train)

    return build_scorer


def _load_factory(model: str) -> ScorerFactory:
    spec = get_model_spec(model)
    if spec.scorer:
        return cast(ScorerFactory, load_object(spec.scorer))
    model_class = spec.load_class()
    if issubclass(model_class, AbstractRecommender):
        return build_neural_scorer
    if not issubclass(model_class, Scorer):
        raise OptionError(
            f"{spec.name} is neither a RecBole model nor a scorer, "
            "which has fit, score, state_dict and load_state_dict."
        )
    return cast(ScorerFactory, model_class)
