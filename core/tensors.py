"""Host-to-device copies. Unlike `arrays`, this module imports torch."""

import numpy as np
import torch
from torch import Tensor

MAX_PINNED_BYTES = 2**27
"""Larger arrays are copied synchronously, without a staging buffer in pinned memory."""


def supports_float64(device: torch.device) -> bool:
    """Return whether `device` can hold float64, which Apple's GPUs cannot."""
    return device.type != "mps"


def copy_to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the kernels queued there.

    The host can then render the next batch while the GPU trains on the current one. float64 becomes
    float32 on a device that lacks it.
    """
    if not isinstance(array, Tensor):
        can_share_memory = array.flags.writeable and min(array.strides, default=0) >= 0
        array = torch.from_numpy(array if can_share_memory else array.copy())
    if array.dtype == torch.float64 and not supports_float64(device):
        array = array.float()
    if device.type == "cuda" and array.is_cpu and array.nbytes <= MAX_PINNED_BYTES:
        # Copy even a pinned tensor: the caller may overwrite it before the GPU has read it.
        staging_buffer = torch.empty(array.shape, dtype=array.dtype, pin_memory=True).copy_(array)
        return staging_buffer.to(device, non_blocking=True)
    return array.to(device)
