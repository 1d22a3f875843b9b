"""The memory budget, `EGOVIEW_MEMORY`, which decoding and the in-memory caches share."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import UsageError
from egoview.core.runtime.thread_pool import get_thread_count, share_threads_between_tasks

DEFAULT_BUDGET_GB = 4.0
PREFETCH_TASKS_PER_THREAD = 4
"""How many tasks per thread may be submitted before an earlier result has been consumed."""
LARGEST_HEAP_BLOCK_BYTES = 2**25 - 2**16
"""Just under the largest block size that glibc learns to serve from its heap."""
THREAD_OVERHEAD_BYTES = 64 * 10**6
"""Freed memory that the C allocator may retain per thread. It may take a quarter of the budget."""

_tracked_arrays: weakref.WeakValueDictionary[int, NDArray] = weakref.WeakValueDictionary()


def get_memory_budget() -> float:
    """Return the budget in bytes. `EGOVIEW_MEMORY` gives it in gigabytes."""
    gigabytes = os.environ.get("EGOVIEW_MEMORY") or DEFAULT_BUDGET_GB
    with suppress(ValueError):
        if float(gigabytes) > 0:
            return float(gigabytes) * 1e9
    raise UsageError(f"EGOVIEW_MEMORY must be a positive number of gigabytes, got {gigabytes!r}")


def _count_tracked_bytes() -> int:
    return sum(array.nbytes for array in _tracked_arrays.values())


def fits_in_memory(byte_count: int) -> bool:
    """Return whether a new cache fits. Caches share half of the budget; decoding has the rest."""
    return _count_tracked_bytes() + byte_count <= get_memory_budget() / 2


def allocate_tracked_bytes(byte_count: int) -> NDArray:
    """Return uint8 zeros that count against the budget while the array or any view of it lives."""
    array = np.zeros(byte_count, np.uint8)
    _tracked_arrays[id(array)] = array
    return array


class _MemoryReservations:
    """The bytes reserved by each task. Grants are in task order, so none waits for a later task."""

    def __init__(self, capacity_bytes: float) -> None:
        self._capacity_bytes = capacity_bytes
        self._condition = threading.Condition()
        self._reserved_bytes: dict[int, float] = {}
        self._next_task_index = 0
        self._is_closed = False

    def acquire(self, task_index: int, byte_count: float) -> None:
        """Block until the bytes fit beside those of earlier tasks, or no earlier task remains."""

        def can_grant() -> bool:
            if task_index != self._next_task_index:
                return False
            earlier = [size for index, size in self._reserved_bytes.items() if index < task_index]
            return not earlier or sum(earlier) + byte_count <= self._capacity_bytes

        with self._condition:
            self._condition.wait_for(lambda: self._is_closed or can_grant())
            if self._is_closed:
                raise CancelledError
            self.update(task_index, byte_count)

    def update(self, task_index: int, byte_count: float) -> None:
        """Set a task's reservation without waiting."""
        with self._condition:
            self._reserved_bytes[task_index] = byte_count
            while self._next_task_index in self._reserved_bytes:
                self._next_task_index += 1
            self._condition.notify_all()

    def release(self, task_index: int) -> None:
        with self._condition:
            del self._reserved_bytes[task_index]
            self._condition.notify_all()

    def close(self) -> None:
        """Cancel the tasks that are waiting."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()


def warm_up_allocator() -> None:
    """Allocate and free one large block, without touching its pages.

    glibc unmaps freed blocks that are larger than any it has freed before, so a small network's
    activations would be page-faulted in again for every batch. This sets no allocator option: it
    has the same effect as freeing any 32 MB array.
    """
    np.empty(LARGEST_HEAP_BLOCK_BYTES, np.uint8)


def map_with_memory_budget[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    estimate_memory: Callable[[Item], float],
    get_result_size: Callable[[Result], int],
) -> Generator[Result]:
    """Yield `function(item)` for each item in order, computed by threads within the memory budget.

    Close the generator if it is not exhausted.

    Args:
        function: Called on a worker thread, once its item's estimate fits in the budget. An item
            that needs more than the whole budget runs alone.
        items: The inputs.
        estimate_memory: Returns the peak bytes that `function` needs for an item. It also runs on
            the worker thread. An estimate of 0 starts the item without waiting.
        get_result_size: Returns the bytes of a result, which count against the budget until the
            next result is requested.
    """
    available_bytes = get_memory_budget() - _count_tracked_bytes()
    thread_count = int(max(min(get_thread_count(), available_bytes / 4 / THREAD_OVERHEAD_BYTES), 1))
    capacity_bytes = available_bytes - thread_count * THREAD_OVERHEAD_BYTES
    reservations = _MemoryReservations(capacity_bytes)
    executor = ThreadPoolExecutor(thread_count, thread_name_prefix="egoview-decoding")

    def run_task(task_index: int) -> Result:
        concurrent_task_count = min(thread_count, len(items))
        share_threads_between_tasks(concurrent_task_count)
        if estimated_bytes := estimate_memory(items[task_index]):
            reservations.acquire(task_index, estimated_bytes)
            fitting_task_count = min(capacity_bytes / estimated_bytes, concurrent_task_count)
            share_threads_between_tasks(int(max(fitting_task_count, 1)))
        result = function(items[task_index])
        reservations.update(task_index, get_result_size(result))
        return result

    futures: deque[Future[Result]] = deque()
    try:
        for task_index in range(len(items)):
            prefetch_end = min(task_index + PREFETCH_TASKS_PER_THREAD * thread_count, len(items))
            for prefetch_index in range(task_index + len(futures), prefetch_end):
                futures.append(executor.submit(run_task, prefetch_index))
            yield futures.popleft().result()
            reservations.release(task_index)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        reservations.close()
