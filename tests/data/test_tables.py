"""Round trips and error messages of the file formats."""

import csv
import gzip
import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recbole_hcmkr.data.atomic import ReaderConfig, read_atomic
from recbole_hcmkr.data.importing.options import ImportOptions
from recbole_hcmkr.data.importing.user_files import import_tables
from recbole_hcmkr.data.tables import ColumnSpec, read_table
from recbole_hcmkr.errors import DataError
from tests.data.helpers import get_attribute_values, get_events
from tests.helpers import get_pairs, write_files

COLUMNS = {role: ColumnSpec(role, (role,)) for role in ("user", "item")}
FEWER_EXAMPLES = settings(max_examples=40)
IDS = (
    st.lists(st.sampled_from("ab07é東,;|\"' ="), min_size=1, max_size=5)
    .map("".join)
    .map(str.strip)
    .filter(bool)
)


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([list(COLUMNS), *rows])
    return text.getvalue().encode()


def format_xlsx(rows):
    stream = io.BytesIO()
    options = {"options": {"strings_to_formulas": False}}
    with pd.ExcelWriter(stream, engine="xlsxwriter", engine_kwargs=options) as workbook:
        pd.DataFrame(rows, columns=list(COLUMNS)).to_excel(workbook, index=False, startrow=2)
    return stream.getvalue()


WRITERS = {
    "plain.csv": format_csv,
    "quoted.csv": lambda rows: format_csv(rows, delimiter=";", quoting=csv.QUOTE_ALL),
    "tabs.tsv": lambda rows: format_csv(rows, delimiter="\t"),
    "compressed.csv.gz": lambda rows: gzip.compress(format_csv(rows)),
    "lines.jsonl": lambda rows: "\n".join(json.dumps(dict(zip(COLUMNS, row, strict=True))) for row in rows),
    "typed.parquet": lambda rows: pd.DataFrame(rows, columns=list(COLUMNS)).to_parquet(),
    "workbook.xlsx": format_xlsx,
}


@pytest.mark.parametrize("name", WRITERS)
@FEWER_EXAMPLES
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=5))
def test_cells_round_trip(name, rows):
    with TemporaryDirectory() as directory:
        table = read_table(write_files(Path(directory), {name: WRITERS[name](rows)}) / name, COLUMNS)
        assert list(zip(*(column.to_pylist() for column in table.columns.values()), strict=True)) == rows


@FEWER_EXAMPLES
@given(st.lists(st.tuples(IDS, IDS, st.integers(-3, 9), st.integers(10**9, 17 * 10**8)), max_size=6))
def test_events_round_trip_through_atomic_files(rows):
    rows = [*(row for row in rows if row[2]), ("a", "b", 2, 10**9)]
    with TemporaryDirectory() as directory:
        log = pd.DataFrame(rows, columns=["user", "item", "quantity", "timestamp"])
        import_tables(log, None, None, ImportOptions()).write(Path(directory, "shop"))
        corpus = read_atomic(Path(directory, "shop"), ReaderConfig())
    actual = [(*event, time) for event, time in zip(get_events(corpus), corpus.timestamps, strict=True)]
    assert actual == sorted(rows, key=lambda row: (row[0], row[1], row[3]))


def write_and_read(text, name="log.csv"):
    return read_table(write_files(Path(), {name: text}) / name, COLUMNS)


@pytest.mark.parametrize(
    "content",
    ["user item\n1  x\n 2 y \n", "user::item\n1::x\n2::y", 'user,item,"a\nnote"\n1,x,\n2,y,\n'],
)
def test_other_separators_and_multiline_header(content):
    assert write_and_read(content).columns["item"].to_pylist() == ["x", "y"]


def test_quote_in_tsv_is_literal():
    table = write_and_read('user\titem\tnote\n1\t"x\t\n2\ty\t\n3\t12"\t\n')
    assert table.columns["item"].to_pylist() == ['"x', "y", '12"']


def test_line_number_counts_titles_blank_rows_and_multiline_cells():
    table = write_and_read('Title\nuser,item\n\n1,"x\ny"\n  \n,\nuser,item\n2,z\n')
    assert [table.locate_row(row) for row in range(len(table))] == ["line 4", "line 9"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "user,item\n1,x\nitem,user\ny,2\n", "line 3: a second header"),
        ("log.csv", 'user,item\n1,"x\ny"\n\n2\n', "line 5: 1 columns"),
        ("log.csv.gz", gzip.compress(b"user,item\n" + b"1,x\n" * 99)[:-12], "corrupt or truncated"),
        ("log.jsonl", '{"user": 1, "item": 2}\n{"user": 1,\n', "line 2: not JSON"),
        ("log.xlsx", "user,item\n", "cannot be read as a spreadsheet"),
        ("log.parquet", "user,item\n", "cannot be read as Parquet"),
        ("log.zip", "", "Extract it"),
    ],
    ids=range(7),
)
def test_malformed_file_reports_cause(name, content, message):
    with pytest.raises(DataError, match=message):
        write_and_read(content, name)


def test_memory_limit_applies_to_decompressed_size(monkeypatch):
    monkeypatch.setattr("recbole_hcmkr.utils.resources.get_memory_limit", lambda: 100_000)
    with pytest.raises(DataError, match="GB of memory"):
        write_and_read(gzip.compress(b"user,item\n" + b"1,x\n" * 100_000), "log.csv.gz")


def test_parquet_directory_is_one_table():
    pd.DataFrame({"user": ["a", "b"], "item": [1, 2]}).to_parquet("log", partition_cols=["user"])
    Path("log/_SUCCESS").touch()
    assert read_table("log", COLUMNS).columns["user"].to_pylist() == ["a", "b"]


def test_further_sheets_are_reported():
    with pd.ExcelWriter("log.xlsx") as workbook:
        for sheet in ("2023", "2024"):
            pd.DataFrame({"user": [1.0], "item": [sheet]}).to_excel(workbook, sheet_name=sheet, index=False)
    table = read_table("log.xlsx", COLUMNS)
    assert (
        table.columns["user"].to_pylist() == ["1"] and "2 rows of the sheet '2024' dropped" in table.notes[0]
    )


def test_movielens_files_need_no_header(run_import):
    ratings = "1\t10\t5\t881250949\n2\t20\t3\t881250950\n"
    flags = "|0|1" + "|0" * 17
    movies = f"10|One (1995)|01-Jan-1995||http://a{flags}\n20|Two (1996)|01-Jan-1996||http://b{flags}\n"
    corpus, _ = run_import({"interactions.data": ratings, "attributes.item": movies})
    assert get_events(corpus, "timestamps") == [("1", "10", 881250949), ("2", "20", 881250950)]
    assert get_attribute_values(corpus, "tag")["10"] == {"Action"} and get_attribute_values(
        corpus, "release_date"
    )["20"] == {"1996"}
    files = {"interactions.dat": ratings.replace("\t", "::"), "attributes.dat": "10::One: Two::War|Drama\n"}
    assert get_attribute_values(run_import(files)[0], "genres") == {"10": {"War", "Drama"}}
    run_import(files, "--user_column=1", "--item_column=10", fails="has no header")


def test_missing_header_error_suggests_header_option(run_import):
    files = {"interactions.csv": "1,10\n2,20\n"}
    run_import(files, fails="Name all 2 columns in order with --header")
    assert get_pairs(run_import(files, "--header=user,item")[0]) == {("1", "10"), ("2", "20")}
