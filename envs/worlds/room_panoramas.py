"""`room-panoramas`: the built-in rooms as 360° panoramas, each taken from near its center."""

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.world import World
from egoview.core.geometry.cameras import make_pan_tilt_cameras
from egoview.envs.interiors.light_baking import bake_room
from egoview.envs.interiors.textures import get_texture_library
from egoview.envs.rendering.collision_map import SPAWN_POINTS_OFFSET
from egoview.envs.rendering.cubemap import cubemap_to_equirectangular, get_cube_face_cameras
from egoview.envs.rendering.mipmaps import estimate_mip_memory, pack_mip_level, resize_panorama
from egoview.envs.rendering.rasterizer import render_models
from egoview.envs.worlds import rooms
from egoview.envs.worlds.meshes import MESH_CACHE_VERSION
from egoview.envs.worlds.panoramas import PANORAMA_CACHE_VERSION, make_panorama_world
from egoview.envs.worlds.registry import WorldRequest

VERSION = rooms.VERSION
MAX_PANORAMA_WIDTH = 2048
FACE_SIZE_FRACTION = 0.4
"""A cube face's side over the panorama's width. Its center is then 25% finer than the panorama."""
FACE_FOV = 90


class RoomPanoramaAssets(AssetCache):
    """The mip levels of the rooms, each rendered on first use. The models are not stored."""

    def __init__(self, room_assets: rooms.RoomAssets) -> None:
        store = BlobStore(
            "room-panoramas", room_assets.generator_key, MESH_CACHE_VERSION, PANORAMA_CACHE_VERSION
        )
        super().__init__(room_assets.hashes, store, "panoramas")
        self._room_assets = room_assets

    def estimate_memory(self, index: int, width: int) -> float:
        return 3 * estimate_mip_memory(min(width, MAX_PANORAMA_WIDTH))

    def build_assets(self, index: int, width: int) -> dict[int, NDArray]:
        room, collision_map = self._room_assets.generate_room(index)
        # A random heading keeps the walls from being aligned with particular azimuths.
        heading = room.plan.rng.uniform(0, 360)
        cameras = make_pan_tilt_cameras(np.array([[heading, 0]])) @ get_cube_face_cameras()
        x, z = collision_map[SPAWN_POINTS_OFFSET : SPAWN_POINTS_OFFSET + 2]
        cameras[:, :3, 3] = x, -rooms.EYE_HEIGHT, z
        panorama_width = min(width, MAX_PANORAMA_WIDTH)
        face_size = round(FACE_SIZE_FRACTION * panorama_width)
        faces = render_models(
            bake_room(room),
            np.zeros(len(cameras), np.int64),
            cameras,
            (face_size, face_size),
            FACE_FOV,
            textures=get_texture_library().buffer,
        )["image"]
        panorama = resize_panorama(cubemap_to_equirectangular(faces), panorama_width)
        return {width: pack_mip_level(panorama)}


def load_world(request: WorldRequest) -> World:
    """Return the world of room panoramas, each of which is rendered on first use."""
    room_assets = rooms.RoomAssets(request.seed, request.room_count, request.furniture)
    assets = RoomPanoramaAssets(room_assets)
    return make_panorama_world(room_assets.scene_index, assets, request.source, VERSION)
