"""Finding the header of a text table, and options that would have no effect."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_hcmkr.data.importing import column_specs
from recbole_hcmkr.data.tables.header import find_header
from recbole_hcmkr.errors import DataError, OptionError
from tests.helpers import get_pairs, load_split_corpus, write_files

RENTALS = "who,what,plan,medium\na,x,trial,disc\nb,y,client,film\nc,x,trial,film\n"
LOG = "user,item\n" + "".join(f"u{user},i{(user + step) % 9}\n" for user in range(9) for step in range(5))
CATALOGUE = "item,kind\ni1,mug\ni2,mug\n"


def test_missing_columns_error_shows_real_header_and_both_options(run_import):
    files = {"interactions.csv": RENTALS}
    run_import(
        files, fails="('who', 'what', 'plan', 'medium'). Name them with --user_column and --item_column"
    )
    corpus, _ = run_import(files, "--user_column=who", "--item_column=what")
    assert get_pairs(corpus) == {("a", "x"), ("b", "y"), ("c", "x")}


def test_catalogue_value_is_not_item_column_name(run_import):
    files = {"interactions.csv": LOG, "attributes.csv": "key,medium\ni1,Series\ni2,Book\n"}
    run_import(files, fails="('key', 'medium'). Name it with --attribute_item_column")


def test_first_data_row_is_rejected_even_if_options_name_its_cells(run_import):
    files = {"interactions.csv": "ann,tea\nann,jam\nbob,ham\n"}
    run_import(files, "--user_column=ann", "--item_column=tea", fails="seems to have no header")
    assert len(get_pairs(run_import(files, "--header=user,item")[0])) == 3


VALUES = st.sampled_from(["member", "client", "book", "movie", "a", "7", ""])


@settings(max_examples=40)
@given(
    st.lists(st.lists(VALUES, min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(["", "Loans\n\n"]),
)
def test_header_is_never_below_first_full_row(rows, title):
    lines = (title + "".join(",".join(row) + "\n" for row in [["who", "what", "how"], *rows])).splitlines(
        True
    )
    assert find_header("log.csv", lines, [column_specs.USER, column_specs.ITEM]).names == [
        "who",
        "what",
        "how",
    ]


@pytest.mark.parametrize("prefix", ["Sales, March\n", "Exported,2024-03-01\nShop,North\n\n"])
def test_title_with_as_many_cells_as_header_is_skipped(prefix, run_import):
    assert get_pairs(run_import({"interactions.csv": prefix + "user,item\nuser,b\n"})[0]) == {("user", "b")}


def test_household_is_user(run_import):
    assert get_pairs(run_import({"interactions.csv": "household_key,sku\nh,s\n"})[0]) == {("h", "s")}


@pytest.mark.parametrize(
    ("files", "option", "message"),
    [
        ({}, "--item_relations=kind", "no effect without a table of attributes or triples"),
        ({}, "--max_words=3", "no effect without a table of attributes"),
        ({}, "--links=links.csv", "no effect without a table of triples"),
        ({}, "--layout=kgat", "no effect without a DIRECTORY"),
        ({}, "--header=a,b", "the table has a header"),
        ({"attributes.csv": CATALOGUE}, "--head_column=item", "no effect without a table of triples"),
        ({"attributes.csv": CATALOGUE}, "--item_relations=sequel", "'sequel' is not a used column"),
        ({"attributes.csv": CATALOGUE}, "--item_relations=kind", "line 2: 'mug' in the column 'kind' is not"),
        ({"triples.nt": "<i1> <kind> <mug> .\n"}, "--tail_column=o", "no effect on the RDF file"),
    ],
)
def test_option_without_effect_is_rejected(files, option, message, run_import):
    run_import({"interactions.csv": LOG} | files, option, fails=message)


def test_table_option_is_rejected_for_research_layout(run_import):
    run_import({"train.txt": "0 1 2\n", "test.txt": "0 3\n"}, "--time_column=t", fails="has no effect")


def test_split_option_must_fit_predefined_splits():
    header, _, rows = LOG.replace(",", "\t").replace("user\titem", "user_id\titem_id").partition("\n")
    directory = write_files(
        Path("s"), {"s.train.inter": f"{header}\n{rows}", "s.test.inter": f"{header}\nu0\ti8\n"}
    )
    for split in ({"RS": [0.8, 0.1, 0.1]}, {"LS": "valid_and_test"}):
        with pytest.raises(OptionError, match="defines its own test split"):
            load_split_corpus(directory, eval_args={"split": split})
    assert load_split_corpus(directory, eval_args={"split": {"RS": [0.6, 0.4, 0]}}).count_positives(1) == 18


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"s.inter": "user_id:token\titem_id:token_seq\na\t1\nb\t1 2\n"}, {}),
        (
            {
                "s.inter": "user_id:token\titem_id:token\na\t1\n",
                "s.item": "item_id:token\tclass:token_seq\n2\tWar\n1\tWar Drama\n",
            },
            {"val_interval": {"class": ["War"]}},
        ),
    ],
)
def test_sequence_field_in_atomic_file_is_rejected(files, options):
    with pytest.raises(DataError, match=r"line 3: the column '\w+:token_seq' has the sequence"):
        load_split_corpus(write_files(Path("s"), files), **options)
