"""`hcmkr import` of a user's tables."""

import json
from pathlib import Path

import pandas as pd
import pytest

from recbole_hcmkr.data import text
from tests.data.helpers import get_positive_pairs
from tests.helpers import get_pairs, get_triples

SALES = """user_id,item_id,rating,timestamp
007,NA,4.5,2024-01-13
007,null,2,2024-02-14
Zoë,NA,5,2024-03-15
東京,7,4,2024-03-16
"""
PAIRS = {("007", "NA"), ("Zoë", "NA"), ("東京", "7")}


@pytest.mark.parametrize(
    "content",
    [
        SALES,
        "\ufeff" + SALES.replace("\n", "\r\n"),
        SALES.replace(",", ";").replace("4.5", "4,5"),
        SALES.replace(",", "\t"),
        SALES.replace(",", " , "),
        SALES.replace("user_id,item_id,rating,timestamp", "Customer ID,productId,STARS,Date"),
        "Sales of 2024\n\n" + SALES.replace("\nZoë", "\n,,,\n\nZoë").rstrip(),
        "".join('"' + line.replace(",", '","') + '"\n' for line in SALES.splitlines()),
        SALES + SALES.splitlines()[0],
        *(
            SALES.replace("2024-01-13", form.format(1, 13, "Jan"))
            .replace("2024-02-14", form.format(2, 14, "Feb"))
            .replace("2024-03-15", form.format(3, 15, "Mar"))
            .replace("2024-03-16", form.format(3, 16, "Mar"))
            for form in ("{1}.{0}.2024", "{0}/{1}/24", "{1}/{0}/2024 00:00", "{1} {2} 2024", "2024/{0}/{1}")
        ),
    ],
)
def test_csv_dialects_and_date_formats_give_same_result(content, run_import):
    corpus, summary = run_import({"interactions.csv": content}, "--min_rating=4")
    assert get_pairs(corpus.select_events(corpus.stored_weights > 0)) == PAIRS
    assert "007\tNA\t4.5\t1705104000\t1\t2\n" in Path("dataset/shop/shop.inter").read_text()
    assert "1 interactions are seen but not positive" in summary and "No knowledge graph" in summary


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SALES + "a,b,1,2024-01-01,extra\n", "line 6: 5 columns, but the header has 4"),
        (SALES.replace("Zoë", '"Zoë'), "line 4: a quote"),
        (SALES.replace("4.5", "good"), "line 2: the rating 'good' is not a number"),
        (SALES.replace("2024-02-14", "soon"), "line 3: the timestamp 'soon'"),
        ("user,item,date\na,b,01/02/2024\n", "day or the month first"),
        (SALES.replace("user_id", "who"), "--user_column"),
        (SALES.encode("utf-16"), "--encoding"),
        ("user,item\n", "no usable interaction"),
        ("", "is empty"),
        ("user,item\na," + "x" * (text.MAX_LINE_LENGTH + 1), "line 2: longer than the limit"),
    ],
    ids=lambda value: None if len(value) < 50 else "file",
)
def test_invalid_file_reports_line_and_cause(content, message, run_import):
    run_import({"interactions.csv": content}, fails=message)


def test_explicit_column_names_and_parquet_ids(run_import):
    table = pd.DataFrame({"who": ["007", "007", None], "what": [10**12, 7, 7]})
    corpus, summary = run_import(
        {"interactions.parquet": table.to_parquet()}, "--user_column=who", "--item_column=what"
    )
    assert get_pairs(corpus) == {("007", "1000000000000"), ("007", "7")}
    assert "no user id" in summary


def test_attributes_become_relations_with_separate_entities(run_import):
    attributes = 'id,title,genre,mood\nNA,"Up, Up",Comedy|Drama,Drama\n7,Down,Drama,\nunsold,Other,Comedy,\n'
    corpus, summary = run_import({"interactions.csv": SALES, "attributes.csv": attributes})
    assert get_triples(corpus) == {
        ("item:NA", "genre", "attribute:genre:comedy"),
        ("item:NA", "genre", "attribute:genre:drama"),
        ("item:NA", "mood", "attribute:mood:drama"),
        ("item:7", "genre", "attribute:genre:drama"),
        ("item:unsold", "genre", "attribute:genre:comedy"),
    }
    assert corpus.item_titles == {"NA": "Up, Up", "7": "Down", "unsold": "Other"}
    assert "3 items (75.0%) have knowledge" in summary and "1 items are only in the catalogue" in summary


def test_category_ignores_case_and_unicode_form(run_import):
    attributes = "id,genre\nNA,Film Caf\u00e9\n7,film\u00a0CAFE\u0301\nnull,Film Cafe\n"
    corpus = run_import({"interactions.csv": SALES, "attributes.csv": attributes})[0]
    titles = {head: corpus.entity_titles[tail] for head, _, tail in get_triples(corpus)}
    assert titles == {"item:NA": "Film Caf\u00e9", "item:7": "Film Caf\u00e9", "item:null": "Film Cafe"}


def test_numeric_tail_is_not_an_item_by_default(run_import, hcmkr):
    files = {"interactions.csv": SALES, "triples.tsv": "head\trelation\ttail\nNA\tsequel\t7\n"}
    corpus, summary = run_import(files)
    assert get_triples(corpus) == {("item:NA", "sequel", "entity:7")} and "--item_relations=sequel" in summary
    hcmkr("import", "--interactions=source/interactions.csv", "--name=shop", fails="already exists")
    assert get_triples(run_import(files, "--item_relations=sequel")[0]) == {("item:NA", "sequel", "item:7")}


def test_attributes_without_matching_ids_are_rejected(run_import):
    run_import({"interactions.csv": SALES, "attributes.csv": "id,genre\n07,Drama\n"}, fails="ids like '07'")


def test_dataset_without_graph_warns_and_trains(run_import, hcmkr):
    rows = "".join(f"u{user},i{user % 10}-{item}\n" for user in range(60) for item in range(6))
    assert len(get_positive_pairs(run_import({"interactions.csv": "user,item\n" + rows})[0])) == 360
    stderr = hcmkr("train", "--dataset=shop", "--model=ItemKNN", "--topk=1", "--output=run").err
    assert "no knowledge graph" in stderr
    # Of some 55 unseen items, only the user's group of six is relevant.
    assert json.loads(Path("run/result.json").read_text())["test"]["ndcg@1"] > 0.4
