"""The passes of an epoch, which RecBole spreads over its trainers and data loaders."""

from collections.abc import Iterator

from recbole.config import Config
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import ModelType

from recbole_hcmkr.training.hooks import HasTrainingPasses, Pass

# RecBole's get_dataloader feeds these models users, not interactions.
_AUTOENCODERS = {"MultiDAE", "MultiVAE", "MacridVAE", "CDAE", "ENMF", "RaCT", "RecVAE", "DiffRec", "LDiffRec"}


def get_epoch_passes(model: AbstractRecommender, config: Config, epoch: int) -> Iterator[Pass]:
    """Yield the `model`'s `training_passes` for `epoch`, or else the passes that RecBole would run."""
    if isinstance(model, HasTrainingPasses):
        yield from model.training_passes(epoch)
    elif _AUTOENCODERS & {cls.__name__ for cls in type(model).__mro__}:
        yield "users", model.calculate_loss
    elif config["MODEL_TYPE"] != ModelType.KNOWLEDGE:
        yield "interactions", model.calculate_loss
    elif config["train_rec_step"] is None or config["train_kg_step"] is None:
        yield "both", model.calculate_loss
    elif epoch % (config["train_rec_step"] + config["train_kg_step"]) < config["train_rec_step"]:
        yield "interactions", model.calculate_loss
    else:
        yield "triples", model.calculate_kg_loss
