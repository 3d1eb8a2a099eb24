"""Checks for training without sampled negatives, on which RecBole raises a KeyError at the first batch."""

import numpy as np
from recbole.config import Config
from recbole.data import get_dataloader
from recbole.data.dataloader import UserDataLoader
from recbole.utils import InputType, ModelType

from recbole_hcmkr.errors import OptionError


def _lacks_negatives(config: Config) -> bool:
    """Return whether sampling is off for a built-in loss on user-item pairs. Other losses may need none."""
    cls = config.model_class
    if config["train_neg_sample_args"]["distribution"] != "none":
        return False
    if cls.type not in (ModelType.GENERAL, ModelType.KNOWLEDGE) or "wraps" in vars(cls):
        return False
    if cls.calculate_loss.__module__.partition(".")[0] not in ("recbole", "recbole_hcmkr"):
        return False
    configs = ({"model": base.__name__, "MODEL_TYPE": cls.type} for base in cls.__mro__)
    return all(get_dataloader(base_config, "train") is not UserDataLoader for base_config in configs)


def validate_negative_sampling(config: Config) -> None:
    """Raise OptionError if `config` disables sampling for a model with a pairwise loss."""
    if config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE and _lacks_negatives(config):
        raise OptionError(
            f"train_neg_sample_args disables sampling, but {config['model']} needs sampled negatives. "
            "Remove the option."
        )


def uses_labeled_negatives(config: Config) -> bool:
    """Return whether the negatives of the model of `config` are the rows with the label 0."""
    return config["MODEL_INPUT_TYPE"] == InputType.POINTWISE and _lacks_negatives(config)


def validate_labels(config: Config, labels: np.ndarray) -> None:
    """Raise OptionError if none of the training `labels` is 0."""
    if labels.all():
        raise OptionError(
            f"train_neg_sample_args disables sampling, but {config['model']} needs sampled negatives or "
            "rows labelled 0. Remove the option, or set threshold and eval_args.mode=labeled."
        )
