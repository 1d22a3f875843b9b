"""An append-only, memory-mapped store of variable-length blobs, shared between processes."""

import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple
from zlib import crc32

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.directories import CacheDirectory, explain_disk_full, require_disk_space
from egoview.core.errors import DataError, UsageError
from egoview.core.hashing import READ_CHUNK_BYTES, compute_hash
from egoview.core.runtime.memory_budget import map_with_memory_budget
from egoview.core.runtime.progress import track_progress

STORE_FORMAT = 3
DATA_FILENAME = "blobs"
INDEX_FILENAME = "index"
INDEX_LINE = re.compile(r"^(\S+) (\d{1,15}) (\d{1,15}) ([0-9a-f]{8})$", re.MULTILINE | re.ASCII)
"""A blob's key, start, end and checksum."""
ELEMENT_BYTES = 4
"""The data file is mapped as uint32, and offsets count these elements."""
BLOB_ALIGNMENT_BYTES = 64
SIZE_ESTIMATE_ITEM_COUNT = 64
"""The number of items from which the final size of the data file is extrapolated."""

Blob = NDArray | IO[bytes]
"""The bytes to store: an array, or a temporary file if they are too many for memory."""
BuildBlobs = Callable[[int], Mapping[str, Blob]]
EstimateMemory = Callable[[int], float]


class BlobSpan(NamedTuple):
    """A blob's range in the buffer, and the hexadecimal CRC-32 of its key and contents."""

    start: int
    end: int
    checksum: str


