"""Lists, unknown ids, argument errors and output formats."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from recbole_hcmkr import load, train
from recbole_hcmkr.cli import main
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.errors import DataError
from tests.helpers import BASE_OPTIONS, get_pairs, run_python
from tests.inference.fixtures import ORDERS, get_tea_run, read_text_columns
from tests.inference.helpers import SPECIAL_IDS, get_item_ids, read_lists

pytestmark = pytest.mark.xdist_group("tea")


RANX_SCRIPT = """
import json, ranx
for relevant, scores, metrics in json.load(open("cases.json")):
    print(json.dumps(ranx.evaluate(ranx.Qrels(relevant), ranx.Run(scores), metrics, make_comparable=True)))
"""


def test_ranx_reproduces_the_test_metrics(get_tiny_run, tiny_corpus, hcmkr):
    relevant, cases, expected = {}, [], []
    for user, item in get_pairs(tiny_corpus, TEST):
        relevant.setdefault(user, {})[item] = 1
    for run in map(get_tiny_run, ("HCMKR", "HCMKRPlus", "BPR", "EASE")):
        hcmkr("recommend", run, "--all", "--keep-test", "--output=top.tsv")
        scores = {}
        for user, _, item, score in read_lists("top.tsv").itertuples(index=False):
            scores.setdefault(user, {})[item] = score
        metrics = json.loads((run / "result.json").read_text())["test"]
        cases.append([relevant, scores, list(metrics)])
        expected.append(pytest.approx(metrics, abs=1e-6))
    Path("cases.json").write_text(json.dumps(cases))
    # Only a new process can disable Numba, which takes a minute to compile ranx.
    stdout = run_python(RANX_SCRIPT, Path.cwd(), NUMBA_DISABLE_JIT="1", IR_DATASETS_HOME=str(Path.cwd()))
    assert list(map(json.loads, stdout.splitlines())) == expected


def test_large_k_returns_exactly_the_unseen_items(get_tiny_run, tiny_corpus):
    model = load(get_tiny_run("HCMKR"))
    all_pairs = {(user, item) for user in model.users for item in model.items}
    for keep_test, masked_splits in ((False, (TRAIN, VALID, TEST)), (True, (TRAIN, VALID))):
        lists = model.recommend(k=10**9, keep_test=keep_test)
        expected = all_pairs - get_pairs(tiny_corpus, *masked_splits)
        assert set(zip(lists["user_id"], lists["item_id"], strict=True)) == expected
        assert (lists["rank"] == lists.groupby("user_id").cumcount() + 1).all()
        assert (lists.groupby("user_id")["score"].diff().dropna() <= 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--users=1,nobody", "--strict"], "Unknown user 'nobody'"),
        (["--users=[PAD]", "--strict"], "Unknown user"),
        (["--history=1,nothing", "--strict"], "Unknown item 'nothing'"),
        (["--users=1", "--exclude=nothing", "--strict"], "Unknown item 'nothing'"),
        (["--users=1", "--exclude=@missing.txt"], "missing.txt: no such file"),
        (["--users=1,2", "--history=3"], "one user's history"),
        (["--users=1", "--where=green"], "COLUMN=VALUE"),
        (["--users=1", "--max_per=kind"], "COLUMN=N"),
        (["--all", "--k=0"], "k=0"),
        (["--all", "--output=top.doc"], ".parquet"),
    ],
)
def test_invalid_arguments_print_an_error(arguments, message, get_tiny_run, hcmkr):
    hcmkr("recommend", get_tiny_run("HCMKR"), *arguments, fails=message)


def test_unknown_user_gets_a_marked_fallback_list(tea_ensemble, hcmkr):
    lists, known_list = tea_ensemble.recommend(["c1", "stranger"], k=5), tea_ensemble.recommend("c1", k=5)
    assert lists.groupby("user_id")["fallback"].all().to_dict() == {"c1": False, "stranger": True}
    assert lists.attrs["unknown_users"] == ["stranger"]
    assert get_item_ids(lists)[:5] == get_item_ids(known_list) and "fallback" not in known_list
    fallback = get_item_ids(lists)[5:]
    assert get_item_ids(tea_ensemble.recommend(history=[], k=5)) == fallback
    assert get_item_ids(tea_ensemble.similar_items("nothing", k=5)) == fallback
    recent_orders = read_text_columns(ORDERS).query("ordered_at >= '2024-06-10'")
    assert fallback[0] in recent_orders.groupby("product_id")["customer_id"].nunique().nlargest(2).index
    assert "Unknown users: 2, such as 'x'" in hcmkr("recommend", tea_ensemble.path, "--users=x,c1,y").err


@pytest.mark.parametrize("argument", ["history", "exclude", "candidates"])
def test_unknown_items_are_skipped_unless_strict(argument, tea_hcmkr):
    known, mixed = {argument: ["001", "020"]}, {argument: ["001", "x", "y", "x", "020"]}
    lists = tea_hcmkr.recommend("c1", **mixed)
    assert lists.equals(tea_hcmkr.recommend("c1", **known, strict=True))
    assert lists.attrs["unknown_items"] == ["x", "y"] and ": 2, such as 'x'" in lists.attrs["notes"][0]
    with pytest.raises(DataError, match="Unknown item 'x' and 1 more"):
        tea_hcmkr.recommend("c1", **mixed, strict=True)


def test_ids_are_normalised_as_at_import():
    events = [(15600.0 + user, float(item)) for user in range(9) for item in range(user, user + 6)]
    model = train(pd.DataFrame(events, columns=["user", "item"]), model="ItemKNN", **BASE_OPTIONS)
    expected = model.recommend("15606", exclude=["5"], strict=True)
    for user, item in ((15606, 5), (15606.0, 5.0), ("15606.0", " 5.0"), (np.float64(15606), np.int32(5))):
        assert model.recommend(user, exclude=[item], strict=True).equals(expected)


@pytest.mark.parametrize("model", ["HCMKRPlus", "EASE"])
def test_similar_returns_one_list_for_each_item(model, tmp_path_factory, hcmkr):
    run = get_tea_run(tmp_path_factory, model)
    stdout = hcmkr("similar", run, "--item=001,020", "--k=3", "--exclude=002", "--max_per=origin=1").out
    lists, recommender = read_lists(io.StringIO(stdout)), load(run)
    assert lists.groupby("similar_to")["item_id"].agg(list).to_dict() == {
        item: get_item_ids(recommender.similar_items(item, 3, exclude=["002"], max_per={"origin": 1}))
        for item in ("001", "020")
    }


def test_ids_stay_strings_in_every_format(colour_run, hcmkr):
    for suffix in ("tsv", "csv", "parquet", "xlsx"):
        hcmkr("recommend", colour_run, "--history=item0", "--k=99", f"--output=top.{suffix}")
    lists = pd.read_parquet("top.parquet")
    assert set(SPECIAL_IDS) < set(lists["item_id"])
    assert list(lists["title"]) == [f"The {item}" for item in lists["item_id"]]
    escaped = list(lists["item_id"].replace("=1+1", "'=1+1"))
    assert get_item_ids(read_lists("top.tsv")) == get_item_ids(read_lists("top.csv", ",")) == escaped
    cells = openpyxl.load_workbook("top.xlsx").active["C"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(item, "s") for item in lists["item_id"]]


def test_stdout_is_utf8_in_any_locale(colour_run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["recommend", str(colour_run), "--history=007", "--candidates=東京"]) == 0
    assert "東京" in sys.stdout.buffer.getvalue().decode()


def test_load_preserves_the_random_state(get_tiny_run):
    run = get_tiny_run("HCMKR")
    np.random.seed(1)
    load(run)
    assert np.random.rand() == np.random.RandomState(1).rand()
