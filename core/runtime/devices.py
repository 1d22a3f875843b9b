"""Device selection, seeding, mixed precision and GPU memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch

from egoview.core.errors import EgoviewError, UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.distributed import get_launch_world_size, get_local_rank
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.process import limit_threads_after_fork
from egoview.core.runtime.torch_compat import supports_bfloat16

logger = get_logger(__name__)

MAX_DEVICE_MEMORY_FRACTION = 0.4
"""The fraction of free GPU memory that a world's assets, or a view cache, may occupy."""


class DeviceOutOfMemoryError(EgoviewError, torch.OutOfMemoryError):
    """The GPU is out of memory. The message says which settings to lower."""


def select_device(name: str | torch.device) -> torch.device:
    """Return the device called `name`, after checking that it works.

    Args:
        name: A torch device, or "auto" for a CUDA GPU if one is available and otherwise the CPU.
            Under torchrun, "cuda" is the GPU of this process's local rank.

    Raises:
        UsageError: The device is unknown or unavailable.
    """
    limit_threads_after_fork()
    is_distributed = get_launch_world_size() > 1
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if str(name) == "cuda" and is_distributed:
        name = f"cuda:{get_local_rank()}"
    try:
        test_tensor = torch.zeros(1, device=name)
        test_tensor.cpu()
    except (RuntimeError, AssertionError, NotImplementedError, TypeError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        advice = f"Try {format_option('device', 'auto')}"
        if is_distributed:
            advice = "Start one process for each GPU"
        raise UsageError(f"device {name!r} cannot be used ({cause}). {advice}.") from None
    return test_tensor.device


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch within the block, and restore the caller's random state afterwards."""
    with torch.random.fork_rng(devices=[device] if device and device.type == "cuda" else []):
        if device and device.type != "cpu":
            torch.manual_seed(seed)  # Seeds the GPUs as well.
        else:
            torch.default_generator.manual_seed(seed)
        yield


def use_mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled if `device` only emulates bfloat16."""
    enabled = enabled and supports_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def supports_fused_optimizers(device: torch.device) -> bool:
    """Return whether every supported release of torch has fused Adam and AdamW for `device`."""
    return device.type in ("cpu", "cuda")


def fits_on_device(device: torch.device, byte_count: float) -> bool:
    """Return whether `byte_count` bytes may stay on a GPU. The CPU uses the disk caches instead."""
    if device.type != "cuda":
        return False
    reusable_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes = torch.cuda.mem_get_info(device)[0] + reusable_bytes
    return byte_count <= MAX_DEVICE_MEMORY_FRACTION * free_bytes


@cache
def supports_cuda_kernels(device: torch.device) -> bool:
    """Return whether egoview's CUDA kernels can run on `device`. Warn once if a GPU lacks them."""
    if device.type != "cuda":
        return False
    if find_spec("numba_cuda"):
        from numba import cuda

        if cuda.is_available():
            return True
    logger.warning("Rendering on the CPU. To render on the GPU, install the extra .[cuda]")
    return False


@contextmanager
def explain_out_of_memory(advice: str | Callable[[], str]) -> Iterator[None]:
    """Convert torch's out-of-memory error within the block to `DeviceOutOfMemoryError`.

    Args:
        advice: The settings to lower, or a function that returns them. A decorator needs a
            function to use `format_option`, whose result depends on the caller.
    """
    try:
        yield
    except DeviceOutOfMemoryError:
        raise
    except torch.OutOfMemoryError as error:
        settings = advice if isinstance(advice, str) else advice()
        allocation_details = ". ".join(str(error).split(". ")[1:3])
        raise DeviceOutOfMemoryError(
            f"the GPU is out of memory. Lower {settings}. ({allocation_details})"
        ) from None
