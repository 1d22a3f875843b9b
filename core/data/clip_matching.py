"""Recognizes copied and consecutive video from the fingerprints of its frames.

Single frames prove little, because a fixed camera sees nearly the same image in every episode. A
copy must follow its original while the image changes by much more than the two differ.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.fingerprints import FRAME_KIND, UNIT_LENGTH, is_featureless
from egoview.core.data.neighbor_search import find_close_pairs

TOLERANCES = FRAME_KIND.max_distance / np.array([1, 2, 4, 8])
MIN_CHANGE_RATIO = 4
"""A copied segment changes by more than this many times the tolerance within which it matches."""
STATIC_TOLERANCE = FRAME_KIND.max_distance / 4
"""A clip is a copy, however little it changes, if it matches throughout within this distance."""
MAX_MATCH_STRIDE = 3
"""A segment may have a match only this often, as in a copy with a higher frame rate."""
MIN_OVERLAP_FRACTION = 0.3
"""A smaller overlap, such as a shared title sequence, counts only if it joins an end to a start."""
BOUNDARY_KIND = FRAME_KIND._replace(
    max_distance=0.9 * UNIT_LENGTH, min_distance=STATIC_TOLERANCE, max_neighbor_ratio=0.7
)
BOUNDARY_FRAME_COUNT = 5
MAX_BOUNDARY_STEP_RATIO = 2.0
"""The change from one part to the next is at most this many times that between nearby frames."""
MAX_BOUNDARY_DISTANCE_RATIO = 0.7
"""It is also under this fraction of the distance between their starts, and between their ends."""


class ClipLink(NamedTuple):
    """Frame `i` of clip `first` is at frame `scale * i + offset` on the timeline of `second`."""

    first: int
    second: int
    scale: float
    offset: float


def get_copied_frame_mask(vectors: NDArray, distances: NDArray) -> NDArray:
    """Return which frames (T,) of one clip are copies of known frames.

    Args:
        vectors: (T, D) the fingerprints of the clip's frames.
        distances: (T,) the distance from each to the nearest known frame, or inf.
    """
    if len(vectors) == 1:
        return np.isfinite(distances)
    is_informative = ~is_featureless(vectors)
    if is_informative.any() and (distances[is_informative] <= STATIC_TOLERANCE).all():
        return np.ones(len(vectors), bool)
    is_copied = np.zeros(len(vectors), bool)
    for tolerance in TOLERANCES:
        matches = np.flatnonzero((distances <= tolerance) & is_informative)
        if not len(matches):
            break
        for segment in np.split(matches, np.flatnonzero(np.diff(matches) > MAX_MATCH_STRIDE) + 1):
            start, end = segment[0], segment[-1] + 1
            nearby = slice(max(start - 1, 0), end + 1)
            changes = _compute_distances(vectors[nearby][is_informative[nearby]], vectors[start])
            if changes.max() > MIN_CHANGE_RATIO * tolerance:
                is_copied[start:end] = True
    return is_copied


def find_overlapping_clips(vectors: NDArray, bounds: NDArray) -> Iterator[ClipLink]:
    """Yield links between clips that share frames. Clip `c` is `vectors[bounds[c]:bounds[c+1]]`."""
    lengths = np.diff(bounds)
    clip_indices = np.arange(len(lengths)).repeat(lengths)
    pairs = find_close_pairs(vectors, clip_indices, FRAME_KIND)
    pair_keys = clip_indices[pairs.first] * len(lengths) + clip_indices[pairs.second]
    order = np.argsort(pair_keys, kind="stable")
    keys, starts = np.unique(pair_keys[order], return_index=True)
    for key, (start, end) in zip(keys.tolist(), pairwise([*starts, len(order)]), strict=True):
        first, second = divmod(key, len(lengths))
        frames, nearest = np.unique(pairs.first[order[start:end]], return_index=True)
        rows, frames = order[start:end][nearest], frames - bounds[first]
        distances = np.full(lengths[first], np.inf)
        distances[frames] = pairs.distances[rows]
        is_copied = get_copied_frame_mask(vectors[bounds[first] : bounds[first + 1]], distances)
        counterparts = (pairs.second[rows] - bounds[second])[is_copied[frames]]
        frames = frames[is_copied[frames]]
        if not len(frames):
            continue
        is_joined = frames[-1] >= lengths[first] - MAX_MATCH_STRIDE
        is_joined &= counterparts.min() < MAX_MATCH_STRIDE
        if is_joined or is_copied.mean() >= MIN_OVERLAP_FRACTION:
            scale = _estimate_frame_rate_ratio(frames, counterparts)
            yield ClipLink(first, second, scale, float(np.median(counterparts - scale * frames)))


def find_consecutive_clips(vectors: NDArray, bounds: NDArray) -> Iterator[ClipLink]:
    """Yield a link from each clip to the one that continues it. See `find_overlapping_clips`."""
    lengths = np.diff(bounds)
    starts, ends = vectors[bounds[:-1]], vectors[bounds[1:] - 1]
    is_start = np.arange(2 * len(lengths)) >= len(lengths)
    pairs = find_close_pairs(np.vstack([ends, starts]), is_start, BOUNDARY_KIND)
    for first, row, distance in zip(*(array.tolist() for array in pairs), strict=True):
        second = row - len(lengths)
        if second < 0 or first == second or min(lengths[first], lengths[second]) < 2:
            continue
        tail = vectors[bounds[first] : bounds[first + 1]][-BOUNDARY_FRAME_COUNT:]
        head = vectors[bounds[second] : bounds[second + 1]][:BOUNDARY_FRAME_COUNT]
        if is_featureless(tail).any() or is_featureless(head).any():
            continue
        step = max(_compute_distances(part[1:], part[:-1]).max() for part in (tail, head))
        separation = min(_compute_distances(side[first], side[second]) for side in (starts, ends))
        if distance < min(
            MAX_BOUNDARY_STEP_RATIO * step + STATIC_TOLERANCE,
            MAX_BOUNDARY_DISTANCE_RATIO * separation,
        ):
            yield ClipLink(first, second, 1.0, -float(lengths[first]))


def compute_timelines(links: list[ClipLink], bounds: NDArray) -> NDArray:
    """Return (F, 2): for each frame, the first clip that it is linked to, and its position there.

    A position is a frame number, and may lie before or after that clip's own frames.
    """
    neighbors = defaultdict(list)
    for first, second, scale, offset in links:
        neighbors[second].append((first, scale, offset))
        neighbors[first].append((second, 1 / scale, -offset / scale))
    lengths = np.diff(bounds)
    placements: dict[int, tuple[int, float, float]] = {}
    for root in range(len(lengths)):
        queue = [] if root in placements else [root]
        placements.setdefault(root, (root, 1.0, 0.0))
        for clip in queue:
            _, clip_scale, clip_offset = placements[clip]
            for neighbor, scale, offset in neighbors[clip]:
                if neighbor not in placements:
                    placements[neighbor] = (
                        root,
                        clip_scale * scale,
                        clip_scale * offset + clip_offset,
                    )
                    queue.append(neighbor)
    rows = np.array([placements[clip] for clip in range(len(lengths))])
    roots, scales, offsets = rows.repeat(lengths, axis=0).T
    return np.c_[roots, scales * (np.arange(bounds[-1]) - bounds[:-1].repeat(lengths)) + offsets]


def _estimate_frame_rate_ratio(frames: NDArray, counterparts: NDArray) -> float:
    """Return the median slope of `counterparts` over `frames`, or 1 if it is not measurable."""
    half = len(frames) // 2
    if half < BOUNDARY_FRAME_COUNT:
        return 1.0
    slopes = (counterparts[half:] - counterparts[:-half]) / (frames[half:] - frames[:-half])
    slope = float(np.median(slopes))
    return slope if slope > 0 else 1.0


def _compute_distances(first: NDArray, second: NDArray) -> NDArray:
    return np.asarray(np.linalg.norm(first.astype(np.float32) - second, axis=-1))
