"""RecBole's Dataset classes load the values that they loaded on pandas 2.3."""

from collections import defaultdict
from pathlib import Path

import pytest
from recbole.data.dataset import Dataset, KnowledgeBasedDataset, SequentialDataset

from recbole_hcmkr.options.upstream import get_common_defaults
from recbole_hcmkr.patches.dataframes import patch_dataset_pandas
from tests.helpers import write_files

pytestmark = pytest.mark.filterwarnings("error")

FILES = {
    "inter": "user_id:token|item_id:token|rating:float|shop:token\n"
    "u1|i1|4|s1\nu1|i2||s2\nu2|i2|1|\nu2|i3|4|s1\n|i1|5|s1\n",
    "item": "item_id:token|brand:token|price:float|tags:token_seq|sizes:float_seq\ni1|b1|2|x y|1 3\ni2||||\n",
    "user": "user_id:token|favourites:token_seq\nu1|i1 i2\nu2|i3 i1\n",
    "kg": "head_id:token|relation_id:token|tail_id:token\ne1|r1|t1\ne2|r2|t1\ne3|r1|t2\n",
    "link": "item_id:token|entity_id:token\ni1|e1\ni2|e2\ni3|e3\n",
    "train.inter": "user_id:token|item_id:token|item_id_list:token_seq\nu1|i1|i2 i3\nu2|i2|i1\n",
}
BASE_OPTIONS = {"field_separator": "|", "load_col": None, "filter_inter_by_user_or_item": False}


@pytest.mark.parametrize(
    ("dataset_class", "options", "expected"),
    [
        (
            Dataset,
            {},
            {
                ("inter_feat", "user_id"): [1, 1, 2, 2],
                ("inter_feat", "rating"): [4, 3, 1, 4],
                ("inter_feat", "shop"): [1, 2, 0, 1],
                ("item_feat", "brand"): [0, 1, 0, 0],
                ("item_feat", "price"): [2, 2, 2, 2],
                ("item_feat", "tags"): [[0, 0], [1, 2], [0, 0], [0, 0]],
                ("item_feat", "sizes"): [[0, 0], [1, 3], [0, 0], [0, 0]],
            },
        ),
        (Dataset, {"normalize_all": True}, {("item_feat", "sizes"): [[0, 0], [0, 1], [0, 0], [0, 0]]}),
        (
            Dataset,
            {"numerical_features": ["sizes"], "discretization": {"sizes": {"method": "ED", "bucket": 3}}},
            {("item_feat", "sizes"): [[[0, 0]] * 2, [[1, 1], [1, 3]], [[0, 0]] * 2, [[0, 0]] * 2]},
        ),
        (
            KnowledgeBasedDataset,
            {"kg_reverse_r": True, "alias_of_item_id": ["favourites"]},
            {
                ("kg_feat", "head_id"): [1, 2, 3, 4, 4, 5],
                ("kg_feat", "relation_id"): [1, 2, 1, 3, 4, 3],
                ("user_feat", "favourites"): [[0, 0], [1, 2], [3, 1]],
            },
        ),
        (SequentialDataset, {"benchmark_filename": ["train"]}, {("inter_feat", "item_length"): [2, 1]}),
    ],
    ids=["missing values", "normalized", "discretized", "knowledge", "sequential"],
)
def test_features_equal_those_on_pandas_2(dataset_class, options, expected):
    directory = write_files(Path("shop"), {f"shop.{suffix}": text for suffix, text in FILES.items()})
    options = (
        get_common_defaults() | BASE_OPTIONS | {"dataset": "shop", "data_path": str(directory)} | options
    )
    patch_dataset_pandas()
    dataset = dataset_class(defaultdict(lambda: None, options))
    dataset._change_feat_format()
    assert {(table, field): getattr(dataset, table)[field].tolist() for table, field in expected} == expected
