"""A moving average of a model's parameters, which is validated and saved in their place."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from recbole.config import Config
from torch import nn


class WeightAverage:
    """Averages the parameters of `model` over about `averaged_epochs` epochs. With 0 it does nothing."""

    def __init__(self, model: nn.Module, config: Config, interaction_count: int) -> None:
        epochs = config["averaged_epochs"] or 0
        self._model, self._parameters = model, dict(model.named_parameters()) if epochs else {}
        self._window = max(1.0, epochs * (interaction_count / config["train_batch_size"]))
        self.tensors = {name: parameter.detach().clone() for name, parameter in self._parameters.items()}
        self.step_count = 0

    @torch.no_grad()
    def update(self) -> None:
        """Include the current parameters. The average is uniform until the window is full."""
        self.step_count += 1
        weight = torch.tensor(float(min(self.step_count, self._window))).reciprocal().item()
        for name, parameter in self._parameters.items():
            self.tensors[name].lerp_(parameter, weight)

    @contextmanager
    def apply(self) -> Iterator[None]:
        """Within the block, the model holds the averaged parameters."""
        self._swap_tensors()
        try:
            yield
        finally:
            self._swap_tensors()

    def _swap_tensors(self) -> None:
        for name, parameter in self._parameters.items():
            parameter.data, self.tensors[name] = self.tensors[name], parameter.data
        self._model.train(self._model.training)  # discards cached embeddings
