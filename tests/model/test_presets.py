"""The options that `preset=fast` derives from the data."""

from types import SimpleNamespace

import numpy as np
import pytest

from recbole_hcmkr.model.presets import derive_fast_options


@pytest.mark.parametrize("interaction_count", [10**7, 10**8])
def test_steps_per_epoch_are_bounded(interaction_count):
    shape = (interaction_count // 20, 1000)
    train = SimpleNamespace(nnz=interaction_count, shape=shape, indices=np.arange(1000))
    batch_size = derive_fast_options({"train_batch_size": "auto"}, train)["train_batch_size"]
    assert 28 <= interaction_count / batch_size <= 57
