"""The encoding of attributes, at the import and for new items."""

import pandas as pd
import pytest

import recbole_hcmkr
from recbole_hcmkr.data.corpus import TEST, Corpus
from recbole_hcmkr.data.importing.new_rows import read_new_knowledge
from tests.data.helpers import get_attribute_values
from tests.helpers import BASE_OPTIONS, get_triples

SALES = "user,item\nanna,1\nanna,2\nbob,3\n"
KINDS = ["cake stand", "garden hose", "tea towel"]
SHOP = pd.DataFrame(
    {
        "item": range(30),
        "description": [f"The {KINDS[index % 3]} of design{index}" for index in range(30)],
        "price": [f"${index * 50 + 0.5:,.2f}" for index in range(30)],
        "brand_id": [index % 15 for index in range(30)],
        "barcode": [f"B{index}" for index in range(30)],
    }
)


@pytest.fixture
def import_catalogue(run_import):
    def call(content, *arguments, suffix="csv", **keywords):
        return run_import(
            {"interactions.csv": SALES, f"attributes.{suffix}": content}, *arguments, **keywords
        )

    return call


def test_column_kinds_are_inferred(import_catalogue):
    corpus, summary = import_catalogue(SHOP.to_csv())
    assert corpus.relation_ids[1:] == ["brand_id", "price", "word"] and len(corpus.item_ids) == 31
    prices = get_attribute_values(corpus, "price")
    assert prices["0"] == prices["2"] == {"0.5 to 100.5"} and prices["29"] == {"1350.5 to 1450.5"}
    assert get_attribute_values(corpus, "brand_id")["16"] == {"1"}
    assert get_attribute_values(corpus, "word")["3"] == {"cake", "stand", "cake stand"}
    assert corpus.item_titles["3"] == "The cake stand of design3"
    assert "all values are distinct" in summary and "it is a row index" in summary


def test_column_kinds_option_overrides_inference(import_catalogue):
    corpus, _ = import_catalogue(SHOP.to_csv(), "--column_kinds=barcode=category,brand_id=number")
    assert get_attribute_values(corpus, "barcode")["4"] == {"B4"} and get_attribute_values(
        corpus, "brand_id"
    )["0"] == {"0 to 1"}
    import_catalogue(SHOP.to_csv(), "--column_kinds=prize=number", fails="Did you mean 'price'")


def test_words_are_weighted_by_count_and_limited(import_catalogue):
    content = "item,title\n1,Tea Tea Tea Pot\n2,Pot for tea\n3,緑茶の缶\n4,緑茶\n"
    corpus, _ = import_catalogue(content)
    tails = [corpus.entity_ids[tail] for tail in corpus.triples[:, 2]]
    mask = corpus.triples[:, 0] == corpus.item_ids.index("1")
    weights = {
        tail: weight
        for tail, weight, is_first_item in zip(tails, corpus.stored_triple_weights, mask, strict=True)
        if is_first_item
    }
    assert weights == pytest.approx({"word:tea": 1, "word:pot": 1 / (1 + 1.0986)}, abs=1e-3)
    assert "緑 茶" in get_attribute_values(corpus, "word")["4"]
    assert get_attribute_values(import_catalogue(content, "--max_words=1")[0], "word")["1"] == {"tea"}
    assert not len(import_catalogue(content, "--title_words=false")[0].triples)


def test_zero_flags_and_nulls_add_no_triple(import_catalogue):
    corpus, _ = import_catalogue(
        "item,Drama,Comedy,brand\n1,1,0,NULL\n2,0,true,N/A\n3,0.0,,\\N\n4,1,1,Acme\n"
    )
    assert get_attribute_values(corpus, "tag") == {"1": {"Drama"}, "2": {"Comedy"}, "4": {"Drama", "Comedy"}}
    assert get_attribute_values(corpus, "brand") == {"4": {"Acme"}}


