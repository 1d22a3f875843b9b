"""Numba decorators for the CPU kernels, and for the functions that kernels call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from egoview.core.cache.kernel_cache import enable_disk_cache

# Reassociation is left out of fastmath: results must not depend on how a loop is vectorized.
COMPILE_OPTIONS = {"fastmath": {"contract", "nnan", "ninf", "nsz"}, "error_model": "numpy"}


def inline_in_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function` callable from CPU and CUDA kernels, which inline it.

    It is compiled without reference counting, so passing arrays to it costs nothing. For the same
    reason it must never return an array, even in a tuple.
    """
    return register_jitable(forceinline=True, _nrt=False, **COMPILE_OPTIONS)(function)


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as a CPU kernel that releases the GIL and is cached on disk.

    A change to any source file in the function's directory invalidates the cache.
    """
    dispatcher = numba.njit(nogil=True, **COMPILE_OPTIONS)(function)
    return enable_disk_cache(dispatcher, Path(function.__code__.co_filename).parent)
