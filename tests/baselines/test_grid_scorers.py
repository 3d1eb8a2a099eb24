"""Pop, EASE, ItemKNN and iALS, and their grid search."""

import numpy as np
import pytest

from recbole_hcmkr import load
from recbole_hcmkr.data.corpus import TRAIN, VALID
from tests.helpers import build_fitted_scorer, train_run


def test_pop_ranks_by_the_number_of_users(tiny, tiny_corpus):
    train_run(tiny, "run", model="Pop", refit=True)
    counts = dict(
        zip(tiny_corpus.item_ids, tiny_corpus.build_positive_matrix(TRAIN, VALID).sum(0), strict=True)
    )
    recommendations = load("run").recommend("1")
    assert list(recommendations["score"]) == [counts[item] for item in recommendations["item_id"]]


def test_ials_solves_the_weighted_least_squares(tiny_corpus):
    options = {"alpha": 5, "reg_weight": 3, "embedding_size": 4, "iterations": 40}
    scorer = build_fitted_scorer(tiny_corpus, model="iALS", **options)[2]
    users, items = (table.double().numpy() for table in scorer.vectors()[:2])
    for item, column in enumerate(scorer.train.histories.matrix.T.toarray()):
        weighted = users.T * np.where(column, 5, 1)
        expected = np.linalg.solve(weighted @ users + 3 * np.eye(4), weighted @ column)
        assert items[item] == pytest.approx(expected, abs=5e-3)


def test_ease_with_a_degree_power_is_a_weighted_regression(tiny_corpus):
    scorer = build_fitted_scorer(tiny_corpus, model="EASE", reg_weight=20, degree_power=0.25)[2]
    matrix = scorer.train.histories.matrix.toarray().astype(float)
    degrees, weighted = matrix.sum(0), matrix.T * np.maximum(matrix.sum(1), 1) ** -0.5
    ridges = np.sqrt(np.maximum(degrees, 1))
    ridges *= 20 * (np.diag(weighted @ matrix) / ridges) @ degrees / (degrees @ degrees)
    for item in (1, 17, 60):
        mask = np.arange(len(degrees)) != item
        gram = weighted[mask] @ matrix[:, mask] + np.diag(ridges[mask])
        expected = np.linalg.solve(gram, weighted[mask] @ matrix[:, item])
        assert scorer.state["weights"][mask, item].numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "key", "fixed"), [("EASE", "reg_weight", {"degree_power": [0.0]}), ("ItemKNN", "shrink", {})]
)
def test_the_grid_is_searched_regardless_of_epochs(name, key, fixed, tiny, tiny_corpus):
    grid, expected = [3.0, 20.0, 1e5], []
    for value in grid:
        _, valid, scorer = build_fitted_scorer(tiny_corpus, model=name, **{key: value}, **fixed)
        expected.append(valid.measure(scorer)[0]["recall@20"])
    result = train_run(tiny, "run", model=name, epochs=1, **{key: grid}, **fixed)
    assert result["chosen"] == {key: [grid[np.argmax(expected)]]} | fixed
    assert [trial["valid"]["recall@20"] for trial in result["search"]] == expected


def test_two_options_are_searched_in_order_and_the_best_pair_is_selected(tiny):
    result = train_run(
        tiny, "run", model="EASE", reg_weight=[1, 30, 900], degree_power=[0, 0.25, 0.5], refit=True
    )
    trials = {(trial["reg_weight"], trial["degree_power"]): trial["valid"] for trial in result["search"]}
    ridge, power = max(trials, key=lambda pair: trials[pair]["recall@20"])
    assert list(trials) == [(1, 0.25), (30, 0.25), (900, 0.25), (ridge, 0), (ridge, 0.5)]
    assert result["chosen"] == {"reg_weight": [ridge], "degree_power": [power]}
    assert result["valid"] == trials[ridge, power]


def test_without_a_validation_split_the_search_uses_a_holdout(tiny, hcmkr):
    arguments = ("--model=EASE", "--eval_args.split={RS: [8, 0, 2]}", "--reg_weight=1e-3,30,1e-4,1e-5")
    output = hcmkr("train", "--dataset=tiny", f"--data_path={tiny.parent}", "--degree_power=0", *arguments)
    assert "reg_weight=30," in output.out and "selected on a holdout from the train split" in output.err
