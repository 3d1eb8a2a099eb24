import shutil
from functools import cache

import numpy as np
import pandas as pd
import pytest

from recbole_hcmkr import load, train
from tests.helpers import BASE_OPTIONS, train_run
from tests.inference.fixtures import get_tea_run
from tests.inference.helpers import SPECIAL_IDS


@pytest.fixture(scope="session")
def get_tiny_run(tiny, tmp_path_factory):
    """Return a function from a model to its run, which was moved and whose data set was deleted."""

    @cache
    def get_run(model, epochs=2):
        directory = tmp_path_factory.mktemp("runs")
        dataset = shutil.copytree(tiny, directory / "tiny")
        train_run(dataset, directory / "run", model=model, epochs=epochs, refit=model == "HCMKRPlus")
        shutil.rmtree(dataset)
        return (directory / "run").rename(directory / "moved")

    return get_run


@pytest.fixture(scope="session")
def colour_run(tmp_path_factory):
    """A run in which even users buy the red items, and odd users the blue ones."""
    rng = np.random.default_rng(0)
    items = [*SPECIAL_IDS, *(f"item{index}" for index in range(34))]
    events = [
        {"user": f"user{user}", "item": items[2 * item + user % 2]}
        for user in range(80)
        for item in rng.choice(20, 8, replace=False)
    ]
    catalogue = pd.DataFrame(
        {"item": items, "title": [f"The {item}" for item in items], "colour": ["red", "blue"] * 20}
    )
    output = tmp_path_factory.mktemp("colours") / "run"
    return train(pd.DataFrame(events), catalogue, output=output, epochs=40, eval_step=0, **BASE_OPTIONS).path


@pytest.fixture
def tea_ensemble(tmp_path_factory):
    return load(get_tea_run(tmp_path_factory))


@pytest.fixture(scope="session")
def tea_hcmkr(tmp_path_factory):
    """A model without tied scores, so that each list has one correct order. Tests must not modify it."""
    return load(get_tea_run(tmp_path_factory, "HCMKR"))
