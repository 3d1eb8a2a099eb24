"""Test helpers that build corpora, models, runs and commands."""

import os
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recbole_hcmkr.data.corpus import PAD, TRAIN, Corpus
from recbole_hcmkr.data.load import load_corpus
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.runs.auto_options import resolve_auto_options
from recbole_hcmkr.runs.directory import RunDirectory
from recbole_hcmkr.runs.factory import get_scorer_factory
from recbole_hcmkr.runs.pipeline import complete_run
from recbole_hcmkr.scoring.protocols import FitContext
from recbole_hcmkr.scoring.validation import Validation, build_training_set
from recbole_hcmkr.training.batches import BatchLoader
from recbole_hcmkr.training.neural import build_neural_scorer

ROOT = Path(__file__).parent.parent
BASE_OPTIONS = {"show_progress": False, "threads": 1, "use_gpu": False}


def make_options(directory, **options):
    return resolve_options(
        BASE_OPTIONS | {"dataset": directory.name, "data_path": str(directory.parent)} | options
    )


def load_split_corpus(directory, **options):
    return load_corpus(directory, make_options(directory, **options))


def train_run(directory, output, **options):
    return complete_run(RunDirectory.create(make_options(directory, output=str(output), **options)))


def build_unfitted_scorer(corpus, **options):
    """Return the resolved options, the Validation and an unfitted scorer on the train split."""
    options = resolve_auto_options(make_options(Path("in-memory"), **options), corpus)
    valid = Validation(options, corpus)
    return options, valid, get_scorer_factory(options)(options, valid.train.corpus)


def build_fitted_scorer(corpus, **options):
    options, valid, scorer = build_unfitted_scorer(corpus, **options)
    scorer.fit(valid, FitContext())
    return options, valid, scorer


def build_model(corpus, **options):
    """Return the config, the train dataset and the untrained RecBole model."""
    options = resolve_auto_options(make_options(Path("in-memory"), new_items="model", **options), corpus)
    scorer = build_neural_scorer(options, build_training_set(corpus, options, TRAIN).corpus)
    return scorer.config, scorer.dataset, scorer.model


def get_first_batch(config, dataset, kind="interactions"):
    return next(BatchLoader(config, dataset)(kind, np.random.default_rng(0)))


def make_random_corpus(seed, users=12, items=10, entities=18, relations=3):
    """The last user has no history and the last item no triple. Items occur as tails, and in self-loops."""
    rng = np.random.default_rng(seed)
    user, item = np.nonzero(rng.random((users - 1, items)) < 0.35)
    endpoints = np.setdiff1d(np.arange(1, entities + 1), [items])
    triples = np.stack(
        [rng.choice(endpoints, 40), rng.integers(1, relations + 1, 40), rng.choice(endpoints, 40)], axis=1
    )
    names = [[PAD, *map(str, range(1, count + 1))] for count in (users, items, entities, relations)]
    pairs = [(ids + 1).astype(np.int32) for ids in (user, item)]
    triples = np.unique(np.r_[triples, [[1, 1, 1]]], axis=0).astype(np.int32)
    return Corpus(*names, *pairs, np.zeros(len(user), np.int8), triples)


def generate_log(seed=0, users=150, items=60, days=200):
    """Return a generated purchase log and its catalogue.

    Each user prefers one colour, some purchases repeat, and some items launch during the log.
    """
    rng = np.random.default_rng(seed)
    launch = np.where(np.arange(items) % 5, 0, rng.integers(days, size=items))
    rows = []
    for user in range(users):
        bought, preference = (
            [],
            np.where(np.arange(items) % 3 == user % 3, 12, 1) / np.sqrt(1 + np.arange(items)),
        )
        for day in np.sort(rng.uniform(rng.integers(days - 10), days, rng.integers(4, 25))):
            weights = (launch <= day) * preference
            is_repeat = bought and rng.random() < 0.3
            bought.append(rng.choice(bought) if is_repeat else rng.choice(items, p=weights / weights.sum()))
            rows.append(
                (
                    f"u{user}",
                    f"i{bought[-1]}",
                    pd.Timestamp("2024-01-01") + timedelta(minutes=int(day * 1440)),
                )
            )
    catalogue = {"item_id": [f"i{item}" for item in range(items + 30)]}
    catalogue["colour"] = [("red", "green", "blue")[item % 3] for item in range(items + 30)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "date"]), pd.DataFrame(catalogue)


def get_pairs(corpus, *splits):
    mask = np.isin(corpus.splits, splits) if splits else slice(None)
    return {
        (corpus.user_ids[u], corpus.item_ids[i])
        for u, i in zip(corpus.user_indices[mask], corpus.item_indices[mask], strict=True)
    }


def get_triples(corpus):
    return {
        (corpus.entity_ids[h], corpus.relation_ids[r], corpus.entity_ids[t]) for h, r, t in corpus.triples
    }


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory


def make_command(*arguments):
    return [sys.executable, "-m", "recbole_hcmkr", *map(str, arguments)]


def run_python(code, cwd, **environment):
    """Run `code` in a new process and return its stdout, for tests of process-wide state."""
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=os.environ | environment, text=True, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def read_code_blocks(page, language):
    """Return the fenced code blocks of `language` in the Markdown file `page`."""
    return [block.partition("```")[0] for block in (ROOT / page).read_text().split(f"```{language}\n")[1:]]


def copy_dataset(directory, target):
    return write_files(
        target, {target.name + file.suffix: file.read_bytes() for file in directory.glob("[!.]*")}
    )


def require_program(program):
    """Return a mark that skips a test if `program` is missing, except in CI, which installs it."""
    return pytest.mark.skipif(
        not shutil.which(program) and not os.environ.get("CI"), reason=f"needs {program}"
    )
