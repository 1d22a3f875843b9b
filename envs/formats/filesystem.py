"""Listing, finding and opening the files of a dataset.

A `DataError` about a single file omits its path, which the caller prepends.
"""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, reduce
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import IO

from egoview.core.data.class_names import normalize_name
from egoview.core.errors import DataError

MIN_STABLE_AGE_NS = 2 * 10**9
"""A file that was written more recently could change again without its timestamps changing."""
IGNORED_DIRECTORY_NAMES = {
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
"""Directories that archivers, network drives and operating systems add."""


def has_stable_timestamps(status: os.stat_result) -> bool:
    """Return whether any further change to a file would also change its timestamps."""
    return time.time_ns() - status.st_ctime_ns > MIN_STABLE_AGE_NS


def to_absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute path with `~` expanded.

    Symlinks are not resolved, because a link's name may be that of a scene or a class.
    """
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def is_ignored_name(name: str) -> bool:
    """Return whether a directory entry is hidden, an Excel lock file, or a system directory."""
    return name.startswith((".", "~$")) or name in IGNORED_DIRECTORY_NAMES


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # `DirEntry.is_dir` raises for a symlink that points to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def list_files(root: Path) -> list[str]:
    """Return the sorted relative paths of all files below `root`, except ignored names.

    Symlinks are followed, unless they point to an ancestor directory. The paths are strings,
    which are faster to create and to filter than `Path` objects.
    """

    def list_directory(prefix: str, ancestors: frozenset[Path]) -> list[str]:
        directory = root / prefix
        resolved_directory = directory.resolve()
        if any(ancestor.is_relative_to(resolved_directory) for ancestor in ancestors):
            return []
        try:
            entries = sorted(os.scandir(directory), key=attrgetter("name"))
        except OSError as error:
            raise DataError(f"{directory}: cannot be listed ({error.strerror})") from None
        relative_paths = []
        for entry in entries:
            if is_ignored_name(entry.name):
                continue
            entry_path = prefix + entry.name
            if _is_directory(entry):
                relative_paths += list_directory(f"{entry_path}/", ancestors | {resolved_directory})
            else:
                relative_paths.append(entry_path)
        return relative_paths

    return list_directory("", frozenset())


def stat_file(path: str | Path) -> os.stat_result:
    """Return the status of `path`, which must be a regular file: opening a pipe would block."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except PermissionError as error:
        raise DataError(f"cannot be read ({error.strerror})") from None
    except OSError, ValueError:
        is_symlink = os.path.islink(path)  # noqa: PTH114
        raise DataError("is a broken symlink" if is_symlink else "is missing") from None
    if not stat.S_ISREG(status.st_mode):
        raise DataError("is not a regular file")
    return status


@contextmanager
def open_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a regular file for binary reading, and convert `OSError` to `DataError`."""
    stat_file(path)
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise DataError(f"cannot be read ({error.strerror})") from None


def read_bytes(path: Path, max_bytes: int = -1) -> bytes:
    """Return the first `max_bytes` bytes of a regular file, or by default all of them."""
    with open_file(path) as file:
        return file.read(max_bytes)


def find_referenced_file(directory: Path, name: str) -> Path | None:
    """Return the file that another file in `directory` refers to as `name`, if it exists.

    `name` may use backslashes, and may differ in case. For an absolute path from another machine,
    the longest trailing part that exists in `directory` is used.
    """
    name = name.strip().replace("\\", "/")
    parts = Path(name).parts
    is_absolute = bool(PureWindowsPath(name).anchor)
    for start in range(len(parts) if is_absolute else 1):
        path = reduce(join_ignoring_case, parts[start:], directory)
        if os.path.isfile(path):  # noqa: PTH113
            return path
    return None


def join_ignoring_case(directory: Path, name: str) -> Path:
    """Return `directory / name`, or if that is missing, the only entry that differs in case."""
    # Unlike the methods of `Path`, `os.path` returns False for an invalid file name.
    if os.path.exists(directory / name) or not os.path.isdir(directory):  # noqa: PTH110, PTH112
        return directory / name
    status = directory.stat()
    if has_stable_timestamps(status):
        stat_signature = (status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
        entry_names = _group_entry_names_cached(directory, stat_signature)
    else:
        entry_names = _group_entry_names(directory)
    matches = entry_names.get(normalize_name(name), [])
    return directory / (matches[0] if len(matches) == 1 else name)


def _group_entry_names(directory: Path) -> dict[str, list[str]]:
    """Return the names of a directory's entries, keyed by their normalized names."""
    entry_names = defaultdict(list)
    with suppress(PermissionError):  # A log's paths may lead into another user's home directory.
        for entry in os.scandir(directory):
            entry_names[normalize_name(entry.name)].append(entry.name)
    return entry_names


@lru_cache(maxsize=16)
def _group_entry_names_cached(
    directory: Path, stat_signature: tuple[int, ...]
) -> dict[str, list[str]]:
    """Memoize the listing, because thousands of files may each refer to a missing neighbor.

    `stat_signature` is only part of the cache key.
    """
    return _group_entry_names(directory)
