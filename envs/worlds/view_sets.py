"""The world of multi-view images, in which every pose snaps to the nearest existing view."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from egoview.core.arrays import Array, NDArray
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.embodiment import Embodiment, ViewpointSets
from egoview.core.data.fingerprints import VIEW_KIND, compute_image_fingerprints
from egoview.core.data.frames import Frames
from egoview.core.data.renderer import Renderer
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.scene_splits import assign_splits
from egoview.core.data.world import World
from egoview.core.geometry.cameras import find_nearest_in_sets
from egoview.core.geometry.pose_layout import ROTATION_LAYOUT
from egoview.core.hashing import compute_hash
from egoview.envs.formats.dataset_index import DatasetIndex
from egoview.envs.formats.fingerprint_cache import DatasetFingerprints
from egoview.envs.formats.frame_cache import (
    DEFAULT_FRAME_SIZES,
    FRAME_CACHE_VERSION,
    build_frame_cache,
)
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.worlds.registry import WorldRequest
from egoview.envs.worlds.scene_files import (
    build_scene_index,
    drop_unreadable_files,
    hash_scene_files,
)

GRID_SPACING = 30
"""The degrees between the rows and the columns of a default grid."""


class FrameSource(Protocol):
    """Where the images of a view set come from. A frame key is (file index, frame index)."""

    def read_aspect_ratio(self, file_index: int, /) -> float: ...

    def get_frames(self, frame_keys: NDArray, size: tuple[int, int], /) -> NDArray: ...

    def open_thumbnails(self, frame_keys: NDArray, /) -> Frames: ...

    def get_frame_hashes(self, frame_keys: Sequence[Sequence[int]], /) -> list[str]: ...


class ViewSet:
    """The V views of a whole dataset, ordered by scene.

    Attributes:
        frame_source: The images.
        frame_keys: (V, 2) the key of each view in `frame_source`.
        poses: (V, 2) the azimuth and elevation of each view, in degrees.
        image_hashes: The content hash of each view.
        scene_bounds: (scenes + 1,) scene `s` has the views from `scene_bounds[s]` to the next.
        viewpoint_sets: The distinct sets of poses among the scenes.
        scene_hashes: The content hash of each scene.
    """

    def __init__(
        self,
        frame_source: FrameSource,
        frame_keys: NDArray,
        poses: NDArray,
        image_hashes: list[str],
        view_counts: Sequence[int] | NDArray,
    ) -> None:
        self.frame_source = frame_source
        self.frame_keys = frame_keys
        self.poses = poses
        self.image_hashes = image_hashes
        self.scene_bounds = np.cumsum([0, *view_counts])
        scene_poses = np.split(poses, self.scene_bounds[1:-1])
        pose_sets = {pose_set.tobytes(): pose_set for pose_set in scene_poses}
        set_indices = {key: index for index, key in enumerate(pose_sets)}
        self.viewpoint_sets = ViewpointSets(
            list(pose_sets.values()),
            np.array([set_indices[pose_set.tobytes()] for pose_set in scene_poses]),
        )
        self.scene_hashes = [
            compute_hash(sorted(self.get_image_hashes(scene_id)))
            for scene_id in range(len(view_counts))
        ]

    @classmethod
    def from_scenes(
        cls, frame_source: FrameSource, frame_keys: Sequence[NDArray], poses: Sequence[NDArray]
    ) -> Self:
        """Return the view set in which each scene has its `frame_keys` and `poses`, both (V, 2)."""
        all_keys = np.vstack(frame_keys)
        image_hashes = frame_source.get_frame_hashes(all_keys.tolist())
        view_counts = [len(scene_keys) for scene_keys in frame_keys]
        return cls(frame_source, all_keys, np.vstack(poses), image_hashes, view_counts)

    def get_image_hashes(self, scene_id: int) -> list[str]:
        """Return the content hash of each view of one scene."""
        return self.image_hashes[self.scene_bounds[scene_id] : self.scene_bounds[scene_id + 1]]

    def create_fingerprints(self, root: Path | None = None) -> DatasetFingerprints:
        """Return the fingerprints of the views, which are cached for a dataset at `root`."""
        thumbnails = self.frame_source.open_thumbnails(self.frame_keys)
        content_key = compute_hash(self.image_hashes, self.scene_bounds, FRAME_CACHE_VERSION)
        compute_vectors = partial(compute_image_fingerprints, thumbnails)
        return DatasetFingerprints(VIEW_KIND, compute_vectors, self.scene_bounds, root, content_key)

    def find_nearest_views(self, scene_ids: NDArray, poses: NDArray) -> NDArray:
        """Return the index (N,) of the view that each pose snaps to in its scene."""
        pose_sets, set_indices = self.viewpoint_sets
        offsets = find_nearest_in_sets(poses, set_indices[scene_ids], pose_sets.__getitem__)
        return self.scene_bounds[scene_ids] + offsets

    def select_split(self, split: str) -> "ViewSet | None":
        """Return the same scenes with only one split's views, or None if a scene has none in it."""
        scene_count = len(self.scene_hashes)
        view_scene_ids = np.repeat(np.arange(scene_count), np.diff(self.scene_bounds))
        splits = assign_splits(self.image_hashes, view_scene_ids.tolist())
        view_indices = np.flatnonzero(splits == split)
        view_counts = np.bincount(view_scene_ids[view_indices], minlength=scene_count)
        if not view_counts.all():
            return None
        return ViewSet(
            self.frame_source,
            self.frame_keys[view_indices],
            self.poses[view_indices],
            [self.image_hashes[index] for index in view_indices],
            view_counts,
        )


