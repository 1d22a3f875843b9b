"""Worlds from the user's arrays or rendering function."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.class_names import encode_labels
from egoview.core.data.fingerprints import THUMBNAIL_SIZE, create_thumbnail
from egoview.core.data.frames import Frames
from egoview.core.data.relations import NEAR_DUPLICATE_REASON, group_scenes
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.world import World
from egoview.core.errors import UsageError
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT
from egoview.core.hashing import compute_hash
from egoview.envs.formats.fingerprint_cache import DatasetFingerprints
from egoview.envs.formats.images import resize_image
from egoview.envs.rendering.mipmaps import estimate_mip_memory
from egoview.envs.worlds.asset_fingerprints import create_panorama_fingerprints
from egoview.envs.worlds.panoramas import (
    PANORAMA_CACHE_VERSION,
    build_mip_levels,
    make_panorama_world,
)
from egoview.envs.worlds.scene_files import SceneLabels
from egoview.envs.worlds.view_sets import ViewSet, ViewSetEmbodiment, make_view_set_world

type RenderFunction = Callable[[NDArray, NDArray, tuple[int, int], float], NDArray]
VALIDATION_SIZE = (24, 32)
"""Not square, so that a function that swaps height and width is detected."""
VALIDATION_FOV = 60.0


class ArrayFrameSource:
    """The `FrameSource` of images (scenes, views, H, W, 3). A key is (scene index, view index)."""

    def __init__(self, images: NDArray) -> None:
        self._images = images

    def read_aspect_ratio(self, file_index: int) -> float:
        height, width = self._images.shape[2:4]
        return width / height

    def get_frames(self, frame_keys: NDArray, size: tuple[int, int]) -> NDArray:
        if self._images.shape[2:4] == size:
            return self._images[frame_keys[:, 0], frame_keys[:, 1]]
        return np.stack(
            [resize_image(self._images[scene, view], size) for scene, view in frame_keys]
        )

    def open_thumbnails(self, frame_keys: NDArray) -> Frames:
        return Frames(self._create_thumbnails, frame_keys, THUMBNAIL_SIZE)

    def _create_thumbnails(self, frame_keys: NDArray) -> NDArray:
        return np.array([create_thumbnail(self._images[scene, view]) for scene, view in frame_keys])

    def get_frame_hashes(self, frame_keys: Sequence[Sequence[int]]) -> list[str]:
        image_shape = self._images.shape[2:]
        return [compute_hash(image_shape, self._images[scene, view]) for scene, view in frame_keys]


class PanoramaArrayAssets(AssetCache):
    """The mip levels of panoramas (scenes, H, 2 H, 3)."""

    def __init__(self, images: NDArray) -> None:
        hashes = [compute_hash(image) for image in images]
        store = BlobStore("panoramas", hashes, PANORAMA_CACHE_VERSION)
        super().__init__(hashes, store, "panoramas")
        self._images = images

    def estimate_memory(self, index: int, width: int) -> float:
        return self._images[index].nbytes + estimate_mip_memory(min(width, self._images.shape[2]))

    def build_assets(self, index: int, width: int) -> dict[int, NDArray]:
        return build_mip_levels(np.ascontiguousarray(self._images[index]), width)


class FunctionWorld(World):
    """A world that a user's function renders."""

    def __init__(self, render_function: RenderFunction, scene_labels: SceneLabels) -> None:
        super().__init__(**scene_labels)
        self._render_function = render_function

    def draw(self, ids: NDArray, poses: NDArray, size: tuple[int, int], fov: float) -> NDArray:
        return self._render_function(ids, poses, size, fov)


