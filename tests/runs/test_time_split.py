"""A log with timestamps: the split by time, repeat interactions, and cold users and items."""

import json
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from recbole_hcmkr import load, train
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID, Corpus
from recbole_hcmkr.errors import DataError, OptionError
from tests.helpers import BASE_OPTIONS, generate_log, get_pairs, load_split_corpus, write_files

pytestmark = pytest.mark.xdist_group("time-split")

SALES, CATALOGUE = generate_log()
SPLIT_TIME = "2024-06-20"
SMALL_MODEL_OPTIONS = {
    "HCMKRPlus": {"embedding_size": 8, "epochs": 4},
    "HCMKR": {"embedding_size": 8, "epochs": 4},
    "KGAT": {"epochs": 2},
}


def train_shop(model, output, sales=SALES, **options):
    options = (
        BASE_OPTIONS | SMALL_MODEL_OPTIONS.get(model, {}) | {"test_from": SPLIT_TIME, "refit": True} | options
    )
    return train(sales, CATALOGUE, model=model, output=output, **options)


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    return cache(lambda model: train_shop(model, tmp_path_factory.mktemp("run")))


def group_items_by_user(rows):
    return rows.groupby("user_id")["item_id"].agg(set).to_dict()


BEFORE, AFTER = (
    group_items_by_user(rows)
    for rows in (SALES[SALES["date"] < SPLIT_TIME], SALES[SALES["date"] >= SPLIT_TIME])
)


def test_by_default_the_last_period_is_the_test_and_the_served_model_has_every_row(hcmkr):
    SALES.to_csv("sales.csv", index=False)
    hcmkr("import", "--interactions=sales.csv", "--name=shop")
    output = hcmkr("train", "--dataset=shop", "--model=EASE", "--threads=1", "--output=run").out
    corpus, result = Corpus.load(Path("run")), load("run").result
    timestamps = [corpus.timestamps[corpus.splits == split] for split in (TRAIN, VALID, TEST)]
    assert timestamps[0].max() < timestamps[1].min() and timestamps[1].max() < timestamps[2].min()
    assert 0.08 < len(timestamps[2]) / len(SALES) <= 0.2 and result["fitted_on"] == ["train", "valid", "test"]
    first_day = str(pd.Timestamp(timestamps[2].min(), unit="s").date())
    for message in (
        f"test {first_day} to",
        "RecentPop",
        "BuyAgain",
        "test, repeats",
        "had no history",
        "every row",
    ):
        assert message in output
    hcmkr("train", "--config_files=run/config.yaml", "--output=again")
    assert load("again").result["test"] == result["test"]
    hcmkr("train", "--dataset=shop", "--model=EASE", "--threads=1", "--eval_args.order=RO", "--output=random")
    assert "periods" not in load("random").result and not Corpus.load(Path("random")).is_time_split


def test_a_test_file_that_follows_the_log_equals_a_split_by_time(get_run):
    before, after = SALES[SALES["date"] < SPLIT_TIME], SALES[SALES["date"] >= SPLIT_TIME]
    actual = train_shop("EASE", "run", before, test=after, test_from="auto").result
    assert [actual[key] for key in ("test", "periods")] == [
        get_run("EASE").result[key] for key in ("test", "periods")
    ]


@pytest.mark.parametrize(
    ("sales", "split_time", "error", "message"),
    [
        (SALES, "2030-01-01", DataError, "the log runs from 2024-01"),
        (SALES, "20/06/2024", OptionError, "such as 2024-03-31"),
        (SALES.drop(columns="date"), SPLIT_TIME, DataError, "needs a time"),
    ],
)
def test_an_invalid_test_from_is_rejected(sales, split_time, error, message):
    with pytest.raises(error, match=message):
        train_shop("Pop", "run", sales, test_from=split_time)
    assert not Path("run").exists()


def test_a_log_with_a_single_timestamp_is_split_at_random():
    result = train_shop("Pop", "run", SALES.assign(date="2024-01-01"), test_from="auto").result
    assert "periods" not in result and result["test_counts"]["new_users"] == 0


