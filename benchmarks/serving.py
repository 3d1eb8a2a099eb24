"""The latency and throughput of inference on a finished run."""

import argparse
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.common import measure_seconds, time_command
from recbole_hcmkr import load
from recbole_hcmkr.utils.resources import get_core_limit
from recbole_hcmkr.utils.table_writer import write_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    run = parser.parse_args().run
    torch.set_num_threads(get_core_limit())
    model, rng = load(run), np.random.default_rng(0)
    users, histories = cycle(rng.choice(model.users, 200)), cycle(rng.choice(model.items, (200, 10)).tolist())
    with TemporaryDirectory() as directory:
        path = Path(directory, "top.tsv")
        for name, function, repeats in (
            ("load", lambda: load(run), 1),
            ("top 20 for all users, to TSV", lambda: write_table(model.recommend_in_blocks(), path), 1),
            ("the same as a command", lambda: time_command("recommend", run, "--all", f"--output={path}"), 1),
            ("one user", lambda: model.recommend(next(users)), 200),
            ("one new history of 10 items", lambda: model.recommend(history=next(histories)), 200),
            ("one explanation", lambda: str(model.explain(next(users), next(histories)[0])), 20),
        ):
            print(f"{name:<32}{1000 * measure_seconds(function, repeats):>10,.1f} ms")
