"""Computes a room's static lighting, with shadows and ambient occlusion from a voxel grid.

Positions are in meters from the room's minimum corner, with y up. The kernel processes 16 surface
points at a time.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32, int64

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.jit import compile_kernel, inline_in_kernels
from egoview.envs.rendering.portable_ops import Varying
from egoview.envs.rendering.simd import (
    LANE_COUNT,
    broadcast,
    gather,
    load,
    sqrt,
    store,
    to_bitmask,
    to_int32,
    where,
)
from egoview.envs.rendering.vectors import ONE, ZERO, Vector3, add, clamp, dot, scale, subtract

VOXEL_SIZE = float32(0.07)
SHADOW_BIAS = float32(0.11)
"""Rays start this far along the normal, so that a surface does not shadow itself."""
VOXEL_TRANSMITTANCE = float32(0.45)
"""The fraction of light that passes one occupied voxel. Thin objects cast faint shadows."""

AMBIENT_INTENSITY = float32(0.5)
AMBIENT_UPWARD_GAIN = float32(0.06)
"""The additional ambient light on a surface that faces up."""
MIN_AMBIENT_FRACTION = float32(0.12)
OCCLUDABLE_AMBIENT_FRACTION = float32(0.88)
OCCLUSION_RAY_COUNT = 26
OCCLUSION_STEP_COUNT = 6

DIFFUSE_WRAP = float32(0.2)
"""Light wraps slightly past the terminator, because a lamp or a window is an area light."""
EMISSION_WRAP = float32(0.15)
"""Likewise, a window also emits slightly behind its own plane."""
MIN_SHADOWED_LIGHT = float32(0.03)
"""Weaker light is not worth a shadow ray."""
LIGHT_CLEARANCE = float32(0.4)
"""Shadow rays stop this far from a light, so that its own fixture does not block it."""
SUN_EDGE_SHARPNESS = 12
"""The inverse width, in 1/m, of the penumbra of a patch of sunlight."""

# The columns of `RoomLights.point_lights`.
LIGHT_POSITION = 0
LIGHT_DIRECTION = 3
LIGHT_INTENSITY = 6
LIGHT_FALLOFF_DISTANCE = 7


def _make_fibonacci_sphere(direction_count: int) -> NDArray:
    """Return float32 (N, 3) unit vectors that cover the sphere evenly."""
    golden_angle = 2.4
    steps = np.arange(direction_count) + 0.5
    y = 1 - steps / (direction_count / 2)
    radius, angle = np.sqrt(1 - y**2), golden_angle * steps
    return np.c_[radius * np.cos(angle), y, radius * np.sin(angle)].astype(float32)


OCCLUSION_DIRECTIONS = _make_fibonacci_sphere(OCCLUSION_RAY_COUNT)


class RoomLights(NamedTuple):
    """The light sources of a room.

    Attributes:
        point_lights: (L, 8) position, emission direction (zeros for an omnidirectional light),
            intensity, and the distance in meters at which the light has fallen to half.
        sun: (4,) direction to the sun, and its intensity.
        sun_window: (2, 3) minimum and maximum corner of the window that the sun shines through.
    """

    point_lights: NDArray
    sun: NDArray
    sun_window: NDArray


class VoxelGrid(NamedTuple):
    """A flattened int32 occupancy grid, and its 3D shape."""

    occupancy: NDArray
    shape: tuple[int, int, int]


@inline_in_kernels
def _read_vector(array: NDArray, row: int, column: int) -> Vector3:
    return array[row, column], array[row, column + 1], array[row, column + 2]


@inline_in_kernels
def _is_occupied(grid: VoxelGrid, point: Vector3) -> Varying:
    """Return whether the voxel at `point` is occupied. Points outside are clamped to the border."""
    index = broadcast(0)
    for axis in range(3):
        voxel = clamp(point[axis] * (ONE / VOXEL_SIZE) + ONE, ZERO, grid.shape[axis] - 1)
        index = index * grid.shape[axis] + to_int32(voxel)
    return gather(grid.occupancy, index) > 0


@inline_in_kernels
def _trace_shadow_ray(
    grid: VoxelGrid, origin: Vector3, direction: Vector3, length: Varying
) -> Varying:
    """Return the transmittance along a ray, by ray marching."""
    transmittance, distance = broadcast(ONE), ZERO
    while to_bitmask(length > distance):
        is_blocked = _is_occupied(grid, add(origin, scale(direction, distance))) & (
            length > distance
        )
        transmittance = where(is_blocked, transmittance * VOXEL_TRANSMITTANCE, transmittance)
        distance = distance + VOXEL_SIZE
    return transmittance


@inline_in_kernels
def _compute_ambient_visibility(grid: VoxelGrid, origin: Vector3, normal: Vector3) -> Varying:
    """Return 1 - ambient occlusion: the cosine-weighted transmittance of short rays."""
    visible_weight, total_weight = broadcast(ZERO), broadcast(float32(1e-6))
    for ray in range(len(OCCLUSION_DIRECTIONS)):
        weight = max(dot(normal, _read_vector(OCCLUSION_DIRECTIONS, ray, 0)), ZERO)
        if to_bitmask(weight > ZERO):
            transmitted = weight
            for step in range(OCCLUSION_STEP_COUNT):
                direction = _read_vector(OCCLUSION_DIRECTIONS, ray, 0)
                point = add(origin, scale(direction, float32(1.3 * VOXEL_SIZE * step)))
                is_blocked = _is_occupied(grid, point)
                # A more distant occluder blocks less.
                transmittance = float32(0.2 + 0.12 * step)
                transmitted = where(is_blocked, transmitted * transmittance, transmitted)
            visible_weight, total_weight = visible_weight + transmitted, total_weight + weight
    return visible_weight / total_weight


@inline_in_kernels
def _compute_point_light(
    grid: VoxelGrid, origin: Vector3, normal: Vector3, point_lights: NDArray, index: int
) -> Varying:
    to_light = subtract(_read_vector(point_lights, index, LIGHT_POSITION), origin)
    emission_direction = _read_vector(point_lights, index, LIGHT_DIRECTION)
    squared_distance = dot(to_light, to_light) + float32(1e-4)
    distance = sqrt(squared_distance)
    direction, falloff = (
        scale(to_light, ONE / distance),
        point_lights[index, LIGHT_FALLOFF_DISTANCE],
    )
    diffuse = max(dot(normal, direction) + DIFFUSE_WRAP, ZERO)
    light = diffuse / (ONE + squared_distance / (falloff * falloff))
    if dot(emission_direction, emission_direction) > 0:
        light = light * clamp(EMISSION_WRAP - dot(direction, emission_direction), ZERO, ONE)
    ray_length = where(light > MIN_SHADOWED_LIGHT, distance - LIGHT_CLEARANCE, ZERO)
    light = light * point_lights[index, LIGHT_INTENSITY]
    return light * _trace_shadow_ray(grid, origin, direction, ray_length)


@inline_in_kernels
def _compute_sunlight(
    grid: VoxelGrid, origin: Vector3, normal: Vector3, sun: NDArray, window: NDArray
) -> Varying:
    direction = (sun[0], sun[1], sun[2])
    normal_axis = 0 if window[1, 0] - window[0, 0] < window[1, 2] - window[0, 2] else 2
    distance = (window[0, normal_axis] - origin[normal_axis]) / direction[normal_axis]
    intersection, aperture = add(origin, scale(direction, distance)), broadcast(ONE)
    for axis in (1, 2 - normal_axis):
        margin = min(intersection[axis] - window[0, axis], window[1, axis] - intersection[axis])
        aperture = min(aperture, margin * SUN_EDGE_SHARPNESS)
    light = max(aperture, ZERO) * max(dot(normal, direction), ZERO) * sun[3]
    ray_length = where(light > ZERO, distance - 3 * VOXEL_SIZE, ZERO)
    return light * _trace_shadow_ray(grid, origin, direction, ray_length)


@inline_in_kernels
def _voxelize_face(
    occupancy: NDArray, a: Vector3, b: Vector3, c: Vector3, is_parallelogram: bool
) -> None:
    """Mark the voxels that the triangle or parallelogram spanned by ab and ac touches."""
    ab, ac = subtract(b, a), subtract(c, a)
    ab_steps = int64(np.sqrt(dot(ab, ab)) / VOXEL_SIZE) + 1
    ac_steps = int64(np.sqrt(dot(ac, ac)) / VOXEL_SIZE) + 1
    for i in range(ab_steps + 1):
        last_j = ac_steps if is_parallelogram else (ab_steps - i) * ac_steps // ab_steps
        for j in range(last_j + 1):
            point = add(a, add(scale(ab, i / ab_steps), scale(ac, j / ac_steps)))
            x = clamp(int64(point[0] / VOXEL_SIZE + 1), 0, occupancy.shape[0] - 1)
            y = clamp(int64(point[1] / VOXEL_SIZE + 1), 0, occupancy.shape[1] - 1)
            z = clamp(int64(point[2] / VOXEL_SIZE + 1), 0, occupancy.shape[2] - 1)
            occupancy[x, y, z] = 1


@compile_kernel
def _irradiance_kernel(
    probes: NDArray, occluders: NDArray, occupancy: NDArray, lights: RoomLights
) -> NDArray:
    """Return the irradiance at `probes` (6, P): three rows of positions and three of normals."""
    for face in occluders:
        is_parallelogram = (face[3] != face[0]).any()
        a, b, c = _read_vector(face, 0, 0), _read_vector(face, 1, 0), _read_vector(face, 2, 0)
        _voxelize_face(occupancy, a, b, c, is_parallelogram)
    grid = VoxelGrid(occupancy.ravel(), occupancy.shape)
    irradiance = np.empty(probes.shape[1], float32)
    for start in range(0, len(irradiance), LANE_COUNT):
        normal = load(probes[3], start), load(probes[4], start), load(probes[5], start)
        point = load(probes[0], start), load(probes[1], start), load(probes[2], start)
        origin = add(point, scale(normal, SHADOW_BIAS))
        ambient = AMBIENT_INTENSITY + AMBIENT_UPWARD_GAIN * normal[1]
        visibility = _compute_ambient_visibility(grid, origin, normal)
        light = ambient * (MIN_AMBIENT_FRACTION + OCCLUDABLE_AMBIENT_FRACTION * visibility)
        for index in range(len(lights.point_lights)):
            light = light + _compute_point_light(grid, origin, normal, lights.point_lights, index)
        sunlight = _compute_sunlight(grid, origin, normal, lights.sun, lights.sun_window)
        store(irradiance, start, light + sunlight)
    return irradiance


def compute_irradiance(
    points: NDArray, normals: NDArray, occluders: NDArray, room_size: NDArray, lights: RoomLights
) -> NDArray:
    """Return the irradiance, float32 (P,) in arbitrary units, at points on a room's surfaces.

    Args:
        points: (P, 3) positions.
        normals: (P, 3) unit normals.
        occluders: (F, 4, 3) corners of the faces that cast shadows: parallelograms, or triangles
            that repeat their first corner as the fourth.
        room_size: (3,) extent of the room along x, y and z.
        lights: The light sources.
    """
    # The border voxels are the walls, the floor and the ceiling.
    occupancy = np.ones((room_size / VOXEL_SIZE).astype(int) + 2, np.int32)
    occupancy[1:-1, 1:-1, 1:-1] = 0
    point_count = len(points)
    probes = np.zeros((6, ceil_divide(point_count, LANE_COUNT) * LANE_COUNT), float32)
    probes[:3, :point_count], probes[3:, :point_count] = points.T, normals.T
    lights = RoomLights(*(np.ascontiguousarray(field, float32) for field in lights))
    occluders = np.ascontiguousarray(occluders, float32)
    return _irradiance_kernel(probes, occluders, occupancy, lights)[:point_count]
