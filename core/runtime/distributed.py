"""Data-parallel training in the processes that torchrun starts. Importing this loads no torch."""

import atexit
import gc
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from egoview.core.errors import TrainingError

if TYPE_CHECKING:
    from torch import nn

PROCESS_GROUP_TIMEOUT = timedelta(days=1)
"""Long, because another machine may be building its cache. A crash is still detected at once."""


def get_launch_world_size() -> int:
    """Return the number of processes that torchrun started on all machines, or 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def get_launch_rank() -> int:
    """Return the global rank that torchrun gave this process, or 0 without it."""
    return int(os.environ["RANK"]) if get_launch_world_size() > 1 else 0


def get_local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def order_for_local_rank[Item](items: Sequence[Item]) -> list[Item]:
    """Return `items` in an order that divides them among this machine's processes.

    Each process starts with its own contiguous shard, then takes the other shards from their ends.
    The caller must skip the items that another process has completed.
    """
    start = len(items) * get_local_rank() // get_local_world_size()
    end = len(items) * (get_local_rank() + 1) // get_local_world_size()
    return [*items[start:end], *reversed([*items[end:], *items[:start]])]


@dataclass(frozen=True)
class DistributedContext:
    """This process's role in a training job, and the collective operations of that job.

    `join_process_group` returns one. In the default, a single process, no method communicates.

    Attributes:
        rank: The index of this process. Rank 0 writes all files and messages.
        world_size: The number of processes on all machines.
    """

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    @property
    def is_distributed(self) -> bool:
        return self.world_size > 1

    def run_on_main_process[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on rank 0 only, and broadcast its result to all ranks."""
        if not self.is_distributed:
            return function()
        from torch.distributed import broadcast_object_list

        results: list[Any] = [function() if self.is_main_process else None]
        broadcast_object_list(results, 0, _get_host_group())
        return results[0]

    def all_gather_object[Value](self, value: Value) -> list[Value]:
        """Return the `value` of every process, in order of rank."""
        if not self.is_distributed:
            return [value]
        from torch.distributed import all_gather_object

        values: list[Any] = [None] * self.world_size
        all_gather_object(values, value, _get_host_group())
        return values

    def average_across_ranks(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Return the mean of each metric over the ranks that report it."""
        gathered = self.all_gather_object(metrics)
        means = {}
        for name in metrics:
            values = [rank_metrics[name] for rank_metrics in gathered if name in rank_metrics]
            means[name] = sum(values) / len(values)
        return means

    def wrap_ddp(self, module: "nn.Module") -> "nn.Module":
        """Return a module whose backward pass averages the gradients of `module` across ranks."""
        if not self.is_distributed:
            return module
        from torch.nn.parallel import DistributedDataParallel

        # A training stage may use only a part of the module.
        return DistributedDataParallel(module, find_unused_parameters=True)

    def broadcast_buffers(self, module: "nn.Module") -> None:
        """Copy rank 0's buffers, such as batch-norm statistics, to all ranks."""
        if not self.is_distributed:
            return
        values = self.run_on_main_process(lambda: [buffer.cpu() for buffer in module.buffers()])
        for buffer, value in zip(module.buffers(), values, strict=True):
            buffer.copy_(value)

    def log_start(self, logger: logging.Logger, description: str) -> None:
        """Log, on rank 0 only, the work that is starting and the number of processes."""
        if not self.is_distributed:
            logger.info("%s.", description)
        elif self.is_main_process:
            logger.info("%s, in %d processes.", description, self.world_size)

    @contextmanager
    def detect_peer_failure(self) -> Iterator[None]:
        """Convert a failed collective operation within the block to `TrainingError`."""
        try:
            yield
        except RuntimeError as error:
            if self.is_distributed and _is_communication_error(error):
                raise TrainingError(f"another process has stopped ({error})") from None
            raise


SINGLE_PROCESS = DistributedContext()


def join_process_group() -> DistributedContext:
    """Connect to the other processes that torchrun started, and return this process's context.

    Call this before anything that can fail: the others detect a failure only once connected.
    Without torchrun, it returns `SINGLE_PROCESS` and does not import torch.
    """
    if get_launch_world_size() == 1:
        return SINGLE_PROCESS
    _get_host_group()
    return DistributedContext(get_launch_rank(), get_launch_world_size())


def _is_communication_error(error: RuntimeError) -> bool:
    from torch.distributed import DistError

    # Gloo has no exception class.
    return isinstance(error, DistError) or "gloo" in str(error).lower()


@cache
def _get_host_group() -> Any:
    """Return the gloo group for small host messages, initializing torch.distributed if necessary.

    A context does not store the group, because any remaining reference would prevent its shutdown.
    """
    # If torch imported this later, its default arguments would reference the group forever.
    import torch.distributed.nn
    from torch import distributed

    owns_default_group = not distributed.is_initialized()
    if owns_default_group:
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    group = distributed.new_group(backend="gloo", timeout=PROCESS_GROUP_TIMEOUT)
    atexit.register(_destroy_process_groups, owns_default_group)
    return group


def _destroy_process_groups(owns_default_group: bool) -> None:
    """Stop gloo's threads, which run until nothing references their group.

    A thread that frees a tensor during interpreter shutdown aborts the process.
    """
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group(None if owns_default_group else _get_host_group())
    _get_host_group.cache_clear()
    gc.collect()
