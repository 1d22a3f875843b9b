"""The cache root, the directory of each cache, and disk-space checks.

Caches are keyed by content, so a modified file never matches an entry built from its old version.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import platformdirs

from egoview.core.cache.usage_lock import CacheUsageLock
from egoview.core.errors import UsageError
from egoview.core.hashing import HASH_LENGTH, compute_hash
from egoview.core.runtime.logging_setup import get_logger

logger = get_logger(__name__)

LARGE_CACHE_BYTES = 10**9
"""A cache of more than this size is announced before it is built."""
MIN_FREE_DISK_BYTES = 10**8

_fallback_roots: dict[Path, Path] = {}
"""The temporary directory that replaces each root that was found to be unwritable."""


def get_cache_root() -> Path:
    """Return `EGOVIEW_CACHE`, or else the user's cache directory. It may not exist."""
    root = Path(os.environ.get("EGOVIEW_CACHE") or platformdirs.user_cache_dir("egoview"))
    root = root.expanduser().absolute()
    return _fallback_roots.get(root, root)


def get_writable_cache_root(kind: str = "") -> Path:
    """Create and return the cache root, with its subdirectory `kind`.

    If that is unwritable, warn once and return a private temporary directory instead. The workers
    that this process starts share it, and it is deleted when this process exits.
    """
    root = get_cache_root()
    with suppress(OSError):
        (root / kind).mkdir(parents=True, exist_ok=True)
    if os.access(root / kind, os.W_OK | os.X_OK):
        return root
    from multiprocessing.util import get_temp_dir

    temporary_root = Path(get_temp_dir(), "egoview")
    if temporary_root != root:
        logger.warning(
            "The cache directory %s is not writable, so caches will be deleted when this program "
            "exits. To keep them, set EGOVIEW_CACHE to another directory.",
            root,
        )
        _fallback_roots[root] = temporary_root
    with explain_disk_full(temporary_root):
        (temporary_root / kind).mkdir(parents=True, exist_ok=True)
    return temporary_root


class CacheDirectory:
    """The directory `ROOT/kind/key` of one cache.

    `egoview cache --clear` skips it while this object, or a pickled or forked copy, lives.

    Args:
        kind: The kind of cache, as `egoview cache` shows it.
        key: A hash of everything that determines the contents.
        dataset: The path or built-in name of the dataset from which the cache is built.
    """

    def __init__(self, kind: str, key: str, dataset: str | None = None) -> None:
        self._open(get_writable_cache_root(kind) / kind / key, dataset)

    def __getstate__(self) -> tuple[Path, str | None]:
        return self.path, self._dataset

    def __setstate__(self, state: tuple[Path, str | None]) -> None:
        self._open(*state)

    def _open(self, path: Path, dataset: str | None) -> None:
        self.path = path
        self._dataset = dataset
        with explain_disk_full(path):
            self._usage_lock = CacheUsageLock(path)
        if dataset is not None:
            self._usage_lock.add_record("dataset", dataset)

    def register_file(self, filename: str) -> Path:
        """Return the path of a file in this directory. Clearing deletes only registered files."""
        self._usage_lock.add_record("file", filename)
        return self.path / filename

    def lock_for_writing(self) -> AbstractContextManager[object]:
        """Return a lock that excludes the other writers of this cache, in all processes."""
        from filelock import FileLock  # Slow to import, and reading a blob store needs no lock.

        return FileLock(self.register_file("write.lock"))


def write_checksummed(path: Path, data: bytes) -> None:
    """Write a small file with a checksum, which detects an interrupted or concurrent write."""
    path.write_bytes(compute_hash(path.name, data).encode() + data)


def read_checksummed(path: Path) -> bytes | None:
    """Return the data that `write_checksummed` wrote, or None if it is missing or corrupt."""
    try:
        contents = path.read_bytes()
    except OSError:
        return None
    checksum, data = contents[:HASH_LENGTH], contents[HASH_LENGTH:]
    return data if checksum == compute_hash(path.name, data).encode() else None


def require_disk_space(
    directory: Path, byte_count: float, description: str, announce: bool = True
) -> None:
    """Raise `UsageError` unless `byte_count` more bytes fit on the disk of `directory`.

    `description` names the data in messages. With `announce`, a large size is logged.
    """
    free_bytes = shutil.disk_usage(directory).free
    gigabytes = byte_count / 1e9
    if byte_count + MIN_FREE_DISK_BYTES > free_bytes:
        raise UsageError(
            f"caching {description} needs {gigabytes:.1f} GB, and {directory} has "
            f"{free_bytes / 1e9:.1f} GB free. Set EGOVIEW_CACHE to a larger disk, or use smaller "
            "glimpses or a coarser grid."
        )
    if announce and byte_count > LARGE_CACHE_BYTES:
        logger.info("Caching %s will take up to %.1f GB in %s", description, gigabytes, directory)


@contextmanager
def explain_disk_full(directory: Path) -> Iterator[None]:
    """Convert a full-disk or quota error within the block to `UsageError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UsageError(
            f"there is no space left for the cache {directory}. Free some, for example with "
            "`egoview cache --clear`, or set EGOVIEW_CACHE to a larger disk."
        ) from None
