import pandas as pd

SPECIAL_IDS = ["007", "=1+1", "{=A1}", "NA", 'a,"b"', "東京"]


def get_item_ids(frame):
    return list(frame["item_id"])


def read_lists(source, separator="\t"):
    id_types = dict.fromkeys(("user_id", "item_id", "similar_to"), str)
    return pd.read_csv(source, sep=separator, dtype=id_types, keep_default_na=False)
