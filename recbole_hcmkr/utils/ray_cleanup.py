"""The process that cleans up after a private Ray, even if the command that started it is killed."""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil


def main(home: str) -> None:
    """Wait for the parent to exit, kill the processes whose HOME is `home`, and delete that directory."""
    parent_pid = os.getppid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a batch scheduler sends it to every process of a job
    sys.stdin.read()  # returns when the parent closes the pipe or dies
    # Only the parent's descendants have this HOME. Ray's agents would outlive their node by minutes.
    ray_processes = [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("HOME") == home and process.pid != parent_pid
    ]
    for process in ray_processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(ray_processes, timeout=2)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
