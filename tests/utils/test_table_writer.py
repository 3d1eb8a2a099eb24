"""Table output, read back by independent readers."""

import csv
from functools import partial

import numpy as np
import pandas as pd
import pytest

from recbole_hcmkr.utils.table_writer import SEPARATORS, write_table


@pytest.mark.parametrize("suffix", SEPARATORS)
@pytest.mark.parametrize("seed", range(3))
def test_delimited_text_round_trips_and_formulas_are_escaped(suffix, seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / f"table{suffix}"
    texts = ["".join(rng.choice([*'a7東 ,;"\t\r\n=+-@'], rng.integers(5))) for _ in range(300)]
    scores = (rng.normal(size=300) * 10.0 ** rng.integers(-9, 9, 300)).astype(np.float32)
    table = pd.DataFrame({"=id": texts, "score": scores, "none": np.nan, "mixed": ["default", 0, None] * 100})
    write_table([table[:0], table[:100], table[100:]], path)
    with path.open(newline="", encoding="utf-8") as stream:
        header, *rows = csv.reader(stream, delimiter=SEPARATORS[suffix])
    ids, numbers, missing, mixed = zip(*rows, strict=True)
    assert header == ["'=id", "score", "none", "mixed"]
    for text, cell in zip(texts, ids, strict=True):
        is_formula = text.startswith(tuple("=+-@\t\r")) and not (text[0] == "-" and text[1:].isdigit())
        assert cell == "'" * is_formula + text
    assert (np.array(numbers, np.float32) == scores).all()
    assert set(missing) == {""} and mixed[:3] == ("default", "0", "")


@pytest.mark.parametrize("dtype", [object, "str", "string"])
@pytest.mark.parametrize(
    ("suffix", "read_table"),
    [
        (".parquet", pd.read_parquet),
        (".xlsx", partial(pd.read_excel, engine="openpyxl")),
        (".csv", pd.read_csv),
    ],
)
def test_every_string_dtype_is_written_with_its_missing_values(suffix, read_table, dtype, tmp_path):
    table = pd.DataFrame({"title": pd.Series(["a", None, "b"], dtype=dtype), "rank": [1, 2, 3]})
    write_table([table[:0], table[:1], table[1:]], tmp_path / f"table{suffix}")
    actual = read_table(tmp_path / f"table{suffix}").fillna("missing")
    assert actual.to_dict("list") == {"title": ["a", "missing", "b"], "rank": [1, 2, 3]}
