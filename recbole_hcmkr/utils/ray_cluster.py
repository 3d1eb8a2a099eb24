"""Starting a private Ray or joining a cluster, and allocating its cores and GPUs."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from recbole_hcmkr.errors import OptionError
from recbole_hcmkr.thresholds import INTERACTIONS_PER_THREAD
from recbole_hcmkr.utils import ray_cleanup
from recbole_hcmkr.utils.resources import get_core_limit

_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even with verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make Ctrl-C look like a finished sweep
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a failed trial has no metric
    "PYTHONWARNINGS": "ignore",
}


class Allocation(NamedTuple):
    """The threads and GPU fraction of each run, and the number of concurrent runs."""

    threads: int
    gpus: float
    concurrency: int


@contextmanager
def open_ray_session(address: str | None, gpu_id: str = "") -> Iterator[None]:
    """Join the cluster at `address`, or for None start a private Ray on the comma-separated GPUs `gpu_id`.

    Import Ray only inside the block: it reads its settings on import. Raises OptionError if the cluster
    cannot be joined, or `gpu_id` is invalid.
    """
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _RAY_ENVIRONMENT))
        if address is None or address.startswith(("127.", "localhost")):
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only, on any system
        if address is None:
            if "ray" in sys.modules:
                raise RuntimeError("Ray was imported before it could be confined to loopback.")
            gpus = select_gpus(gpu_id)
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
            init_arguments: dict[str, Any] = {
                "address": "local",
                "num_cpus": get_core_limit(),
                "num_gpus": len(gpus),
                "include_dashboard": False,
                "_temp_dir": stack.enter_context(_create_private_home()),
            }
        elif gpu_id not in ("", "0"):
            raise OptionError(
                f"gpu_id={gpu_id}: a cluster assigns its GPUs itself. "
                "Omit gpu_id, and set CUDA_VISIBLE_DEVICES where the nodes are started."
            )
        else:
            init_arguments = {"address": address}

        import ray

        stack.callback(ray.shutdown)
        try:
            with _preserve_sigterm_handler():
                ray.init(**init_arguments, log_to_driver=False, logging_level=logging.CRITICAL)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            if address is None:
                raise
            raise OptionError(f"Cannot join the Ray cluster at {address}: {error}") from None
        yield


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Undo Ray's SIGTERM handler, which exits silently, and forward a signal that it received."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit:
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)


def select_gpus(gpu_id: str) -> list[str]:
    """Return the CUDA_VISIBLE_DEVICES entries for the indices in `gpu_id`, or [] if torch has no GPU.

    Ray's own detection would count Apple's GPU, and NVIDIA GPUs with a CPU build of torch.
    """
    if not gpu_id or not (cuda := import_module("torch").cuda).is_available():
        return []
    gpu_count, indices = cuda.device_count(), sorted(set(map(int, gpu_id.split(","))))
    if indices[-1] >= gpu_count:
        raise OptionError(f"gpu_id={gpu_id}: choose among the {gpu_count} visible GPUs, counted from 0.")
    devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [devices.split(",")[index].strip() if devices else str(index) for index in indices]


@contextmanager
def _create_private_home() -> Iterator[str]:
    """Point HOME to a temporary directory.

    Ray writes a token into HOME, and queries cloud metadata addresses unless a cluster file is there.
    """
    import_module("matplotlib.font_manager")  # it would rebuild its font cache in each new HOME
    # Not TMPDIR, whose path may be too long for Ray's sockets.
    home = tempfile.mkdtemp(prefix="hcmkr", dir="/tmp" if os.name == "posix" else None)
    cleanup_command = [sys.executable, "-P", ray_cleanup.__file__, home]
    with subprocess.Popen(cleanup_command, stdin=subprocess.PIPE, start_new_session=True):
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        token_path = Path(home, ".ray/auth_token")
        token_path.parent.mkdir(mode=0o700)
        token_path.touch(mode=0o600)
        token_path.write_text(secrets.token_hex())  # otherwise Ray prints that it generated one
        # Every local user can reach loopback. Ray would prefer a token from the environment.
        os.environ.pop("RAY_AUTH_TOKEN", None)
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(token_path))
        os.environ["SPT_NOENV"] = (
            "1"  # Ray's process titles would overwrite the HOME that ray_cleanup matches
        )
        os.environ["PYTHONUSERBASE"] = site.getuserbase()
        os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR"), home))
        with patch.object(tempfile, "tempdir", home):
            yield home


def allocate_resources(
    run_count: int, interaction_count: int, threads: int | None = None, gpus_per_run: float = 0
) -> Allocation:
    """Divide the cluster among `run_count` runs on a dataset with `interaction_count` interactions.

    `threads=None` selects the thread count. Raises OptionError if no node has enough cores.
    """
    import ray

    cpu_nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
    gpu_nodes = list(filter(_has_usable_gpus, cpu_nodes)) if gpus_per_run else []
    gpus = gpus_per_run if gpu_nodes else 0
    nodes = [node["Resources"] for node in gpu_nodes or cpu_nodes]
    if not nodes:
        raise OptionError("The Ray cluster has no node with a CPU.")
    cores = [int(node["CPU"]) for node in nodes]
    # Ray packs fractions into each GPU separately, and a run needs its cores on the same node.
    run_limits = [int(node["GPU"]) * int(1 / gpus) if gpus else run_count for node in nodes]
    max_runs = max(1, min(run_count, sum(run_limits)))
    if threads is None:
        # On large data, runs get more threads so that fewer of them share the memory.
        min_threads = 1 + interaction_count // INTERACTIONS_PER_THREAD.value
        threads = min(min(cores), max(sum(cores) // max_runs, min_threads))
    if threads > max(cores):
        raise OptionError(f"threads={threads}: no node has more than {max(cores)} cores.")
    capacity = sum(min(limit, count // threads) for limit, count in zip(run_limits, cores, strict=True))
    return Allocation(threads, gpus, max(1, min(max_runs, capacity)))


def _has_usable_gpus(node: dict[str, Any]) -> bool:
    """Return whether this entry of `ray.nodes()` has GPUs and a CUDA build of torch."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not node["Resources"].get("GPU"):
        return False
    strategy: Any = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    task = ray.remote(num_cpus=0, scheduling_strategy=strategy)
    return bool(ray.get(task(lambda: import_module("torch").backends.cuda.is_built()).remote()))
