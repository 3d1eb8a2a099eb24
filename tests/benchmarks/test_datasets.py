"""The recipes of benchmarks/datasets.py, on small synthetic files that replace the downloads."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from benchmarks import datasets
from recbole_hcmkr.data.atomic import ReaderConfig, read_atomic
from tests.data.helpers import get_attribute_values
from tests.helpers import get_triples, write_files

SPLITS = {"train.txt": "0 0 1\n", "test.txt": "0 2\n"}


@pytest.fixture
def build_dataset(monkeypatch, capsys):
    def run_recipe(name):
        monkeypatch.setattr(datasets, "fetch_sources", lambda sources, directory: None)
        monkeypatch.setattr(datasets.pooch, "retrieve", lambda url, digest, file, directory: directory / file)
        monkeypatch.setattr("sys.argv", ["datasets", name])
        assert datasets.main() == 0
        assert "differs from the benchmarked file" in capsys.readouterr().err
        return read_atomic(Path("dataset", name), ReaderConfig())

    return run_recipe


def test_edges_are_the_matrix_minus_the_identity(build_dataset):
    directory = write_files(Path("dataset/downloads/amazon-book-cold"), SPLITS)
    sp.save_npz(directory / "kg_feat.npz", sp.csr_array(np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 0, 1, 0]])))
    assert get_triples(build_dataset("amazon-book-cold")) == {("0", "0", "3"), ("1", "0", "2")}


def test_each_artist_gets_the_text_of_its_original_id(build_dataset):
    texts = {"70": "Loud guitar music", "50": "Quiet piano", "60": "Soft guitar songs"}
    files = {"item_map.txt": "50 0\n60 1\n70 2\n", "llm_response_item.json": json.dumps(texts)}
    write_files(Path("dataset/downloads/lastfm-text"), SPLITS | files)
    assert get_attribute_values(build_dataset("lastfm-text"), "word") == {"1": {"guitar"}, "2": {"guitar"}}


def test_a_product_gets_its_most_frequent_description_and_median_price(build_dataset):
    log = {
        "CustomerID": 1.0,
        "StockCode": 22,
        "Description": ["lost", "RED MUG", "RED MUG"],
        "UnitPrice": [0, 2.5, 3],
    }
    pd.DataFrame(log).to_excel(
        write_files(Path("dataset/downloads/online-retail"), {}) / "Online Retail.xlsx"
    )
    corpus = build_dataset("online-retail")
    assert corpus.item_titles == {"22": "RED MUG"} and get_attribute_values(corpus, "unitprice") == {
        "22": {"2.5"}
    }
