"""The thread pool."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from recbole_hcmkr.ops.threads import map_in_threads


def test_a_task_sees_one_torch_thread_and_the_process_setting_is_unchanged():
    torch.set_num_threads(3)
    barrier = threading.Barrier(3, timeout=60)

    def run_task(task):
        barrier.wait()
        return task, torch.get_num_threads(), list(map_in_threads(abs, [-1, -2]))

    assert list(map_in_threads(run_task, range(9))) == [(task, 1, [1, 2]) for task in range(9)]
    assert torch.get_num_threads() == ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == 3


def test_tasks_run_lazily():
    torch.set_num_threads(2)
    completed = []
    next(map_in_threads(completed.append, range(1000)))
    assert list(map_in_threads(abs, [-1, -2])) == [1, 2] and len(completed) < 10


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_process_does_not_wait_for_its_parents_threads():
    def run_task():
        assert list(map_in_threads(abs, [-1, -2])) == [1, 2]

    torch.set_num_threads(2)
    run_task()
    child = multiprocessing.get_context("fork").Process(target=run_task, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
