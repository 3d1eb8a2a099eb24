"""The import of events: column roles, ids, timestamps and weights."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

from recbole_hcmkr.data.corpus import TEST, TRAIN
from recbole_hcmkr.data.importing.new_rows import normalise_ids, read_new_events
from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.user_files import import_tables
from recbole_hcmkr.data.preferences import QUANTITY, STATE
from tests.data.helpers import get_events, get_positive_pairs
from tests.helpers import get_pairs, write_files

MORNING = datetime(2024, 3, 14, 9, 30, tzinfo=UTC).timestamp()
MIDNIGHT = MORNING - 9.5 * 3600
SHOP = """Invoice,StockCode,Qty,Action,When,Customer No,Country
1,mug,2,purchase,2024-01-05,7.0,UK
2,mug,3,purchase,2024-01-02,7.0,UK
3,rug,4,purchase,2024-01-03,7.0,UK
4,rug,4,return,2024-01-09,7.0,UK
5,bag,,view,2024-01-04,8.0,UK
6,mug,-1,return,2024-01-06,8.0,UK
7,mug,1,purchase,2024-01-07,,UK
"""


def make_files(text):
    return {"interactions.csv": text}


def test_quantities_types_and_repeats_are_read_and_all_columns_reported(run_import):
    corpus, summary = run_import(make_files(SHOP))
    assert get_events(corpus) == [
        ("7", "mug", 3), ("7", "mug", 2), ("7", "rug", 4), ("7", "rug", -4),
        ("8", "bag", 0.2), ("8", "mug", -1),
    ]  # fmt: skip
    assert get_positive_pairs(corpus) == {("7", "mug"), ("8", "bag")} and corpus.is_from_user_tables
    lines = {line.split()[0]: line for line in summary.splitlines()}
    assert "timestamp" in lines["When"] and "view=0.2" in lines["Action"]
    assert "the same value" in lines["Country"] and lines["Invoice"].endswith("ignored")
    assert "1 interactions dropped: no user id" in summary


def test_event_weights_option_overrides_defaults(run_import):
    assert ("8", "bag", 0) in get_events(run_import(make_files(SHOP), "--event_weights=VIEW=0")[0])
    run_import(make_files(SHOP), "--event_weights=veiw=0", fails="Did you mean 'view'")
    run_import(make_files(SHOP), "--event_weights=view", fails="expected NAME=VALUE")


@pytest.mark.parametrize(
    ("column", "first_value", "second_value", "weight"),
    [
        ("label", "1", "0", 0),
        ("liked", "True", "False", 0),
        ("rating", "1", "-1", 0),
        ("rating", "1", "0", 0),
        ("rating", "8", "0", 1),  # read, but not rated
        ("cancelled", "no", "yes", 0),
        ("status", "shipped", "cancelled", 0),
        ("quantity", "1", "-1", -1),
        ("quantity", "1", '"1,200"', 1200),
        ("label", "Motown", "Stax", 1),
    ],
)
def test_event_weight_by_column(column, first_value, second_value, weight, run_import):
    corpus, _ = run_import(make_files(f"user,item,{column}\na,x,{first_value}\na,y,{second_value}\n"))
    assert get_events(corpus) == [("a", "x", 1), ("a", "y", weight)]


def test_exact_name_takes_precedence_and_tie_raises(run_import):
    assert get_pairs(run_import(make_files("user,client_id,item\na,c,x\n"))[0]) == {("a", "x")}
    run_import(make_files("customer_id,client_id,item\na,c,x\n"), fails="Choose with --user_column")
    dates = make_files("user,item,ordered,shipped\na,x,2024-03-14,2024-03-20\n")
    run_import(dates, fails="'ordered' and 'shipped' could each be")
    assert run_import(dates, "--time_column=ordered")[0].timestamps.tolist() == [MIDNIGHT]


@pytest.mark.parametrize(
    ("header", "cells", "seconds"),
    [
        ("Kaufdatum", "14.03.2024 09:30", MORNING),
        ("x", '"Mar 14, 2024"', MIDNIGHT),
        ("date,time", "2024-03-14,09:30", MORNING),
        ("time,day", "9:30 AM,14/03/2024", MORNING),
        ("timestamp", f"{MORNING * 1000:.0f}", MORNING),
        ("bought_at", f"{MORNING:.0f}", MORNING),
        ("date", "20240314", MIDNIGHT),
        ("date", "45365", MIDNIGHT),
        ("ordered_at", "45365.3958333333", MORNING),
        ("timestamp", "45365", 45365),
        ("birth_date,seen", "1990-01-01,2024-03-14T10:30:00+01:00", MORNING),
    ],
)
def test_timestamp_column_and_format_are_detected(header, cells, seconds, run_import):
    assert run_import(make_files(f"user,item,{header}\na,x,{cells}\n"))[0].timestamps.tolist() == [seconds]


def test_suggested_date_format_accepts_time_of_day(run_import):
    content = make_files("user,item,date\na,x,03/04/2024 09:30\n")
    run_import(content, fails="--date_format=%d/%m/%Y")
    assert run_import(content, "--date_format=%d/%m/%Y")[0].timestamps.tolist() == [MORNING + 20 * 86_400]


def test_missing_timestamp_becomes_the_earliest(run_import):
    corpus, summary = run_import(make_files("user,item,date\na,x,2024-03-14\na,y,\na,z,2024-03-15\n"))
    assert corpus.timestamps[1] == MIDNIGHT and "1 interactions have no time" in summary


@pytest.mark.parametrize(
    ("raw_ids", "items"),
    [
        (["12", "12.0", "007", "7"], ["007", "12", "7"]),
        (["12", "12.0", "12.5"], ["12", "12.0", "12.5"]),
        (["caf\u00e9", "cafe\u0301", "NULL"], ["NULL", "caf\u00e9"]),
    ],
)
def test_only_equivalent_ids_are_merged(raw_ids, items, run_import):
    corpus, _ = run_import(make_files("user,item\n" + "".join(f"a,{item}\n" for item in raw_ids)))
    assert corpus.item_ids[1:] == items
    assert sorted(set(normalise_ids(corpus.import_settings, "item", raw_ids))) == items
    assert normalise_ids({}, "item", raw_ids) == raw_ids


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (["9.78019E+12"], "row 1: the item id '9.78019E+12' was rounded"),
        ([1.2345678901234567e18, None], "was rounded"),
        ([f"{123456789012300 + n}0000" for n in range(10)], "was rounded"),
        ([[1, 2]], "is a list"),
        ([[{"sku": 1}]], "column 'item': its cells are records"),
    ],
)
def test_rounded_or_nested_ids_are_rejected(items, message, run_import):
    run_import(
        {"interactions.parquet": pd.DataFrame({"user": "a", "item": items}).to_parquet()}, fails=message
    )


def test_files_are_concatenated_and_test_file_defines_split(run_import):
    files = {
        "interactions.csv": "user,item,qty\na,1,2\n",
        "interactions.2.tsv": "item_id\tuser_id\n2.0\ta\n",
        "test.csv": "user,item\na,3\n",
    }
    corpus, _ = run_import(files)
    assert get_events(corpus) == [("a", "1", 2), ("a", "2", 1), ("a", "3", 1)]
    assert corpus.splits.tolist() == [TRAIN, TRAIN, TEST] and Path("dataset/shop/shop.test.inter").exists()
    run_import(files, "--interactions=source/test.csv", fails="is passed twice")


def test_new_events_use_import_settings():

    header = "who,what,kind,stars,date,qty\n"
    write_files(Path(), {"old.csv": header + "1.0,x,look,5,14/03/2024,9\n"})
    write_files(Path(), {"new.csv": header + "2.0,y,look,5,03/04/2024,9\n2.0,z,look,1,03/04/2024,9\n"})
    columns = {"user_column": "who", "item_column": "what", "event_column": "kind", "quantity_column": "none"}
    options = ImportOptions(**columns, event_weights={"look": 0.25}, min_rating=4)
    settings = import_tables("old.csv", None, None, options).write(Path("shop")).import_settings
    assert read_new_events(settings, "new.csv").to_pydict() == {
        "user_id": ["2", "2"],
        "item_id": ["y", "z"],
        "weight": [0.25, 0],
        "kind": [STATE, STATE],
        "time": [MIDNIGHT + 20 * 86_400] * 2,
    }
    minimal_events = read_new_events(settings, pd.DataFrame({"user_id": [3], "item_id": ["x"]}))
    assert minimal_events.to_pylist() == [{"user_id": "3", "item_id": "x", "weight": 1, "kind": QUANTITY}]


@pytest.mark.parametrize("unit", ["s", "us", "ns"])
def test_dataframe_timestamps_do_not_depend_on_resolution_or_chunks(unit):
    dates = pd.to_datetime(["2024-03-14 09:30"]).as_unit(unit)
    frame = pd.DataFrame({"user": ["a"], "item": ["x"], "date": dates})
    assert read_new_events({}, pd.concat([frame, frame]))["time"].to_pylist() == [MORNING] * 2


def test_date_outside_nanosecond_range_is_rejected(run_import):
    run_import(make_files("user,item,date\na,x,2024-03-14\na,y,9999-12-31\n"), fails="line 3: the timestamp")


def test_fractional_seconds_are_rounded_as_in_stored_runs():
    frame = pd.DataFrame({"user": ["a"], "item": ["x"], "date": ["2024-03-07 10:00:01.99991"]})
    assert read_new_events({}, frame)["time"].to_pylist() == [1709805601.9999099]
