"""Compiles CUDA kernels, and launches them on torch tensors in torch's current stream."""

import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning
from torch import Tensor

from egoview.core.cache.kernel_cache import enable_disk_cache


def _import_array_overloads() -> None:
    """Import numba-cuda's array overloads, and leave NumPy unmodified.

    numba-cuda 0.30 overloads `np.row_stack` on import, and NumPy 2.5 has no such function.
    """
    numpy_namespace = vars(np)
    needs_placeholder = "row_stack" not in numpy_namespace
    if needs_placeholder:
        numpy_namespace["row_stack"] = lambda: None
    try:
        import_module("numba.cuda.np.arrayobj")
    finally:
        if needs_placeholder:
            del numpy_namespace["row_stack"]


_import_array_overloads()


def compile_cuda_kernel(function: Callable[..., None]) -> Any:
    """Return `function` as a CUDA kernel, cached under a hash of all of `envs/rendering`."""
    return enable_disk_cache(cuda.jit(function), Path(__file__).parents[1])


def launch_kernel(
    kernel: Any, grid_size: tuple[int, ...], block_size: int, *arguments: Any
) -> None:
    """Enqueue `kernel` on torch's current stream, without synchronizing.

    Args:
        kernel: A function decorated with `compile_cuda_kernel`.
        grid_size: The number of thread blocks along each axis.
        block_size: The number of threads per block.
        *arguments: Tensors and scalars. The first must be a tensor, and selects the device. Output
            tensors must be contiguous, because the kernel receives a copy of any that is not.
    """
    device = arguments[0].device
    with torch.cuda.device(device), cuda.gpus[device.index], warnings.catch_warnings():
        # Numba warns of low occupancy, which is expected for a small batch.
        warnings.simplefilter("ignore", NumbaPerformanceWarning)
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        kernel[grid_size, block_size, stream](*map(_to_kernel_argument, arguments))


def _to_kernel_argument(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return cuda.as_cuda_array(argument.contiguous(), sync=False)
    return argument
