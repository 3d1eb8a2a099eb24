"""The time to import files of MovieLens-20M's shape, and from atomic files to the first training step."""

import argparse
import json
import shutil
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # any optimiser imports it, in upstream RecBole too
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.knowledge_aware_recommender import CKE
from recbole.utils import KGDataLoaderState, init_seed

from benchmarks.common import run_isolated
from benchmarks.synthetic import ML_20M_MOVIE_COUNT, ML_20M_RATING_COUNT, SHAPES, write_kgcn_files
from recbole_hcmkr.cli import main as hcmkr
from recbole_hcmkr.training.loop import TrainingLoop
from recbole_hcmkr.utils.resources import get_core_limit, get_peak_memory_mb

DATASET = "ml-20m-shape"


class FirstStepReached(Exception):
    pass


def run_import(data_path):
    flags = f"--name={DATASET}", "--min_rating=4", f"--data_path={data_path}"
    assert not hcmkr(["import", str(data_path / "kgcn-files"), *flags])


def start_training(data_path):
    """Run `hcmkr train`, which also stores the split in the run directory, until its first step."""
    flags = f"--dataset={DATASET}", f"--data_path={data_path}", "--show_progress=false"
    stop_at_first_step = patch.object(TrainingLoop, "run_step", side_effect=FirstStepReached)
    with TemporaryDirectory() as output, stop_at_first_step, suppress(FirstStepReached):
        hcmkr(["train", *flags, f"--output={output}"])
        raise SystemExit("The run ended before its first training step.")


def start_upstream_training(data_path):
    """Run RecBole until its first batch, with CKE, the knowledge model that is fastest to build."""
    vars(np).setdefault("float", float)  # these two lines make RecBole run on NumPy 2
    Config.compatibility_settings = lambda self: None
    sys.argv[1:] = []
    columns = {
        "inter": ["user_id", "item_id", "event_weight"],
        "kg": ["head_id", "relation_id", "tail_id"],
        "link": ["item_id", "entity_id"],
    }
    intervals = {"event_weight": "(0,inf)"}
    options = {"data_path": str(data_path), "load_col": columns, "val_interval": intervals}
    config = Config(CKE, DATASET, config_dict=options)
    init_seed(0, True)
    train = data_preparation(config, create_dataset(config))[0]
    CKE(config, train._dataset)
    train.set_mode(KGDataLoaderState.RSKG)
    next(iter(train))


TASKS = {
    "import": run_import,
    "first start": start_training,
    "second start": start_training,
    "upstream start": start_upstream_training,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data_path", type=Path, default=Path("dataset"), help=f"{DATASET} in it is regenerated"
    )
    parser.add_argument("--only", choices=TASKS, help="measure one task, and print JSON")
    args = parser.parse_args()
    data_path = args.data_path
    if args.only:
        torch.set_num_threads(get_core_limit())
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        TASKS[args.only](data_path)
        print(json.dumps({"seconds": time.perf_counter() - start, "mb": get_peak_memory_mb()}))
        return
    write_kgcn_files(data_path / "kgcn-files", SHAPES[DATASET], ML_20M_RATING_COUNT, ML_20M_MOVIE_COUNT)
    shutil.rmtree(data_path / DATASET, ignore_errors=True)
    seconds = {}
    for name in TASKS:
        result = run_isolated("benchmarks.loading", f"--data_path={data_path}", f"--only={name}")
        seconds[name] = result["seconds"]
        print(f"{name:<14}{result['seconds']:>7.1f} s {result['mb']:>7,} MB", flush=True)
        if name == "import":
            shutil.rmtree(data_path / DATASET / ".cache")
    print(
        f"The first start is {seconds['upstream start'] / seconds['first start']:.1f} times faster than "
        "upstream RecBole's."
    )


if __name__ == "__main__":
    main()
