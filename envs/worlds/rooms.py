"""`rooms`: a built-in world of furnished interiors, in which the camera walks."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from egoview.core.arrays import Array, NDArray, get_array_namespace
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.embodiment import Embodiment
from egoview.core.data.overview_image import Overview
from egoview.core.data.renderer import AssetBuffers, AssetRenderer
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.world import World
from egoview.core.geometry.cameras import RADIANS_PER_DEGREE, make_pan_tilt_cameras
from egoview.core.geometry.pose_layout import WALKING_LAYOUT
from egoview.core.hashing import compute_hash
from egoview.envs.interiors.custom_furniture import CustomFurniture
from egoview.envs.interiors.generator import ROOM_SIDE_RANGE, Room, generate_room
from egoview.envs.interiors.light_baking import bake_room
from egoview.envs.interiors.room_types import ROOM_TYPES
from egoview.envs.interiors.textures import get_texture_library
from egoview.envs.rendering.collision import move_with_collisions
from egoview.envs.rendering.collision_map import (
    SPAWN_POINT_COUNT,
    SPAWN_POINTS_OFFSET,
    build_collision_map,
)
from egoview.envs.rendering.rasterizer import render_models
from egoview.envs.worlds.meshes import MESH_CACHE_VERSION, MODEL_VARIANT
from egoview.envs.worlds.registry import WorldRequest

VERSION = 1
"""Increment this when a change alters the rooms. Runs record it."""
CLASSES = list(ROOM_TYPES)
SPLIT_CYCLE = ("train", "test", "val", "train", "train", "train", "test", "train", "train", "train")
"""The splits of successive rooms of one type, so that a larger count moves no room."""
COLLISION_MAP_VARIANT = "floor"
OBJECT_NAMES_VARIANT = "objects"
MAX_PREBUILT_ROOM_COUNT = 10_000

# Lengths are in meters.
EYE_HEIGHT = 1.4
HEADROOM = 1.7
"""Obstacles that begin above this height do not block walking."""
CELL_SIDE = 0.5
CELLS_PER_SIDE = 12
HEADING_COUNT = 8
HEADING_DEGREES = 360 / HEADING_COUNT
OVERVIEW_SIZE = 448
OVERVIEW_CAMERA_HEIGHT = 14.0
OVERVIEW_WEDGE_LENGTH = 1.1


class RoomAssets(AssetCache):
    """The model, collision map and object names of each generated room.

    The room types alternate, and room `i` is the same for every `room_count`.

    Attributes:
        scene_index: The names, labels and splits of the rooms.
        generator_key: A hash of everything but the index that a room depends on.
    """

    def __init__(self, seed: int, room_count: int, furniture_world: World | None) -> None:
        self._seed = seed
        self._furniture: CustomFurniture | None = None
        furniture_key = []
        if furniture_world is not None:
            self._furniture = CustomFurniture(
                names=furniture_world.names,
                classes=furniture_world.classes,
                labels=furniture_world.labels,
                splits=furniture_world.splits,
                read_faces=furniture_world.get_faces,
            )
            scene_pools = sorted(self._furniture.scene_pools.items())
            furniture_key = [
                furniture_world.scene_renderer.content_key,
                furniture_world.ids,
                scene_pools,
            ]
        self.generator_key = compute_hash(VERSION, seed, *furniture_key)
        hashes = [compute_hash("rooms", self.generator_key, index) for index in range(room_count)]
        super().__init__(
            hashes, BlobStore("rooms", self.generator_key, MESH_CACHE_VERSION), "rooms"
        )
        ranks, labels = np.divmod(np.arange(room_count), len(CLASSES))
        names = [f"{CLASSES[label]} {rank + 1}" for label, rank in zip(labels, ranks, strict=True)]
        splits = np.array(SPLIT_CYCLE)[ranks % len(SPLIT_CYCLE)]
        self.scene_index = SceneIndex.create(names, CLASSES, labels, hashes, splits=splits)

    def generate_room(self, index: int) -> tuple[Room, NDArray]:
        """Return a room and its collision map."""
        room_type = CLASSES[self.scene_index.labels[index]]
        room_seed = f"{self._seed} {index}"
        if self._furniture is None:
            room = generate_room(room_type, room_seed)
        else:
            split = self.scene_index.splits[index]
            substitute = partial(self._furniture.substitute_mesh, split, room_seed)
            extra_furniture = self._furniture.sample_extra_furniture(split, room_seed)
            room = generate_room(room_type, room_seed, substitute, extra_furniture)
        width, _, depth = room.plan.size
        min_x, max_x, bottom, _, min_z, max_z = np.array(room.plan.obstacles).T
        footprints = np.stack([min_x, max_x, min_z, max_z], axis=1)[bottom < HEADROOM]
        rng = np.random.default_rng([self._seed, index])
        return room, build_collision_map(width, depth, footprints, rng)

    def build_assets(self, index: int, variant: Variant) -> dict[str, NDArray]:
        room, collision_map = self.generate_room(index)
        names_json = json.dumps(room.plan.builder.object_names).encode()
        names_blob = np.frombuffer(len(names_json).to_bytes(4, "little") + names_json, np.uint8)
        return {
            MODEL_VARIANT: bake_room(room),
            COLLISION_MAP_VARIANT: collision_map,
            OBJECT_NAMES_VARIANT: names_blob,
        }

    def read_object_names(self, index: int) -> list[str]:
        """Return the name of each value in a room's masks."""
        buffer = self.get_buffer_from(index, OBJECT_NAMES_VARIANT)
        byte_count = buffer[0]
        return json.loads(buffer[1:].view(np.uint8)[:byte_count].tobytes())


