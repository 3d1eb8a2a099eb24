"""Property test of the cap on cold items' scores."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from recbole_hcmkr.scoring.cold_start import cap_cold_item_scores


@given(st.integers(0, 2**31), st.floats(0, 0.6), st.integers(1, 400))
def test_cap_preserves_order_and_bounds_fraction_of_every_top_k(seed, rate, cold_count):
    generator = torch.Generator().manual_seed(seed)
    warm, cold = (
        torch.randn(4, size, generator=generator, dtype=torch.float64) for size in (300, cold_count)
    )
    capped = cap_cold_item_scores(cold + 2, warm, rate)
    assert (capped <= cold + 2).all() and (capped.gather(1, cold.argsort(1)).diff() >= 0).all()
    is_cold = torch.cat([warm, capped], 1).topk(150).indices >= 300
    assert (is_cold.cumsum(1) <= rate * torch.arange(1, 151) + 1e-3).all()
