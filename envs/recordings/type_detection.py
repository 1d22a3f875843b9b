"""Detecting whether a path holds recordings, a world, or an image classification dataset."""

from functools import cache
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError, UnrecognizedDataError
from egoview.core.formatting import format_option
from egoview.envs.formats.dataset_index import build_dataset_index
from egoview.envs.formats.filesystem import list_files, read_bytes
from egoview.envs.formats.images import IMAGE_SUFFIXES, decode_image
from egoview.envs.recordings.camera_names import is_camera_name
from egoview.envs.recordings.discovery import (
    DiscoveredRecordings,
    find_logged_recordings,
    find_recordings,
)
from egoview.envs.recordings.image_sequences import find_image_sequences
from egoview.envs.recordings.options import LogOptions
from egoview.envs.recordings.recording import FRAMES_KIND, VIDEO_KIND, Recording
from egoview.envs.recordings.spherical_recordings import is_spherical_dataset, skip_spherical_videos
from egoview.envs.recordings.timestamps import DECIMAL_SECONDS_PATTERN

RECORDINGS_KIND = "recordings"
SUPPORTED_RECORDINGS_DESCRIPTION = (
    "videos, numbered frames, ROS bags, MCAP, robomimic, LeRobot, Donkey Car tubs, "
    "KITTI, TUM RGB-D, EuRoC, COLMAP or NeRF's transforms.json"
)
MAX_SAMPLE_COUNT = 12
MIN_SEQUENCE_LENGTH = 8
"""Shorter sequences are not tested for temporal coherence."""
MAX_DIFFERENCE_RATIO = 0.7
"""In a video, adjacent frames differ by less than this fraction of what distant frames do."""
THUMBNAIL_SIZE = (16, 16)


def detect_recordings(
    path: Path, options: LogOptions, kind: str | None
) -> DiscoveredRecordings | None:
    """Return the recordings at `path`, or None if it holds a world or `kind` names another kind.

    Raises:
        UnrecognizedDataError: The files are neither a world nor recordings.
        DataError: The files are a faulty world, or have a faulty log.
    """
    if kind not in (None, RECORDINGS_KIND):
        return None
    discovered = find_logged_recordings(path, options)
    has_faulty_recordings = bool(discovered.errors)
    if discovered := discovered if kind else skip_spherical_videos(discovered):
        return discovered
    world_error = None
    if kind is None:
        try:
            if _is_world(path, has_faulty_recordings):
                return None
        except DataError as error:
            world_error = error

    discovered = find_recordings(path, options)
    if kind is None:
        discovered = skip_spherical_videos(discovered)
    sequences = [recording for recording in discovered.recordings if recording.kind == FRAMES_KIND]
    are_images_unrelated = cache(lambda: _is_temporally_coherent(sequences) is False)
    if world_error and not isinstance(world_error, UnrecognizedDataError):
        has_only_sequences = len(sequences) == len(discovered.recordings)
        if not discovered or (has_only_sequences and are_images_unrelated()):
            raise world_error
    if not discovered:
        if world_error:
            raise UnrecognizedDataError(f"{world_error} Or {SUPPORTED_RECORDINGS_DESCRIPTION}.")
        raise UnrecognizedDataError(f"{path}: found no {SUPPORTED_RECORDINGS_DESCRIPTION}")
    may_be_image_folder = _count_directories(sequences) > 1 or len(discovered.recordings) > 2
    if kind is None and may_be_image_folder and are_images_unrelated():
        discovered.recordings = [
            recording for recording in discovered.recordings if recording.kind == VIDEO_KIND
        ]
        if not discovered:
            raise UnrecognizedDataError(
                f"{world_error} Consecutive images are not similar, so they are not video frames "
                f"either. If they are, pass {format_option('kind', RECORDINGS_KIND)}."
            )
    return discovered


def is_image_folder(path: Path, options: LogOptions) -> bool:
    """Return whether `path` holds unrelated images, in class directories or in a CSV manifest."""
    try:
        discovered = detect_recordings(path, options, kind=None)
    except UnrecognizedDataError:
        if not path.is_dir():
            return True
        if any(name.lower().endswith(IMAGE_SUFFIXES) for name in list_files(path)):
            return True
        raise
    if not discovered:
        return False
    recordings = discovered.recordings
    if any(recording.kind != FRAMES_KIND or recording.log for recording in recordings):
        return False
    return _count_directories(recordings) > 1 and not _is_temporally_coherent(recordings)


def _is_world(path: Path, has_faulty_recordings: bool) -> bool:
    """Return whether the files index as a world, and are not video frames that resemble one."""
    index = build_dataset_index(path, kind=None)
    files = index.files
    if not files:
        return not has_faulty_recordings
    if index.kind == "views":
        labels = {scene.label for scene in index.scenes}
        if len(labels) > 1 and all(map(is_camera_name, labels)):
            return False
        # 9.5.jpg is a time, and not the fifth view of object 9.
        return not all(DECIMAL_SECONDS_PATTERN.fullmatch(file.stem) for file in files)
    if index.kind == "panoramas":
        if (is_spherical := is_spherical_dataset(index)) is not None:
            return is_spherical
        sequences = find_image_sequences([index.root / file for file in files])
        return not _is_temporally_coherent(sequences)
    return True


def _count_directories(sequences: list[Recording]) -> int:
    return len({sequence.files[0].parent for sequence in sequences})


def _is_temporally_coherent(sequences: list[Recording]) -> bool | None:
    """Return whether adjacent images are more similar than distant ones, or None if too few."""
    samples = []
    for sequence in sequences:
        files = sequence.files
        if len(files) < MIN_SEQUENCE_LENGTH:
            continue
        for index in range(0, len(files) - 1, len(files) // MAX_SAMPLE_COUNT + 1):
            distant_index = (index + len(files) // 2) % len(files)
            samples.append((files[index], files[index + 1], files[distant_index]))
    differences = []
    for sample in samples[:: len(samples) // MAX_SAMPLE_COUNT + 1]:
        try:
            thumbnails, shapes = zip(*map(_read_thumbnail, sample), strict=True)
        except DataError:
            continue
        pixel_differences = np.abs(np.array(thumbnails[1:], float) - thumbnails[0])
        adjacent_difference, distant_difference = pixel_differences.mean(axis=(1, 2, 3))
        if shapes[0] != shapes[1]:
            adjacent_difference = np.inf
        differences.append((adjacent_difference, distant_difference))
    if not differences:
        return None
    adjacent_difference, distant_difference = np.median(differences, axis=0)
    return bool(adjacent_difference < MAX_DIFFERENCE_RATIO * distant_difference)


def _read_thumbnail(file: Path) -> tuple[NDArray, tuple[int, ...]]:
    """Return an image at `THUMBNAIL_SIZE`, and its original shape."""
    import cv2

    image = decode_image(read_bytes(file))
    return cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), image.shape
