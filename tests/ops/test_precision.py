"""Training in bfloat16. It is forced on here, so that any CPU runs these tests."""

import pytest
import torch

from recbole_hcmkr import thresholds
from recbole_hcmkr.ops import precision
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.training.state import seed_everything
from tests.helpers import build_model, get_first_batch


@pytest.fixture(autouse=True, params=[True, False], ids=["all products", "sparse products"])
def _force_bfloat16(request, monkeypatch):
    monkeypatch.setattr(precision, "NATIVE_BFLOAT16", request.param)
    monkeypatch.setattr(precision, "READS_BFLOAT16", True)
    monkeypatch.setattr(thresholds.BFLOAT16, "value", 0)


def compute_loss_and_gradient(corpus, **options):
    config, dataset, model = build_model(corpus, **options)
    seed_everything(0)
    loss = TrainingLoop(config, model.train(), dataset, None).run_step(
        model.calculate_loss, get_first_batch(config, dataset)
    )
    return loss.item(), torch.cat(
        [weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]
    )


@pytest.mark.parametrize(
    "options",
    [{"preset": "paper"}, *({"model": name} for name in ("HCMKRPlus", "KGCL", "LightGCN", "SimGCL", "SGL"))],
    ids=str,
)
def test_a_step_is_close_to_that_in_float32(options, tiny_corpus):
    (loss, gradient), (exact_loss, exact_gradient) = (
        compute_loss_and_gradient(tiny_corpus, enable_amp=enabled, **options) for enabled in (True, False)
    )
    assert gradient.dtype == torch.float32 and loss == pytest.approx(exact_loss, rel=0.01)
    assert 0 < (gradient - exact_gradient).norm() < 0.05 * exact_gradient.norm()


def test_scores_are_computed_in_float32(tiny_corpus):
    items = [build_model(tiny_corpus, enable_amp=enabled)[2].vectors()[1] for enabled in (True, False)]
    assert torch.equal(*items) and not torch.equal(items[0], items[0].bfloat16().float())
