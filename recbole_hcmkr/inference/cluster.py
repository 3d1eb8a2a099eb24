"""Ranking a query on a Ray cluster with Ray Data. The run and the results are transferred through Ray."""

import logging
import math
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from recbole_hcmkr.errors import RunError
from recbole_hcmkr.inference.queries import Query, QueryRow, RankingConfig
from recbole_hcmkr.inference.ranking import RankedBlock, rank_rows
from recbole_hcmkr.inference.snapshot import Snapshot
from recbole_hcmkr.runs.trained import TrainedRun
from recbole_hcmkr.scoring.evaluation import get_block_size
from recbole_hcmkr.utils.ray_cluster import allocate_resources, open_ray_session

_MAX_ROWS_PER_TASK = 4096
"""Unless one block has more. If a node dies, only its running tasks are repeated."""
_TASKS_PER_WORKER = 8


class _WorkerPayload(NamedTuple):
    run_files: dict[str, bytes]
    trusted_model: str
    rows: list[QueryRow]
    config: RankingConfig
    threads: int


def rank_on_cluster(query: Query, address: str) -> Iterator[RankedBlock]:
    """Yield the results of `rank_rows` for `query` from the Ray cluster at `address`, or raise RunError."""
    snapshot, run, rows = query.snapshot, query.snapshot.run, query.rows
    with open_ray_session(address):
        import ray.data

        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)

        threads, _, concurrency = allocate_resources(len(rows), len(snapshot.corpus.user_indices))
        # Tasks consist of complete blocks, so that users are batched exactly as on one machine.
        block_size = get_block_size(run.options, snapshot.predictor.n_items)
        target_size = min(_MAX_ROWS_PER_TASK, len(rows) / (_TASKS_PER_WORKER * concurrency))
        task_size = block_size * max(1, int(target_size // block_size))
        files = {path.name: path.read_bytes() for path in run.directory.path.glob("[!.]*") if path.is_file()}
        payload_ref = ray.put(_WorkerPayload(files, run.options.model, rows, query.config, threads))
        task_count, k = math.ceil(len(rows) / task_size), min(query.config.k, snapshot.predictor.n_items)
        tasks = ray.data.range(task_count, override_num_blocks=task_count)
        results = tasks.map_batches(partial(_rank_tasks, payload_ref, task_size), num_cpus=threads)
        try:
            batches = results.iter_batches(batch_size=task_size * k, batch_format="numpy")
            for index, batch in enumerate(batches):
                task_rows = rows[index * task_size : (index + 1) * task_size]
                yield RankedBlock(task_rows, batch["item"].reshape(-1, k), batch["score"].reshape(-1, k))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            raise RunError(f"Ranking failed on the cluster at {address}: {cause}") from None


def _rank_tasks(payload_ref: Any, task_size: int, batch: Any) -> dict[str, np.ndarray]:
    snapshot, rows, config = _load_payload(payload_ref)
    chunks = (rows[index * task_size : (index + 1) * task_size] for index in batch["id"])
    blocks = [block for chunk in chunks for block in rank_rows(snapshot, chunk, config)]
    _, items, scores = zip(*blocks, strict=True)
    return {"item": np.concatenate(items).ravel(), "score": np.concatenate(scores).ravel()}


# A cache and not an actor, so that the tasks of a dead node can run on any other.
@lru_cache(maxsize=1)
def _load_payload(payload_ref: Any) -> tuple[Snapshot, list[QueryRow], RankingConfig]:
    import ray

    payload: Any = ray.get(payload_ref)
    torch.set_num_threads(payload.threads)
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for name, content in payload.run_files.items():
            Path(directory, name).write_bytes(content)
        run = TrainedRun(directory, trust=[payload.trusted_model])
    return Snapshot(run, run.predictor), payload.rows, payload.config