LISTS = pd.DataFrame(
    {"item": [1, 2, 3], "genre": [["Film noir", None, "Kid's"], ["Drama"], []]}, index=[5, 3, 9]
)
RECORDS = LISTS.assign(
    genre=[[{"id": 1, "name": name} for name in names if name] for names in LISTS["genre"]]
)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("parquet", LISTS.to_parquet()),
        ("parquet", RECORDS.to_parquet()),
        ("csv", LISTS.to_csv()),
        ("csv", RECORDS.to_csv()),
        ("jsonl", LISTS.to_json(orient="records", lines=True)),
        ("tsv", "item\tgenre\n1\t['Film noir' \"Kid's\"]\n2\t['Drama']\n3\t[]\n"),
    ],
    ids=range(6),
)
def test_list_cells_are_split(suffix, content, import_catalogue):
    corpus, _ = import_catalogue(content, "--value_separator=;", suffix=suffix)
    assert corpus.relation_ids[1:] == ["genre"]
    assert get_attribute_values(corpus, "genre") == {"1": {"Film noir", "Kid's"}, "2": {"Drama"}}


def test_unusable_column_is_ignored(import_catalogue):
    content = pd.DataFrame({"item": [1], "size": [{"width": 2}], "kind": ["mug"]}).to_parquet()
    corpus, summary = import_catalogue(content, suffix="parquet")
    assert corpus.relation_ids[1:] == ["kind"] and "ignored; its cells are records" in summary


def test_new_item_uses_imported_bins_and_vocabulary(import_catalogue):
    corpus, _ = import_catalogue(SHOP.to_csv())
    row = {
        "item": 99.0,
        "description": "Glass cake stand",
        "price": 100.51,
        "brand_id": 1.0,
        "barcode": "B99",
    }
    new = read_new_knowledge(corpus.import_settings, corpus.item_ids[1:], pd.DataFrame([row]))
    assert new.items == ["99"] and new.item_titles == {"99": "Glass cake stand"}
    assert set(new.triples["tail"].to_pylist()) == {
        "attribute:price:0.5 to 100.5", "attribute:brand_id:1", "word:cake", "word:stand", "word:cake stand",
    }  # fmt: skip
    reread = read_new_knowledge(corpus.import_settings, (), SHOP).triples.drop_columns("weight")
    assert {tuple(triple.values()) for triple in reread.to_pylist()} == get_triples(corpus)


def test_relation_with_mostly_item_tails_links_items(run_import):
    triples = "head,relation,tail\nup,sequel,down\nup,tag,down\nup,tag,fun\ndown,tag,sad\n"
    files = {"interactions.csv": "user,item\na,up\na,down\n", "triples.csv": triples}
    corpus, _ = run_import(files)
    assert {("item:up", "sequel", "item:down"), ("item:up", "tag", "entity:down")} < get_triples(corpus)
    new = pd.DataFrame({"head": "left", "relation": ["sequel", "tag"], "tail": "up"})
    new_rows = read_new_knowledge(corpus.import_settings, ["up", "left"], triples=new)
    assert new_rows.triples["tail"].to_pylist() == ["item:up", "entity:up"]
    assert ("item:up", "sequel", "entity:down") in get_triples(run_import(files, "--separate_tails")[0])


def test_event_log_as_catalogue_yields_only_item_attributes(run_import):
    rows = [
        (f"u{index}", index % 2, f"order {index}", "typo" if index == 0 else ("mug", "rug")[index % 2])
        for index in range(8)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "order", "kind"]).to_csv(index=False)
    corpus, summary = run_import({"interactions.csv": log, "attributes.csv": log})
    assert get_attribute_values(corpus, "kind") == {"0": {"mug"}, "1": {"rug"}} and len(corpus.triples) == 2
    assert "user, order  ignored; it describes events" in summary


def test_train_accepts_dataframes_and_import_options():
    sales = pd.DataFrame(
        [(user, (user + index) % 30) for user in range(40) for index in range(6)], columns=["who", "item"]
    )
    new_rows = pd.DataFrame({"who": range(40), "item": [(user + 6) % 30 for user in range(40)]})
    import_options = {
        "test": new_rows,
        "user_column": "who",
        "column_kinds": {"brand_id": "number"},
        "max_words": 1,
    }
    model = recbole_hcmkr.train(
        [sales[:100], sales[100:]], SHOP, model="ItemKNN", output="run", **import_options, **BASE_OPTIONS
    )
    corpus = Corpus.load(model.path)
    assert corpus.build_positive_matrix(TEST).nnz == 40 and len(corpus.user_indices) == 280
    assert (
        get_attribute_values(corpus, "brand_id")["0"] == {"0 to 1"}
        and len(get_attribute_values(corpus, "word")["0"]) == 1
    )
