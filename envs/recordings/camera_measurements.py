"""Cached measurements of cameras: whether they move, and how long their videos are."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.hashing import compute_hash
from egoview.envs.formats.filesystem import read_bytes, stat_file
from egoview.envs.formats.fingerprint_cache import get_cached_array
from egoview.envs.formats.images import decode_image, resize_image
from egoview.envs.formats.videos import open_video_stream, read_video
from egoview.envs.recordings.recording import Recording

MOTION_SCORE_VERSION = 1
MAX_DECODED_FRAME_COUNT = 300
SAMPLE_COUNT = 16
THUMBNAIL_SIDE = 48
BLOCK_SIDE = 6
MIN_TEXTURE_CONTRAST = 0.5
"""The standard deviation, in gray levels, below which a block without noise has no texture."""
MAX_NOISE_CONTRAST = 4.0
MAX_CHANGED_CORRELATION = 0.8
"""A block has changed between two frames if its correlation is below this."""
PAIR_PERCENTILE = 75
"""A camera may rest for part of a recording, so the score is taken above the median."""


def measure_camera_motion(recordings: Sequence[Recording], root: Path) -> float:
    """Return the fraction of the view that changes over time, or -1 if no frame is readable.

    Ego-motion changes the entire view, whereas a fixed camera keeps its background. The result is
    cached for the dataset at `root`.
    """

    def compute_score() -> NDArray:
        scores = []
        for recording in recordings_by_source.values():
            with suppress(DataError):
                if thumbnails := list(_read_thumbnails(recording)):
                    scores.append(compute_changed_fraction(np.array(_sample(thumbnails))))
        return np.array(np.mean(scores) if scores else -1.0)

    # Episodes in one video are sampled once, from its start.
    recordings_by_source = {
        (str(item.files[0]), item.stream.key if item.stream else ""): item for item in recordings
    }
    files = [file for recording in recordings for file in _sample(recording.files)]
    name = f"{compute_hash(list(recordings_by_source))}.motion"
    content_key = compute_hash(MOTION_SCORE_VERSION, _get_signatures(files))
    return float(get_cached_array(root, name, content_key, compute_score))


def measure_video_durations(paths: Sequence[Path], root: Path) -> NDArray:
    """Return the seconds (N,) that the videos' headers declare, or NaN. The result is cached."""
    name = f"{compute_hash(str(paths[0]))}.durations"
    content_key = compute_hash(_get_signatures(paths))
    return get_cached_array(
        root, name, content_key, lambda: np.array([_read_duration(path) for path in paths])
    )


def _read_duration(path: Path) -> float:
    with suppress(DataError), open_video_stream(path) as stream:
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        if microseconds := stream.container.duration:
            return microseconds / 1e6
    return np.nan


def compute_changed_fraction(thumbnails: NDArray) -> float:
    """Return the fraction of textured blocks that differ between RGB frames (N, side, side, 3).

    Blocks are compared by correlation, which a change of exposure does not affect.
    """
    count = THUMBNAIL_SIDE // BLOCK_SIDE
    blocks = thumbnails.mean(axis=3).reshape(-1, count, BLOCK_SIDE, count, BLOCK_SIDE)
    blocks = blocks.swapaxes(2, 3).reshape(len(thumbnails), count**2, -1)
    blocks -= blocks.mean(axis=2, keepdims=True)
    contrasts = blocks.std(axis=2)
    first, second = np.triu_indices(len(blocks), 1)
    if not len(first):
        return 0.0
    covariances = (blocks[first] * blocks[second]).mean(axis=2)
    noise_contrast = np.percentile(np.diff(blocks, axis=0).std(axis=2), 25)
    min_contrast = np.clip(noise_contrast, MIN_TEXTURE_CONTRAST, MAX_NOISE_CONTRAST)
    is_textured = np.maximum(contrasts[first], contrasts[second]) > min_contrast
    is_changed = covariances <= MAX_CHANGED_CORRELATION * contrasts[first] * contrasts[second]
    # In a mostly blank view, a moving object may be the only texture.
    textured_counts = is_textured.sum(axis=1).clip(count**2 // 2)
    fractions = (is_changed & is_textured).sum(axis=1) / textured_counts
    return float(np.percentile(fractions, PAIR_PERCENTILE))


def _sample[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // SAMPLE_COUNT)]


def _get_signatures(files: Sequence[Path]) -> list[object]:
    signatures: list[object] = []
    for file in files:
        signatures.append(str(file))
        with suppress(DataError):
            status = stat_file(file)
            signatures += [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return signatures


def _read_thumbnails(recording: Recording) -> Iterator[NDArray]:
    size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
    if recording.is_image_sequence:
        for file in _sample(recording.files):
            with suppress(DataError):
                yield resize_image(decode_image(read_bytes(file)), size, crop=False)
        return
    if recording.stream:
        frames = recording.stream.read_frames()
    else:
        frames = read_video(recording.files[0], THUMBNAIL_SIDE)
    for image, _ in islice(frames, MAX_DECODED_FRAME_COUNT):
        yield resize_image(image, size, crop=False)
