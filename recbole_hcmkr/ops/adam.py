"""torch's fused Adam without `torch.optim.Optimizer`, whose import of torch._dynamo takes seconds."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_fused_adam = partial(adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, maximize=False)
_STATE_KEYS = ("exp_avg", "exp_avg_sq", "step")


class Adam:
    """Equivalent to `torch.optim.Adam(fused=True)`, or to AdamW if `decoupled`. The state has its layout."""

    def __init__(
        self, weights: Iterable[Tensor], lr: float, weight_decay: float = 0.0, decoupled: bool = False
    ) -> None:
        self.weights, self.lr, self.weight_decay, self.decoupled = list(weights), lr, weight_decay, decoupled
        self._states: dict[int, dict[str, Tensor]] = {}

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights that have a gradient."""
        grads = {index: weight.grad for index, weight in enumerate(self.weights) if weight.grad is not None}
        for index in grads.keys() - self._states.keys():
            weight = self.weights[index]
            self._states[index] = {"step": weight.new_zeros((), dtype=torch.float32)}
            self._states[index] |= {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
        means, squares, steps = ([self._states[index][key] for index in grads] for key in _STATE_KEYS)
        weights = [self.weights[index] for index in grads]
        decay: dict[str, Any] = {"weight_decay": self.weight_decay, "decoupled_weight_decay": self.decoupled}
        _fused_adam(weights, list(grads.values()), means, squares, [], steps, lr=self.lr, **decay)

    def state_dict(self) -> dict[str, Any]:
        """Return the moments and step counts by weight index."""
        return {"state": self._states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._states = {
            index: {key: value.to(self.weights[index].device, copy=True) for key, value in state.items()}
            for index, state in state_dict["state"].items()
        }


type Optimizer = Adam | torch.optim.Optimizer
