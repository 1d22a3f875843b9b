"""Content hashes of dataset files: a persistent cache, and checks that a file is unchanged."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from egoview.core.cache.directories import CacheDirectory, read_checksummed, write_checksummed
from egoview.core.errors import DataError
from egoview.core.hashing import compute_file_hash, compute_hash
from egoview.envs.formats.filesystem import has_stable_timestamps, open_file, read_bytes, stat_file

FILE_CHANGED_MESSAGE = "has changed since the dataset was opened; open the dataset again"

type _CacheEntry = tuple[list[int], str, list[str]]
"""A file's stat signature, its content hash, and the names of the files that it refers to."""


class FileHash(NamedTuple):
    """A file's content hash, and the names of the files that it refers to."""

    content_hash: str
    references: Sequence[str]


class FileHashCache:
    """Content hashes, each cached on disk while the file's size, times and inode are unchanged.

    Args:
        root: The dataset directory, against which relative paths are resolved.
        find_references: Returns the names of the files that a file refers to, such as a mesh's
            textures. They are cached with the hash.
    """

    def __init__(
        self, root: Path, find_references: Callable[[Path], list[str]] | None = None
    ) -> None:
        self._root = str(root)
        self._find_references = find_references
        self._directory = open_digest_directory(root)
        self._path = self._directory.register_file("hashes.json")
        self._entries: dict[str, _CacheEntry] = json.loads(read_checksummed(self._path) or "{}")
        self._has_unsaved_entries = False

    def hash_file(self, file: Path) -> FileHash:
        """Return the hash and the references of `file`, which is read only on a cache miss."""
        path = os.path.join(self._root, file)  # noqa: PTH118
        status = stat_file(path)
        stat_signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if path in self._entries:
            cached_signature, content_hash, references = self._entries[path]
            if cached_signature == stat_signature:
                return FileHash(content_hash, references)
        # Evaluated before reading, which may take long enough for the file to become stable.
        is_cacheable = has_stable_timestamps(status)
        content_hash = _hash_contents(Path(path))
        references = self._find_references(Path(path)) if self._find_references else []
        if is_cacheable:
            self._entries[path] = (stat_signature, content_hash, references)
            self._has_unsaved_entries = True
        return FileHash(content_hash, references)

    def hash_files(
        self,
        files: Iterable[Path],
        on_error: Callable[[Path, DataError], None],
        hash_function: Callable[[Path], str] | None = None,
    ) -> dict[Path, str]:
        """Return the hash of each distinct readable file, and save the cache.

        Args:
            files: Absolute paths, or paths relative to the root.
            on_error: Called with each unreadable file and its error.
            hash_function: Computes a file's hash. By default, that is its content hash.
        """
        hashes = {}
        for file in dict.fromkeys(files):
            try:
                hashes[file] = (
                    hash_function(file) if hash_function else self.hash_file(file).content_hash
                )
            except DataError as error:
                on_error(file, error)
        if self._has_unsaved_entries:
            with suppress(OSError):  # On a full disk, the files are hashed again next time.
                write_checksummed(self._path, json.dumps(self._entries).encode())
        return hashes


def open_digest_directory(root: Path) -> CacheDirectory:
    """Return the cache directory for the hashes and fingerprints of the dataset at `root`."""
    return CacheDirectory("digests", compute_hash(str(root)), str(root))


def _hash_contents(path: Path) -> str:
    with open_file(path) as file:
        return compute_file_hash(file)


def read_verified_bytes(path: Path, expected_hash: str) -> bytes:
    """Return a file's bytes, or raise `DataError` if their hash is not `expected_hash`."""
    data = read_bytes(path)
    if compute_hash(data) != expected_hash:
        raise DataError(FILE_CHANGED_MESSAGE)
    return data


def verify_file_hash(path: Path, expected_hash: str) -> None:
    """Raise `DataError` if a file's hash is not `expected_hash`, without holding it in memory."""
    if _hash_contents(path) != expected_hash:
        raise DataError(FILE_CHANGED_MESSAGE)
