"""Process-wide settings. No other module of the library changes them."""

import ctypes
import os
import platform
import sys

from egoview.core.runtime.thread_pool import get_cpu_count

# Parameter numbers of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

_has_stale_torch_threads = False


def configure_process() -> None:
    """Tune the whole process for running networks. This imports torch.

    The command line and the benchmarks call it. The library does not, since the process belongs to
    the host program. It makes two changes:

    - glibc keeps up to 1 GB of freed memory, instead of unmapping a network's activations after
      every batch. The page faults can otherwise take half of a small network's time.
    - torch's thread count is limited to the container's CPU quota, which torch ignores.
    """
    import torch

    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    if torch.get_num_threads() > get_cpu_count():
        torch.set_num_threads(get_cpu_count())


def limit_threads_after_fork() -> None:
    """Set torch to one thread if this process was forked from one that had imported torch.

    A forked child inherits torch's thread pool but none of its threads, so a parallel operation
    would hang. Call this before running torch in code that an environment's worker may reach.
    Children that run no such code keep their thread count.
    """
    global _has_stale_torch_threads
    if _has_stale_torch_threads:
        _has_stale_torch_threads = False
        sys.modules["torch"].set_num_threads(1)


def _record_fork() -> None:
    global _has_stale_torch_threads
    _has_stale_torch_threads = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
