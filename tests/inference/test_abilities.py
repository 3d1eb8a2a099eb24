"""A model without an ability reports the cause in Python, in the CLI and over HTTP."""

from pathlib import Path

import numpy as np
import pytest

from recbole_hcmkr import load
from recbole_hcmkr.errors import OptionError
from tests.inference.helpers import get_item_ids
from tests.server.helpers import serve_in_thread

pytestmark = pytest.mark.xdist_group("tea")


DISTANCE_SCORE, DISTANCE_RANKING, NONLINEAR_ENCODER = (
    f"tests.model.variants:{name}" for name in ("DistanceScore", "DistanceRanking", "NonlinearEncoder")
)


def assert_rejected(run, hcmkr, command, arguments, cause):
    """Assert that the three interfaces reject `command` with the same message, which contains `cause`."""
    method = getattr(load(run, trust_code=True), command.replace("similar", "similar_items"))
    with pytest.raises(OptionError, match=cause) as error:
        method(**arguments)
    flags = [
        f"--{name}" if value is True else f"--{name}={''.join(value)}" for name, value in arguments.items()
    ]
    hcmkr(command, run, "--trust_code", *flags, fails=str(error.value))
    if command != "export":
        with serve_in_thread(run) as client:
            response = client.post(command, json=arguments)
        assert (response.status_code, response.json()) == (422, {"error": str(error.value)})


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("BPR", "cannot score a new user"),
        (DISTANCE_RANKING, "full_sort_predict"),
        (NONLINEAR_ENCODER, "encoder"),
    ],
)
def test_unscorable_history_is_only_masked_with_a_note_or_rejected(model, cause, get_tiny_run, hcmkr):
    run = get_tiny_run(model)
    assert_rejected(run, hcmkr, "recommend", {"history": ["1"], "strict": True}, cause)
    recommender = load(run, trust_code=True)
    new_list = recommender.recommend(history=["1"], k=1000)
    assert new_list["fallback"].all() and "1" not in get_item_ids(new_list)
    assert cause in new_list.attrs["notes"][-1]

    top_item, *other_items = get_item_ids(recommender.recommend("3", 4))
    known_list = recommender.recommend("3", 3, history=[top_item])
    assert get_item_ids(known_list) == other_items and cause in known_list.attrs["notes"][0]
    assert cause in hcmkr("recommend", run, "--trust_code", "--history=1").err
    with serve_in_thread(run) as client:
        assert client.post("recommend", json={"history": ["1"]}).json()["notes"] == new_list.attrs["notes"]


@pytest.mark.parametrize(
    ("model", "command", "arguments", "cause"),
    [
        (DISTANCE_SCORE, "explain", {"user": "3", "item": "5"}, "not the inner product"),
        (DISTANCE_RANKING, "explain", {"history": ["1"], "item": "5"}, "not the inner product"),
        (NONLINEAR_ENCODER, "explain", {"user": "3", "item": "5"}, "encoder"),
        (DISTANCE_RANKING, "similar", {"item": "5"}, "cannot compare items.*full_sort_predict"),
        (DISTANCE_SCORE, "export", {"output": "vectors"}, "not the inner product"),
        (DISTANCE_RANKING, "export", {"output": "vectors"}, "not the inner product"),
        ("EASE", "export", {"output": "vectors"}, "cannot export vectors"),
    ],
)
def test_missing_ability_is_rejected_with_its_cause(model, command, arguments, cause, get_tiny_run, hcmkr):
    assert_rejected(get_tiny_run(model), hcmkr, command, arguments, cause)
    assert not Path("vectors").exists()


def test_histories_and_similar_items_use_an_overridden_score(get_tiny_run):
    model = load(get_tiny_run(DISTANCE_SCORE), trust_code=True)
    expected = model.recommend("3", strict=True)
    assert np.allclose(model.recommend("3", history=[], strict=True)["score"], expected["score"], atol=1e-4)
    new_list = model.recommend(history=["5"], strict=True)
    assert (new_list["score"] < 0).all() and "fallback" not in new_list
    assert model.similar_items("5").equals(new_list.drop(columns="user_id"))
