"""A disk cache of a dataset's fingerprints, and of the near-duplicates among them."""

import io
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.directories import read_checksummed, write_checksummed
from egoview.core.data.fingerprints import FingerprintKind, Fingerprints
from egoview.core.data.relations import find_near_duplicates
from egoview.core.hashing import compute_hash
from egoview.envs.formats.file_hashes import open_digest_directory

FINGERPRINT_CACHE_VERSION = 1
"""Increment this when a change alters fingerprints or their matches, to invalidate caches."""


def get_cached_array(
    root: Path | None, name: str, content_key: str, compute_array: Callable[[], NDArray]
) -> NDArray:
    """Return the result of `compute_array`, which is called again only if `content_key` changes.

    Args:
        root: The dataset directory, or None for a dataset in memory, which is not cached.
        name: Distinguishes the arrays of one dataset.
        content_key: A hash of everything that the array depends on.
        compute_array: Computes the array.
    """
    if root is None:
        return compute_array()
    directory = open_digest_directory(root)
    path = directory.register_file(name)
    header = compute_hash(content_key, FINGERPRINT_CACHE_VERSION).encode()
    contents = read_checksummed(path)
    if contents and contents.startswith(header):
        return np.asarray(np.load(io.BytesIO(contents[len(header) :])))
    array = compute_array()
    buffer = io.BytesIO()
    np.save(buffer, array)
    with suppress(OSError):  # On a full disk, it is computed again next time.
        write_checksummed(path, header + buffer.getvalue())
    return array


@dataclass(frozen=True, eq=False)
class DatasetFingerprints:
    """The `FingerprintReader` of a whole dataset of N scenes.

    Attributes:
        kind: The kind of its fingerprints.
        compute_vectors: Returns all the fingerprints (M, D), ordered by scene. It is picklable.
        scene_bounds: (N + 1,) scene `s` has the vectors from `scene_bounds[s]` to the next.
        root: See `get_cached_array`.
        content_key: See `get_cached_array`.
    """

    kind: FingerprintKind
    compute_vectors: Callable[[], NDArray]
    scene_bounds: NDArray
    root: Path | None = None
    content_key: str = ""

    def __call__(self, scene_ids: NDArray) -> Fingerprints:
        name = f"{self.kind.name}.fingerprints"
        vectors = get_cached_array(self.root, name, self.content_key, self.compute_vectors)
        counts = np.diff(self.scene_bounds)[scene_ids]
        shifts = self.scene_bounds[scene_ids] - (counts.cumsum() - counts)
        rows = np.arange(counts.sum()) + shifts.repeat(counts)
        return Fingerprints(self.kind, vectors[rows], np.arange(len(counts)).repeat(counts))

    def find_near_duplicates(self) -> NDArray:
        """Return the pairs (K, 2) of scenes that are copies of each other."""
        return get_cached_array(
            self.root,
            f"{self.kind.name}.duplicates",
            compute_hash(self.content_key, self.kind),
            lambda: find_near_duplicates(self(np.arange(len(self.scene_bounds) - 1))),
        )
