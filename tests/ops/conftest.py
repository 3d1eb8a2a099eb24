import numpy as np
import pytest
import torch


@pytest.fixture(params=range(5))
def seed(request):
    torch.manual_seed(request.param)
    np.random.seed(request.param)
