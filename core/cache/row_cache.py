"""A lazily filled array of fixed-shape rows, such as rendered views or their features."""

import math
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from itertools import pairwise, starmap
from pathlib import Path
from typing import IO, Any
from zlib import crc32

import numpy as np

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.cache.directories import (
    CacheDirectory,
    explain_disk_full,
    get_cache_root,
    get_writable_cache_root,
    require_disk_space,
)
from egoview.core.hashing import compute_hash
from egoview.core.runtime.memory_budget import allocate_tracked_bytes, fits_in_memory
from egoview.core.runtime.thread_pool import run_parallel_slices

CACHE_KIND = "tables"
ROW_FILE_FORMAT = 1
ROWS_FILENAME = "rows"
MAX_COMPUTE_BYTES = 2**26
"""The size of the rows that one call of `compute_rows` may return."""
MIN_PARALLEL_COPY_BYTES = 2**20
PAGE_BYTES = 4096
CHECKSUM_BYTES = 4

ComputeRows = Callable[[NDArray], NDArray]


class _RowFile:
    """A sparse, memory-mapped file: a header with one checksum per row, and then the rows' bytes.

    A checksum is 0 until its row is written. Without a `directory`, the file is anonymous and is
    deleted with this object.
    """

    def __init__(
        self, directory: CacheDirectory | None, row_count: int, row_bytes: int, description: str
    ) -> None:
        self._directory = directory  # Keeps the cache in use.
        self._parent_path = directory.path if directory else get_writable_cache_root()
        self._header_bytes = ceil_divide(CHECKSUM_BYTES * row_count, PAGE_BYTES) * PAGE_BYTES
        self._file_bytes = self._header_bytes + row_count * row_bytes
        with explain_disk_full(self._parent_path):
            if directory:
                self._file = self._open_or_create_file(directory, description)
            else:
                self._file = self._create_file(None, description)
        weakref.finalize(self, self._file.close)
        self._memory_map = mmap.mmap(self._file.fileno(), self._file_bytes)
        if not directory and sys.platform != "win32":  # It is too large to gain from read-ahead.
            self._memory_map.madvise(mmap.MADV_RANDOM)
        self.checksums = np.frombuffer(self._memory_map, np.uint32, row_count)
        row_data = np.frombuffer(self._memory_map, np.uint8, offset=self._header_bytes)
        self.rows = row_data.reshape(row_count, row_bytes)

    def _open_or_create_file(self, directory: CacheDirectory, description: str) -> IO[bytes]:
        path = directory.register_file(ROWS_FILENAME)
        with directory.lock_for_writing():
            if path.exists() and path.stat().st_size == self._file_bytes:
                return path.open("r+b")
            path.unlink(missing_ok=True)
            return self._create_file(path, description)

    def _create_file(self, path: Path | None, description: str) -> IO[bytes]:
        require_disk_space(self._parent_path, self._file_bytes, description)
        file = path.open("w+b") if path else tempfile.TemporaryFile(dir=self._parent_path)  # noqa: SIM115
        # Allocate the header: on a full tmpfs, even reading a hole raises SIGBUS.
        file.write(bytes(self._header_bytes))
        file.truncate(self._file_bytes)
        return file

    def select_intact(self, indices: NDArray) -> NDArray:
        """Return the unique `indices` whose rows are written and match their checksums."""
        indices = np.unique(indices[self.checksums[indices] != 0])
        actual = [_compute_checksum(self.rows[index], index) for index in indices.tolist()]
        return indices[self.checksums[indices] == actual]

    def write_rows(self, indices: NDArray, rows: NDArray) -> None:
        """Write uint8 `rows` (N, row_bytes) at the strictly increasing `indices` (N,)."""
        indexed_rows = zip(rows, indices.tolist(), strict=True)
        checksums = np.array(list(starmap(_compute_checksum, indexed_rows)), np.uint32)
        run_starts = np.flatnonzero(np.diff(indices) != 1) + 1
        with explain_disk_full(self._parent_path):
            for start, end in pairwise([0, *run_starts.tolist(), len(indices)]):
                first_index = int(indices[start])
                self._write_at(self._header_bytes + first_index * rows.shape[1], rows[start:end])
                self._write_at(CHECKSUM_BYTES * first_index, checksums[start:end])

    def _write_at(self, offset: int, values: NDArray) -> None:
        remaining = values.data.cast("B")
        if sys.platform == "win32":  # It has no pwrite, and its files have no holes.
            self._memory_map[offset : offset + len(remaining)] = remaining
            return
        # On a full disk, writing into a hole through the map would raise SIGBUS, not OSError.
        while remaining:
            written_bytes = os.pwrite(self._file.fileno(), remaining, offset)
            remaining = remaining[written_bytes:]
            offset += written_bytes


