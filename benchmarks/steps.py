"""A training step and a full ranking, compared with RecBole's SGL, LightGCN and evaluation loop."""

import json
import warnings
from contextlib import nullcontext
from itertools import cycle, islice
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from recbole.data import data_preparation
from recbole.model import general_recommender
from recbole.trainer import Trainer

from benchmarks import common
from recbole_hcmkr.training.dataset import CorpusDataset
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.utils.resources import get_core_limit, get_peak_memory_mb, retain_freed_memory

# Each case's options, and the case that it is compared with.
CASES = {
    "upstream SGL": ({"model": "SGL"}, None),
    "upstream LightGCN": ({"model": "LightGCN"}, None),
    "HCMKR-C": ({"model": "HCMKR-C"}, "upstream SGL"),
    "HCMKR-C, batch contrast": ({"model": "HCMKR-C", "contrast_negatives": "batch"}, "upstream LightGCN"),
    "HCMKR-D": ({"model": "HCMKR-D"}, "HCMKR-C"),
    "HCMKR-P": ({"model": "HCMKR-P"}, "HCMKR-C"),
}


def time_step(name, directory):
    """Time a step of `preset=paper` (64 dimensions, 3 layers, batch size 2,048), excluding sampling."""
    scorer, _ = common.build_untrained_scorer(
        *common.load_dataset(directory, preset="paper", **CASES[name][0])
    )
    config, dataset = scorer.config, scorer.dataset
    is_upstream = name.startswith("upstream")
    model = (
        getattr(general_recommender, config["model"])(config, dataset).to(config["device"])
        if is_upstream
        else scorer.model
    )
    model.train()
    loop = TrainingLoop(config, model, dataset, None)
    if is_upstream:
        loop.optimizer = torch.optim.Adam(model.parameters())  # as RecBole's trainer builds it
    batches = cycle(list(islice(loop.batches("interactions", np.random.default_rng(0)), 24)))

    def run_step():
        loop.run_step(model.calculate_loss, next(batches))
        if config["device"].type == "cuda":
            torch.cuda.synchronize()

    with nullcontext() if is_upstream else retain_freed_memory():
        warmup_seconds = common.measure_seconds(run_step, 2)
        return {
            "seconds": common.measure_seconds(run_step, max(3, min(20, int(6 / warmup_seconds)))),
            "mb": get_peak_memory_mb(),
        }


def time_ranking(directory):
    """Time both evaluation loops on one HCMKR model. The upstream loop uses its default batch size."""
    options, corpus = common.load_dataset(directory, model="HCMKR")
    scorer, train = common.build_untrained_scorer(options, corpus)
    model, config = scorer.model, scorer.config
    seconds = common.measure_seconds(lambda: common.rank_test_users(options, corpus, scorer, train), 3)
    config["eval_batch_size"] = 4096
    test = data_preparation(config, CorpusDataset(config, corpus))[2]
    with TemporaryDirectory() as config["checkpoint_dir"], patch("recbole.trainer.trainer.get_tensorboard"):
        trainer = Trainer(config, model)
    return {
        "package": seconds,
        "upstream": common.measure_seconds(lambda: trainer.evaluate(test, load_best_model=False), 1),
    }


def main():
    parser = common.build_parser(__doc__, "book-shape")
    parser.add_argument("--only", choices=[*CASES, "ranking"], help="measure one case, and print JSON")
    args = parser.parse_args()
    directory = common.prepare_dataset(args)
    torch.set_num_threads(get_core_limit())
    warnings.simplefilter("ignore")
    if args.only:
        print(
            json.dumps(time_ranking(directory) if args.only == "ranking" else time_step(args.only, directory))
        )
        return

    def run_measurement(name):
        return common.run_isolated(
            "benchmarks.steps", f"--dataset={args.dataset}", f"--data_path={args.data_path}", f"--only={name}"
        )

    print(f"{args.dataset}, {get_core_limit()} threads, {'CUDA' if torch.cuda.is_available() else 'CPU'}")
    seconds = {}
    for name, (_, reference) in CASES.items():
        result = run_measurement(name)
        seconds[name] = result["seconds"]
        ratio = f"{seconds[name] / seconds[reference]:.2f} of {reference}" if reference else ""
        print(
            f"{name:<26}{1000 * seconds[name]:>7,.0f} ms per step {result['mb']:>7,} MB  {ratio}", flush=True
        )
    result = run_measurement("ranking")
    print(
        f"ranking: {result['package']:.2f} s, upstream loop {result['upstream']:.1f} s, "
        f"{result['upstream'] / result['package']:.1f} times faster"
    )


if __name__ == "__main__":
    main()
