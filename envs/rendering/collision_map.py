"""A room's 2D collision map, and the per-body arithmetic that the CPU and CUDA kernels share.

A collision map is a float32 array, in meters from the room's center: the limits of |x| and |z|, the
obstacle count, the (x, z) of each spawn point, and then each obstacle's x_min, x_max, z_min and
z_max. Walls and obstacles are inflated by the body's radius, so the body is a point. Spawn point 0
is the nearest to the center.
"""

import math

import cv2
import numpy as np
from numpy import float64, int64

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels

# Lengths, in meters.
BODY_RADIUS = 0.18
WALL_MARGIN = 0.35
GRID_CELL_SIZE = 0.05
SPAWN_CLEARANCE = 0.15
CONTACT_GAP = 1e-4
"""A body stops this far before it touches."""

SPAWN_POINT_COUNT = 128
OBSTACLE_SIZE = 4
OBSTACLE_COUNT_OFFSET = 2
SPAWN_POINTS_OFFSET = 3
OBSTACLES_OFFSET = SPAWN_POINTS_OFFSET + 2 * SPAWN_POINT_COUNT


def build_collision_map(
    width: float, depth: float, footprints: NDArray, rng: np.random.Generator
) -> NDArray:
    """Return the collision map of a rectangular room.

    Args:
        width: The room's extent along x, in meters.
        depth: The room's extent along z, in meters.
        footprints: (K, 4) x_min, x_max, z_min and z_max of each obstacle.
        rng: Samples the spawn points, all from the largest connected region of free space.
    """
    limits = np.array([width, depth]) / 2 - WALL_MARGIN
    obstacles = footprints + BODY_RADIUS * np.array([-1, 1, -1, 1])
    candidates = _find_spawn_candidates(limits, obstacles)
    central_index = np.square(candidates).sum(axis=1).argmin()
    random_indices = rng.integers(len(candidates), size=SPAWN_POINT_COUNT - 1)
    spawn_points = candidates[np.r_[central_index, random_indices]]
    return np.r_[limits, len(obstacles), spawn_points.ravel(), obstacles.ravel()].astype(np.float32)


def _find_spawn_candidates(limits: NDArray, obstacles: NDArray) -> NDArray:
    """Return the centers (P, 2) of the grid cells well inside the largest free region."""
    cell = GRID_CELL_SIZE
    grid_x, grid_z = (np.arange(cell / 2 - limit, limit, cell) for limit in limits)
    overlaps_x = (obstacles[:, :1] - cell < grid_x) & (grid_x < obstacles[:, 1:2] + cell)
    overlaps_z = (obstacles[:, 2:3] - cell < grid_z) & (grid_z < obstacles[:, 3:] + cell)
    is_free = np.pad(np.einsum("kx,kz->xz", overlaps_x, overlaps_z) == 0, 1).astype(np.uint8)
    region_labels = cv2.connectedComponents(is_free, connectivity=4)[1]
    largest_region = region_labels == np.bincount(region_labels.ravel())[1:].argmax() + 1
    distances = cv2.distanceTransform(largest_region.astype(np.uint8), cv2.DIST_C, 3)
    clearance = distances[1:-1, 1:-1] * cell
    x_indices, z_indices = np.nonzero(clearance >= min(SPAWN_CLEARANCE, clearance.max() / 2))
    return np.c_[grid_x[x_indices], grid_z[z_indices]]


@inline_in_kernels
def _get_obstacles_end(collision_map: NDArray) -> int64:
    return OBSTACLES_OFFSET + OBSTACLE_SIZE * int64(collision_map[OBSTACLE_COUNT_OFFSET])


@inline_in_kernels
def _intersect_slab(
    start: float, delta: float, minimum: float, maximum: float
) -> tuple[float, float]:
    """Return the times t at which `start + t * delta` enters and exits [minimum, maximum]."""
    if abs(delta) < 1e-12:
        return (-1e12, 1e12) if minimum < start < maximum else (1e12, -1e12)
    t0, t1 = (minimum - start) / delta, (maximum - start) / delta
    return min(t0, t1), max(t0, t1)


@inline_in_kernels
def _compute_free_fraction(
    collision_map: NDArray, x: float, z: float, delta_x: float, delta_z: float
) -> float:
    """Return the fraction, in [0, 1], of a step from (x, z) that precedes the first collision."""
    fraction = min(
        _intersect_slab(x, delta_x, -collision_map[0], collision_map[0])[1],
        _intersect_slab(z, delta_z, -collision_map[1], collision_map[1])[1],
    )
    for offset in range(OBSTACLES_OFFSET, _get_obstacles_end(collision_map), OBSTACLE_SIZE):
        times_x = _intersect_slab(x, delta_x, collision_map[offset], collision_map[offset + 1])
        times_z = _intersect_slab(z, delta_z, collision_map[offset + 2], collision_map[offset + 3])
        entry_time, exit_time = max(times_x[0], times_z[0]), min(times_x[1], times_z[1])
        if entry_time < exit_time and exit_time > 0:
            fraction = min(fraction, entry_time)
    step_length = max(math.hypot(delta_x, delta_z), 1e-12)
    return min(max(fraction - CONTACT_GAP / step_length, 0.0), 1.0)


@inline_in_kernels
def _is_position_free(collision_map: NDArray, x: float, z: float) -> bool:
    is_free = abs(x) < collision_map[0] and abs(z) < collision_map[1]
    for offset in range(OBSTACLES_OFFSET, _get_obstacles_end(collision_map), OBSTACLE_SIZE):
        is_free &= not (
            collision_map[offset] < x < collision_map[offset + 1]
            and collision_map[offset + 2] < z < collision_map[offset + 3]
        )
    return is_free


@inline_in_kernels
def _find_nearest_spawn_point(collision_map: NDArray, x: float, z: float) -> tuple[float, float]:
    nearest = SPAWN_POINTS_OFFSET
    for offset in range(SPAWN_POINTS_OFFSET, OBSTACLES_OFFSET, 2):
        distance = math.hypot(collision_map[offset] - x, collision_map[offset + 1] - z)
        min_distance = math.hypot(collision_map[nearest] - x, collision_map[nearest + 1] - z)
        nearest = offset if distance < min_distance else nearest
    return float64(collision_map[nearest]), float64(collision_map[nearest + 1])


@inline_in_kernels
def move_body(
    buffer: NDArray,
    map_offsets: NDArray,
    poses: NDArray,
    moves: NDArray,
    next_poses: NDArray,
    index: int,
) -> None:
    """Write `next_poses[index]`. See `move_with_collisions` for the arguments."""
    collision_map = buffer[map_offsets[index] :]
    x, z = poses[index, 0], poses[index, 1]
    if not _is_position_free(collision_map, x, z):
        x, z = _find_nearest_spawn_point(collision_map, x, z)
    step, turn, tilt = moves[index, 0], moves[index, 1], moves[index, 2]
    azimuth = (poses[index, 2] + turn) % 360
    delta_x = step * math.sin(math.radians(azimuth))
    delta_z = step * math.cos(math.radians(azimuth))
    fraction = _compute_free_fraction(collision_map, x, z, delta_x, delta_z)
    next_poses[index, 0] = x + fraction * delta_x
    next_poses[index, 1] = z + fraction * delta_z
    next_poses[index, 2] = azimuth
    next_poses[index, 3] = min(max(poses[index, 3] + tilt, -90.0), 90.0)
