"""Selects the host or the GPU implementation of the view cache."""

from typing import TYPE_CHECKING

from egoview.core.data.world import World
from egoview.envs.sensors.camera_sensor import CameraSensor
from egoview.envs.sensors.view_cache import ViewCache
from egoview.envs.tasks.motion_models import MotionModel
from egoview.envs.tasks.recognition_config import RecognitionConfig

if TYPE_CHECKING:
    from egoview.core.training.frozen_encoder import FrozenEncoder


def open_view_cache(
    world: World,
    config: RecognitionConfig,
    motion_model: MotionModel,
    encoder: "FrozenEncoder | None" = None,
    image_cache: ViewCache | None = None,
) -> ViewCache:
    """Return a cache on the world's GPU if views can be rendered or stored there, else on the host.

    It holds `encoder`'s features, or images if `encoder` is None.
    """
    sensor = CameraSensor(world, config.size, config.fov, encoder)
    device = world.output_device
    if device is not None:
        from egoview.envs.sensors.device_view_cache import DeviceViewCache, can_store_all_views

        if sensor.device_world is not None or can_store_all_views(sensor, motion_model, device):
            return DeviceViewCache(sensor, config, motion_model, image_cache)
    return ViewCache(sensor, config, motion_model, image_cache)


def open_feature_cache(image_cache: ViewCache, encoder: "FrozenEncoder") -> ViewCache:
    """Return a cache of `encoder`'s features that reuses the images in `image_cache`."""
    return open_view_cache(
        image_cache.world, image_cache.config, image_cache.motion_model, encoder, image_cache
    )
