"""Build the benchmark datasets that need preprocessing after the download.

The others are downloaded on first use. Files that are already in DATA_PATH/downloads/NAME are used.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import scipy.sparse as sp

from recbole_hcmkr.cli import main as hcmkr
from recbole_hcmkr.data.download import SourceFile, extract_members
from recbole_hcmkr.data.named_datasets import fetch_sources
from recbole_hcmkr.errors import DataError

GITHUB = "https://raw.githubusercontent.com"
KGCL = f"{GITHUB}/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/amazon-book"
KUCNET = f"{GITHUB}/leolouis14/KUCNet/fc3bedcb761bb75039a585f406e973ce0be4ba05/data/new_amazon-book"
JNSKR = f"{GITHUB}/chenchongthu/JNSKR/c9c2bca5a59df8fde2ea7e1580ac40dec9aacc5b/Data/amazon-book"
COLAKG = f"{GITHUB}/ziqiangcui/CoLaKG/7e1ce44945b2cfcb99ba36daf4b143e7a9704b84/data/lastfm"
UCI = "https://archive.ics.uci.edu/static/public/352/online+retail.zip"


def make_git_source(url, digest, save_as=None):
    return SourceFile(url=url, digest=f"git-blob:{digest}", save_as=save_as)


def check_digest(path, digest):
    """Warn if `path`, which is generated here or has no digest at its source, does not match `digest`."""
    with path.open("rb") as stream:
        if not SourceFile(url=path.name, digest=digest).has_matching_digest(stream):
            print(f"warning: {path} differs from the benchmarked file ({digest}).", file=sys.stderr)


def write_amazon_edges(directory):
    """Write KGAT's graph without relation labels: JNSKR's items × entities matrix minus the identity."""
    fetch_sources(
        [make_git_source(f"{JNSKR}/kg_feat.npz", "0eead1e8ffd2a383d8606cc9dc7b3f756b60411e")], directory
    )
    matrix = sp.csr_array(sp.load_npz(directory / "kg_feat.npz"), dtype=float)
    edges = (matrix - sp.eye_array(*matrix.shape)) > 0
    edges.sort_indices()
    heads, tails = edges.tocoo().coords
    with (directory / "kg_final.txt").open("wb") as stream:
        np.savetxt(stream, np.c_[heads, np.zeros_like(heads), tails], "%d")
    check_digest(directory / "kg_final.txt", "git-blob:4af569bf8a4a1dcd57ace3fc2ece359ceaf1246b")
    return [directory]


def prepare_amazon_book_edges(directory):
    """The split of Wang et al. (KGAT, 2019), after He and McAuley (2016); edges by Chen et al. (JNSKR, 2020).

    For research only. Do not publish copies.
    """
    train = make_git_source(f"{KGCL}/train.txt", "67e43f6184ca412ebd00e17ee1ffc9d74f075e01")
    fetch_sources(
        [train, make_git_source(f"{KGCL}/test.txt", "aff9d84a16b21ad3c90b99f929700acda8ff1f3d")], directory
    )
    return write_amazon_edges(directory)


def prepare_amazon_book_cold(directory):
    """The new-item split of Liu et al. (KUCNet, 2024), after KGAT; edges by Chen et al. (JNSKR, 2020).

    For research only. Do not publish copies.
    """
    train = make_git_source(f"{KUCNET}/train_1.txt", "b16b94ee46a3183ce5bd6fcf9cfeae80b733a74b", "train.txt")
    test = make_git_source(f"{KUCNET}/test_1.txt", "a34ffb6a8f744c209a7c680839ea94bb27e7c2aa", "test.txt")
    fetch_sources([train, test], directory)
    return write_amazon_edges(directory)


def prepare_lastfm_text(directory):
    """HetRec 2011, as split by Cui et al. (CoLaKG, 2025), with a language model's text on each artist.

    For research only.
    """
    train = make_git_source(f"{COLAKG}/train.txt", "45b5fe317d7da2ec7905f0f5b940d1e1b9e069d2")
    fetch_sources(
        [train, make_git_source(f"{COLAKG}/test.txt", "d26885fdd709f191b399912c204fee4edf72a0ca")], directory
    )
    texts, item_map = (
        Path(pooch.retrieve(f"{COLAKG}/{name}", None, name, directory)).read_text("utf-8")
        for name in ("llm_response_item.json", "item_map.txt")
    )
    descriptions = json.loads(texts)
    rows = [(int(index), descriptions[artist]) for artist, index in map(str.split, item_map.splitlines())]
    pd.DataFrame(sorted(rows), columns=["item_id", "description"]).to_csv(
        directory / "items.csv", index=False
    )
    check_digest(directory / "items.csv", "git-blob:13c2d52a0c222318f15c00e60d8fe730ff5dd889")
    return [directory, f"--attributes={directory / 'items.csv'}"]


def prepare_online_retail(directory):
    """Chen, Sain and Guo (2012), from the UCI repository, under CC BY 4.0.

    The attributes are each product's most frequent description and median price.
    """
    log = directory / "Online Retail.xlsx"
    if not log.exists():
        extract_members(
            Path(pooch.retrieve(UCI, None, "online-retail.zip", directory)), [log.name], directory
        )
    check_digest(log, "md5:8f8e6d94ba88f976f4d8290cb2dea7fd")
    products = pd.read_excel(log, dtype={"StockCode": str}, engine="calamine").groupby("StockCode")
    attributes = products.agg({"Description": get_mode, "UnitPrice": "median"})
    attributes.to_csv(directory / "products.csv")
    return [f"--interactions={log}", f"--attributes={directory / 'products.csv'}"]


def get_mode(values):
    return next(iter(values.value_counts().index), None)


def prepare_ml_latest_small(directory):
    """MovieLens by GroupLens (Harper and Konstan, 2015), as of 17 October 2016, with 100,004 ratings.

    For research only. The file at GroupLens's URL changes, so the two files must be supplied manually.
    """
    digests = {
        "ratings.csv": "8864480f98416ccecaf17aa5263bbea1",
        "movies.csv": "0509b8c989cd5efd1102ef50a51b20a8",
    }
    for name, digest in digests.items():
        if not (directory / name).exists():
            raise DataError(f"Put ml-latest-small's {name}, from grouplens.org/datasets, into {directory}.")
        check_digest(directory / name, f"md5:{digest}")
    return [
        f"--interactions={directory / 'ratings.csv'}",
        f"--attributes={directory / 'movies.csv'}",
        "--min_rating=0",
    ]


# Each returns the arguments of `hcmkr import`. Its docstring is printed as the attribution.
RECIPES = {
    "amazon-book-edges": prepare_amazon_book_edges,
    "amazon-book-cold": prepare_amazon_book_cold,
    "lastfm-text": prepare_lastfm_text,
    "online-retail": prepare_online_retail,
    "ml-latest-small": prepare_ml_latest_small,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--data_path", type=Path, default=Path("dataset"))
    args = parser.parse_args()
    directory = args.data_path / "downloads" / args.name
    directory.mkdir(parents=True, exist_ok=True)
    print(" ".join(RECIPES[args.name].__doc__.split()))
    try:
        arguments = RECIPES[args.name](directory)
    except (DataError, OSError) as error:
        return f"error: {error}"
    return hcmkr(["import", *map(str, arguments), f"--name={args.name}", f"--data_path={args.data_path}"])


if __name__ == "__main__":
    sys.exit(main())
