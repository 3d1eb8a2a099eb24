"""Arguments, datasets, timers and metrics that the benchmarks share."""

import argparse
import json
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

from benchmarks.synthetic import SHAPES, write_atomic_files
from recbole_hcmkr.data.corpus import TEST, TRAIN
from recbole_hcmkr.data.load import load_corpus
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.runs.auto_options import resolve_auto_options
from recbole_hcmkr.scoring.evaluation import Holdout, evaluate_rankings
from recbole_hcmkr.scoring.predictor import Predictor
from recbole_hcmkr.scoring.validation import build_training_set
from recbole_hcmkr.training.neural import build_neural_scorer

K = 20
_DISCOUNTS = 1 / np.log2(np.arange(K) + 2)


def build_parser(description, default_dataset):
    """Return a parser with `--dataset` and `--data_path`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--dataset", default=default_dataset, help=f"any dataset, or one of {', '.join(SHAPES)}"
    )
    parser.add_argument("--data_path", type=Path, default=Path("dataset"))
    return parser


def prepare_dataset(args):
    """Return the directory of `args.dataset`, after generating it if it is one of SHAPES."""
    directory = args.data_path.resolve() / args.dataset
    return write_atomic_files(directory, SHAPES[args.dataset]) if args.dataset in SHAPES else directory


def load_dataset(directory, **overrides):
    """Return the options, with `auto` resolved, and the split corpus."""
    location = {"dataset": directory.name, "data_path": str(directory.parent)}
    options = resolve_options(location | {"show_progress": False} | overrides)
    corpus = load_corpus(directory, options)
    return resolve_auto_options(options, corpus), corpus


def build_untrained_scorer(options, corpus):
    """Return an untrained neural scorer and its training set."""
    train = build_training_set(corpus, options, TRAIN)
    return build_neural_scorer(options, train.corpus), train


def rank_test_users(options, corpus, scorer, train):
    evaluate_rankings(Predictor(scorer, train), options, Holdout.from_corpus(corpus, TEST), ["exclude"])


def measure_seconds(function, repeats=1):
    """Return the median wall time of `repeats` calls of `function`, with garbage collection enabled."""
    return statistics.median(timeit.repeat(function, "import gc; gc.enable()", number=1, repeat=repeats))


def run_python(*arguments, **kwargs):
    """Run Python with `arguments` and return its stdout. If it fails, exit with its stderr."""
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **kwargs)
    if process.returncode:
        sys.exit(process.stderr or process.returncode)
    return process.stdout


def time_command(*arguments, **kwargs):
    """Return the wall time of `hcmkr ARGUMENTS`, including the start of Python."""
    return measure_seconds(lambda: run_python("-P", "-m", "recbole_hcmkr", *arguments, **kwargs))


def run_isolated(module, *arguments):
    """Run `module` in a new process, to isolate peak memory and caches. Return its last line, as JSON."""
    return json.loads(run_python("-m", module, *arguments).splitlines()[-1])


def group_by_user(recommendations):
    """Convert a table of recommendations to lists of items by user."""
    return recommendations.groupby("user_id")["item_id"].agg(list).to_dict()


def compute_recall_ndcg(rankings, relevant):
    """Return the mean Recall@K and NDCG@K of `rankings` over the users who have `relevant` items."""
    scores = []
    for user, items in relevant.items():
        if items:
            hits = [rank for rank, item in enumerate(rankings.get(user, ())) if item in items]
            scores.append((len(hits) / len(items), _DISCOUNTS[hits].sum() / _DISCOUNTS[: len(items)].sum()))
    return np.mean(scores, axis=0)


def select_relevant(history, targets, repeats):
    """Return each user's `targets`, without the items in their `history` if `repeats` is "exclude"."""
    excluded = history if repeats == "exclude" else {}
    return {user: items - excluded.get(user, set()) for user, items in targets.items()}
