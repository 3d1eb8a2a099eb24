"""Rank the test items that are absent from training among themselves, using a finished run."""

import argparse

from benchmarks.common import K, compute_recall_ndcg, group_by_user
from recbole_hcmkr import load
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID, Corpus

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    model = load(parser.parse_args().run)
    corpus = Corpus.load(model.path)
    is_cold = corpus.build_positive_matrix(TRAIN, VALID).sum(0) == 0
    mask = (corpus.splits == TEST) & is_cold[corpus.item_indices]
    relevant = {}
    for user, item in zip(corpus.user_indices[mask], corpus.item_indices[mask], strict=True):
        relevant.setdefault(corpus.user_ids[user], set()).add(corpus.item_ids[item])
    items = set().union(*relevant.values())
    rankings = group_by_user(model.recommend(list(relevant), K, candidates=items, keep_test=True))
    recall, ndcg = compute_recall_ndcg(rankings, relevant)
    print(f"{len(items):,} new items, {len(relevant):,} users: Recall@{K} {recall:.4f}, NDCG@{K} {ndcg:.4f}")