def _compute_checksum(row: NDArray, index: int) -> int:
    return crc32(row.data, index) or 1


def _get_directory_key(key: str) -> str:
    return compute_hash(ROW_FILE_FORMAT, key)


class RowCache:
    """An array whose rows are computed on first use.

    Args:
        shape: The row count, followed by the shape of one row.
        dtype: The NumPy type of the elements.
        key: A hash of everything that determines the rows. With a key, they are stored on disk and
            shared between processes, and each is verified on first use. With None, they are in
            memory, or in a temporary file if they exceed the memory budget.
        description: A plural noun for the rows, used in messages.
        dataset: The path or built-in name of the source dataset, for `egoview cache`.

    Attributes:
        rows: The whole array, including the rows that have not been computed.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: type,
        key: str | None,
        description: str,
        dataset: str | None = None,
    ) -> None:
        self._init_arguments = shape, dtype, key, description, dataset
        row_count = shape[0]
        row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
        self._file: _RowFile | None = None
        if key is not None:
            directory = CacheDirectory(CACHE_KIND, _get_directory_key(key), dataset)
            self._file = _RowFile(directory, row_count, row_bytes, description)
        elif not fits_in_memory(row_count * row_bytes):
            self._file = _RowFile(None, row_count, row_bytes, description)
        storage = self._file.rows if self._file else allocate_tracked_bytes(row_count * row_bytes)
        self.rows: NDArray = storage.view(dtype).reshape(shape)
        self._is_valid = np.zeros(row_count, bool)

    def __reduce__(self) -> tuple[Any, ...]:
        return RowCache, self._init_arguments

    @staticmethod
    def exists_on_disk(key: str) -> bool:
        """Return whether a cache with this key has been created, by any process."""
        return (get_cache_root() / CACHE_KIND / _get_directory_key(key) / ROWS_FILENAME).exists()

    def is_filled(self, indices: NDArray) -> NDArray:
        """Return a boolean mask of the `indices` whose rows any process has computed."""
        return self._file.checksums[indices] != 0 if self._file else self._is_valid[indices]

    def get_rows(self, indices: NDArray, compute_rows: ComputeRows) -> NDArray:
        """Return a copy of the rows at `indices` (N,), computing those that are missing.

        `compute_rows(positions)` must return the rows at `indices[positions]`.
        """
        if not self._is_valid[indices].all():
            self._fill_missing(indices, compute_rows)
        output = np.empty((len(indices), *self.rows.shape[1:]), self.rows.dtype)
        # Mode "clip" writes directly into `output`, unbuffered. The indices are in range.
        run_parallel_slices(
            lambda chunk: self.rows.take(indices[chunk], 0, output[chunk], "clip"),
            len(indices),
            min_slice_size=MIN_PARALLEL_COPY_BYTES // self.rows.strides[0],
        )
        return output

    def _fill_missing(self, indices: NDArray, compute_rows: ComputeRows) -> None:
        if self._file:
            self._is_valid[self._file.select_intact(indices[~self._is_valid[indices]])] = True
        missing_positions = np.flatnonzero(~self._is_valid[indices])
        if not len(missing_positions):
            return
        missing_indices, first_uses = np.unique(indices[missing_positions], return_index=True)
        chunk_size = max(MAX_COMPUTE_BYTES // self.rows.strides[0], 1)
        for start in range(0, len(missing_indices), chunk_size):
            chunk = slice(start, start + chunk_size)
            rows = compute_rows(missing_positions[first_uses[chunk]])
            self._store_rows(missing_indices[chunk], rows)

    def _store_rows(self, indices: NDArray, rows: NDArray) -> None:
        if self._file:
            rows = np.broadcast_to(rows, (len(indices), *self.rows.shape[1:]))
            row_data = np.ascontiguousarray(rows, self.rows.dtype).view(np.uint8)
            self._file.write_rows(indices, row_data.reshape(len(indices), -1))
        else:
            self.rows[indices] = rows
        self._is_valid[indices] = True
