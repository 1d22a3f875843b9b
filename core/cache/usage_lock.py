"""The marker file in each cache directory, which is also its lock and its manifest.

The marker identifies the directory as egoview's. Each of its lines is a JSON pair that records a
source dataset or the name of a file that egoview created there.

Every user of a cache holds a shared `flock` on the marker, and clearing needs an exclusive one. The
operating system releases a lock when the last process with the file open exits, even by a crash.
"""

import json
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

from egoview.core.errors import UsageError

if sys.platform != "win32":
    import fcntl

MARKER_FILENAME = ".egoview"
RecordType = Literal["dataset", "file"]


class CacheUsageLock:
    """A shared lock that prevents a cache directory from being cleared while this object lives.

    It creates the directory and the marker if they do not exist.
    """

    def __init__(self, directory: Path) -> None:
        self._marker_file = _open_with_shared_lock(directory / MARKER_FILENAME)
        # Close without LOCK_UN, which would also release the lock of a forked process.
        weakref.finalize(self, self._marker_file.close)
        self._records = set(_read_records(self._marker_file))

    def add_record(self, record_type: RecordType, value: str) -> None:
        """Append a record to the marker, unless it is there."""
        if (record_type, value) in self._records:
            return
        with suppress(OSError):  # On a full disk, existing entries can still be read.
            # The leading newline ends any partial line that a crash has left.
            self._marker_file.write(f"\n{json.dumps([record_type, value])}".encode())
            self._records.add((record_type, value))


class MarkerContents(NamedTuple):
    """The state of a cache directory.

    Attributes:
        datasets: Its sources. Copies of a dataset share content-keyed caches, so there may be many.
        filenames: The files in it that egoview created.
        is_in_use: Whether another holder has a lock on it.
    """

    datasets: list[str]
    filenames: list[str]
    is_in_use: bool


@contextmanager
def try_exclusive_lock(directory: Path) -> Iterator[MarkerContents]:
    """Yield the contents of a cache's marker. Unless it is in use, new users wait for the block."""
    if sys.platform == "win32":
        raise UsageError("on Windows, egoview cannot detect which caches are in use")
    marker_path = directory / MARKER_FILENAME
    with marker_path.open("r+b", buffering=0) as marker_file:
        try:
            fcntl.flock(marker_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_in_use = not _is_same_file(marker_file, marker_path)
        except BlockingIOError:
            is_in_use = True
        records = _read_records(marker_file)
        datasets = [value for record_type, value in records if record_type == "dataset"]
        filenames = [value for record_type, value in records if record_type == "file"]
        yield MarkerContents(datasets, filenames, is_in_use)


def _open_with_shared_lock(marker_path: Path) -> IO[bytes]:
    """Open and lock a marker, retrying if another process clears the cache meanwhile."""
    while True:
        marker_path.parent.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            marker_path.parent.mkdir()
        try:
            marker_file = marker_path.open("a+b", buffering=0)
        except FileNotFoundError:
            if marker_path.is_symlink() or marker_path.parent.is_symlink():
                raise  # A broken link, which no retry would repair.
            continue
        if sys.platform != "win32":
            fcntl.flock(marker_file, fcntl.LOCK_SH)
        if _is_same_file(marker_file, marker_path):
            return marker_file
        marker_file.close()


def _is_same_file(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _read_records(marker_file: IO[bytes]) -> list[tuple[str, str]]:
    marker_file.seek(0)
    records = []
    for line in marker_file.read().splitlines():
        with suppress(ValueError, TypeError):  # A crash can leave a partial line.
            record_type, value = json.loads(line)
            records.append((str(record_type), str(value)))
    return list(dict.fromkeys(records))
