"""A view cache whose views are looked up, or rendered, on a GPU."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from egoview.core.arrays import Array, NDArray, convert_like
from egoview.core.runtime import devices
from egoview.core.tensors import copy_to_device
from egoview.envs.sensors.camera_sensor import CameraSensor
from egoview.envs.sensors.view_cache import ViewCache
from egoview.envs.tasks.motion_models import MotionModel


def can_store_all_views(
    sensor: CameraSensor, motion_model: MotionModel, device: torch.device
) -> bool:
    """Return whether the motion model is discrete, and all of its views fit on `device`."""
    if not motion_model.is_discrete:
        return False
    bytes_per_view = math.prod(sensor.shape) * sensor.dtype.itemsize
    return devices.fits_on_device(device, int(motion_model.view_count) * bytes_per_view)


class DeviceViewCache(ViewCache):
    """A `ViewCache` on the world's GPU.

    It is filled all at once, because checking for missing rows would synchronize every step with
    the host. If the views do not fit, each is rendered on request.
    """

    is_on_device = True
    _is_filled: bool

    def get_views(self, scenes: Array, locations: Array) -> Array:
        device_scenes, locations = self._to_device(scenes), self._to_device(locations)
        if self._views is None:
            return convert_like(self._compute_views(device_scenes, locations), scenes)
        self.fill()
        rows = self._row_offsets[device_scenes] + locations
        return convert_like(self._views.index_select(0, rows), scenes)

    def fill(self, scenes: NDArray | None = None) -> None:
        """Compute the views of `scenes`, by default all. No other scene may be requested later."""
        if self._is_filled or self._views is None:
            return
        compute_views = self._compute_views
        if self._image_cache is None and self.sensor.device_world is None:
            # Rendering on the CPU is slow enough to be worth the disk cache.
            host_cache = ViewCache(self.sensor, self.config, self.motion_model)
            host_cache.fill(scenes)
            compute_views = host_cache.get_views
        view_scenes, view_locations = self.motion_model.as_grid().enumerate_views()
        rows = np.arange(len(view_scenes))
        if scenes is not None:
            rows = rows[np.isin(view_scenes, scenes)]
        to_device = self._to_device
        for start in range(0, len(rows), self.sensor.batch_size):
            batch = rows[start : start + self.sensor.batch_size]
            views = compute_views(to_device(view_scenes[batch]), to_device(view_locations[batch]))
            self._views[to_device(batch)] = views
        self._is_filled = True

    def _allocate_storage(self) -> None:
        device = self.world.output_device
        assert device is not None
        self._to_device = partial(copy_to_device, device=device)
        self._get_poses = self.motion_model.convert_arrays(self._to_device).get_poses
        self._views: Tensor | None = None
        self._is_filled = False
        if can_store_all_views(self.sensor, self.motion_model, device):
            grid = self.motion_model.as_grid()
            self._row_offsets = self._to_device(grid.view_offsets)
            shape = (int(grid.view_count), *self.sensor.shape)
            dtype = torch.float32 if self.encoder else torch.uint8
            self._views = torch.empty(shape, dtype=dtype, device=device)
