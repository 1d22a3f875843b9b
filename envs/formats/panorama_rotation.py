"""Leveling the horizon of an equirectangular panorama."""

import numpy as np

from egoview.core.arrays import NDArray

STRIP_ROW_COUNT = 64
"""Rows are resampled in strips, to bound the memory that their coordinates take."""


def level_panorama(image: NDArray, pitch: float, roll: float) -> NDArray:
    """Return an RGB uint8 (H, W, 3) panorama with a level horizon and the same heading.

    Args:
        image: The panorama, as the tilted camera saw it.
        pitch: The elevation of the image's center, in degrees.
        roll: The camera's clockwise rotation about that direction, seen from behind, in degrees.
    """
    import cv2

    cos_pitch, cos_roll = np.cos(np.radians([pitch, roll]))
    sin_pitch, sin_roll = np.sin(np.radians([pitch, roll]))
    # The axes are x right, y forward and z up, as in the Photo Sphere specification.
    pitch_rotation = np.array([[1, 0, 0], [0, cos_pitch, -sin_pitch], [0, sin_pitch, cos_pitch]])
    roll_rotation = np.array([[cos_roll, 0, sin_roll], [0, 1, 0], [-sin_roll, 0, cos_roll]])
    camera_to_world = (pitch_rotation @ roll_rotation).astype(np.float32)
    height, width = image.shape[:2]
    longitudes = ((np.arange(width, dtype=np.float32) + 0.5) / width - 0.5) * 2 * np.pi
    latitudes = (0.5 - (np.arange(height, dtype=np.float32)[:, None] + 0.5) / height) * np.pi
    image = np.ascontiguousarray(image)
    leveled = np.empty_like(image)
    for start in range(0, height, STRIP_ROW_COUNT):
        rows = slice(start, start + STRIP_ROW_COUNT)
        radii, world_z = np.cos(latitudes[rows]), np.sin(latitudes[rows])
        world_x, world_y = radii * np.sin(longitudes), radii * np.cos(longitudes)
        x, y, z = (
            axis[0] * world_x + axis[1] * world_y + axis[2] * world_z for axis in camera_to_world.T
        )
        source_x = (np.arctan2(x, y) / (2 * np.pi) + 0.5) * width - 0.5
        source_y = (0.5 - np.arctan2(z, np.hypot(x, y)) / np.pi) * height - 0.5
        source_y = source_y.clip(0, height - 1)
        leveled[rows] = cv2.remap(
            image, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP
        )
    return leveled
