"""Groups the recordings that must share a split: copies, excerpts, and parts of one drive."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key
from egoview.core.data.clip_identity import ClipIdentity
from egoview.core.data.clip_matching import (
    ClipLink,
    compute_timelines,
    find_consecutive_clips,
    find_overlapping_clips,
)
from egoview.core.data.clips import Clips
from egoview.core.data.fingerprints import compute_image_fingerprints
from egoview.core.data.frames import Frames
from egoview.core.data.relations import group_scenes
from egoview.core.hashing import compute_hash
from egoview.envs.formats.fingerprint_cache import get_cached_array
from egoview.envs.formats.frame_cache import FrameCache
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.recordings.clip_labels import PARTS_REASON

LINK_FINDERS = {
    "overlapping frames": find_overlapping_clips,
    "consecutive frames": find_consecutive_clips,
}


def group_clips(
    clips: Clips,
    scenes: Sequence[SceneRecord],
    frame_cache: FrameCache,
    frame_keys: NDArray,
    root: Path,
    is_episode: Sequence[bool],
) -> tuple[Clips, list[str]]:
    """Return `clips` with their `identity`, and for each a key that related clips share.

    Args:
        clips: All the clips of a dataset.
        scenes: The record of each clip.
        frame_cache: The decoded frames.
        frame_keys: (F, 2) the key of each frame in `frame_cache`.
        root: The dataset directory.
        is_episode: For each clip, whether its dataset defines it as an independent episode. The
            frames of such a clip are not compared with others.
    """
    thumbnails = frame_cache.open_thumbnails(frame_keys, clips.frames.shape[1:3])
    is_compared = ~np.array(is_episode, bool)
    rows = np.zeros((0, 1 + len(ClipLink._fields)))
    if is_compared.sum() > 1:
        content_key = compute_hash(clips.hashes, frame_cache.hashes, frame_keys, is_compared)
        rows = get_cached_array(
            root, "clips.links", content_key, lambda: _find_links(clips, thumbnails, is_compared)
        )
    pairs = np.sort(rows[:, 1:3].astype(int))
    grouping = group_scenes(
        clips.names,
        clips.hashes,
        [scene.group_key for scene in scenes],
        [scene.group_reason for scene in scenes],
        {reason: pairs[rows[:, 0] == index] for index, reason in enumerate(LINK_FINDERS)},
    )
    links = [ClipLink(int(first), int(second), *rest) for _, first, second, *rest in rows.tolist()]
    links += _link_named_parts(clips, scenes)
    # Each class needs held-out frames, so a timeline does not cross classes.
    links = [link for link in links if clips.labels[link.first] == clips.labels[link.second]]
    identity = ClipIdentity(
        thumbnails=thumbnails,
        timelines=compute_timelines(links, clips.bounds) if links else None,
        relations=grouping.relations,
        dataset_hashes=[*clips.hashes, *frame_cache.hashes],
        are_episodes=all(is_episode),
    )
    return clips.replace(identity=identity), grouping.keys


def _link_named_parts(clips: Clips, scenes: Sequence[SceneRecord]) -> list[ClipLink]:
    """Return a link from each clip that is named as a part of a recording to the next part."""
    parts = [index for index, scene in enumerate(scenes) if scene.group_reason == PARTS_REASON]
    parts.sort(
        key=lambda index: (scenes[index].group_key, get_natural_sort_key(clips.names[index]))
    )
    lengths = np.diff(clips.bounds)
    return [
        ClipLink(first, second, 1.0, -float(lengths[first]))
        for first, second in pairwise(parts)
        if scenes[first].group_key == scenes[second].group_key
    ]


def _find_links(clips: Clips, thumbnails: Frames, is_compared: NDArray) -> NDArray:
    """Return a row for each link: the index of its reason, and then the fields of `ClipLink`."""
    clip_indices = np.flatnonzero(is_compared)
    vectors = compute_image_fingerprints(thumbnails.select(is_compared[clips.clip]))
    bounds = np.r_[0, np.diff(clips.bounds)[clip_indices].cumsum()]
    rows = [
        (reason_index, clip_indices[first], clip_indices[second], scale, offset)
        for reason_index, find_links in enumerate(LINK_FINDERS.values())
        for first, second, scale, offset in find_links(vectors, bounds)
    ]
    return np.array(rows, float).reshape(-1, 1 + len(ClipLink._fields))
