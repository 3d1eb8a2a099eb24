"""Complete runs as Ray tasks. Each run's files are returned through the object store."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray.util.queue import Queue

from recbole_hcmkr.experiments.worker import MAX_ATTEMPTS, Job, describe_failure, write_file_tree
from recbole_hcmkr.utils.files import create_atomic_directory
from recbole_hcmkr.utils.ray_cluster import Allocation


def get_heartbeat_timeout(time_budget: float) -> float:
    """Return the seconds without a finished epoch after which a run with `time_budget` is cancelled.

    Loading, validation and testing are outside the budget, and can be far slower than training.
    """
    return 3 * time_budget + 600


def _run_job(job: Job, path: Path, heartbeats: Queue | None) -> dict[str, bytes] | str:
    """Return the run's files, or the reason for its failure. Put `path` into `heartbeats` every epoch."""

    def send_heartbeat(record: object = None) -> None:
        if heartbeats is not None and job.options.time_budget:
            heartbeats.put(path)

    send_heartbeat()
    try:
        with job.open_pipeline() as pipeline:
            pipeline.on_epoch = send_heartbeat
            pipeline.run_stages()
            root = pipeline.directory.path
            files = filter(Path.is_file, root.rglob("[!.]*"))
            return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}
    except Exception as error:
        return describe_failure(error)


def run_jobs(jobs: Mapping[Path, Job], allocation: Allocation) -> Iterator[tuple[Path, str | None]]:
    """Run `jobs` into their directories. Yield each directory as its job ends, with any failure reason."""
    # Only Linux can reset a process's peak memory, so other systems need a new worker for each run.
    limits: dict[str, Any] = {"max_retries": 0} | ({} if sys.platform == "linux" else {"max_calls": 1})
    task = ray.remote(num_cpus=allocation.threads, num_gpus=allocation.gpus, **limits)(_run_job)
    has_time_budget = any(job.options.time_budget for job in jobs.values())
    heartbeats = Queue(actor_options={"num_cpus": 0}) if has_time_budget else None
    pending, attempts = list(jobs), Counter[Path]()
    running: dict[Any, Path] = {}
    heartbeat_times: dict[Path, float] = {}
    while pending or running:
        while pending and len(running) < allocation.concurrency:
            path = pending.pop(0)
            heartbeat_times.pop(path, None)
            running[task.remote(jobs[path], path, heartbeats)] = path
            attempts[path] += 1
        ready: list[Any] = ray.wait(list(running), timeout=1)[0]
        if heartbeats is not None:
            heartbeat_times |= dict.fromkeys(heartbeats.get_nowait_batch(heartbeats.size()), time.monotonic())
        for future in ready:
            path = running.pop(future)
            try:
                outcome: Any = ray.get(future)
            except ray.exceptions.RayError as error:  # the worker or its node died
                outcome = describe_failure(error)
                if attempts[path] < MAX_ATTEMPTS:
                    pending.append(path)
                    continue
            if isinstance(outcome, dict):
                with create_atomic_directory(path) as temporary_path:
                    write_file_tree(temporary_path, outcome)
            yield path, outcome if isinstance(outcome, str) else None
        for future, path in [] if ready else list(running.items()):
            budget, last_heartbeat = jobs[path].options.time_budget, heartbeat_times.get(path, math.inf)
            if budget and time.monotonic() > last_heartbeat + get_heartbeat_timeout(budget):
                ray.cancel(future, force=True)
                yield running.pop(future), f"Cancelled, far past its time budget of {budget:g} s."
