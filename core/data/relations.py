"""Relations between scenes, and the groups of related scenes that must share a split."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.fingerprints import Fingerprints
from egoview.core.data.neighbor_search import find_close_pairs

IDENTICAL_REASON = "identical content"
NEAR_DUPLICATE_REASON = "near-duplicate content"


class Relation(NamedTuple):
    """Two related scenes or clips, by name, and a noun phrase for what relates them."""

    reason: str
    first_name: str
    second_name: str


class Grouping(NamedTuple):
    """The split groups of N scenes.

    Attributes:
        keys: For each scene, the smallest content hash in its group.
        relations: The relations that formed the groups.
    """

    keys: list[str]
    relations: list[Relation]


def group_scenes(
    names: Sequence[str],
    hashes: Sequence[str],
    group_keys: Sequence[str],
    group_reasons: Sequence[str],
    similar_pairs: Mapping[str, NDArray],
) -> Grouping:
    """Group the scenes that are connected, transitively, by content or by metadata.

    Args:
        names: The name of each scene.
        hashes: The content hash of each scene.
        group_keys: The dataset's key for each scene, which related scenes share.
        group_reasons: For each scene, where its key is from.
        similar_pairs: By reason, the indices (K, 2) of scenes whose content is related.
    """
    edges = [(IDENTICAL_REASON, *pair) for pair in find_equal_pairs(hashes)]
    edges += [
        (group_reasons[second] or group_reasons[first], first, second)
        for first, second in find_equal_pairs(group_keys)
    ]
    for reason, pairs in similar_pairs.items():
        edges += [(reason, i, j) for i, j in pairs.tolist() if hashes[i] != hashes[j]]
    return Grouping(
        merge_hashes(hashes, (edge[1:] for edge in edges)),
        [Relation(reason, names[first], names[second]) for reason, first, second in edges],
    )


def find_equal_pairs(keys: Sequence[str]) -> list[tuple[int, int]]:
    """Return (index of the first occurrence, index) for each repeated element of `keys`."""
    first_indices: dict[str, int] = {}
    return [
        (first_index, index)
        for index, key in enumerate(keys)
        if (first_index := first_indices.setdefault(key, index)) != index
    ]


def merge_hashes(hashes: Sequence[str], pairs: Iterable[tuple[int, int]]) -> list[str]:
    """Return for each hash the smallest one that `pairs` of indices connect it to (union-find)."""
    parents: dict[str, str] = {}

    def find_root(key: str) -> str:
        while key in parents:
            parents[key] = key = parents.get(parents[key], parents[key])
        return key

    for first, second in pairs:
        smaller_root, larger_root = sorted((find_root(hashes[first]), find_root(hashes[second])))
        if smaller_root != larger_root:
            parents[larger_root] = smaller_root
    return [find_root(key) if key in parents else key for key in hashes]


def find_near_duplicates(fingerprints: Fingerprints) -> NDArray:
    """Return the pairs (K, 2) of scenes in which most of one's fingerprints match the other's."""
    kind, vectors, scene_indices = fingerprints
    pairs = find_close_pairs(vectors, scene_indices, kind)
    vector_indices, matched_scenes = np.unique([pairs.first, scene_indices[pairs.second]], axis=1)
    scene_pairs, match_counts = np.unique(
        np.c_[scene_indices[vector_indices], matched_scenes], axis=0, return_counts=True
    )
    is_majority = 2 * match_counts > np.bincount(scene_indices)[scene_pairs[:, 0]]
    return np.unique(np.sort(scene_pairs[is_majority], axis=1), axis=0)
