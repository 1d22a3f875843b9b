"""The shared thread pool, for kernels and decoders that release the GIL."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

from egoview.core.runtime.distributed import get_local_world_size

_task_state = threading.local()


@cache
def get_cpu_count() -> int:
    """Return the CPUs that the affinity and the container's quota allow, per torchrun process."""
    import joblib

    return max(1, joblib.cpu_count() // get_local_world_size())


@cache
def get_thread_count() -> int:
    """Return `EGOVIEW_THREADS`, or else the CPU count."""
    return max(1, int(os.environ.get("EGOVIEW_THREADS") or get_cpu_count()))


def get_task_thread_count() -> int:
    """Return the threads that a codec may use: all of them, or the calling worker's share."""
    return getattr(_task_state, "thread_count", None) or get_thread_count()


def share_threads_between_tasks(task_count: int) -> None:
    """Limit the calling worker thread to its share, as one of `task_count` concurrent tasks."""
    _task_state.thread_count = max(get_thread_count() // task_count, 1)


@cache
def get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix="egoview")


# A forked child inherits the pool but none of its threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=get_thread_pool.cache_clear)


def run_parallel_slices(
    function: Callable[[slice], object], item_count: int, min_slice_size: int
) -> None:
    """Call `function`, in parallel, on slices that partition `range(item_count)`.

    This is guided scheduling: each idle thread takes the next slice, and slices shrink toward
    `min_slice_size`. There are few slices, yet threads finish together when items differ in cost.
    """
    min_slice_size = max(min_slice_size, 1)
    thread_count = get_thread_count()
    if item_count < 2 * min_slice_size or thread_count == 1:
        function(slice(0, item_count))
        return
    starts = [0]
    while (remaining_count := item_count - starts[-1]) >= 2 * min_slice_size:
        starts.append(starts[-1] + max(2 * remaining_count // (3 * thread_count), min_slice_size))
    pending_slices = iter([slice(*bounds) for bounds in pairwise([*starts, item_count])])

    def process_slices() -> None:
        for item_slice in pending_slices:
            function(item_slice)

    worker_count = min(len(starts), thread_count) - 1
    futures = [get_thread_pool().submit(process_slices) for _ in range(worker_count)]
    process_slices()
    for future in futures:
        if not future.cancel():
            future.result()
