"""The world of 360° panoramas, at whose center a camera pans and tilts."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from egoview.core.arrays import Array, NDArray
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.embodiment import PanTiltEmbodiment
from egoview.core.data.overview_image import Overview
from egoview.core.data.renderer import AssetRenderer
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.world import World
from egoview.core.errors import DataError
from egoview.core.geometry.cameras import compute_focal_length, make_pan_tilt_cameras
from egoview.core.hashing import compute_hash
from egoview.envs.formats.cubemap_filenames import is_skybox
from egoview.envs.formats.file_hashes import (
    FILE_CHANGED_MESSAGE,
    FileHashCache,
    read_verified_bytes,
)
from egoview.envs.formats.panoramas import decode_panorama, estimate_panorama_size
from egoview.envs.formats.spherical_videos import decode_video_panoramas
from egoview.envs.formats.videos import estimate_video_memory
from egoview.envs.rendering.mipmaps import (
    MIP_WIDTHS,
    estimate_mip_memory,
    pack_mip_level,
    resize_panorama,
    select_mip_width,
    unpack_mip_level,
)
from egoview.envs.worlds.asset_fingerprints import create_panorama_fingerprints
from egoview.envs.worlds.panorama_files import (
    PanoramaSource,
    SampledVideo,
    expand_video_scene,
    list_sources,
    sample_videos,
)
from egoview.envs.worlds.registry import WorldRequest
from egoview.envs.worlds.scene_files import (
    build_scene_index,
    drop_unreadable_files,
    hash_scene_files,
)

PANORAMA_CACHE_VERSION = 3
"""Increment this when a change alters the mip levels, so that caches are rebuilt."""
DEFAULT_MIP_WIDTH = select_mip_width(64, 60)
"""The level that default glimpses use. It is built when a file is first opened."""
MAX_BATCHED_MIP_WIDTH = 512
"""Up to this width, levels that are whole octaves apart are built together."""
MAX_BATCH_SIZE = 32
MAX_BATCH_TEXEL_COUNT = 2**25
"""These two limit the frames of a video that are built together."""
OVERVIEW_WIDTH = 1024
OUTLINE_POINT_COUNT = 129
DEFAULT_GRID = (12, 3)


class PanoramaRenderer(AssetRenderer[AssetCache]):
    """Samples equirectangular panoramas. Pose (0, 0) looks at the center of the image.

    Args:
        assets: The mip levels of each scene, with any of `MIP_WIDTHS` as the variant.
    """

    kind = "panoramas"
    is_photographic = True

    def __init__(self, assets: AssetCache) -> None:
        super().__init__(assets)
        self.cache_key = compute_hash(self.kind, assets.hashes, PANORAMA_CACHE_VERSION)

    def render_images(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> Array:
        from egoview.envs.rendering.panorama import sample_panoramas  # Imports Numba.

        mip_width = select_mip_width(size[1], fov)
        buffer, offsets = self.buffers.get_buffer_and_offsets(scene_ids, mip_width)
        return sample_panoramas(buffer, offsets, poses, size, fov)

    def render_overview(
        self, scene_id: int, poses: NDArray, size: tuple[int, int], fov: float
    ) -> Overview:
        image = unpack_mip_level(self.assets.get_buffer_from(scene_id, OVERVIEW_WIDTH))
        outlines = [
            _project_outline(camera, size, fov, image.shape[1])
            for camera in make_pan_tilt_cameras(poses)
        ]
        return Overview(image, outlines)


class PanoramaFileAssets(AssetCache):
    """The mip levels of panorama files. No level is wider than its source image.

    The frames of a video are built in batches, since decoding one frame means decoding many.

    Args:
        root: The dataset directory.
        sources: The source of each scene. Those of a video are complete, and in order.
    """

    def __init__(self, root: Path, sources: Sequence[PanoramaSource]) -> None:
        store = BlobStore("panoramas", str(root), PANORAMA_CACHE_VERSION, dataset=root)
        super().__init__([source.compute_scene_hash() for source in sources], store, "panoramas")
        self._root = root
        self._sources = sources
        self._has_videos = any(source.video for source in sources)

    def get_item_name(self, index: int) -> str:
        return str(self._root / self._sources[index].first_file)

    def estimate_memory(self, index: int, width: int) -> float:
        source = self._sources[index]
        paths = [self._root / file for file in source.file_hashes]
        built_width = max(width, MAX_BATCHED_MIP_WIDTH)
        if source.video:
            level_bytes = len(self._get_batch(index, width)) * 3 * built_width**2
            return estimate_video_memory(paths[0]) + level_bytes + estimate_mip_memory(built_width)
        native_width, decoding_bytes = estimate_panorama_size(paths)
        return decoding_bytes + estimate_mip_memory(min(built_width, native_width))

    def build_missing(
        self, indices: Sequence[int], width: int, verify: bool = False
    ) -> dict[int, DataError]:
        if not self._has_videos:
            return super().build_missing(indices, width, verify)
        # A batch is stored in order, so it is complete if its last frame is there.
        last_indices = {index: self._get_batch(index, width)[-1] for index in indices}
        errors = super().build_missing(list(dict.fromkeys(last_indices.values())), width, verify)
        errors = {index: errors[last] for index, last in last_indices.items() if last in errors}
        other_indices = [
            index for index, last in last_indices.items() if index != last and index not in errors
        ]
        return errors | super().build_missing(other_indices, width, verify)

    def build_assets(self, index: int, width: int) -> Mapping[Variant, NDArray]:
        source = self._sources[index]
        if source.video:
            return self._build_video_batch(self._get_batch(index, width), source.video, width)
        files = source.file_hashes
        file_contents = [read_verified_bytes(self._root / file, files[file]) for file in files]
        required_width = max(width, MAX_BATCHED_MIP_WIDTH)
        image = decode_panorama(file_contents, required_width, is_skybox(list(files)))
        return build_mip_levels(image, width)

    def _get_batch(self, index: int, width: int) -> range:
        """Return the indices of the scenes that are built together with scene `index`."""
        _, video, sample_index = self._sources[index]
        if video is None:
            return range(index, index + 1)
        batch_size = min(max(MAX_BATCH_TEXEL_COUNT // (width**2 // 2), 1), MAX_BATCH_SIZE)
        start = index - sample_index % batch_size
        return range(start, min(start + batch_size, index - sample_index + len(video.samples)))

    def _build_video_batch(
        self, indices: range, video: SampledVideo, width: int
    ) -> dict[tuple[int, int], NDArray]:
        """Return the mip levels of the scenes `indices` of one video, by (index, width)."""
        source = self._sources[indices[0]]
        file = source.first_file
        if FileHashCache(self._root).hash_file(file).content_hash != source.file_hashes[file]:
            raise DataError(FILE_CHANGED_MESSAGE)
        samples = video.samples[source.sample_index :][: len(indices)]
        required_width = max(width, MAX_BATCHED_MIP_WIDTH)
        images = decode_video_panoramas(
            self._root / file, video.projection, samples, required_width
        )
        return {
            (index, level_width): level
            for index, image in zip(indices, images, strict=True)
            for level_width, level in build_mip_levels(image, width).items()
        }

    def _get_key(self, index: int, variant: Variant) -> str:
        """Return the key of a width, or of the (index, width) of another scene in the batch."""
        return super()._get_key(*(variant if isinstance(variant, tuple) else (index, variant)))


def build_mip_levels(image: NDArray, width: int) -> dict[int, NDArray]:
    """Return, by width, the requested mip level of a panorama and those that are built with it."""
    widths = [width]
    if width <= MAX_BATCHED_MIP_WIDTH:
        octave_widths = MIP_WIDTHS[MIP_WIDTHS.index(width) % 2 :: 2]
        widths = [octave for octave in octave_widths if octave <= MAX_BATCHED_MIP_WIDTH]
    native_width = 2 * image.shape[0]
    levels = {}
    for level_width in reversed(widths):
        image = resize_panorama(image, min(level_width, native_width))
        levels[level_width] = pack_mip_level(image)
    return levels


def make_panorama_world(
    scene_index: SceneIndex,
    assets: AssetCache,
    source: DatasetSource | None = None,
    version: int | None = None,
) -> World:
    """Return the world of the panoramas whose mip levels are in `assets`."""
    return World.from_parts(
        scene_index,
        PanoramaRenderer(assets),
        PanTiltEmbodiment(default_grid=DEFAULT_GRID),
        source=source,
        version=version,
    )


def load_world(request: WorldRequest) -> World:
    """Return the world of a dataset of panoramas and 360-degree videos, decoded now."""
    dataset_index = request.dataset_index
    assert dataset_index is not None
    root = dataset_index.root
    videos = sample_videos(dataset_index)
    file_hashes = hash_scene_files(dataset_index)
    # A scene needs all of its files, and is keyed by the first.
    sources_by_file = {
        scene.files[0]: list_sources(
            {file: file_hashes[file] for file in scene.files}, videos.get(scene.files[0])
        )
        for scene in dataset_index.scenes
        if scene.files and all(file in file_hashes for file in scene.files)
    }
    sources = list(chain.from_iterable(sources_by_file.values()))
    assets = PanoramaFileAssets(root, sources)
    errors = assets.build_missing(range(len(sources)), DEFAULT_MIP_WIDTH)
    errors_by_file = {sources[index].first_file: error for index, error in errors.items()}
    file_errors = {
        file_index: errors_by_file[file]
        for file_index, file in enumerate(sources_by_file if errors else ())
        if file in errors_by_file
    }
    drop_unreadable_files(dataset_index, sources_by_file, file_errors)
    if errors:
        assets = PanoramaFileAssets(root, list(chain.from_iterable(sources_by_file.values())))
    if videos:
        dataset_index.scenes = [
            frame_scene
            for scene in dataset_index.scenes
            for frame_scene in expand_video_scene(scene, videos.get(scene.files[0]))
        ]
    fingerprints = create_panorama_fingerprints(assets, root)
    scene_index = build_scene_index(dataset_index, assets.hashes, fingerprints)
    return make_panorama_world(scene_index, assets, request.source)


def _project_outline(
    camera: NDArray, size: tuple[int, int], fov: float, panorama_width: int
) -> list[NDArray]:
    """Return a glimpse's border in panorama pixels, and its copy across the seam if it crosses."""
    height, width = size
    perimeter_positions = np.linspace(0, 4, OUTLINE_POINT_COUNT)
    image_x = np.interp(perimeter_positions, range(5), [-1, 1, 1, -1, -1]) * width / 2
    image_y = np.interp(perimeter_positions, range(5), [-1, -1, 1, 1, -1]) * height / 2
    image_z = np.full_like(image_x, compute_focal_length(width, fov))
    x, y, z = camera[:3, :3] @ np.stack([image_x, image_y, image_z])
    longitudes = np.unwrap(np.arctan2(x, z))
    latitudes = np.arctan2(y, np.hypot(x, z))
    angles = np.stack([longitudes + np.pi, latitudes + np.pi / 2], axis=1)
    outline = angles * panorama_width / (2 * np.pi)
    polylines = [outline + np.array([shift, 0]) for shift in (0, -panorama_width, panorama_width)]
    return [
        line for line in polylines if line[:, 0].max() > 0 and line[:, 0].min() < panorama_width
    ]
