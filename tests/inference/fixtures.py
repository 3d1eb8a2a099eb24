"""Runs on the tutorial's data, trained once for all tests that do not modify them."""

import pandas as pd

from recbole_hcmkr import train
from tests.helpers import BASE_OPTIONS, ROOT

ORDERS, PRODUCTS, NEXT_ORDERS, NEXT_PRODUCTS = (
    ROOT / f"dataset/example/{name}.csv"
    for name in ("orders", "products", "orders-next-day", "products-next-day")
)


def read_text_columns(source, separator=","):
    return pd.read_csv(source, sep=separator, dtype=str)


def build_catalogue():
    """Return the tutorial's products with an additional boolean and numeric column."""
    products = read_text_columns(PRODUCTS)
    return products.assign(in_stock=(products.index % 4 > 0).astype(int), price=3 + products.index % 9 / 2)


def get_tea_run(tmp_path_factory, model="HCMKRPlus"):
    output = tmp_path_factory.getbasetemp() / f"cached-{model}" / "tea"
    if not output.exists():
        train(ORDERS, build_catalogue(), model=model, output=output, epochs=3, **BASE_OPTIONS)
    return output
