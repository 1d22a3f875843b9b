"""Detecting 360-degree videos, and decoding their sampled frames as panoramas."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache
from egoview.core.cache.blob_store import BlobStore
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.hashing import compute_hash
from egoview.envs.formats.filesystem import open_file
from egoview.envs.formats.fisheye_detection import DUAL_FISHEYE, detect_fisheye
from egoview.envs.formats.gpano import EQUIRECTANGULAR, GPanoTags, PanoramaCrop
from egoview.envs.formats.panorama_content import (
    SIDE_BY_SIDE,
    STEREO_ASPECT_RATIOS,
    detect_stereo_layout,
    has_aspect_ratio,
    is_equirectangular,
    split_eyes,
)
from egoview.envs.formats.panoramas import (
    MAX_PADDED_WIDTH,
    apply_gpano_tags,
    describe_unsupported_projection,
    stretch_image,
)
from egoview.envs.formats.spherical_metadata import (
    VideoProjection,
    read_declared_projection,
)
from egoview.envs.formats.video_sampling import (
    FrameSample,
    read_preview_frames,
    read_sampled_frames,
    select_frame_samples,
)
from egoview.envs.formats.videos import VIDEO_SUFFIXES, open_video_stream

VIDEO_HEADER_CACHE_VERSION = 1
"""Increment this when a change alters the detected projections or the sampled frames."""
HASHED_END_BYTES = 4096
PROJECTION_VARIANT = "projection"
SAMPLES_VARIANT = "samples"
RAW_PROJECTIONS = {
    ".insv": f"raw {DUAL_FISHEYE} (Insta360 .insv)",
    ".osv": f"raw {DUAL_FISHEYE} (DJI .osv)",
    ".360": "raw EAC (GoPro .360)",
}
"""The projection of each suffix that 360-degree cameras give to unstitched videos."""
SPHERICAL_VIDEO_SUFFIXES = (*VIDEO_SUFFIXES, *RAW_PROJECTIONS)
VR180_PROJECTION = f"untagged {SIDE_BY_SIDE} stereo (VR180)"
EQUIRECTANGULAR_ASPECT_RATIOS = (2, 16 / 9)
"""Equirectangular video is also distributed stretched to 16:9."""
PREVIEW_MIN_SIDE = 128
PREVIEW_MEMORY_BYTES = 3 * 10**8
"""Enough for a few 8K frames. Reading the true size would take as long as the detection."""
MIN_EVIDENCE_FRACTION = 1 / 3
"""The fraction of the preview frames that must show a projection, if no metadata declares it."""
CROP_UNITS = 2**20
"""The width of the full panorama in a `PanoramaCrop` that is made from fractions."""


class VideoHeaderCache(AssetCache):
    """The projection and the sampled frames of each of `files`, which are relative to `root`.

    Entries are keyed by a file's status, so that detection never reads a whole file.
    """

    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self._paths = [root / file for file in files]
        store = BlobStore("digests", "videos", str(root), VIDEO_HEADER_CACHE_VERSION, dataset=root)
        super().__init__(list(map(_hash_file_status, self._paths)), store, "video headers")

    def get_item_name(self, index: int) -> str:
        return str(self._paths[index])

    def estimate_memory(self, index: int, variant: str) -> float:
        return PREVIEW_MEMORY_BYTES

    def build_assets(self, index: int, variant: str) -> dict[str, NDArray]:
        path = self._paths[index]
        is_projection = variant == PROJECTION_VARIANT
        value = detect_video_projection(path) if is_projection else select_frame_samples(path)
        return {variant: np.frombuffer(json.dumps(value).encode(), np.uint8)}

    def get_projections(self) -> list[VideoProjection]:
        """Return the projection of each file."""
        rows = self._get_values(np.arange(len(self.hashes)), PROJECTION_VARIANT)
        return [VideoProjection(*row) for row in rows]

    def get_samples(self, index: int) -> list[FrameSample]:
        """Return the frames of a file that are used as panoramas."""
        (rows,) = self._get_values(np.array([index]), SAMPLES_VARIANT)
        return [FrameSample(*row) for row in rows]

    def _get_values(self, indices: NDArray, variant: str) -> list[Any]:
        blobs = self.get_blobs(indices, variant)
        return [json.loads(blob.tobytes().rstrip(b"\0")) for blob in blobs]


def _hash_file_status(path: Path) -> str:
    """Return a key that changes when the file does. Its ends cover for coarse timestamps."""
    with suppress(DataError), open_file(path) as file:
        status = os.fstat(file.fileno())
        head = file.read(HASHED_END_BYTES)
        file.seek(max(status.st_size - HASHED_END_BYTES, 0))
        stat_signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        return compute_hash(path.suffix, stat_signature, head, file.read(HASHED_END_BYTES))
    return compute_hash(str(path))


def is_spherical_video_name(file: Path) -> bool:
    """Return whether `file` has a suffix that a 360-degree video can have."""
    return str(file).lower().endswith(SPHERICAL_VIDEO_SUFFIXES)


def find_spherical_videos(root: Path, files: Sequence[Path], kind: str | None) -> list[Path]:
    """Return the 360-degree videos among `files`, including those in unsupported projections.

    If `kind` is "panoramas", that is every video, and if it is another kind, none.
    """
    if kind not in (None, "panoramas"):
        return []
    videos = list(filter(is_spherical_video_name, files))
    if kind or not videos:
        return videos
    projections = VideoHeaderCache(root, videos).get_projections()
    return [file for file, projection in zip(videos, projections, strict=True) if projection.name]


def detect_video_projection(path: Path) -> VideoProjection:
    """Return a video's projection, from its suffix, its metadata or a few frames.

    An unreadable video counts as ordinary. Decoding it reports the reason.
    """
    if name := RAW_PROJECTIONS.get(path.suffix.lower()):
        return VideoProjection(name)
    declared = VideoProjection()
    with suppress(DataError), open_video_stream(path) as stream:
        declared = read_declared_projection(path, stream)
        if declared.name not in ("", EQUIRECTANGULAR) or declared.stereo_layout:
            return declared
        detected = _detect_content_projection(read_preview_frames(stream, PREVIEW_MIN_SIDE))
        if not declared.name:
            return detected
        # Metadata is often injected by hand, without a stereo mode or into unstitched video.
        is_supported = detected.name in ("", EQUIRECTANGULAR) or any(declared.margins)
        name = declared.name if is_supported else detected.name
        return declared._replace(name=name, stereo_layout=detected.stereo_layout)
    return declared


def _detect_content_projection(frames: Iterator[NDArray]) -> VideoProjection:
    first_frame = next(frames, None)
    if first_frame is None:
        return VideoProjection()
    first_projection = _detect_frame_projection(first_frame)
    height, width = first_frame.shape[:2]
    if first_projection == VideoProjection() and not has_aspect_ratio(width, height, 2):
        return first_projection
    counts = Counter(chain([first_projection], map(_detect_frame_projection, frames)))
    min_count = MIN_EVIDENCE_FRACTION * counts.total()
    supported = [projection for projection, count in counts.most_common() if count >= min_count]
    return max(supported, key=_rank_projection, default=VideoProjection())


def _rank_projection(projection: VideoProjection) -> tuple[bool, bool]:
    """Return a sort key under which stronger evidence wins over its absence in other frames."""
    return bool(projection.name), bool(projection.stereo_layout)


def _detect_frame_projection(frame: NDArray) -> VideoProjection:
    height, width = frame.shape[:2]
    if detect_fisheye(frame) == DUAL_FISHEYE:
        return VideoProjection(f"raw {DUAL_FISHEYE}")
    is_wide = any(has_aspect_ratio(width, height, ratio) for ratio in EQUIRECTANGULAR_ASPECT_RATIOS)
    has_stereo_aspect = any(
        has_aspect_ratio(width, height, ratio) for ratio in STEREO_ASPECT_RATIOS.values()
    )
    if not is_wide and not has_stereo_aspect:
        return VideoProjection()
    layout = detect_stereo_layout(frame)
    if layout is None:
        return VideoProjection(EQUIRECTANGULAR if is_wide and is_equirectangular(frame) else "")
    if layout == SIDE_BY_SIDE and has_aspect_ratio(width, height, 2):
        return VideoProjection(VR180_PROJECTION, layout)
    eye, _ = split_eyes(frame, layout)
    return VideoProjection(EQUIRECTANGULAR if is_equirectangular(eye) else "", layout)


def validate_video_projection(projection: VideoProjection) -> None:
    """Raise `DataError` if frames in `projection` cannot be read as panoramas."""
    if projection.name in RAW_PROJECTIONS.values():
        raise DataError(describe_unsupported_projection(projection.name))
    if projection.name not in ("", EQUIRECTANGULAR):
        raise DataError(
            f"{describe_unsupported_projection(projection.name)}. To use it as ordinary video, "
            f"pass {format_option('kind', 'recordings')} to pretrain or open_clips"
        )


def decode_video_panoramas(
    path: Path, projection: VideoProjection, samples: Sequence[FrameSample], required_width: int
) -> Iterator[NDArray]:
    """Yield the left eye of each of `samples`, as `decode_panorama` returns an image."""
    left, top, right, bottom = projection.margins
    crop = PanoramaCrop(
        CROP_UNITS,
        round(left * CROP_UNITS),
        round(top * CROP_UNITS / 2),
        max(round((1 - left - right) * CROP_UNITS), 1),
        max(round((1 - top - bottom) * CROP_UNITS / 2), 1),
    )
    if not 1 / 16 < crop.width / crop.height < 64:
        raise DataError("has spherical metadata whose bounds leave too little of the panorama")
    is_partial = any(projection.margins)
    tags = GPanoTags(
        crop=crop if is_partial else None, pitch=projection.pitch, roll=projection.roll
    )
    for image in read_sampled_frames(path, samples, min(required_width, MAX_PADDED_WIDTH)):
        if projection.stereo_layout and min(image.shape[:2]) > 1:
            image = split_eyes(image, projection.stereo_layout)[projection.left_eye_index]
        height, width = image.shape[:2]
        if not projection.name and not has_aspect_ratio(width, height, 2):
            raise DataError(
                "is not a 360-degree video: it has no spherical metadata, and is not twice as "
                "wide as it is high"
            )
        yield apply_gpano_tags(stretch_image(image, crop.width / crop.height), tags, required_width)