class ViewSetRenderer(Renderer):
    """Returns the view nearest to each pose. The field of view is that of the images.

    Args:
        view_set: The views.
        recording_hashes: For each scene, the hash of the recorded clip that its views are from.
    """

    kind = "views"
    is_photographic = True

    def __init__(self, view_set: ViewSet, recording_hashes: list[str] | None = None) -> None:
        self.view_set = view_set
        self.recording_hashes = recording_hashes
        self.cache_key = compute_hash(
            self.kind,
            view_set.scene_hashes,
            FRAME_CACHE_VERSION,
            view_set.image_hashes,
            view_set.poses,
        )

    def render_images(
        self, scene_ids: NDArray, poses: NDArray, size: tuple[int, int], fov: float
    ) -> NDArray:
        views = self.view_set
        frame_keys = views.frame_keys[views.find_nearest_views(scene_ids, poses)]
        return views.frame_source.get_frames(frame_keys, size)

    def compute_effective_fov(
        self, size: tuple[int, int], fov: float, image_fov: float | None
    ) -> float | None:
        """Return the field of view of a center crop of images that span `image_fov`."""
        if image_fov is None:
            return None
        first_file_index = self.view_set.frame_keys[0, 0]
        aspect_ratio = self.view_set.frame_source.read_aspect_ratio(first_file_index)
        width_fraction = min(size[1] / size[0] / aspect_ratio, 1)
        return math.degrees(2 * math.atan(width_fraction * math.tan(math.radians(image_fov) / 2)))

    def get_image_hashes(self, scene_ids: NDArray) -> list[list[str]]:
        """Return a hash for each view, so that a scene is recognized with some views missing."""
        return [self.view_set.get_image_hashes(scene_id) for scene_id in scene_ids]

    def get_recording_hashes(self, scene_ids: NDArray) -> list[str] | None:
        if self.recording_hashes is None:
            return None
        return [self.recording_hashes[scene_id] for scene_id in scene_ids]


