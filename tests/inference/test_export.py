"""Exported vectors."""

import numpy as np
import pandas as pd
import pytest

from recbole_hcmkr import load

pytestmark = pytest.mark.xdist_group("tea")


@pytest.mark.parametrize(
    "model", ["HCMKR", "BPR", "LightGCN", "KGAT", "tests.model.variants:NonlinearEncoder"]
)
def test_inner_products_of_exported_vectors_are_the_scores(model, get_tiny_run, hcmkr):
    run = get_tiny_run(model)
    assert "The whole score" in hcmkr("export", run, "--output=vectors", "--trust_code").out
    hcmkr("export", run, "--output=vectors", "--trust_code", fails="already exists")
    lists, factors = load(run, trust_code=True).recommend(), []
    for side in ("user", "item"):
        vectors = pd.read_parquet(f"vectors/{side}s.parquet").set_index(f"{side}_id")["vector"]
        assert list(np.load(f"vectors/{side}_ids.npy")) == list(vectors.index)
        assert (np.load(f"vectors/{side}_vectors.npy") == np.stack(vectors)).all()
        factors.append(np.stack(vectors[lists[f"{side}_id"]]))
    assert np.allclose((factors[0] * factors[1]).sum(1), lists["score"], atol=1e-5)


def test_ensemble_exports_hyperboloid_points_and_declares_a_partial_score(get_tiny_run):
    metadata = load(get_tiny_run("HCMKRPlus")).export("vectors")
    points = np.load("vectors/item_lorentz.npy")
    assert np.allclose((points[:, 1:] ** 2).sum(1) - points[:, 0] ** 2, -metadata["curvature"])
    assert "embedding score only" in metadata["holds"]
