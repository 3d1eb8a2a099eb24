"""The long-lived process that runs the tests' commands.

Ray's workers belong to one driver connection, so a single connection spares them from importing torch again.
"""

import io
import os
import sys
from contextlib import ExitStack, nullcontext, redirect_stderr, redirect_stdout
from importlib import invalidate_caches
from unittest.mock import patch

from recbole_hcmkr.cli import main
from recbole_hcmkr.utils.ray_cluster import open_ray_session

HANGING_RUN_BUDGET = 0.125
"""A run with this time_budget is cancelled after two seconds without a heartbeat."""
_connection = ExitStack()


def connect(address, environment):
    os.environ.update(environment)
    _connection.enter_context(open_ray_session(address))

    def reuse_session(requested_address, gpu_id=""):
        assert requested_address == address
        return nullcontext()

    for module in ("cli.experiments", "inference.cluster"):
        patch(f"recbole_hcmkr.{module}.open_ray_session", reuse_session).start()
    patch(
        "recbole_hcmkr.experiments.tasks.get_heartbeat_timeout",
        lambda budget: 2 if budget == HANGING_RUN_BUDGET else 600,
    ).start()


def run_command(arguments, working_directory):
    """Return the exit status and output of `hcmkr`, with model files read anew as in a new process."""
    os.chdir(working_directory)
    invalidate_caches()
    for name, module in list(sys.modules.items()):
        if name.startswith(("recbole_hcmkr.options.", "recbole_hcmkr.experiments.")):
            for value in vars(module).values():
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
    with (
        patch.object(sys, "path", [working_directory, *sys.path]),
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(output),
    ):
        status = main(arguments)
    for path in os.scandir():
        if path.name.endswith(".py"):
            sys.modules.pop(path.name.removesuffix(".py"), None)
    return status, output.getvalue()


def query_gpus():
    """Return the cluster's GPU count, and CUDA_VISIBLE_DEVICES in a task that is assigned all of them."""
    import ray

    task = ray.remote(num_cpus=0, num_gpus=2, max_calls=0)(lambda: os.environ["CUDA_VISIBLE_DEVICES"])
    return ray.cluster_resources()["GPU"], ray.get(task.remote())


def count_nodes():
    import ray

    return sum(node["Alive"] for node in ray.nodes())


def get_runtime_env_under_uv_run():
    from ray._private import worker
    from ray._private.runtime_env import uv_runtime_env_hook

    with patch.object(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "hcmkr"]):
        return worker._maybe_modify_runtime_env(None, _skip_env_hook=False)
