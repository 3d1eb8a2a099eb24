"""Catalogue columns of lists, vectors, item ids and URLs, at the import and in later rows."""

import numpy as np
import pandas as pd
import pytest

import recbole_hcmkr
from recbole_hcmkr.data.importing.new_rows import read_new_knowledge
from recbole_hcmkr.data.merging import merge_knowledge
from recbole_hcmkr.errors import DataError, OptionError
from tests.data.helpers import get_attribute_values
from tests.helpers import BASE_OPTIONS, get_triples

ITEMS = [f"p{index}" for index in range(48)]
LOG = pd.DataFrame(
    [(f"u{user}", ITEMS[(user + 3 * step) % 48]) for user in range(48) for step in range(6)],
    columns=["user", "item"],
)
"""A user's items are equal modulo 3."""


def generate_vectors(count, seed=0):
    """Return vectors in three clusters, by index modulo 3."""
    centres = np.random.default_rng(0).normal(size=(3, 12))
    return centres[np.arange(count) % 3] + np.random.default_rng(seed).normal(0, 0.2, (count, 12))


@pytest.fixture
def import_columns(run_import):
    def call(*arguments, suffix="csv", fails=None, **columns):
        frame = pd.DataFrame({"item": ITEMS[: len(next(iter(columns.values())))], **columns})
        content = frame.to_parquet() if suffix == "parquet" else frame.to_csv(index=False)
        files = {"interactions.csv": LOG.to_csv(index=False), f"attributes.{suffix}": content}
        return run_import(files, *arguments, fails=fails)

    return call


def merge_rows(corpus, options=None, **columns):
    frame = pd.DataFrame(columns)
    return merge_knowledge(
        corpus, read_new_knowledge(corpus.import_settings, corpus.item_ids[1:], frame, **options or {})
    )


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("mood", ["Dark, Slow", "Slow", "Warm,Dark"], {"Dark", "Slow"}),
        ("mood", ["Dark; Slow", "Slow", "Warm;Dark"], {"Dark", "Slow"}),
        ("tags", ["red, tall", "blue, wide", "red"], {"red", "tall"}),
        ("genre_ids", ["3,17", "17", "4,3"], {"3", "17"}),
        ("crew", ["Al Bo, Cy Do, Ed Fu", "Gil Ho", "Ida Jo, Kim Lu"], {"Al Bo", "Cy Do", "Ed Fu"}),
        ("class:token_seq", ["War Drama", "War", "Drama"], {"War", "Drama"}),
        ("author", ["Roe, Jo; Li, Al", "Li, Al", "Roe, Jo"], {"Roe, Jo", "Li, Al"}),
        ("author", ["Roe, Jo", "Li, Al", "Roe, Jo"], {"Roe, Jo"}),
        ("city", ["Leeds, UK", "York, UK", "Leeds, UK"], {"Leeds, UK"}),
        ("tags", ["a, b|c", "c", "a, b"], {"a, b", "c"}),
        ("price", ["4,5", "5,4", "5,4"], {"4.5"}),
        ("price", ["1,200.50", "2,300.25", "2,300.25"], {"1200.5"}),
        ("released", ["Jan 5, 2020", "Feb 6, 2021", "Jan 5, 2021"], {"2020"}),
    ],
)
def test_only_lists_are_split(name, cells, expected, import_columns):
    corpus, _ = import_columns(**{name: cells})
    assert get_attribute_values(corpus, name.partition(":")[0])["p0"] == expected


def test_later_rows_use_detected_separator(import_columns):
    corpus, _ = import_columns(mood=["Dark, Slow", "Slow", "Warm, Dark"])
    assert get_attribute_values(merge_rows(corpus, item=["new"], mood=["Odd, Dark"]), "mood")["new"] == {
        "Odd",
        "Dark",
    }
    corpus, _ = import_columns("--value_separator=|", mood=["Dark, Slow", "Slow", "Warm, Dark"])
    assert get_attribute_values(corpus, "mood")["p0"] == {"Dark, Slow"}


@pytest.mark.parametrize(
    ("suffix", "format_vector"),
    [
        ("parquet", lambda vector: vector.astype(np.float32)),
        ("csv", lambda vector: vector.tolist()),
        ("csv", str),
        ("csv", lambda vector: ",".join(map(str, vector))),
    ],
)
def test_items_share_centroids_only_within_their_cluster(suffix, format_vector, import_columns):
    corpus, summary = import_columns(
        suffix=suffix, embedding=[None, *map(format_vector, generate_vectors(48)[1:])]
    )
    assert "vectors of 12 dimensions" in summary and corpus.count_linked_items() == 47
    corpus = merge_rows(corpus, item=["p48", "p49"], embedding=list(generate_vectors(2, seed=1)))
    links, clusters = (
        corpus.build_item_links()[1:],
        np.array([int(name[1:]) % 3 for name in corpus.item_ids[1:]]),
    )
    similarity = (links @ links.T).toarray()
    assert similarity[clusters[:, None] == clusters].sum() > 0.99 * similarity.sum()
    assert (similarity[-2:, :-2].sum(1) > 1).all()


