"""Loads an image-folder dataset, with one directory per class, as clips of one frame each."""

from functools import partial
from pathlib import Path

import numpy as np

from egoview.core.data.clip_identity import ClipIdentity
from egoview.core.data.clip_splits import select_clip_split
from egoview.core.data.clips import Clips
from egoview.core.data.fingerprints import IMAGE_KIND, compute_image_fingerprints
from egoview.core.data.frames import Frames
from egoview.core.data.scene_splits import assign_splits
from egoview.core.data.skipped_files import log_skipped_files
from egoview.core.hashing import compute_hash
from egoview.envs.formats.dataset_index import build_dataset_index
from egoview.envs.formats.dataset_kinds import IMAGE_FOLDER_KIND
from egoview.envs.formats.fingerprint_cache import DatasetFingerprints
from egoview.envs.formats.frame_cache import FRAME_CACHE_VERSION, build_frame_cache
from egoview.envs.worlds.scene_files import (
    drop_unreadable_files,
    get_scene_labels,
    group_scene_records,
    hash_scene_files,
)


def load_image_folder(path: Path, size: tuple[int, int], crop: bool, split: str = "all") -> Clips:
    """Return each readable image of `split` under `path` as a labeled clip."""
    dataset_index = build_dataset_index(path, IMAGE_FOLDER_KIND)
    file_hashes = hash_scene_files(dataset_index)
    frame_cache, errors = build_frame_cache(dataset_index.root, file_hashes, size, crop)
    drop_unreadable_files(dataset_index, file_hashes, errors)
    log_skipped_files(dataset_index.skipped, path)
    scenes, image_count = dataset_index.scenes, len(dataset_index.scenes)
    scene_labels = get_scene_labels(scenes)
    predefined_splits = [scene.split for scene in scenes]
    # A frame key is (file index, frame index within that file).
    frame_keys = np.c_[np.arange(image_count), np.zeros(image_count, int)]
    thumbnails = frame_cache.open_thumbnails(frame_keys, size)
    fingerprints = DatasetFingerprints(
        IMAGE_KIND,
        partial(compute_image_fingerprints, thumbnails),
        scene_bounds=np.arange(image_count + 1),
        root=dataset_index.root,
        content_key=compute_hash(frame_cache.hashes, FRAME_CACHE_VERSION),
    )
    split_groups, relations = group_scene_records(scenes, frame_cache.hashes, fingerprints)
    clips = Clips(
        Frames(partial(frame_cache.get_frames, size=size), frame_keys, size),
        frame_counts=np.ones(image_count, int),
        times=np.zeros(image_count),
        cameras=np.full((image_count, 4, 4), np.nan),
        commands=np.zeros((image_count, 0)),
        gaps=np.zeros(image_count, bool),
        command_names=[],
        hashes=frame_cache.hashes,
        kind=IMAGE_FOLDER_KIND,
        source={"data": str(path), "size": list(size), "crop": crop},
        skipped=dataset_index.skipped,
        splits=assign_splits(split_groups, scene_labels["labels"], predefined_splits),
        timed=False,
        identity=ClipIdentity(
            thumbnails=thumbnails, relations=relations, dataset_hashes=frame_cache.hashes
        ),
        **scene_labels,
    )
    if split == "all" and dataset_index.excluded_split:
        return clips.select(clips.splits != dataset_index.excluded_split)
    return select_clip_split(clips, split)
