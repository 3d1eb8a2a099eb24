"""Small files that would expand to huge inputs, and a full disk."""

import errno
import gzip
import io
import os
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import xlsxwriter

import recbole_hcmkr
from recbole_hcmkr.data.tables import read_table
from recbole_hcmkr.errors import DataError, OptionError
from recbole_hcmkr.options.values import parse_value, read_yaml
from tests.helpers import BASE_OPTIONS, write_files

LOG = "user,item\na,1\na,2\n"


def write_workbook(last_value):
    with xlsxwriter.Workbook("log.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column(0, 0, ["user", "a"])
        sheet.write(999_999, 700, last_value, workbook.add_format({"bold": True}))


def test_sparse_xlsx_is_rejected_unless_distant_cell_has_only_style():
    write_workbook("x")
    with pytest.raises(DataError, match="row 1,000,000 and column 701"):
        read_table("log.xlsx", {})
    write_workbook(None)
    assert len(read_table("log.xlsx", {})) == 1


def test_sparse_ods_is_rejected():
    content = (
        '<table:table><table:table-row table:number-rows-repeated="999999"/><table:table-row>'
        '<table:table-cell table:number-columns-repeated="80"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row></table:table>'
    )
    with zipfile.ZipFile("log.ods", "w") as archive:
        archive.writestr("content.xml", content)
    with pytest.raises(DataError, match="row 1,000,000 and column 81"):
        read_table("log.ods", {})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "attributes.csv",
            "item" + "".join(f",c{index}" for index in range(5000)),
            "5,001 columns; the limit is 2,000",
        ),
        (
            "attributes.csv",
            "item,tags\n1,a\n2," + "a|" * 10_000 + "a",
            "has 10,001 values; the limit is 10,000",
        ),
        (
            "attributes.csv.gz",
            gzip.compress(b"item,kind\n" + b"1,a\n" * 5_000_000),
            "more than 100 times its size",
        ),
    ],
    ids=["columns", "values", "gzip"],
)
def test_table_beyond_limit_is_rejected(name, content, message, run_import):
    run_import({"interactions.csv": LOG, name: content}, fails=message)


NESTED_ALIASES = (
    "[&l0 [x], " + ", ".join(f"&l{level + 1} [*l{level}, *l{level}]" for level in range(60)) + "]"
)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (NESTED_ALIASES, "aliases expand"),
        ("&a [*a]", "aliases expand"),
        ("[" * 500 + "]" * 500, "nested deeper"),
    ],
    ids=["aliases", "cycle", "depth"],
)
def test_yaml_beyond_limit_is_rejected(value, message):
    with pytest.raises(OptionError, match=f"a.yaml: .*{message}"):
        read_yaml(write_files(Path(), {"a.yaml": f"topk: {value}"}) / "a.yaml")
    with pytest.raises(OptionError, match=f"--topk: .*{message}"):
        parse_value("topk", value)


def test_ordinary_yaml_aliases_are_accepted():
    Path("a.yaml").write_text("a: &common {k: 1}\nb: {<<: *common, j: 2}")
    assert read_yaml(Path("a.yaml"))["b"] == {"k": 1, "j": 2}


class FullDiskFile(io.FileIO):
    def write(self, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_full_disk_gives_one_line_and_leaves_no_file(hcmkr, monkeypatch):
    log = pd.DataFrame(
        [(user, (user + step) % 12) for user in range(12) for step in range(5)], columns=["user", "item"]
    )
    recbole_hcmkr.train(log, model="BPR", epochs=1, output="run", **BASE_OPTIONS)
    log.to_csv("log.csv")
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **keywords):
        return FullDiskFile(path, "x+") if mode == "x+b" else open_path(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    for arguments in (
        *(
            ["recommend", "run", "--all", f"--output=full/top.{suffix}"]
            for suffix in ("xlsx", "parquet", "csv")
        ),
        ["export", "run", "--output=full/vectors"],
        ["import", "--interactions=log.csv", "--data_path=full", "--name=shop"],
    ):
        stderr = hcmkr(*arguments, fails="The disk is full").err
        assert stderr.count("\n") == 1 and "full" in stderr.split(": ")[1] and ".partial" not in stderr
        assert not list(Path("full").iterdir())