def test_vector_of_other_length_is_rejected(import_columns):
    vectors = generate_vectors(12).tolist()
    import_columns(
        embedding=[*vectors, [0.3, 0.1]], fails="line 14: '[0.3, 0.1]' in the column 'embedding' has 2"
    )
    with pytest.raises(DataError, match="has 3 values, expected 12"):
        merge_rows(import_columns(embedding=vectors)[0], item=["new"], embedding=[[0.1, 0.2, 0.3]])


def test_new_items_are_recommended_by_vector_and_item_links():
    also_buy = [[ITEMS[(index + 3) % 48], ITEMS[(index + 6) % 48]] for index in range(48)]
    catalogue = pd.DataFrame({"item": ITEMS, "embedding": list(generate_vectors(48)), "also_buy": also_buy})
    model = recbole_hcmkr.train(LOG, catalogue, model="ItemKNN", output="run", **BASE_OPTIONS)
    by_vector = pd.DataFrame({"item": ["v0", "v1", "v2"], "embedding": list(generate_vectors(3, seed=1))})
    by_link = pd.DataFrame({"item": ["l0", "l1", "l2"], "also_buy": [["p21"], ["p22"], ["p23"]]})
    with pytest.raises(OptionError, match="--links has no effect"):
        model.add_items(by_vector, links="links.csv")
    model.add_items(by_vector)
    model.add_items(by_link)
    updated = recbole_hcmkr.update("run", attributes=pd.concat([by_vector, by_link]), output="updated")
    for recommender in (model, updated):
        for frame in (by_vector, by_link):
            top = recommender.recommend(["u0", "u1", "u2"], k=1, candidates=frame["item"].tolist())
            assert top["item_id"].tolist() == frame["item"].tolist()


def test_item_ids_link_items_and_later_rows_replace_them(import_columns):
    corpus, summary = import_columns(pairs_with=["p1|p2", "p0|gone", "p2|p0"])
    assert get_triples(corpus) == {
        *(("item:p0", "pairs_with", "item:p1"), ("item:p0", "pairs_with", "item:p2")),
        *(("item:p1", "pairs_with", "item:p0"), ("item:p1", "pairs_with", "attribute:pairs_with:gone")),
        ("item:p2", "pairs_with", "item:p0"),
    }
    assert "links to other items; 1 ids are not items" in summary
    updated = get_triples(merge_rows(corpus, item=["p0", "new"], pairs_with=["new", ""]))
    assert {tail for head, _, tail in updated if head == "item:p0"} == {"item:new"}
    assert "item:p1" not in {
        tail for *_, tail in get_triples(import_columns("--separate_tails", pairs_with=["p1", "p0"])[0])
    }


def test_numbers_are_item_ids_only_by_column_name_or_option(run_import):
    files = {
        "interactions.csv": "user,item\na,1\na,2\n",
        "attributes.csv": "item,shelf,related\n1,2,2\n2,1,\n",
    }
    for options, expected in (([], {"related"}), (["--item_relations=shelf"], {"related", "shelf"})):
        triples = get_triples(run_import(files, *options)[0])
        assert {relation for _, relation, tail in triples if tail.startswith("item:")} == expected


def test_item_ids_link_entities_of_research_layout(run_import):
    files = {"train.txt": "0 1 2\n", "test.txt": "0 3\n", "attributes.csv": "item,related\n1,3\n"}
    assert get_triples(run_import(files)[0]) == {("1", "related", "3")}


def test_urls_are_ignored_and_quoted_cells_truncated(import_columns):
    images = ["https://cdn.test/w_1,h_1/a.jpg"] * 4 + ["img/b.png"]
    corpus, summary = import_columns(image=images, price=["1", "2", "3", "4", "<b>" * 900])
    assert corpus.relation_ids[1:] == ["price"] and "its values are URLs" in summary
    assert max(map(len, summary.splitlines())) < 160


def test_later_rows_must_fit_imported_columns(import_columns):
    corpus, _ = import_columns(in_stock=["yes", "no"], kind=["mug", "mug"])
    with pytest.raises(DataError, match="row 2: 'sold out' in the column 'in_stock' is not one of yes"):
        merge_rows(corpus, item=["p0", "p1"], in_stock=["no", "sold out"])
    with pytest.raises(DataError, match=r"'available' that the import did not have.*available=category"):
        merge_rows(corpus, item=["p0"], available=["no"])
    assert not get_attribute_values(merge_rows(corpus, item=["p0"], InStock=["no"]), "tag")
    extended = merge_rows(corpus, {"column_kinds": "available=category"}, item=["p0"], available=["no"])
    assert get_attribute_values(merge_rows(extended, item=["p0"], available=["soon"]), "available") == {
        "p0": {"soon"}
    }
    assert merge_rows(corpus, item=["p0", "Total"], kind=["jug", ""]).item_ids == corpus.item_ids
