"""The search for close pairs among many fingerprints, in nearly linear time.

Fingerprints are integers, so all arithmetic is exact, and the result is the same on every machine.
"""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.fingerprints import FingerprintKind

MAX_EXHAUSTIVE_COUNT = 3000
"""Up to this many vectors, all pairs are compared."""
MAX_LEAF_SIZE = 400
TREE_COUNT = 12
"""The number of random projection trees. A pair is found if it shares a leaf in any of them."""
MAX_TREE_DEPTH = 24
NEIGHBOR_RANK = 8
"""The distance to the neighbor of this rank measures how crowded a vector's surroundings are."""


class ClosePairs(NamedTuple):
    """K ordered pairs of indices, sorted by `first` and then by distance. All arrays are (K,)."""

    first: NDArray
    second: NDArray
    distances: NDArray


def find_close_pairs(vectors: NDArray, owners: NDArray, kind: FingerprintKind) -> ClosePairs:
    """Return pairs of `vectors` (N, D) within `kind.max_distance` whose `owners` (N,) differ.

    Each vector is paired with its nearest match, and with its matches of the lowest and the highest
    index. That connects a cluster of copies without listing its quadratic number of pairs.
    """
    from threadpoolctl import threadpool_limits

    # The matrices are so small that BLAS threads would mostly wait for each other.
    with threadpool_limits(1, "blas"):
        return _search_close_pairs(vectors, owners, kind)


def _search_close_pairs(vectors: NDArray, owners: NDArray, kind: FingerprintKind) -> ClosePairs:
    points = vectors.astype(np.float32 if vectors.dtype == np.int8 else np.float64)
    required_length = points.shape[1] - kind.optional_length
    required, optional = points[:, :required_length], points[:, required_length:]
    keys = [np.zeros(0, np.int64)]
    squared_distances = [np.zeros(0)]
    squared_spacings = np.full(len(points), np.inf)
    for indices in _iterate_leaves(required):
        leaf_owners = owners[indices]
        if (leaf_owners == leaf_owners[:1]).all():
            continue
        matrix = _compute_squared_distances(required[indices])
        if kind.optional_length:
            is_present = optional[indices].any(axis=1)
            optional_matrix = _compute_squared_distances(optional[indices])
            is_compared = np.outer(is_present, is_present)
            is_variant = (matrix <= kind.max_distance**2) & (optional_matrix > kind.max_distance**2)
            # A vector without the optional elements must not connect variants that differ in them.
            has_variants = (is_compared & is_variant).any(axis=1)
            matrix += optional_matrix * (is_compared | has_variants | has_variants[:, None])
        np.fill_diagonal(matrix, np.inf)
        rows = np.flatnonzero(matrix.min(axis=1) <= kind.max_distance**2)
        if kind.min_distance is not None and len(indices) > NEIGHBOR_RANK:
            leaf_spacings = np.partition(matrix[rows], NEIGHBOR_RANK - 1)[:, NEIGHBOR_RANK - 1]
            np.minimum.at(squared_spacings, indices[rows], leaf_spacings)
        matrix = np.where(leaf_owners[rows, None] == leaf_owners, np.inf, matrix[rows])
        is_close = matrix <= kind.max_distance**2
        matched = np.flatnonzero(is_close.any(axis=1))
        if kind.min_distance is not None:  # Prefer the matches that are certain to be kept.
            is_certain = matrix <= kind.min_distance**2
            is_close = np.where(is_certain.any(axis=1, keepdims=True), is_certain, is_close)
        last_columns = len(indices) - 1 - is_close[:, ::-1].argmax(axis=1)
        for columns in (matrix.argmin(axis=1), is_close.argmax(axis=1), last_columns):
            keys.append(indices[rows[matched]] * len(points) + indices[columns[matched]])
            squared_distances.append(matrix[matched, columns[matched]])
    unique_keys, positions = np.unique(np.concatenate(keys), return_index=True)
    first, second = np.divmod(unique_keys, max(len(points), 1))
    distances = np.sqrt(np.concatenate(squared_distances)[positions])
    order = np.lexsort((distances, first))
    if kind.min_distance is not None:
        spacings = np.sqrt(np.minimum(squared_spacings[first], squared_spacings[second]))
        limits = np.maximum(kind.max_neighbor_ratio * spacings, kind.min_distance)
        order = order[(distances <= limits)[order]]
    return ClosePairs(first[order], second[order], distances[order])


def find_nearest_distances(queries: NDArray, references: NDArray, kind: FingerprintKind) -> NDArray:
    """Return each query's distance (Q,) to the nearest reference, or inf if none matches."""
    owners = np.repeat([0, 1], [len(queries), len(references)])
    pairs = find_close_pairs(np.vstack([queries, references]), owners, kind)
    distances = np.full(len(owners), np.inf)
    np.minimum.at(distances, pairs.first, pairs.distances)
    return distances[: len(queries)]


def _compute_squared_distances(points: NDArray) -> NDArray:
    squared_norms = np.einsum("ij,ij->i", points, points)
    matrix = points @ (-2 * points.T)
    matrix += squared_norms
    matrix += squared_norms[:, None]
    return matrix


def _iterate_leaves(points: NDArray) -> Iterator[NDArray]:
    """Yield the sorted indices in each leaf of each tree. A node splits at a median projection."""
    if len(points) <= MAX_EXHAUSTIVE_COUNT:
        yield np.arange(len(points))
        return
    for tree_index in range(TREE_COUNT):
        # NumPy's generators may change between versions, and the splits must not.
        digest = hashlib.shake_128(bytes([tree_index])).digest(MAX_TREE_DEPTH * points.shape[1])
        directions = np.frombuffer(digest, np.int8).reshape(MAX_TREE_DEPTH, -1)
        nodes = [np.arange(len(points))]
        for projections in directions.astype(points.dtype) @ points.T:
            if len(nodes[0]) <= MAX_LEAF_SIZE:
                break
            sorted_nodes = (node[np.argsort(projections[node], kind="stable")] for node in nodes)
            nodes = [half for node in sorted_nodes for half in np.array_split(node, 2)]
        yield from map(np.sort, nodes)
