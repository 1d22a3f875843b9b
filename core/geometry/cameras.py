"""Camera matrices and the motion between them, for NumPy arrays and torch tensors.

A camera is a 4 x 4 camera-to-world matrix in OpenCV's axes: x right, y down, z forward.
"""

import math
from collections.abc import Callable

import numpy as np

from egoview.core.arrays import Array, NDArray, get_array_namespace

RADIANS_PER_DEGREE = math.pi / 180
MAX_PAIRS_PER_CHUNK = 2**20
"""The number of (pose, viewpoint) pairs that a nearest-viewpoint search compares at once."""


def wrap_degrees(angles: Array) -> Array:
    """Return `angles` wrapped into (-180, 180]."""
    return 180 - (180 - angles) % 360


def compute_focal_length(width: int, fov: float) -> float:
    """Return the focal length in pixels for an edge-to-edge horizontal `fov` in degrees."""
    return width / 2 / math.tan(fov * RADIANS_PER_DEGREE / 2)


def make_pan_tilt_cameras(angles: Array, distance: float = 0.0) -> Array:
    """Return cameras (N, 4, 4) rotated by `angles` (N, 2): azimuth and elevation in degrees.

    Each camera is `distance` behind the origin on its own optical axis.
    """
    xp = get_array_namespace(angles)
    radians = angles * RADIANS_PER_DEGREE
    sines, cosines = xp.sin(radians), xp.cos(radians)
    sin_yaw, sin_pitch = sines[:, 0], sines[:, 1]
    cos_yaw, cos_pitch = cosines[:, 0], cosines[:, 1]
    # Filled in place, because stacking would dominate the step time of a single environment.
    cameras = xp.zeros((angles.shape[0], 4, 4), dtype=radians.dtype, device=angles.device)
    cameras[:, 0, 0], cameras[:, 2, 0], cameras[:, 3, 3] = cos_yaw, -sin_yaw, 1
    cameras[:, 0, 1], cameras[:, 0, 2] = sin_yaw * sin_pitch, sin_yaw * cos_pitch
    cameras[:, 1, 1], cameras[:, 1, 2] = cos_pitch, -sin_pitch
    cameras[:, 2, 1], cameras[:, 2, 2] = cos_yaw * sin_pitch, cos_yaw * cos_pitch
    if distance:
        cameras[:, :3, 3] = -distance * cameras[:, :3, 2]
    return cameras


def make_orbit_cameras(angles: Array, distance: float) -> Array:
    """Return cameras (N, 4, 4) that look at the origin from `angles` (N, 2) in degrees.

    Orbiting to the right and upward rotates a camera to the left and downward.
    """
    return make_pan_tilt_cameras(-angles, distance)


def compute_relative_motion(cameras: Array, next_cameras: Array) -> Array:
    """Return x, y, z, yaw, pitch, roll (N, 6) of `next_cameras` in the axes of `cameras`.

    The angles are intrinsic "YXZ" Euler angles in radians. In gimbal lock, roll is zero.
    """
    xp = get_array_namespace(cameras)
    inverse_rotation = cameras[:, :3, :3].mT
    rotation = inverse_rotation @ next_cameras[:, :3, :3]
    motion = xp.empty((rotation.shape[0], 6), dtype=rotation.dtype, device=rotation.device)
    motion[:, :3] = (inverse_rotation @ (next_cameras - cameras)[:, :3, 3:])[:, :, 0]
    # These are the sine and cosine of roll, both scaled by cos(pitch). Where that is zero, the
    # epsilon makes roll zero. Yaw is then read from the x axis, with the roll undone.
    sin_roll, cos_roll = rotation[:, 1, 0], rotation[:, 1, 1] + 1e-10
    motion[:, 3] = xp.atan2(
        sin_roll * rotation[:, 2, 1] - cos_roll * rotation[:, 2, 0],
        cos_roll * rotation[:, 0, 0] - sin_roll * rotation[:, 0, 1],
    )
    motion[:, 4] = xp.atan2(-rotation[:, 1, 2], xp.hypot(sin_roll, cos_roll))
    motion[:, 5] = xp.atan2(sin_roll, cos_roll)
    return motion


def find_nearest_viewpoints(angles: Array, viewpoints: Array) -> Array:
    """Return the index (N,) of the viewpoint nearest on the sphere to each row of `angles`.

    `angles` (N, 2) and `viewpoints` (V, 2) hold azimuth and elevation in degrees. Azimuth breaks
    ties, such as those between several viewpoints at a pole.
    """
    xp = get_array_namespace(angles)
    directions = make_pan_tilt_cameras(angles)[:, :3, 2]
    cosines = directions @ make_pan_tilt_cameras(viewpoints)[:, :3, 2].T
    azimuth_errors = xp.abs(wrap_degrees(angles[:, :1] - viewpoints[:, 0]))
    return xp.argmax(cosines - 1e-10 * azimuth_errors, axis=1)


def find_nearest_in_sets(
    angles: NDArray, set_indices: NDArray, get_viewpoints: Callable[[int], NDArray]
) -> NDArray:
    """Run `find_nearest_viewpoints` for each row `i` against `get_viewpoints(set_indices[i])`."""
    nearest_indices = np.empty(len(angles), np.int64)
    if not len(angles):
        return nearest_indices
    order = np.argsort(set_indices, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(set_indices[order])) + 1):
        viewpoints = get_viewpoints(set_indices[rows[0]])
        chunk_size = max(MAX_PAIRS_PER_CHUNK // len(viewpoints), 1)
        for start in range(0, len(rows), chunk_size):
            chunk = rows[start : start + chunk_size]
            nearest_indices[chunk] = find_nearest_viewpoints(angles[chunk], viewpoints)
    return nearest_indices
