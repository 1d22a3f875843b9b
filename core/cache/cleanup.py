"""Listing and clearing of the caches.

A cache is a directory `ROOT/kind/key` with a marker file. Clearing deletes only the files that the
marker lists, so a file that the user saved there survives. Symbolic links are never followed.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from egoview.core.cache.usage_lock import MARKER_FILENAME, try_exclusive_lock

STAT_BLOCK_BYTES = 512


class CacheInfo(TypedDict):
    """One cache, as `egoview cache` reports it.

    Attributes:
        kind: What it holds, such as "meshes" or "frames".
        path: Its directory.
        data: The paths or built-in names of the datasets from which it was built.
        bytes: The disk space that it uses. A sparse file counts only its written blocks.
        in_use: Whether a running program has it open.
        cleared: Whether this call deleted it.
    """

    kind: str
    path: str
    data: list[str]
    bytes: int
    in_use: bool
    cleared: bool


class CacheReport(TypedDict):
    """The result of `egoview cache`.

    Attributes:
        folder: The cache root.
        caches: The selected caches, largest first.
        bytes: The disk space of those that remain.
        cleared_bytes: The disk space freed, or None if clearing was not requested.
    """

    folder: str
    caches: list[CacheInfo]
    bytes: int
    cleared_bytes: int | None


def scan_caches(
    root: Path, is_selected: Callable[[str, list[str]], bool], clear: bool
) -> list[CacheInfo]:
    """Return the caches for which `is_selected(kind, datasets)` is true, largest first.

    With `clear`, also delete those that are not in use.
    """
    caches = []
    for directory in _find_cache_directories(root):
        kind = directory.parent.name
        # A concurrent process may have cleared the cache since it was found.
        with suppress(FileNotFoundError), try_exclusive_lock(directory) as marker:
            if not is_selected(kind, marker.datasets):
                continue
            files = _find_files(directory, marker.filenames)
            cache = CacheInfo(
                kind=kind,
                path=str(directory),
                data=marker.datasets,
                bytes=sum(map(_get_disk_usage, files)),
                in_use=marker.is_in_use,
                cleared=clear and not marker.is_in_use,
            )
            if cache["cleared"]:
                _delete_cache(directory, files)
            caches.append(cache)
    return sorted(caches, key=lambda cache: (-cache["bytes"], cache["path"]))


def _find_cache_directories(root: Path) -> Iterator[Path]:
    for kind_directory in _list_subdirectories(root):
        for directory in _list_subdirectories(kind_directory):
            if _find_files(directory, [MARKER_FILENAME]):
                yield directory


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except FileNotFoundError, PermissionError:
        return []


def _list_subdirectories(directory: Path) -> list[Path]:
    entries = _list_entries(directory)
    return [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]


def _find_files(directory: Path, filenames: Collection[str]) -> list[Path]:
    """Return the regular files directly in `directory` that have one of the names."""
    return [
        Path(entry)
        for entry in _list_entries(directory)
        if entry.name in filenames and entry.is_file(follow_symlinks=False)
    ]


def _get_disk_usage(file: Path) -> int:
    try:
        return STAT_BLOCK_BYTES * file.stat().st_blocks
    except FileNotFoundError:
        return 0


def _delete_cache(directory: Path, files: list[Path]) -> None:
    for file in files:
        file.unlink()
    # The marker goes last: once it is gone, another process can start to rebuild the cache.
    (directory / MARKER_FILENAME).unlink()
    with suppress(OSError):  # The directory holds the user's files, or is in use again.
        directory.rmdir()
