"""One task per core, which is faster than intra-op parallelism on small tensors."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

import torch

_ROWS_PER_THREAD = 24


def map_in_threads[T, R](function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
    """Return `map(function, tasks)`, run in torch's number of threads. Each task sees one torch thread.

    Only a few results are computed ahead of the consumer.
    """
    threads = torch.get_num_threads()
    if min(threads, len(tasks)) < 2:
        return map(function, tasks)
    return _get_pool(threads, os.getpid()).map(function, tasks, buffersize=2 * threads)


def run_in_slices(function: Callable[[slice], None], row_count: int) -> None:
    """Call `function` on slices that cover `row_count` rows, in threads if there are enough rows."""
    threads = min(torch.get_num_threads(), row_count // _ROWS_PER_THREAD)
    if threads < 2:
        return function(slice(0, row_count))
    size = math.ceil(row_count / threads / 4)  # several for each thread, since rows differ in cost
    chunks = [slice(start, min(start + size, row_count)) for start in range(0, row_count, size)]
    list(map_in_threads(function, chunks))


@cache
def _get_pool(threads: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. Threads do not survive a fork."""
    pool, barrier = ThreadPoolExecutor(threads), Barrier(threads)

    def initialize_thread(_: int) -> None:
        torch.get_num_threads()  # a thread's first call inherits the process's thread count
        torch.set_num_threads(1)
        barrier.wait()

    list(pool.map(initialize_thread, range(threads)))
    torch.set_num_threads(threads)  # the last call also sets the count for threads that start later
    return pool