def world_from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    poses: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> World:
    """Create a world of multi-view images or of panoramas.

    Args:
        images: uint8 RGB views (scenes, views, H, W, 3), or panoramas (scenes, H, 2 H, 3). The
            array is not copied, so do not modify it afterward.
        labels: A class name or an integer for each scene. None, "" and -1 mean unlabeled.
        poses: (views, 2) the azimuth and elevation of each view, in degrees. By default, the
            views are evenly spaced around the horizon.
        names: The name of each scene.

    Returns:
        The world, with no splits assigned.

    Raises:
        UsageError: An argument has the wrong shape or dtype, or a pose is out of range.
    """
    image_array = np.asarray(images)
    scene_labels = _parse_scene_labels(labels, names)
    scene_count = len(scene_labels["names"])
    shape = image_array.shape
    is_panoramic = poses is None and len(shape) == 4 and shape[2] == 2 * shape[1]
    is_valid_shape = (is_panoramic or len(shape) == 5) and (shape[0], shape[-1]) == (scene_count, 3)
    if not is_valid_shape or image_array.dtype != np.uint8 or not image_array.size:
        raise UsageError(
            f"for {scene_count} labels, images must be uint8 views ({scene_count}, views, H, W, 3) "
            f"or, without poses, panoramas ({scene_count}, H, 2 H, 3), "
            f"got {image_array.dtype} {shape}"
        )
    if is_panoramic:
        assets = PanoramaArrayAssets(image_array)
        fingerprints = create_panorama_fingerprints(assets, root=None)
        return make_panorama_world(_create_index(scene_labels, assets.hashes, fingerprints), assets)

    view_poses = _parse_view_poses(poses, view_count=shape[1])
    view_order = np.lexsort(view_poses.T)
    view_set = ViewSet.from_scenes(
        ArrayFrameSource(image_array),
        [np.c_[np.full(len(view_order), scene), view_order] for scene in range(scene_count)],
        [view_poses[view_order]] * scene_count,
    )
    return make_view_set_world(
        _create_index(scene_labels, view_set.scene_hashes, view_set.create_fingerprints()),
        ViewSetEmbodiment.from_view_set(view_set),
    )


def world_from_function(
    render: RenderFunction, labels: ArrayLike, names: Sequence[str] | None = None
) -> World:
    """Create a world whose camera orbits the scenes that a function renders.

    Args:
        render: Maps scene indices (N,), their azimuths and elevations (N, 2) in degrees, a
            (height, width) and a field of view to uint8 RGB (N, height, width, 3). A recognition
            environment caches the views of its grid, so it requests each only once.
        labels: A class name or an integer for each scene. None, "" and -1 mean unlabeled.
        names: The name of each scene.

    Returns:
        The world, with no splits assigned.

    Raises:
        UsageError: `labels` or `names` is invalid, or `render` fails a trial call.
    """
    world = FunctionWorld(render, _parse_scene_labels(labels, names))
    world.validate_output(VALIDATION_SIZE, VALIDATION_FOV)
    return world


def _create_index(
    scene_labels: SceneLabels, hashes: list[str], fingerprints: DatasetFingerprints
) -> SceneIndex:
    similar_pairs = {NEAR_DUPLICATE_REASON: fingerprints.find_near_duplicates()}
    groups, relations = group_scenes(scene_labels["names"], hashes, (), (), similar_pairs)
    return SceneIndex.create(
        **scene_labels,
        hashes=hashes,
        linked_groups=groups,
        relations=relations,
        fingerprint_reader=fingerprints,
    )


def _parse_scene_labels(labels: ArrayLike, names: Sequence[str] | None) -> SceneLabels:
    label_array = np.asarray(labels)
    if label_array.ndim != 1 or not len(label_array) or label_array.dtype.kind not in "iuUO":
        raise UsageError(
            "labels must be a class name or an integer for each scene, "
            f"got {label_array.dtype} of shape {label_array.shape}"
        )
    # NaN, which differs from itself, is how a data frame marks a missing label.
    class_names = [
        "" if label in (None, -1) or label != label else str(label)
        for label in label_array.tolist()
    ]
    classes, label_indices = encode_labels(class_names)
    scene_names = [str(name) for name in (range(len(label_array)) if names is None else names)]
    if len(scene_names) != len(label_array):
        raise UsageError(
            f"names must have one entry for each of the {len(label_array)} labels, "
            f"got {len(scene_names)}"
        )
    return {"names": scene_names, "classes": classes, "labels": label_indices}


def _parse_view_poses(poses: ArrayLike | None, view_count: int) -> NDArray:
    if poses is None:
        return np.c_[np.arange(view_count) * 360 / view_count, np.zeros(view_count)]
    pose_array = np.array(poses, float)
    expected_shape = (view_count, ROTATION_LAYOUT.pose_width)
    if pose_array.shape != expected_shape:
        raise UsageError(
            f"poses must have shape {expected_shape}, with the azimuth and elevation of each view, "
            f"got {pose_array.shape}"
        )
    elevations = pose_array[:, ROTATION_LAYOUT.elevation_column]
    is_valid = np.isfinite(pose_array).all(axis=1) & (np.abs(elevations) <= 90)
    if not is_valid.all():
        raise UsageError(
            "poses must be finite, with an elevation from -90 to 90 degrees, "
            f"got {pose_array[is_valid.argmin()].tolist()}"
        )
    pose_array[:, ROTATION_LAYOUT.azimuth_column] %= 360
    return pose_array
