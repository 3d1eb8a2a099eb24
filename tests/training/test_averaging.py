"""The moving average of the weights."""

import pytest
import torch
from torch.testing import assert_close

from recbole_hcmkr.training.loop import TrainingLoop
from tests.helpers import build_model


@pytest.mark.parametrize("name", ["HCMKR", "BPR"])
def test_the_average_is_saved_and_training_continues_from_the_last_weights(name, tiny_corpus):
    config, dataset, model = build_model(
        tiny_corpus, model=name, averaged_epochs=10, epochs=2, train_batch_size=500
    )
    loop, step_weights = TrainingLoop(config, model, dataset, None), []
    key, parameter = next(model.named_parameters())
    loop.on_step = lambda epoch: step_weights.append(parameter.detach().clone())
    list(loop.run_epochs())
    assert len(step_weights) > 2
    assert_close(loop.best_state[key], torch.stack(step_weights).mean(0))
    assert parameter.equal(step_weights[-1])
