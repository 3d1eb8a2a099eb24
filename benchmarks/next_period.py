"""A log split at a date: this package's models, simple baselines, and implicit's ALS.

All metrics are computed from the raw rows and the recommendations, without the package's evaluation.
The script fails if a run reported a different value.
"""

import argparse
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import scipy.sparse as sp
from implicit.als import AlternatingLeastSquares
from tabulate import tabulate
from threadpoolctl import threadpool_limits

import recbole_hcmkr
from benchmarks.common import K, compute_recall_ndcg, group_by_user, select_relevant

MODES = ("exclude", "include")
ALS_GRID = {
    "factors": (32, 128),
    "regularization": (10, 50, 200),
    "alpha": (2, 10),
    "half_life": (None, 0.25),  # a fraction of the log's duration
}


def read_log(args):
    """Return the columns user, item and time of the rows that have a user and a positive quantity."""
    names = dict(zip(args.columns.split(","), ("user", "item", "time", "quantity"), strict=False))
    log = pd.read_csv(args.log, sep=None if args.log.endswith(".inter") else ",", dtype=str, engine="python")
    log = log[list(names)].rename(columns=names).dropna()
    log["user"] = log["user"].str.removesuffix(".0")
    is_unix_time = log["time"].str.isdigit().all()
    log["time"] = (
        pd.to_datetime(log["time"].astype(int), unit="s") if is_unix_time else pd.to_datetime(log["time"])
    )
    if "quantity" in log:
        log = log[log["quantity"].astype(float) > 0]
    return log[log["time"].between(args.start, args.end, inclusive="left")]


def split_items(log, split_time):
    """Return each user's set of items before `split_time`, and from `split_time` on."""
    is_before = log["time"] < split_time
    return [log[mask].groupby("user")["item"].agg(set).to_dict() for mask in (is_before, ~is_before)]


def evaluate_mode(rankings, history, targets, mode):
    return compute_recall_ndcg(rankings[mode], select_relevant(history, targets, mode))


def rank_with_als(log, users, half_life, **params):
    """Return rankings by mode and user. A user who is not in `log` gets the recently popular items."""
    (rows, user_ids), (columns, item_ids) = pd.factorize(log["user"]), pd.factorize(log["item"])
    ages = (log["time"].max() - log["time"]) / np.ptp(log["time"])
    matrix = sp.csr_matrix((np.exp2(-ages / half_life) if half_life else np.ones(len(log)), (rows, columns)))
    matrix.data = np.log2(1 + matrix.data)
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(iterations=15, random_state=0, **params)
        model.fit(matrix, show_progress=False)
    recent_log = log[log["time"] >= log["time"].quantile(0.92)]
    popular_items = list(recent_log.groupby("item")["user"].nunique().nlargest(K).index)
    indices = user_ids.get_indexer(users)
    indices, rankings = indices[indices >= 0], {}
    for mode in MODES:
        top_items, _ = model.recommend(
            indices, matrix[indices], K, filter_already_liked_items=mode == "exclude"
        )
        rankings[mode] = dict.fromkeys(users, popular_items)
        rankings[mode] |= zip(user_ids[indices], np.asarray(item_ids)[top_items], strict=True)
    return rankings


def rank_with_tuned_als(log, valid_start, users):
    """For each mode, select the parameters by validation NDCG, refit on all of `log`, and rank."""
    train, (history, targets) = log[log["time"] < valid_start], split_items(log, valid_start)
    grid = [dict(zip(ALS_GRID, values, strict=True)) for values in product(*ALS_GRID.values())]
    trials = [rank_with_als(train, list(targets), **params) for params in grid]
    rankings = {}
    for mode in MODES:
        best_index = np.argmax([evaluate_mode(trial, history, targets, mode)[1] for trial in trials])
        rankings[mode] = rank_with_als(log, users, **grid[best_index])[mode]
    return rankings


def rank_with_model(model, log, users, args):
    """Train `model`, and return its rankings by mode and user, and its result."""
    options = {"model": model, "test_from": args.test_from, "refit": True, "show_progress": False}
    if model == "BuyAgain":
        options["repeats"] = "include"
    with TemporaryDirectory() as directory:
        run = recbole_hcmkr.train(log, args.attributes, output=directory, seed=args.seed, **options)
        tables = {mode: run.recommend(users, K, repeats=mode, keep_test=True) for mode in MODES}
        return {mode: group_by_user(table) for mode, table in tables.items()}, run.result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="a CSV file, or an atomic .inter file")
    parser.add_argument("--columns", required=True, metavar="USER,ITEM,TIME[,QUANTITY]")
    parser.add_argument("--attributes", help="a table of item attributes")
    parser.add_argument("--test_from", required=True, metavar="DATE")
    parser.add_argument("--start", default="1970-01-01", metavar="DATE", help="inclusive")
    parser.add_argument("--end", default="2200-01-01", metavar="DATE", help="exclusive")
    parser.add_argument("--models", default="HCMKRPlus,ItemBlend,EASE,RecentPop,BuyAgain")
    parser.add_argument("--seed", type=int, default=2020)
    args = parser.parse_args()
    log = read_log(args)
    history, targets = split_items(log, args.test_from)

    rankings = {}
    for model in args.models.split(","):
        rankings[model], result = rank_with_model(model, log, list(targets), args)
        reported = result.get("test_by_repeats", {result["config"]["repeats"]: result["test"]})
        for mode in reported.keys() & MODES:
            expected = evaluate_mode(rankings[model], history, targets, mode)
            actual = [reported[mode][f"{metric}@{K}"] for metric in ("recall", "ndcg")]
            if not np.allclose(expected, actual, atol=1e-4):
                raise SystemExit(f"{model} reported {actual} for repeats={mode}, but expected {expected}.")
    valid_start = pd.Timestamp(result["periods"]["valid"][0])
    rankings["ALS"] = rank_with_tuned_als(log[log["time"] < args.test_from], valid_start, list(targets))

    known_targets = {user: items for user, items in targets.items() if user in history}
    table = {f"Recall@{K} / NDCG@{K}": list(rankings)}
    for (name, subset), mode in product((("known", known_targets), ("all", targets)), MODES):
        table[f"{name} users, {'new' if mode == 'exclude' else 'all'} items"] = [
            "{:.4f} / {:.4f}".format(*evaluate_mode(ranking, history, subset, mode))
            for ranking in rankings.values()
        ]
    print(f"{len(targets):,} test users, {len(known_targets):,} known. All reported metrics are verified.")
    print(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
