"""Records the content of worlds and clips, and finds it again, also after re-encoding."""

from itertools import pairwise

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clip_matching import get_copied_frame_mask
from egoview.core.data.clips import Clips
from egoview.core.data.fingerprints import (
    FRAME_KIND,
    IMAGE_KIND,
    THUMBNAIL_SIZE,
    Fingerprints,
    compute_image_fingerprints,
    create_thumbnail,
)
from egoview.core.data.frames import Frames
from egoview.core.data.seen_data import SeenContent
from egoview.core.data.training_hashes import parse_frame_ranges
from egoview.core.data.world import World


def describe_world_content(world: World) -> SeenContent:
    """Return what a run stores to recognize the scenes of `world`."""
    hashes = set().union(*world.get_scene_hashes(), *world.get_clip_hashes())
    return SeenContent.create(hashes, world.scene_index.read_fingerprints())


def describe_clips_content(clips: Clips) -> SeenContent:
    """Return what a run stores to recognize the frames of `clips`."""
    if (world := clips.identity.world) is None:
        fingerprints: Fingerprints | None = _compute_frame_fingerprints(clips)
    else:
        distinct_scenes = np.unique(world.ids, return_index=True)[1]
        fingerprints = world.scene_index.select(distinct_scenes).read_fingerprints()
    return SeenContent.create(clips.get_content_hashes(), fingerprints)


def find_seen_scenes(world: World, seen: SeenContent) -> NDArray:
    """Return whether each scene (N,) is in `seen`, or is a copy or a relative of one that is."""
    is_seen = world.get_seen_mask(seen.hashes) | _find_copied_scenes(world, seen)
    if world.scene_index.linked_groups and not world.is_split_by_view:
        groups = np.array(world.scene_index.linked_groups)
        return np.isin(groups, groups[is_seen])
    return is_seen


def find_seen_frames(clips: Clips, seen: SeenContent) -> NDArray:
    """Return whether each frame (F,) is in `seen`, or is a copy of one that is."""
    is_seen = clips.get_seen_mask(seen.hashes)
    if (world := clips.identity.world) is not None:
        if clips.is_seen_by_scene:
            is_seen |= _find_copied_scenes(world, seen)[clips.clip]
        return is_seen
    # Episodes before a fixed camera resemble each other, so hashes decide if they can.
    is_decided = clips.identity.are_episodes and seen.shares_hash_with(
        clips.identity.dataset_hashes
    )
    if is_decided or IMAGE_KIND.name not in seen.fingerprints:
        return is_seen
    vectors = _compute_frame_fingerprints(clips).vectors
    distances = seen.find_distances(
        vectors, FRAME_KIND if len(vectors) > len(clips) else IMAGE_KIND
    )
    frame_ranges = parse_frame_ranges(seen.hashes)
    for clip_hash, (start, end) in zip(clips.hashes, pairwise(clips.bounds), strict=True):
        if clip_hash not in frame_ranges:  # Otherwise, the run says exactly which frames it saw.
            is_seen[start:end] |= get_copied_frame_mask(vectors[start:end], distances[start:end])
    return is_seen


def _find_copied_scenes(world: World, seen: SeenContent) -> NDArray:
    """Return whether most of the fingerprints of each scene (N,) match one in `seen`."""
    scene_index = world.scene_index
    # Held-out views resemble the training views of their object, so hashes decide if they can.
    is_decided = world.is_split_by_view and seen.shares_hash_with(scene_index.dataset_hashes)
    fingerprints = None if is_decided or not seen.fingerprints else scene_index.read_fingerprints()
    if fingerprints is None:
        return np.zeros(len(world), bool)
    kind, vectors, scene_indices = fingerprints
    is_matched = np.isfinite(seen.find_distances(vectors, kind))
    return 2 * np.bincount(scene_indices, is_matched) > np.bincount(scene_indices)


def _compute_frame_fingerprints(clips: Clips) -> Fingerprints:
    def create_thumbnails(frame_indices: NDArray) -> NDArray:
        return np.array([create_thumbnail(frame) for frame in clips.frames.select(frame_indices)])

    thumbnails = clips.identity.thumbnails
    if thumbnails is None:
        thumbnails = Frames(create_thumbnails, np.arange(len(clips.frames)), THUMBNAIL_SIZE)
    return Fingerprints(IMAGE_KIND, compute_image_fingerprints(thumbnails), clips.clip)