def make_eye_level_cameras(poses: Array) -> Array:
    """Return the cameras (N, 4, 4) of walking poses (N, 4)."""
    cameras = make_pan_tilt_cameras(poses[:, WALKING_LAYOUT.angle_columns])
    cameras[:, 0:3:2, 3] = poses[:, WALKING_LAYOUT.position_columns]  # x and z
    cameras[:, 1, 3] = -EYE_HEIGHT
    return cameras


class RoomRenderer(AssetRenderer[RoomAssets]):
    """Renders rooms from eye level, and from above for an overview."""

    kind = "rooms"
    has_layers = True

    def __init__(self, assets: RoomAssets) -> None:
        super().__init__(assets)
        self.cache_key = compute_hash(self.kind, assets.hashes, VERSION, MESH_CACHE_VERSION)

    def render_images(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> Array:
        return self._rasterize(scene_ids, make_eye_level_cameras(poses), size, fov)["image"]

    def render_layers(
        self, scene_ids: Array, poses: Array, size: tuple[int, int], fov: float
    ) -> dict[str, Array]:
        cameras = make_eye_level_cameras(poses)
        return self._rasterize(scene_ids, cameras, size, fov, with_layers=True)

    def _rasterize(
        self,
        scene_ids: Array,
        cameras: Array,
        size: tuple[int, int],
        fov: float,
        with_layers: bool = False,
    ) -> dict[str, Array]:
        buffer, offsets = self.buffers.get_buffer_and_offsets(scene_ids, MODEL_VARIANT)
        textures = self.buffers.get_shared_buffer(get_texture_library().buffer)
        return render_models(
            buffer, offsets, cameras, size, fov, textures=textures, with_layers=with_layers
        )

    def prepare_scenes(self, scene_ids: NDArray) -> None:
        if len(scene_ids) <= MAX_PREBUILT_ROOM_COUNT:
            self.assets.get_offsets(scene_ids, MODEL_VARIANT)

    def get_object_names(self, scene_id: int) -> list[str]:
        return self.assets.read_object_names(scene_id)

    def render_overview(
        self, scene_id: int, poses: NDArray, size: tuple[int, int], fov: float
    ) -> Overview:
        """Return a top-down view. Each outline is a glimpse's wedge and the step before it."""
        camera = make_pan_tilt_cameras(np.array([[0.0, -90.0]]), OVERVIEW_CAMERA_HEIGHT)
        # The largest room fits, with a small margin, at a height of 2 meters.
        tan_half_fov = 0.52 * ROOM_SIDE_RANGE[1] / (OVERVIEW_CAMERA_HEIGHT - 2)
        overview_fov = 2 * np.arctan(tan_half_fov) / RADIANS_PER_DEGREE
        overview_size = (OVERVIEW_SIZE, OVERVIEW_SIZE)
        outputs = self._rasterize(np.array([scene_id]), camera, overview_size, overview_fov)
        pixels_per_meter = (
            OVERVIEW_SIZE / 2 / tan_half_fov / (OVERVIEW_CAMERA_HEIGHT - EYE_HEIGHT / 2)
        )
        positions = poses[:, WALKING_LAYOUT.position_columns]
        outlines = []
        for index, azimuth in enumerate(poses[:, WALKING_LAYOUT.azimuth_column]):
            position, previous_position = positions[index], positions[max(index - 1, 0)]
            edge_angles = (azimuth + np.array([-fov, fov]) / 2) * RADIANS_PER_DEGREE
            edge_directions = np.c_[np.sin(edge_angles), np.cos(edge_angles)]
            wedge_tips = position + OVERVIEW_WEDGE_LENGTH * edge_directions
            polyline = np.vstack([previous_position, position, wedge_tips, position])
            outlines.append([OVERVIEW_SIZE / 2 + polyline * [pixels_per_meter, -pixels_per_meter]])
        return Overview(outputs["image"][0], outlines)


@dataclass(frozen=True, kw_only=True, eq=False)
class RoomEmbodiment(Embodiment):
    """A camera that walks at eye level. An action turns and tilts, then steps until it collides.

    Positions are measured from the center of the floor. Azimuth 0 faces along z, and 90 along x.

    Attributes:
        buffers: The source of the rooms' collision maps.
        validates_arguments: False on a GPU, where only tasks call it, and where validation would
            synchronize with the host.
    """

    buffers: AssetBuffers
    validates_arguments: bool = True

    def sample_initial_poses(self, scene_indices: Array, uniform_samples: Array) -> Array:
        xp = get_array_namespace(uniform_samples)
        buffer, map_offsets = self._get_collision_maps(scene_indices)
        spawn_indices = xp.astype(uniform_samples[:, 1] * SPAWN_POINT_COUNT, xp.int64)
        spawn_indices = spawn_indices.clip(0, SPAWN_POINT_COUNT - 1)
        spawn_offsets = map_offsets + SPAWN_POINTS_OFFSET + 2 * spawn_indices
        x, z = buffer[spawn_offsets], buffer[spawn_offsets + 1]
        azimuths = 360 * uniform_samples[:, 0]
        elevations = xp.full_like(azimuths, sum(self.tilt_range) / 2)
        return xp.stack([x, z, azimuths, elevations], axis=1)

    def apply_action(self, scene_indices: Array, poses: Array, actions: Array) -> Array:
        if self.validates_arguments:
            poses = self.layout.validate_poses(poses, len(scene_indices))
            actions = self.layout.validate_actions(actions, len(scene_indices))
        return move_with_collisions(*self._get_collision_maps(scene_indices), poses, actions)

    def get_cameras(self, scene_indices: Array, poses: Array) -> Array:
        return make_eye_level_cameras(poses)

    def get_cell_indices(self, poses: Array) -> Array:
        """Return the index of each pose's square of the floor and sector of the heading."""
        xp = get_array_namespace(poses)
        squares = poses[:, self.layout.position_columns] // CELL_SIDE
        square_indices = squares[:, 0] * CELLS_PER_SIDE + squares[:, 1]
        sectors = poses[:, self.layout.azimuth_column] // HEADING_DEGREES
        return xp.astype(square_indices * HEADING_COUNT + sectors, xp.int64) % self.cell_count

    def get_viewpoints(self, grid: NDArray) -> None:
        return None

    def with_buffers(self, buffers: AssetBuffers) -> Self:
        return replace(self, buffers=buffers, validates_arguments=False)

    def _get_collision_maps(self, scene_indices: Array) -> tuple[Array, Array]:
        """Return the float32 buffer, and the offset of each scene's collision map in it."""
        if self.validates_arguments:
            scene_indices = self.scene_index.validate_indices(scene_indices)
        scene_ids = self.scene_index.ids[scene_indices]
        buffer, offsets = self.buffers.get_buffer_and_offsets(scene_ids, COLLISION_MAP_VARIANT)
        return buffer.view(get_array_namespace(buffer).float32), offsets


def load_world(request: WorldRequest) -> World:
    """Return the world of rooms, each of which is generated on first use."""
    assets = RoomAssets(request.seed, request.room_count, request.furniture)
    embodiment = RoomEmbodiment(
        buffers=assets,
        layout=WALKING_LAYOUT,
        max_command=(0.25, 30.0, 15.0),
        cell_count=CELLS_PER_SIDE**2 * HEADING_COUNT,
        default_grid=(12, 1),
        default_window=(7, 3),
        default_stride=1.0,
        tilt_range=(-45.0, 15.0),
    )
    return World.from_parts(
        assets.scene_index, RoomRenderer(assets), embodiment, source=request.source, version=VERSION
    )
