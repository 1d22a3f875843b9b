"""A camera sensor: RGB images or an encoder's features, with optional depth and masks."""

from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from egoview.core.arrays import Array, convert_like, get_array_namespace, to_numpy
from egoview.core.data.world import World

if TYPE_CHECKING:
    from torch import nn

    from egoview.core.training.frozen_encoder import FrozenEncoder

MAX_BATCH_PIXELS = 2**21
"""The maximum number of pixels rendered per encoder call on the CPU."""
DEVICE_BATCH_FACTOR = 8
"""Multiplies `MAX_BATCH_PIXELS` when rendering on a GPU."""
MAX_DEPTH = 100.0


def freeze_module(
    module: "nn.Module | FrozenEncoder | None", world: World, size: tuple[int, int], role: str
) -> "FrozenEncoder | None":
    """Return a frozen copy of `module` on the world's device. For None, torch is not imported."""
    if module is None:
        return None
    from egoview.core.training.frozen_encoder import FrozenEncoder

    if isinstance(module, FrozenEncoder):
        return module
    return FrozenEncoder(module, size, role, world.output_device)


class CameraSensor:
    """Renders observations from validated scenes and poses, in the array type of its inputs.

    Attributes:
        layers: The additional observations: "depth", "masks", both or neither.
        observation_key: "features" if there is an encoder, and otherwise "image".
        shape: The shape of one image or feature vector.
        dtype: Its dtype.
        batch_size: The maximum number of images rendered per encoder call.
        device_world: The copy of the world that renders on its GPU, if there is one.
    """

    def __init__(
        self,
        world: World,
        size: tuple[int, int],
        fov: float,
        encoder: "FrozenEncoder | None" = None,
        *,
        depth: bool = False,
        masks: bool = False,
    ) -> None:
        self.world = world
        self.size = size
        self.fov = fov
        self.encoder = encoder
        self.layers = [name for name, enabled in (("depth", depth), ("masks", masks)) if enabled]
        self.observation_key = "features" if encoder else "image"
        self.shape: tuple[int, ...] = (encoder.dim,) if encoder else (*size, 3)
        self.dtype = np.dtype(np.float32 if encoder else np.uint8)
        self.batch_size = max(MAX_BATCH_PIXELS // (size[0] * size[1]), 1)
        world.validate_output(size, fov)
        if self.layers:
            # Render one pixel, so that a world without layers raises here and not at `reset`.
            scenes = np.zeros(1, np.int64)
            poses = world.embodiment.sample_initial_poses(scenes, np.zeros((1, 2)))
            world.draw_layers(world.ids[scenes], poses, (1, 1), fov)
        self.device_world = world.get_device_world(size, fov)
        if self.device_world is not None:
            self.batch_size *= DEVICE_BATCH_FACTOR

    def capture(self, scenes: Array, poses: Array) -> Array:
        """Return uint8 images (N, height, width, 3), or their float32 features (N, D)."""
        world, scene_ids, poses = self._prepare_rendering(scenes, poses)
        if self.encoder is None:
            return convert_like(world.draw(scene_ids, poses, self.size, self.fov), scenes)
        features = []
        for start in range(0, len(scene_ids), self.batch_size):
            batch = slice(start, start + self.batch_size)
            images = world.draw(scene_ids[batch], poses[batch], self.size, self.fov)
            features.append(self.encoder(convert_like(images, scenes)))
        return get_array_namespace(scenes).concat(features)

    def observe(self, scenes: Array, poses: Array) -> dict[str, Array]:
        """Return the images or features under `observation_key`, and each of `layers`."""
        if not self.layers:
            return {self.observation_key: self.capture(scenes, poses)}
        world, scene_ids, poses = self._prepare_rendering(scenes, poses)
        rendered = world.draw_layers(scene_ids, poses, self.size, self.fov)
        images = convert_like(rendered["image"], scenes)
        layers = {name: convert_like(rendered[name], scenes) for name in self.layers}
        return {self.observation_key: self.encoder(images) if self.encoder else images, **layers}

    def create_spaces(self) -> dict[str, spaces.Box]:
        """Return the space of each entry of `observe`, without the batch axis."""
        boxes: dict[str, spaces.Box] = {}
        if self.encoder:
            boxes["features"] = spaces.Box(-np.inf, np.inf, self.shape, np.float32)
        else:
            boxes["image"] = spaces.Box(0, 255, self.shape, np.uint8)
        if "depth" in self.layers:
            boxes["depth"] = spaces.Box(0, MAX_DEPTH, self.size, np.float32)
        if "masks" in self.layers:
            boxes["masks"] = spaces.Box(0, 255, self.size, np.uint8)
        return boxes

    def _prepare_rendering(self, scenes: Array, poses: Array) -> tuple[World, Array, Array]:
        """Return the world that should render, with the scene ids and poses on its device."""
        if self.device_world is not None and not isinstance(scenes, np.ndarray):
            return self.device_world, self.device_world.ids[scenes], poses
        return self.world, self.world.ids[to_numpy(scenes)], to_numpy(poses)