@dataclass(frozen=True, kw_only=True, eq=False)
class ViewSetEmbodiment(Embodiment):
    """An orbiting camera that can only be at the poses of `view_set`."""

    view_set: ViewSet

    @classmethod
    def from_view_set(cls, view_set: ViewSet) -> Self:
        """Return the embodiment whose limits and default grid suit the poses of `view_set`."""
        elevation_column = ROTATION_LAYOUT.elevation_column
        elevations = np.unique(view_set.poses[:, elevation_column])
        elevation_range = (float(elevations[0]), float(elevations[-1]))
        max_views_per_row = max(
            np.unique(poses[:, elevation_column] // GRID_SPACING, return_counts=True)[1].max()
            for poses in view_set.viewpoint_sets.pose_sets
        )
        column_count = int(np.clip(max_views_per_row, 2, 360 // GRID_SPACING))
        row_count = min(max(round(np.ptp(elevations) / GRID_SPACING) + 1, 2), len(elevations))
        # A command must be able to reach the next view.
        max_turn = float(np.clip(2 * 360 / max_views_per_row, GRID_SPACING, 180))
        return cls(
            view_set=view_set,
            max_command=(max_turn, 2.0 * GRID_SPACING),
            default_grid=(column_count, row_count),
            tilt_range=elevation_range,
            elevation_range=elevation_range,
        )

    def apply_action(self, scene_indices: Array, poses: Array, actions: Array) -> Array:
        scene_ids = self.scene_index.ids[self.scene_index.validate_indices(scene_indices)]
        poses = self.layout.validate_poses(poses, len(scene_ids))
        actions = self.layout.validate_actions(actions, len(scene_ids))
        targets = super().apply_action(scene_indices, poses, actions)
        return self.view_set.poses[self.view_set.find_nearest_views(scene_ids, targets)]

    def get_viewpoints(self, grid: NDArray) -> ViewpointSets:
        return self.view_set.viewpoint_sets


def make_view_set_world(
    scene_index: SceneIndex,
    embodiment: ViewSetEmbodiment,
    source: DatasetSource | None = None,
    recording_hashes: list[str] | None = None,
) -> World:
    """Return the world of the views in `embodiment.view_set`."""
    renderer = ViewSetRenderer(embodiment.view_set, recording_hashes)
    hashes = [*scene_index.dataset_hashes, *embodiment.view_set.image_hashes]
    scene_index = replace(scene_index, dataset_hashes=hashes + (recording_hashes or []))
    return World.from_parts(
        scene_index, renderer, embodiment, source=source, view_splitter=_select_view_split
    )


def _select_view_split(world: World, split: str) -> World | None:
    renderer, embodiment = world.scene_renderer, world.embodiment
    assert isinstance(renderer, ViewSetRenderer) and isinstance(embodiment, ViewSetEmbodiment)
    view_set = renderer.view_set.select_split(split)
    if view_set is None:
        return None
    scene_index = replace(
        world.scene_index,
        hashes=[view_set.scene_hashes[scene_id] for scene_id in world.ids],
        splits=np.full(len(world), split),
        fingerprint_reader=view_set.create_fingerprints(),
    )
    # The limits and the default grid stay those of all the views, so every split has the same.
    embodiment = replace(embodiment, view_set=view_set)
    split_world = make_view_set_world(
        scene_index, embodiment, world.source, renderer.recording_hashes
    )
    return split_world.to(world.output_device)


def load_world(request: WorldRequest) -> World:
    """Return the world of a dataset of multi-view images, all of which are decoded now."""
    dataset_index = request.dataset_index
    assert dataset_index is not None
    for scene in dataset_index.scenes:
        _sort_and_deduplicate_views(scene, dataset_index)
    file_hashes = hash_scene_files(dataset_index)
    frame_cache, errors = build_frame_cache(dataset_index.root, file_hashes, DEFAULT_FRAME_SIZES[0])
    drop_unreadable_files(dataset_index, file_hashes, errors)
    file_indices = {file: index for index, file in enumerate(file_hashes)}
    frame_keys = [
        np.c_[[file_indices[file] for file in scene.files], scene.frame_indices]
        for scene in dataset_index.scenes
    ]
    poses = [np.array(scene.poses) for scene in dataset_index.scenes]
    view_set = ViewSet.from_scenes(frame_cache, frame_keys, poses)
    return make_view_set_world(
        build_scene_index(
            dataset_index, view_set.scene_hashes, view_set.create_fingerprints(dataset_index.root)
        ),
        ViewSetEmbodiment.from_view_set(view_set),
        request.source,
    )


def _sort_and_deduplicate_views(scene: SceneRecord, dataset_index: DatasetIndex) -> None:
    """Order a scene's views by elevation and then azimuth, and skip those that repeat a pose."""
    views: dict[tuple[float, float], tuple[Path, int]] = {}
    frame_indices = scene.frame_indices or [0] * len(scene.files)
    for pose, file, frame_index in zip(scene.poses, scene.files, frame_indices, strict=True):
        first_view = views.setdefault(pose, (file, frame_index))
        if first_view != (file, frame_index):
            dataset_index.skip_file(file, f"has the same scene and viewpoint as {first_view[0]}")
    scene.poses = sorted(views, key=lambda pose: pose[::-1])
    scene.files = [views[pose][0] for pose in scene.poses]
    scene.frame_indices = [views[pose][1] for pose in scene.poses]
