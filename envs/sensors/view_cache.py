"""A cache of the views from a grid's viewpoints, so that each is rendered or encoded only once."""

import shutil
from typing import Self

import numpy as np

from egoview.core.arrays import Array, NDArray, convert_like, to_numpy
from egoview.core.cache.directories import get_writable_cache_root
from egoview.core.cache.row_cache import RowCache
from egoview.core.hashing import compute_hash
from egoview.core.runtime.distributed import order_for_local_rank
from egoview.core.runtime.progress import track_progress
from egoview.envs.sensors.camera_sensor import CameraSensor
from egoview.envs.tasks.motion_models import MotionModel
from egoview.envs.tasks.recognition_config import RecognitionConfig

MAX_IMAGE_CACHE_BYTES = 8 * 10**9
"""The images of a larger grid are not worth caching, and are rendered on every request."""


class ViewCache:
    """Images, or a frozen encoder's features, indexed by scene and location.

    A cache on disk has a row for every view of the whole dataset, so that all splits share it.
    With a continuous motion model nothing is cached, and each view is rendered on request.

    Args:
        sensor: Renders and encodes the views.
        config: The settings that `sensor` and `motion_model` were created with.
        motion_model: Defines the locations. Its arrays are on the host.
        image_cache: If given, features are computed from its images instead of new renders.
    """

    is_on_device = False
    """Whether `get_views` on GPU tensors runs without accessing the host."""

    def __init__(
        self,
        sensor: CameraSensor,
        config: RecognitionConfig,
        motion_model: MotionModel,
        image_cache: "ViewCache | None" = None,
    ) -> None:
        self.sensor = sensor
        self.config = config
        self.motion_model = motion_model
        self.world = sensor.world
        self.encoder = sensor.encoder
        self._image_cache = image_cache
        self._get_poses = motion_model.get_poses
        self._row_cache: RowCache | None = None
        self._allocate_storage()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return `self`, so that the copies of an environment share the views, which are fixed."""
        return self

    def get_views(self, scenes: Array, locations: Array) -> Array:
        """Return the images or features at `locations`, in the array type of `scenes`."""
        host_scenes, locations = to_numpy(scenes), to_numpy(locations)
        if self._row_cache is None:
            return convert_like(self._compute_views(host_scenes, locations), scenes)
        views = self._row_cache.get_rows(
            self._row_offsets[host_scenes] + locations,
            lambda missing: self._compute_views(host_scenes[missing], locations[missing]),
        )
        return convert_like(views, scenes)

    def fill(self, scenes: NDArray | None = None) -> None:
        """Compute the views of `scenes`, by default all, in advance instead of on first use."""
        self.world.prepare()
        if self._row_cache is None:
            return
        view_scenes, view_locations = self.motion_model.as_grid().enumerate_views()
        rows = self._row_offsets[view_scenes] + view_locations
        is_missing = ~self._row_cache.is_filled(rows)
        if scenes is not None:
            is_missing &= np.isin(view_scenes, scenes)
        missing_views = np.flatnonzero(is_missing)
        batch_starts = range(0, len(missing_views), self.sensor.batch_size)
        verb = "Encoding" if self.encoder else "Rendering"
        with track_progress(f"{verb} {len(missing_views):,} views") as update_progress:
            for batch_count, start in enumerate(order_for_local_rank(batch_starts), 1):
                batch = missing_views[start : start + self.sensor.batch_size]
                # Another process that shares the cache may have filled these rows meanwhile.
                if not self._row_cache.is_filled(rows[batch]).all():
                    self.get_views(view_scenes[batch], view_locations[batch])
                update_progress(batch_count / len(batch_starts))

    def _allocate_storage(self) -> None:
        if not self.motion_model.is_discrete:
            return
        world, encoder, grid = self.world, self.encoder, self.motion_model.as_grid()
        cache_key = None
        view_counts = grid.view_counts
        self._row_offsets: Array = grid.view_offsets
        if world.cache_key and (encoder is None or encoder.cache_key):
            pose_sets, set_indices = grid.viewpoint_sets
            sensor_key = self.config.size, self.config.fov, encoder.cache_key if encoder else None
            pose_lists = [poses.tolist() for poses in pose_sets]
            cache_key = compute_hash(world.cache_key, sensor_key, pose_lists)
            view_counts = np.array([len(poses) for poses in pose_sets])[set_indices]
            first_rows = view_counts.cumsum() - view_counts
            self._row_offsets = first_rows[world.ids] - grid.first_locations
        row_count = int(view_counts.sum())
        shape = (row_count, *self.sensor.shape)
        if encoder or np.prod(shape) <= _get_image_cache_capacity(cache_key):
            description = f"features of {row_count:,} views" if encoder else f"{row_count:,} views"
            self._row_cache = RowCache(
                shape, self.sensor.dtype.type, cache_key, description, world.source.get("data")
            )

    def _compute_views(self, scenes: Array, locations: Array) -> Array:
        if self._image_cache and self.encoder:
            return self.encoder(self._image_cache.get_views(scenes, locations))
        return self.sensor.capture(scenes, self._get_poses(locations))


def _get_image_cache_capacity(cache_key: str | None) -> float:
    """Return the maximum size in bytes of an image cache. One that already exists has no limit."""
    if cache_key and RowCache.exists_on_disk(cache_key):
        return np.inf
    return min(MAX_IMAGE_CACHE_BYTES, shutil.disk_usage(get_writable_cache_root()).free / 2)
