"""Files of ids, as in `--exclude=@FILE`."""

from pathlib import Path

import pandas as pd
import pytest

from recbole_hcmkr.data.importing.id_lists import read_id_list
from recbole_hcmkr.errors import DataError
from tests.helpers import write_files

KNOWN_IDS = {"007", "b", "Up, Up", "book"}


def write_and_read(content, name="ids.csv"):
    return read_id_list(
        write_files(Path(), {name: content}) / name, "item", KNOWN_IDS, {"columns": {"item_column": "Ref"}}
    )


@pytest.mark.parametrize(
    "content",
    [
        "007\nb\n",
        "007,b",
        "007,\r\nb,\r\n,\r\n",
        '\ufeff"Product ID"\r\n"007"\r\n"b"\r\n',
        "Recalls\n\nsku\n007\nb\n",
        'reason;ref\n"cracked; sharp";007\nlate;b\n',
        ",item_id\n0,007\n1,b\n",
    ],
)
def test_csv_forms_give_same_ids(content):
    assert write_and_read(content) == ["007", "b"]


def test_known_id_is_neither_header_nor_split():
    assert write_and_read("book\nUp, Up\nOther, One\n") == ["book", "Up, Up", "Other, One"]


def test_header_without_rows_gives_no_ids():
    assert write_and_read("item_id,why\n") == []


def test_typed_table_is_read():
    assert write_and_read(pd.DataFrame({"item": ["007"], "why": ["x"]}).to_parquet(), "ids.parquet") == [
        "007"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [("key,why\n007,late\n", "Name it with the header item_id"), ("7\nb\n", "'007' exists")],
)
def test_ambiguous_file_is_rejected(content, message):
    with pytest.raises(DataError, match=message):
        write_and_read(content)


def test_missing_file_is_rejected(hcmkr):
    hcmkr("recommend", "run", "--all", "--exclude=@blocked", fails="blocked: no such file")


@pytest.mark.parametrize(
    "arguments",
    [
        ["recommend", "run", "--users=@ids.csv"],
        ["recommend", "run", "--all", "--exclude=@ids.csv"],
        ["similar", "run", "--item=@ids.csv"],
        ["explain", "run", "--history=@ids.csv"],
    ],
)
def test_output_must_not_be_id_file(arguments, hcmkr):
    Path("ids.csv").write_text("b\n")
    hcmkr(*arguments, f"--output={Path.cwd() / 'ids.csv'}", fails="is also an input")
