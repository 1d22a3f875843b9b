"""The disk cache of compiled Numba kernels.

Numba's `cache=True` is not used, because it checks only the kernel's own source file, can only be
relocated by a process-wide setting, executes corrupt files, and can assign two signatures the same
file when processes race. Replacing it needs private attributes of Numba, all of which are in this
module. tests/core/test_private_apis.py checks them.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from egoview.core.cache.directories import (
    CacheDirectory,
    get_cache_root,
    read_checksummed,
    write_checksummed,
)
from egoview.core.hashing import compute_hash


def enable_disk_cache(dispatcher: Any, source_directory: Path) -> Any:
    """Make a Numba CPU or CUDA dispatcher cache its compiled code on disk, and return it.

    Args:
        dispatcher: The result of `numba.njit` or `cuda.jit`, without `cache=True`.
        source_directory: A change to any Python file under it invalidates the cache.
    """
    if not hasattr(dispatcher, "_cache"):  # The CUDA simulator compiles nothing.
        return dispatcher
    if type(dispatcher).__module__.startswith("numba.cuda"):
        from numba.cuda.dispatcher import CUDACache as base_class
    else:
        base_class = FunctionCache
    directory = _open_kernel_directory(get_cache_root(), source_directory)
    kernel_cache = _create_cache_class(base_class, directory)(dispatcher.py_func)
    kernel_cache._cache_file = _CompiledKernelFiles(directory, kernel_cache._impl.filename_base)
    dispatcher._cache = kernel_cache
    return dispatcher


@cache
def _open_kernel_directory(root: Path, source_directory: Path) -> CacheDirectory:
    """Return the cache directory for these sources, which stays in use until the process exits.

    `root` only keys the memoization.
    """
    compiler_sources = [Path(__file__), Path(__file__).parents[1] / "jit.py"]
    sources = [*compiler_sources, *sorted(source_directory.rglob("*.py"))]
    return CacheDirectory("kernels", compute_hash(*(path.read_bytes() for path in sources)))


@cache
def _create_cache_class(base_class: Any, directory: CacheDirectory) -> Any:
    """Return a subclass of a Numba cache class that locates its files in `directory`."""

    class Locator:
        def __init__(self, function: Callable[..., Any]) -> None:
            self._line_number = function.__code__.co_firstlineno

        @classmethod
        def from_function(cls, function: Callable[..., Any], source_path: str) -> "Locator":
            return cls(function)

        def get_cache_path(self) -> str:
            return str(directory.path)

        def get_source_stamp(self) -> str:
            return directory.path.name

        def get_disambiguator(self) -> str:
            return str(self._line_number)

        def ensure_cache_path(self) -> None:
            """Do nothing: the directory exists for as long as it is in use."""

    class KernelCacheImpl(base_class._impl_class):
        _locator_classes = (Locator,)

    class KernelCache(base_class):
        _impl_class = KernelCacheImpl

    return KernelCache


class _CompiledKernelFiles:
    """Replaces Numba's `IndexDataCacheFile` with one checksummed file for each signature."""

    def __init__(self, directory: CacheDirectory, kernel_name: str) -> None:
        self._directory = directory
        self._kernel_name = kernel_name

    def _get_path(self, key: object) -> Path:
        key_hash = compute_hash(self._directory.path.name, numba.__version__, repr(key))
        return self._directory.register_file(f"{self._kernel_name}.{key_hash}.nbc")

    def load(self, key: object) -> Any:
        data = read_checksummed(self._get_path(key))
        return pickle.loads(data) if data else None

    def save(self, key: object, compiled_kernel: object) -> None:
        with suppress(OSError):  # On a full disk, the kernel still runs.
            write_checksummed(self._get_path(key), dumps(compiled_kernel))
