"""Decoding the images, videos and streams of recordings into one frame cache."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.frames import compute_median_interval
from egoview.core.errors import DataError
from egoview.core.hashing import compute_hash
from egoview.envs.formats.file_hashes import FILE_CHANGED_MESSAGE, FileHashCache
from egoview.envs.formats.filesystem import stat_file
from egoview.envs.formats.frame_cache import FrameCache, build_frame_cache
from egoview.envs.formats.frame_streams import FrameStream
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.recording import Recording

MAX_MISSING_FRAME_COUNT = 3
"""Encoders may drop the last frames. If more are missing, the others may be misaligned too."""


@dataclass(frozen=True)
class _VerifiedStream:
    """A stream that is read only while its files are as they were when they were hashed."""

    stream: FrameStream
    signatures: dict[Path, tuple[int, int]]

    @property
    def key(self) -> str:
        return self.stream.key

    def estimate_memory(self) -> float:
        return self.stream.estimate_memory()

    def read_frames(self) -> Iterator[tuple[NDArray, int]]:
        if any(_get_signature(file) != signature for file, signature in self.signatures.items()):
            raise DataError(FILE_CHANGED_MESSAGE)
        frame_count = 0
        for frame_count, frame in enumerate(self.stream.read_frames(), 1):  # noqa: B007
            yield frame
        if not frame_count:
            raise DataError("has no readable frames")


def _get_signature(file: Path) -> tuple[int, int]:
    status = stat_file(file)
    return status.st_size, status.st_mtime_ns


def get_cache_paths(recording: Recording) -> list[Path]:
    """Return the paths of a recording in the frame cache. A stream's is below its container."""
    if recording.stream is None:
        return recording.files
    return [recording.files[0] / f"{quote(recording.stream.key, safe='')}.stream"]


def decode_recordings(
    discovered: DiscoveredRecordings, size: tuple[int, int], crop: bool
) -> FrameCache:
    """Return a cache of the readable files and streams, and skip the others."""
    files = (file for recording in discovered.recordings for file in recording.files)
    hashes = FileHashCache(discovered.root).hash_files(files, discovered.skip_file)
    streams: dict[Path, FrameStream] = {}
    containers = set()
    for recording in discovered.recordings:
        if recording.stream is None:
            continue
        containers.update(recording.files)
        if all(file in hashes for file in recording.files):
            (path,) = get_cache_paths(recording)
            signatures = {file: _get_signature(file) for file in recording.files}
            streams[path] = _VerifiedStream(recording.stream, signatures)
            file_hashes = [hashes[file] for file in recording.files]
            hashes[path] = compute_hash(file_hashes, recording.stream.key)
    for container in containers:
        hashes.pop(container, None)
    frame_cache, errors = build_frame_cache(discovered.root, hashes, size, crop, streams)
    paths = list(hashes)
    for index, error in errors.items():
        path = paths[index]
        if path in streams:
            discovered.skip_file(path.parent, f"{streams[path].key}: {error}")
        else:
            discovered.skip_file(path, error)
    return frame_cache


def find_frames_at(
    frame_times: NDArray, query_times: NDArray, end_time: int | None, path: Path
) -> NDArray:
    """Return the index of the frame at each of `query_times`. Both are ascending nanoseconds.

    If there are as many frames as times, each time has its own frame, whatever the clocks say. The
    index is -1 for up to `MAX_MISSING_FRAME_COUNT` times after the last frame or from `end_time`.

    Raises:
        DataError: The file at `path` has no frame within half a frame interval of another time.
    """
    if len(frame_times) == len(query_times):
        return np.arange(len(frame_times))
    midpoints = frame_times[:-1] + np.diff(frame_times) // 2
    indices = np.searchsorted(midpoints, query_times)
    distances = np.abs(frame_times[indices] - query_times)
    tolerance = compute_median_interval(frame_times) / 2
    is_missing = distances > tolerance
    if end_time is not None:
        is_missing |= query_times > end_time - tolerance
    required_count = max(len(query_times) - MAX_MISSING_FRAME_COUNT, len(query_times) // 2 + 1)
    if is_missing[:required_count].any():
        seconds = query_times[is_missing.argmax()] / NANOSECONDS_PER_SECOND
        raise DataError(f"{path}: has no frame at {seconds:.3f} s, where its log has a row")
    return np.where(is_missing, -1, indices)
