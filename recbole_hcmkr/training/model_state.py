"""The state of RecBole's models, including attributes that are not in their state_dict."""

import torch
from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor

from recbole_hcmkr.scoring.protocols import State
from recbole_hcmkr.training.state import extract_prefixed

# Attributes that RecBole's autoencoders and diffusion models update in training.
_UNREGISTERED_NAMES = ("update", "update_count", "update_count_vae", "Lt_history", "Lt_count")


def get_model_state(model: AbstractRecommender) -> State:
    """Return a CPU copy of the learned state of `model`."""
    state = model.state_dict()
    for name in vars(model).keys() & _UNREGISTERED_NAMES:
        state[f"loose:{name}"] = torch.as_tensor(vars(model)[name])
    return {key: value.detach().to("cpu", copy=True).contiguous() for key, value in state.items()}


def load_model_state(model: AbstractRecommender, state: State) -> None:
    """Load the `state` from `get_model_state` into `model`."""
    model.load_state_dict({key: value for key, value in state.items() if not key.startswith("loose:")})
    for name, value in extract_prefixed("loose:", state).items():
        current = vars(model)[name]
        restored = value.to(current.device, copy=True) if isinstance(current, Tensor) else value.item()
        setattr(model, name, restored)
