"""Helpers for retrieving a target frame among candidates, by distance to predicted features.

Candidates are int arrays (N, C) of frame indices, padded with -1.
"""

import numpy as np
import torch
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips

CANDIDATE_RADIUS = 47
"""Frames of the target's segment are candidates if they are at most this many frames from it."""
MAX_CHUNK_ELEMENTS = 2**22


def find_neighboring_frames(clips: Clips, frame_indices: NDArray) -> NDArray:
    """Return the candidates (N, 2 * CANDIDATE_RADIUS) before and after each frame."""
    neighbors = frame_indices[:, None] + np.r_[-CANDIDATE_RADIUS:0, 1 : CANDIDATE_RADIUS + 1]
    is_in_range = (neighbors >= 0) & (neighbors < len(clips.stretch))
    neighbor_segments = clips.stretch[np.where(is_in_range, neighbors, 0)]
    is_same_segment = neighbor_segments == clips.stretch[frame_indices, None]
    return np.where(is_in_range & is_same_segment, neighbors, -1)


def compute_distances(predicted: Tensor, features: Tensor, candidates: NDArray) -> Tensor:
    """Return Euclidean distances (N, C) from `predicted` (N, D) to its candidates' `features`.

    The distance to padding is infinite.
    """
    chunk_size = max(MAX_CHUNK_ELEMENTS // (candidates.shape[1] * features.shape[1]), 1)
    indices = torch.from_numpy(candidates)
    # Preallocated, because small results between large temporaries would fragment the heap.
    distances = predicted.new_empty(indices.shape)
    for start in range(0, len(indices), chunk_size):
        rows = slice(start, start + chunk_size)
        distances[rows] = features[indices[rows]].sub_(predicted[rows, None]).norm(dim=2)
    return distances.masked_fill(indices < 0, torch.inf)


def is_tied(distances: Tensor, reference: Tensor) -> Tensor:
    """Return whether each distance equals `reference`, up to rounding error."""
    return torch.isclose(distances, reference, rtol=1e-5, atol=0)
