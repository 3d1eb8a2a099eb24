"""Accuracy for users and for items that are absent from training. A tenth of each is held out."""

from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import K, build_parser, load_dataset, prepare_dataset
from recbole_hcmkr.data.corpus import TEST, TRAIN, VALID
from recbole_hcmkr.data.histories import Histories
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.pipeline import complete_run
from recbole_hcmkr.runs.trained import TrainedRun
from recbole_hcmkr.scoring.evaluation import PriorInteractions


def train_predictor(options, corpus):
    """Return a predictor trained on `corpus`, without the triples of items that have no events."""
    with TemporaryDirectory() as directory:
        complete_run(RunDirectory.create(options | {"output": directory, "new_items": "graph"}), corpus)
        return TrainedRun(directory).predictor


def compute_recall(scores, relevant):
    """Return the mean Recall@K, with ties broken at random."""
    scores, relevant = np.asarray(scores, float), relevant.toarray()
    top_items = np.lexsort((np.random.default_rng(0).random(scores.shape), -scores))[:, :K]
    counts = relevant.sum(1)
    return (np.take_along_axis(relevant, top_items, 1).sum(1)[counts > 0] / counts[counts > 0]).mean()


def evaluate_cold_users(options, corpus, rng):
    users = rng.choice(np.arange(1, len(corpus.user_ids)), len(corpus.user_ids) // 10, replace=False)
    prior = PriorInteractions.from_corpus(corpus, (TRAIN, VALID)).select_users(users)
    relevant = corpus.build_positive_matrix(TEST)[users]
    predictor = train_predictor(options, corpus.select_events(~np.isin(corpus.user_indices, users)))
    positives = corpus.build_positive_matrix(TRAIN)[users][:, predictor.train.full_item_indices].tocoo()
    histories = Histories.from_events(
        *positives.coords, np.zeros(positives.nnz), positives.data, positives.shape
    )
    warm, cold = (
        compute_recall(prior.mask_scores(scores, "exclude"), relevant)
        for scores in (train_predictor(options, corpus).score(users), predictor.score(users * 0, histories))
    )
    print(f"new users, Recall@{K}: in training {warm:.4f}, folded in {cold:.4f} ({cold / warm:.1%})")


def evaluate_cold_items(options, corpus, rng):
    """Rank the held-out items among themselves."""
    links = corpus.build_item_links()
    linked_items = np.flatnonzero(np.diff(links.indptr))
    items = rng.choice(linked_items, len(linked_items) // 10, replace=False)
    warm_corpus = corpus.select_events(~np.isin(corpus.item_indices, items))
    positives = warm_corpus.build_positive_matrix(TRAIN)
    relevant = corpus.build_positive_matrix(TRAIN, VALID, TEST)[:, items]
    users = np.flatnonzero(np.diff(relevant.indptr) * np.diff(positives.indptr))
    overlap = positives[users] @ (links @ links[items].T)
    scores = {
        options.model: train_predictor(options, warm_corpus).score(users)[:, items],
        "attribute overlap": overlap.toarray(),
        "random": np.zeros(overlap.shape),
    }
    recalls = ", ".join(f"{name} {compute_recall(scores[name], relevant[users]):.4f}" for name in scores)
    print(f"{len(items)} new items, Recall@{K}: {recalls}")


if __name__ == "__main__":
    parser = build_parser(__doc__, "ml-100k")
    parser.add_argument("--model", default="HCMKR")
    args = parser.parse_args()
    options, corpus = load_dataset(prepare_dataset(args), model=args.model)
    for evaluate in (evaluate_cold_users, evaluate_cold_items):
        evaluate(options, corpus, np.random.default_rng(options.seed))
