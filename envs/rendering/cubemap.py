"""Converts a cubemap to an equirectangular panorama."""

from functools import lru_cache

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.cameras import make_pan_tilt_cameras

CUBE_FACES = {
    "front": (0, 0),
    "right": (90, 0),
    "back": (180, 0),
    "left": (270, 0),
    "up": (0, 90),
    "down": (0, -90),
}
"""The azimuth and elevation, in degrees, of the 90-degree camera that sees each face."""


def get_cube_face_cameras() -> NDArray:
    """Return the camera-to-world matrices (6, 4, 4) of `CUBE_FACES`."""
    return make_pan_tilt_cameras(np.array(list(CUBE_FACES.values()), float))


@lru_cache(maxsize=4)
def _compute_atlas_coordinates(side: int) -> tuple[NDArray, NDArray]:
    """Return x and y, float32 (2 S, 4 S), of each panorama pixel in a 3 x 2 atlas of the faces."""
    longitude = ((np.arange(4 * side, dtype=np.float32) + 0.5) / (2 * side) - 1) * np.pi
    latitude = longitude[side : 3 * side, None]
    cos_latitude = np.cos(latitude)
    components = np.broadcast_arrays(
        cos_latitude * np.sin(longitude), np.sin(latitude), cos_latitude * np.cos(longitude)
    )
    directions = np.stack(components, axis=-1)
    rotations = get_cube_face_cameras()[:, :3, :3].astype(np.float32)
    face = (directions @ rotations[:, :, 2].T).argmax(axis=-1)
    camera_rays = np.einsum("hwi,hwij->jhw", directions, rotations[face])
    x, y = ((camera_rays[:2] / camera_rays[2] + 1) * side / 2 - 0.5).clip(0, side - 1)
    return (x + face % 3 * side).astype(np.float32), (y + face // 3 * side).astype(np.float32)


def cubemap_to_equirectangular(faces: NDArray) -> NDArray:
    """Return an RGB panorama (2 S, 4 S, 3) from `faces` (6, S, S, 3), ordered as `CUBE_FACES`."""
    import cv2

    side = faces.shape[1]
    atlas = faces.reshape(2, 3, side, side, 3).swapaxes(1, 2).reshape(2 * side, 3 * side, 3)
    return cv2.remap(atlas, *_compute_atlas_coordinates(side), cv2.INTER_LINEAR)
