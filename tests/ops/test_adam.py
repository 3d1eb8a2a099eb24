"""Adam against torch's optimizer classes."""

import pytest
import torch

from recbole_hcmkr.ops.adam import Adam

pytestmark = pytest.mark.usefixtures("seed")


@pytest.mark.parametrize("reference_class", [torch.optim.Adam, torch.optim.AdamW])
def test_adam_equals_torchs_and_resumes_from_its_state(reference_class):
    expected = [torch.randn(shape) for shape in ((5, 3), (), (4,))]
    actual = [weight.clone() for weight in expected]
    reference = reference_class(expected, lr=0.1, weight_decay=0.01, fused=True)
    adam = Adam(actual, 0.1, 0.01, decoupled=reference_class is torch.optim.AdamW)
    for step in range(6):
        if step == 3:
            adam.load_state_dict(reference.state_dict())
        reference.zero_grad()
        adam.zero_grad()
        for index in range(2 + step % 2):  # the last weight has no gradient in even steps
            expected[index].grad = actual[index].grad = torch.randn_like(expected[index])
        reference.step()
        adam.step()
    assert all(map(torch.equal, actual, expected, strict=True))