class BlobStore:
    """Blobs by key, in one contiguous uint32 memory map that kernels can read.

    A blob is written before the index line that names it, so an interrupted build resumes, and
    reading needs no lock. Nothing is overwritten: a corrupt blob is appended again, and the last
    index line for a key wins.

    Args:
        kind: The kind of cache, as `egoview cache` shows it.
        identity: JSON values that distinguish this store from the others of its kind.
        dataset: The directory of the source files. None stands for the built-in world that has
            the same name as `kind`.

    Attributes:
        path: The store's directory.
        buffer: The read-only uint32 map of all blobs. It is replaced when the store grows.
        spans: The location in `buffer` of each blob, by key.
    """

    def __init__(self, kind: str, *identity: object, dataset: Path | str | None = None) -> None:
        key = compute_hash(STORE_FORMAT, *identity)
        self._open(CacheDirectory(kind, key, str(dataset or kind)))

    def __getstate__(self) -> CacheDirectory:
        return self._directory

    def __setstate__(self, directory: CacheDirectory) -> None:
        self._open(directory)

    def _open(self, directory: CacheDirectory) -> None:
        self._directory = directory
        self.path = directory.path
        self._data_path = directory.register_file(DATA_FILENAME)
        self._index_path = directory.register_file(INDEX_FILENAME)
        self.buffer: NDArray = np.zeros(0, np.uint32)
        self.spans: dict[str, BlobSpan] = {}
        self._verified_spans: set[BlobSpan] = set()
        self._index_position = 0
        self._data_inode = 0
        self._refresh_index()

    def add_missing(
        self,
        keys: Sequence[str],
        build_blobs: BuildBlobs,
        description: str,
        *,
        estimate_memory: EstimateMemory = lambda position: 0,
        verify: bool = False,
    ) -> dict[int, DataError]:
        """Build and store, in parallel, the blobs of `keys` that are missing.

        Args:
            keys: The keys, which contain no whitespace and may repeat.
            build_blobs: Takes a position in `keys`, and returns by key that blob and any others
                that are built with it. It raises `DataError` if the source is unreadable.
            description: A plural noun for the items, used in messages.
            estimate_memory: Returns the peak bytes that `build_blobs` needs for a position. It may
                raise `DataError` too.
            verify: Check the checksums of the stored blobs, and rebuild those that are corrupt.

        Returns:
            The `DataError` for each position whose blob could not be built.
        """
        is_present = self._is_intact if verify else self.spans.__contains__
        missing_positions = {
            key: position for position, key in enumerate(keys) if not is_present(key)
        }
        if not missing_positions:
            return {}
        errors: dict[int, DataError] = {}
        with explain_disk_full(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with self._directory.lock_for_writing():
                self._refresh_index()  # Another process may have built some meanwhile.
                positions = [
                    position
                    for key, position in missing_positions.items()
                    if not self._is_intact(key)
                ]
                if positions:
                    builder = _BlobBuilder(build_blobs, estimate_memory)
                    self._append_items(builder.build_all(positions), len(positions), description)
                    errors = builder.errors
                self._refresh_index()
        errors_by_key = {keys[position]: error for position, error in errors.items()}
        return {
            position: errors_by_key[key]
            for position, key in enumerate(keys)
            if key in errors_by_key
        }

    def _is_intact(self, key: str) -> bool:
        """Return whether the blob is stored and matches its checksum, which is computed once."""
        span = self.spans.get(key)
        if span and span not in self._verified_spans:
            checksum = crc32(self.buffer[span.start : span.end].data, crc32(key.encode()))
            if checksum == int(span.checksum, 16):
                self._verified_spans.add(span)
        return span in self._verified_spans

    def _refresh_index(self) -> None:
        """Read the new index lines, and then map the data file, which by then has their blobs."""
        with explain_disk_full(self.path):
            self.path.mkdir(exist_ok=True)
        with self._index_path.open("a+b") as index_file:
            index_file.seek(self._index_position)
            lines, last_newline, _ = index_file.read().rpartition(b"\n")
        with self._data_path.open("a+b") as data_file:
            status = os.fstat(data_file.fileno())
            length = status.st_size // ELEMENT_BYTES
            is_replaced = status.st_ino != self._data_inode
            if self.spans and (is_replaced or length < len(self.buffer)):
                raise UsageError(f"the cache {self.path} has been cleared; open the world again")
            if length and (is_replaced or length != len(self.buffer)):
                self.buffer = np.asarray(np.memmap(data_file, np.uint32, "r", shape=(length,)))
        self.spans |= {
            key: BlobSpan(int(start), int(end), checksum)
            for key, start, end, checksum in INDEX_LINE.findall(lines.decode(errors="replace"))
            if int(end) <= length
        }
        self._index_position += len(lines) + len(last_newline)
        self._data_inode = status.st_ino

    def _append_items(
        self, items: Generator[dict[str, Blob]], item_count: int, description: str
    ) -> None:
        written_keys = set()
        with (
            self._data_path.open("ab") as data_file,
            self._index_path.open("ab") as index_file,
            track_progress(f"Preparing {item_count:,} {description}") as update_progress,
            closing(items),
        ):
            initial_size = data_file.tell()
            if index_file.tell() != self._index_position:  # It was cut, or ends in a partial line.
                index_file.write(b"\n")
                self._index_position = index_file.tell()
            for done_count, blobs in enumerate(items):
                if done_count == SIZE_ESTIMATE_ITEM_COUNT:
                    item_bytes = (data_file.tell() - initial_size) / done_count
                    remaining_bytes = item_bytes * (item_count - done_count)
                    require_disk_space(self.path, remaining_bytes, description)
                for key in blobs:
                    # A blob that was built along with the requested one may be stored and in use.
                    if key not in written_keys and not self._is_intact(key):
                        written_keys.add(key)
                        chunks = self._iterate_chunks(blobs[key], description)
                        index_file.write(_write_blob(key, chunks, data_file))
                blobs.clear()  # Free them before their memory reservation is released.
                index_file.flush()
                update_progress((done_count + 1) / item_count)

    def _iterate_chunks(self, blob: Blob, description: str) -> Iterator[bytes | memoryview]:
        if isinstance(blob, np.ndarray):
            yield np.ascontiguousarray(blob).data
            return
        with blob:
            require_disk_space(self.path, blob.seek(0, os.SEEK_END), description, announce=False)
            blob.seek(0)
            yield from iter(partial(blob.read, READ_CHUNK_BYTES), b"")


class _BlobBuilder:
    """Builds items in parallel. An unreadable item yields no blobs, and an entry in `errors`."""

    def __init__(self, build_blobs: BuildBlobs, estimate_memory: EstimateMemory) -> None:
        self._build_blobs = build_blobs
        self._estimate_memory = estimate_memory
        self.errors: dict[int, DataError] = {}

    def build_all(self, positions: Sequence[int]) -> Generator[dict[str, Blob]]:
        return map_with_memory_budget(
            self._try_build, positions, self._try_estimate_memory, _count_array_bytes
        )

    def _try_estimate_memory(self, position: int) -> float:
        try:
            return self._estimate_memory(position)
        except DataError as error:
            self._record_error(position, error)
            return 0

    def _try_build(self, position: int) -> dict[str, Blob]:
        if position in self.errors:
            return {}
        try:
            return dict(self._build_blobs(position))
        except DataError as error:
            self._record_error(position, error)
            return {}

    def _record_error(self, position: int, error: DataError) -> None:
        # Store a copy, since the traceback would keep all the decoded data alive.
        self.errors[position] = type(error)(*error.args)


def _write_blob(key: str, chunks: Iterator[bytes | memoryview], data_file: IO[bytes]) -> bytes:
    """Append a blob to the data file, and return its index line."""
    data_file.write(bytes(-data_file.tell() % BLOB_ALIGNMENT_BYTES))
    start = data_file.tell() // ELEMENT_BYTES
    checksum = crc32(key.encode())
    for chunk in chunks:
        data_file.write(chunk)
        checksum = crc32(chunk, checksum)
    padding = bytes(-data_file.tell() % ELEMENT_BYTES)
    data_file.write(padding)
    data_file.flush()
    end = data_file.tell() // ELEMENT_BYTES
    return f"{key} {start} {end} {crc32(padding, checksum):08x}\n".encode()


def _count_array_bytes(blobs: dict[str, Blob]) -> int:
    return sum(blob.nbytes for blob in blobs.values() if isinstance(blob, np.ndarray))
