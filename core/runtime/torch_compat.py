"""Every use of a private torch API. tests/core/test_private_apis.py checks each."""

from functools import cache

import torch
from torch import Tensor, nn


def assert_on_device(condition: Tensor, message: str) -> None:
    """Assert a one-element boolean tensor without synchronizing with its device.

    On the CPU a failure raises `RuntimeError`. On a GPU it makes all later CUDA calls fail.
    """
    torch._assert_async(condition, message)


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether `module` or any submodule has a forward hook or a forward pre-hook."""
    return any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())


def is_batch_norm(module: nn.Module) -> bool:
    """Return whether `module` is a batch normalization layer of any dimension."""
    return isinstance(module, nn.modules.batchnorm._BatchNorm)


@cache
def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions, as opposed to emulating them."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu":
        return False
    if hasattr(torch.cpu, "get_capabilities"):  # Older releases have only the private function.
        return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
    return torch.cpu._is_avx512_bf16_supported()