@pytest.mark.parametrize("model", ["HCMKRPlus", "ItemBlend", "HCMKR", "KGAT", "EASE", "RecentPop"])
def test_rows_after_the_split_time_do_not_affect_the_model(model, get_run):
    rng, size = np.random.default_rng(0), 700
    future = {
        "user_id": [f"u{user}" for user in rng.integers(100, 400, size)],
        "item_id": [f"i{item}" for item in rng.integers(130, size=size)],
        "date": pd.Timestamp(SPLIT_TIME) + pd.to_timedelta(rng.integers(200, size=size), "D"),
    }
    first, second = (
        get_run(model),
        train_shop(model, "run", pd.concat([SALES[SALES["date"] < SPLIT_TIME], pd.DataFrame(future)])),
    )
    assert_close(*(load_file(run.path / "weights.safetensors") for run in (first, second)), rtol=0, atol=0)
    assert first.result["valid"] == second.result["valid"] and first.result["test"] != second.result["test"]


def test_without_a_split_by_time_timestamps_do_not_affect_the_model():
    shuffled = SALES.assign(date=np.random.default_rng(0).permutation(SALES["date"]))
    first, second = (
        train_shop("ItemBlend", f"run{n}", sales, test_from=None) for n, sales in enumerate((SALES, shuffled))
    )
    assert first.recommend().equals(second.recommend())


@pytest.mark.parametrize("model", ["HCMKRPlus", "EASE"])
@pytest.mark.parametrize("mode", ["exclude", "include", "only"])
def test_the_test_metrics_match_the_served_lists(model, mode, get_run):
    lists = (
        get_run(model)
        .recommend(list(AFTER), 10, repeats=mode, keep_test=True)
        .groupby("user_id")["item_id"]
        .agg(set)
    )
    recalls = []
    for user, items in AFTER.items():
        history, recommended = BEFORE.get(user, set()), lists.get(user, set())
        assert {"exclude": not recommended & history, "include": True, "only": recommended <= history}[mode]
        if relevant := {"exclude": items - history, "include": items, "only": items & history}[mode]:
            recalls.append(len(recommended & relevant) / len(relevant))
    assert np.mean(recalls) == pytest.approx(
        get_run(model).result["test_by_repeats"][mode]["recall@10"], abs=1e-6
    )


def test_the_reference_metrics_match_runs_of_those_models(get_run):
    references = get_run("EASE").result["references"]
    assert references["RecentPop"] == get_run("RecentPop").result["test_by_repeats"]
    assert references["BuyAgain"]["include"] == train_shop("BuyAgain", "run", repeatable=True).result["test"]


def test_the_ensemble_beats_the_reference_models_on_new_and_on_all_items(get_run):
    result = get_run("ItemBlend").result
    ensemble, references = result["test_by_repeats"], result["references"]
    assert ensemble["exclude"]["ndcg@10"] > 1.2 * references["RecentPop"]["exclude"]["ndcg@10"]
    assert ensemble["include"]["ndcg@10"] > references["BuyAgain"]["include"]["ndcg@10"]


def test_buy_again_ranks_by_count_and_by_recency():
    rows = [("a", "old", 0), ("a", "often", 70), ("a", "often", 71), ("a", "often", 72), ("a", "late", 75)]
    rows += [(f"u{day % 7}", f"i{day % 5}", day) for day in range(100)]
    sales = pd.DataFrame(
        [(user, item, pd.Timestamp(2024, 1, 1) + timedelta(days=day)) for user, item, day in rows],
        columns=SALES.columns,
    )
    model = train(sales, model="BuyAgain", half_life=2, output="run", **BASE_OPTIONS)
    assert list(model.recommend("a", 3, repeats="include")["item_id"]) == ["often", "late", "old"]


