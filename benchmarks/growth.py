"""How each stage of HCMKRPlus scales with generated data. Each shape runs in its own process."""

import argparse
import json
import time
from contextlib import contextmanager
from itertools import islice

import numpy as np
import torch

from benchmarks.common import run_isolated
from benchmarks.synthetic import DatasetShape, generate_dataset
from recbole_hcmkr.data.corpus import PAD, TEST, TRAIN, VALID, Corpus
from recbole_hcmkr.ensemble import cold_items, learning
from recbole_hcmkr.ensemble.sources.embedding import EmbeddingSource
from recbole_hcmkr.options.resolve import resolve_options
from recbole_hcmkr.runs.auto_options import resolve_auto_options
from recbole_hcmkr.runs.factory import get_scorer_factory
from recbole_hcmkr.scoring.protocols import FitContext
from recbole_hcmkr.scoring.validation import Validation
from recbole_hcmkr.training.initialization import initialize_weights
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.utils.resources import get_core_limit, get_peak_memory_mb, retain_freed_memory

BASE_SHAPE = DatasetShape(12_000, 6_000, 150_000, 3_000, 40_000, 10, 100)
MANY_ITEMS = BASE_SHAPE._replace(item_count=60_000, entity_count=30_000, triple_count=400_000)
SHAPES = {
    "base": BASE_SHAPE,
    "users x10": BASE_SHAPE._replace(user_count=120_000, interaction_count=1_500_000),
    "interactions x10": BASE_SHAPE._replace(interaction_count=1_500_000),
    "items x10": MANY_ITEMS,
    # These two have the same items, so they differ only in one long history.
    "50,000 more rows, of many users": MANY_ITEMS,
    "the same rows, of one user": MANY_ITEMS,
}
EXTRA_ROW_COUNT = 50_000
REPEATS = 5


def generate_corpus(name):
    """Return the corpus of the shape `name`, with a random 80/10/10 split."""
    shape = SHAPES[name]
    (users, items), triples = generate_dataset(shape)
    if "rows" in name:
        extra_items = np.arange(EXTRA_ROW_COUNT)
        extra_users = (
            np.full(EXTRA_ROW_COUNT, shape.user_count)
            if "one user" in name
            else extra_items % shape.user_count
        )
        users, items = np.unique(np.c_[np.r_[users, extra_users], np.r_[items, extra_items]], axis=0).T
    counts = (
        shape.user_count + 1,
        shape.item_count,
        shape.item_count + shape.entity_count,
        shape.relation_count,
    )
    splits = np.random.default_rng(0).choice([TRAIN, VALID, TEST], len(users), p=[0.8, 0.1, 0.1])
    return Corpus(
        *([PAD, *map(str, range(count))] for count in counts),
        *((indices + 1).astype(np.int32) for indices in (users, items)),
        splits.astype(np.int8),
        (triples.T + 1).astype(np.int32, order="C"),
    )


@retain_freed_memory()
def time_stages(name):
    """Return the CPU seconds of each stage and the peak memory. An epoch is extrapolated from a few steps."""
    corpus, seconds = generate_corpus(name), {}

    @contextmanager
    def time_stage(stage, repeats=1):
        start = time.process_time()
        yield
        seconds[stage] = (time.process_time() - start) / repeats

    with time_stage("setup"):
        options = resolve_options({"model": "HCMKRPlus", "dataset": name, "init": "als"})
        options = resolve_auto_options(options, corpus)
        valid = Validation(options, corpus)
        scorer = get_scorer_factory(options)(options, valid.train.corpus)
    embedding, model = scorer.embedding, scorer.embedding.model
    with time_stage("ALS"):
        initialize_weights(model, embedding.config, embedding.dataset)
    loop = TrainingLoop(embedding.config, model.train(), embedding.dataset, None)
    with time_stage("sampling", REPEATS):
        for seed in range(REPEATS):
            batches = loop.batches("interactions", np.random.default_rng(seed))
            first_batch = next(batches)
    loop.run_step(model.calculate_loss, first_batch)
    with time_stage("epoch", REPEATS):
        for batch in islice(batches, REPEATS):
            loop.run_step(model.calculate_loss, batch)
    seconds["epoch"] *= loop.batches.count_batches("interactions")
    with time_stage("validation"):
        embedding._validate(valid)
    del loop, batches
    with time_stage("similarity matrices"):
        for source in scorer.sources:
            if not isinstance(source, EmbeddingSource):
                source.fit(None, FitContext())
    with time_stage("reranker"):
        examples = learning.collect_examples(scorer.retriever, valid.relevant)
        learning.select_ranker(*examples, "exclude", valid.metric, 0, scorer.budget)
    with time_stage("cold items"):
        cold_items.fit_cold_item_ranker(scorer.retriever, valid.relevant, valid.metric)
    return seconds | {"MB": get_peak_memory_mb()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SHAPES, help="measure one shape, and print JSON")
    args = parser.parse_args()
    torch.set_num_threads(get_core_limit())
    if args.only:
        print(json.dumps(time_stages(args.only)))
        return
    base_costs = None
    for name in SHAPES:
        costs = run_isolated("benchmarks.growth", f"--only={name}")
        base_costs = base_costs or costs
        texts = (f"{stage} {cost:,.3f} ({cost / base_costs[stage]:.1f}x)" for stage, cost in costs.items())
        print(f"{name}: {', '.join(texts)}", flush=True)


if __name__ == "__main__":
    main()
