"""Listing the files, and the frames of 360-degree videos, that a dataset's panoramas come from."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from egoview.core.errors import DataError
from egoview.core.hashing import compute_hash
from egoview.envs.formats.dataset_index import DatasetIndex
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.spherical_metadata import VideoProjection
from egoview.envs.formats.spherical_videos import (
    SAMPLES_VARIANT,
    VideoHeaderCache,
    is_spherical_video_name,
    validate_video_projection,
)
from egoview.envs.formats.video_sampling import FrameSample

VIDEO_GROUP_REASON = "frames of one video"


class SampledVideo(NamedTuple):
    """A video's projection, and the frames of it that are panoramas."""

    projection: VideoProjection
    samples: list[FrameSample]


class PanoramaSource(NamedTuple):
    """What one panorama is decoded from.

    Attributes:
        file_hashes: The hash of its one file, or of its six cubemap faces.
        video: Set if the file is a video.
        sample_index: The index in `video.samples`.
    """

    file_hashes: dict[Path, str]
    video: SampledVideo | None = None
    sample_index: int = 0

    @property
    def first_file(self) -> Path:
        """The path of the file or of the front face, relative to the dataset root."""
        return next(iter(self.file_hashes))

    def compute_scene_hash(self) -> str:
        """Return a hash of the contents."""
        hashes = list(self.file_hashes.values())
        if self.video:
            return compute_hash(hashes[0], self.video.samples[self.sample_index].frame_index)
        return compute_hash(hashes) if len(hashes) > 1 else hashes[0]


def sample_videos(dataset_index: DatasetIndex) -> dict[Path, SampledVideo]:
    """Return the usable videos of `dataset_index`. The others are skipped, and lose their files."""
    scenes = [scene for scene in dataset_index.scenes if is_spherical_video_name(scene.files[0])]
    if not scenes:
        return {}
    header_cache = VideoHeaderCache(dataset_index.root, [scene.files[0] for scene in scenes])
    projections = header_cache.get_projections()
    errors = {}
    for index, projection in enumerate(projections):
        try:
            validate_video_projection(projection)
        except DataError as error:
            errors[index] = error
    indices = [index for index in range(len(scenes)) if index not in errors]
    errors |= header_cache.build_missing(indices, SAMPLES_VARIANT)
    videos = {}
    for index, scene in enumerate(scenes):
        if index in errors:
            dataset_index.skip_file(scene.files.pop(), errors[index])
        else:
            samples = header_cache.get_samples(index)
            videos[scene.files[0]] = SampledVideo(projections[index], samples)
    return videos


def list_sources(file_hashes: dict[Path, str], video: SampledVideo | None) -> list[PanoramaSource]:
    """Return the one panorama of an image or a cubemap, or each panorama of a video."""
    if video is None:
        return [PanoramaSource(file_hashes)]
    return [PanoramaSource(file_hashes, video, index) for index in range(len(video.samples))]


def expand_video_scene(scene: SceneRecord, video: SampledVideo | None) -> list[SceneRecord]:
    """Return a scene for each of `list_sources`. Those of a video share its label and group."""
    if video is None:
        return [scene]
    return [
        replace(
            scene,
            name=f"{scene.name}@{sample.frame_index}",
            frame_indices=[sample.frame_index],
            group_reason=scene.group_reason or VIDEO_GROUP_REASON,
        )
        for sample in video.samples
    ]