@pytest.mark.parametrize("model", ["HCMKRPlus", "HCMKR", "EASE"])
def test_a_user_without_a_history_gets_recently_popular_items(model, get_run):
    new_users, train_rows = sorted(AFTER.keys() - BEFORE.keys()), SALES[SALES["date"] < SPLIT_TIME]
    assert len(new_users) == get_run(model).result["test_counts"]["new_users"] > 1
    latest = train_rows.groupby(["user_id", "item_id"])["date"].max()
    age = (latest.max() - latest).dt.total_seconds() / Corpus.load(get_run(model).path).valid_duration
    expected = list((0.5 ** (age / 0.3)).groupby("item_id").sum().nlargest(5).index)
    lists = get_run(model).recommend(new_users, 5, keep_test=True).groupby("user_id")["item_id"].agg(list)
    assert all(recommended == expected for recommended in lists)


@pytest.mark.parametrize("model", ["HCMKRPlus", "ItemBlend", "HCMKR", "EASE"])
def test_cold_items_match_preferences_and_are_capped(model, get_run):
    recommender, train_rows = get_run(model), SALES[SALES["date"] < SPLIT_TIME]
    cold_items = sorted(set(CATALOGUE["item_id"]) - set(train_rows["item_id"]))
    assert len(cold_items) / len(CATALOGUE) > 1 / 3
    assert recommender.recommend(list(BEFORE), 20, keep_test=True)["item_id"].isin(cold_items).mean() <= 0.05
    best = recommender.recommend(list(BEFORE), 1, candidates=cold_items, keep_test=True)
    assert np.mean(best["user_id"].str[1:].astype(int) % 3 == best["item_id"].str[1:].astype(int) % 3) > 0.7
    for user, _, item, score in best[:3].itertuples(index=False):
        explanation = recommender.explain(user, item)
        assert explanation.contributions["contribution"].sum() == pytest.approx(score, rel=1e-4, abs=1e-5)


def test_similar_items_match_preferences_and_ignore_the_trend(get_run):
    similar = get_run("ItemBlend").similar_items(["i1", "i2", "i80"], 5)
    assert (similar["similar_to"].str[1:].astype(int) % 3 == similar["item_id"].str[1:].astype(int) % 3).all()


def test_cold_items_are_recommended_if_most_sales_are_of_new_items():
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 200, 3000)
    sales = pd.DataFrame(
        {
            "user_id": [f"u{user}" for user in rng.integers(100, size=len(days))],
            "item_id": [
                f"i{int(item)}" for item in np.clip(days * 0.3 + rng.uniform(0, 12, len(days)), 0, 89)
            ],
            "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    recommended = train_shop("ItemBlend", "run", sales).recommend(k=20, keep_test=True)
    assert 0.1 < 1 - recommended["item_id"].isin(sales[sales["date"] < SPLIT_TIME]["item_id"]).mean() < 0.5


def test_the_item_order_in_an_adjacency_list_is_the_time_only_with_order_to(hcmkr):
    lines = {user: np.random.default_rng(user).permutation(30)[:11] for user in range(20)}
    files = {
        name: "".join(f"{user} {' '.join(map(str, items[split]))}\n" for user, items in lines.items())
        for name, split in (("train.txt", slice(10)), ("test.txt", slice(10, None)))
    }
    hcmkr("import", write_files(Path("lines"), files))
    ordered, unordered = (
        load_split_corpus(Path("dataset/lines"), **options)
        for options in ({"eval_args": {"order": "TO"}}, {})
    )
    assert (
        get_pairs(ordered, VALID)
        == {(str(user), str(items[9])) for user, items in lines.items()}
        != get_pairs(unordered, VALID)
    )
    assert ordered.is_time_split and not unordered.is_time_split
    hcmkr(
        "train", "--dataset=lines", "--model=ItemBlend", "--threads=1", "--eval_args.order=TO", "--output=run"
    )
    result = json.loads(Path("run/result.json").read_text())
    assert "after" in result["blend"] and "periods" not in result and result["fitted_on"] == ["train"]
