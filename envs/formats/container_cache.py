"""A disk cache of the index of a container file, so that the file is parsed only once."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.directories import CacheDirectory, read_checksummed, write_checksummed
from egoview.core.errors import DataError
from egoview.core.hashing import compute_hash
from egoview.envs.formats.filesystem import read_bytes, stat_file

SAMPLED_BYTE_COUNT = 2**16
"""This much of a file is part of its key, because some file systems have coarse timestamps."""


class ContainerIndex(NamedTuple):
    """What a reader extracts from a file: JSON values, and the arrays that they refer to."""

    metadata: Any
    arrays: list[NDArray]


def load_container_index(
    path: Path, version: str, build_index: Callable[[Path], ContainerIndex]
) -> ContainerIndex:
    """Return `build_index(path)`, which runs again only if the file or `version` has changed.

    Raises:
        DataError: The file is unusable. Unlike that of `build_index`, the message has its path.
    """
    try:
        return _load_or_build_index(path, version, build_index)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _load_or_build_index(
    path: Path, version: str, build_index: Callable[[Path], ContainerIndex]
) -> ContainerIndex:
    status = stat_file(path)
    stat_signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
    key = compute_hash(version, stat_signature, read_bytes(path, SAMPLED_BYTE_COUNT))
    directory = CacheDirectory("containers", compute_hash(str(path)), str(path))
    cache_path = directory.register_file("index.bin")
    cached_file = io.BytesIO(read_checksummed(cache_path) or b"[null, null, 0]")
    cached_key, metadata, array_count = json.loads(cached_file.readline())
    if cached_key == key:
        return ContainerIndex(metadata, [np.load(cached_file) for _ in range(array_count)])

    index = build_index(path)
    file = io.BytesIO()
    file.write(json.dumps([key, index.metadata, len(index.arrays)]).encode() + b"\n")
    for array in index.arrays:
        np.save(file, array, allow_pickle=False)
    with suppress(OSError):  # On a full disk, the file is parsed again next time.
        write_checksummed(cache_path, file.getvalue())
    return index
