"""A small dataset that every one of RecBole's data options affects."""

import numpy as np

from tests.helpers import write_files

# The data options of the knowledge benchmarks that RecBole publishes for MovieLens-1M and Amazon-Books,
# in asset/time_test_result/Knowledge-based_recommendation.md.
RATING_FILTER_OPTIONS = {
    "load_col": {
        "inter": ["user_id", "item_id", "rating"],
        "kg": ["head_id", "relation_id", "tail_id"],
        "link": ["item_id", "entity_id"],
    },
    "val_interval": {"rating": "[3,inf)"},
    "unused_col": {"inter": ["rating"]},
    **dict.fromkeys(("user_inter_num_interval", "item_inter_num_interval"), "[10,inf)"),
    **dict.fromkeys(("entity_kg_num_interval", "relation_kg_num_interval"), "[5,inf)"),
    "kg_reverse_r": True,
    "valid_metric": "NDCG@10",
    "train_neg_sample_args": {"distribution": "uniform", "sample_num": 1, "dynamic": False},
}


def write_rated_dataset(directory, user_count=70, item_count=60):
    """Write atomic files in which each user rates one genre high, with repeated pairs and unlinked movies.

    The last user and the last item are missing from their files.
    """
    rng = np.random.default_rng(0)
    inter = ["user_id:token\titem_id:token\trating:float\ttimestamp:float\tbalance:float"]
    for user in range(user_count):
        preference = np.where(np.arange(item_count) % 3 == user % 3, 5.0, 1.0)
        item_ids = rng.choice(
            item_count, 2 if user == 0 else 24, replace=False, p=preference / preference.sum()
        )
        for item in [*item_ids, *item_ids[2:4]]:
            rating = rng.choice([4, 5] if item % 3 == user % 3 else [1, 2, 3])
            inter.append(f"u{user}\ti{item}\t{rating}\t{rng.integers(10**5)}\t{rating - 2}")
    kg = [
        f"e{item}\t{relation}\t{relation}{item % size}"
        for item in range(item_count)
        for relation, size in (("genre", 3), ("studio", 6), ("land", 2), ("era", 4), ("tag", 5), ("own", 50))
    ]
    files = {
        "inter": inter,
        "kg": ["head_id:token\trelation_id:token\ttail_id:token", *kg],
        "link": ["item_id:token\tentity_id:token", *(f"i{item}\te{item}" for item in range(5, item_count))],
        "item": ["item_id:token\tyear:float", *(f"i{item}\t{1960 + item}" for item in range(item_count - 1))],
        "user": ["user_id:token\tage:float", *(f"u{user}\t{10 + user}" for user in range(user_count - 1))],
    }
    return write_files(
        directory,
        {f"{directory.name}.{suffix}": "\n".join(rows) + "\n" for suffix, rows in files.items()},
    )
