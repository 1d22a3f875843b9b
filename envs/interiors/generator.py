"""Generates one room from its type and a seed: walls, openings, furniture and lights."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.interiors import decor
from egoview.envs.interiors.floor_plan import (
    CEILING_LIGHT_MAP,
    FLOOR_LIGHT_MAP,
    WALL_COUNT,
    BoundingBox,
    FloorPlan,
    PlacedObject,
    SpecSubstitution,
)
from egoview.envs.interiors.furniture_spec import FurnitureSpec
from egoview.envs.interiors.materials import Palette
from egoview.envs.interiors.mesh_builder import Float3, LocalFrame, MeshBuilder
from egoview.envs.interiors.room_types import ROOM_TYPES, add_generic_furniture
from egoview.envs.interiors.shapes import HORIZONTAL_PANEL, PANEL
from egoview.envs.rendering.lighting import RoomLights

# Lengths are in meters, and angles in radians.
ROOM_SIDE_RANGE = (3.9, 5.5)
ROOM_HEIGHT_RANGE = (2.5, 2.95)
SURFACE_OVERLAP = 0.01
"""Surfaces extend this far past the room's edges, so that rounding leaves no gaps."""
WAINSCOT_PROBABILITY = 0.25
WAINSCOT_HEIGHT = 0.9
WAINSCOT_THICKNESS = 0.003
BASEBOARD_HEIGHT = 0.1
CORNICE_HEIGHT = 0.07
TRIM_THICKNESS = 0.008
WINDOW_SILL_HEIGHT = 0.95
DOOR_ELEVATION = 1e-3
"""Any nonzero height makes the door wall-mounted, and so flush with the wall."""

EXPOSURE_RANGE = (0.88, 1.02)
WARMTH_RANGE = (-0.03, 0.06)
"""The white balance: the relative gain of red."""
BLUE_LOSS_PER_WARMTH = 1.3
WINDOW_INTENSITY_RANGE = (0.6, 1.2)
WINDOW_FALLOFF_DISTANCE = 2.0
SUN_PROBABILITY = 0.6
SUN_INTENSITY_RANGE = (0.8, 1.8)
SUN_AZIMUTH_RANGE = (-0.7, 0.7)
"""Relative to the window's outward normal."""
SUN_ELEVATION_RANGE = (0.55, 0.9)
CEILING_LAMP_OFFSET_RANGE = (-0.4, 0.4)
CEILING_LIGHT_DROP = 0.5
CEILING_LIGHT_INTENSITY_RANGE = (0.6, 1.1)
CEILING_FALLOFF_DISTANCE = 2.2
SMALL_LAMP_INTENSITY = 0.7
SMALL_LAMP_FALLOFF_DISTANCE = 0.45

type PointLight = tuple[float, ...]
"""A row of `RoomLights.point_lights`."""


class Room(NamedTuple):
    """A furnished room, with y up and the origin at the center of the floor.

    Attributes:
        plan: The room's size and objects.
        lights: The light sources.
        exposure: (3,) gains of red, green and blue.
    """

    plan: FloorPlan
    lights: RoomLights
    exposure: NDArray


def generate_room(
    room_type: str,
    seed: str,
    substitute: SpecSubstitution | None = None,
    extra_furniture: Sequence[FurnitureSpec] = (),
) -> Room:
    """Return a random room.

    Everything but the furniture is sampled before `room_type` is used, so that nothing else
    reveals the room's class.

    Args:
        room_type: A key of `ROOM_TYPES`.
        seed: Determines the room.
        substitute: Maps each object's specification to the one to build instead.
        extra_furniture: Additional objects to place along the walls.
    """
    rng = Random(seed)
    width = rng.uniform(*ROOM_SIDE_RANGE)
    height = rng.uniform(*ROOM_HEIGHT_RANGE)
    depth = rng.uniform(*ROOM_SIDE_RANGE)
    plan = FloorPlan(MeshBuilder(rng, Palette.sample(rng)), (width, height, depth), substitute)
    _add_floor_and_ceiling(plan)
    _add_walls(plan)
    windows = _add_windows_and_door(plan)
    point_lights = _sample_window_lights(rng, windows)
    sun = _sample_sun(rng, windows[0])
    point_lights.append(_add_ceiling_lamp(plan))
    warmth = rng.uniform(*WARMTH_RANGE)
    white_balance = np.array([1 + warmth, 1, 1 - BLUE_LOSS_PER_WARMTH * warmth])
    exposure = rng.uniform(*EXPOSURE_RANGE) * white_balance

    ROOM_TYPES[room_type](plan)
    add_generic_furniture(plan, room_type, extra_furniture)
    point_lights += [
        _make_point_light(position, SMALL_LAMP_INTENSITY, SMALL_LAMP_FALLOFF_DISTANCE)
        for position in plan.builder.lamp_positions
    ]
    lights = RoomLights(np.array(point_lights), sun, _compute_glass_corners(windows[0]))
    return Room(plan, lights, exposure)


def _add_floor_and_ceiling(plan: FloorPlan) -> None:
    builder, (width, height, depth) = plan.builder, plan.size
    size = (width + 2 * SURFACE_OVERLAP, 0, depth + 2 * SURFACE_OVERLAP)
    builder.begin_object("floor", LocalFrame())
    builder.add_shape(
        HORIZONTAL_PANEL, (0, 0, 0), size, builder.palette.floor, light_map_index=FLOOR_LIGHT_MAP
    )
    builder.begin_object("ceiling", LocalFrame())
    builder.add_shape(
        HORIZONTAL_PANEL,
        (0, height, 0),
        size,
        builder.palette.trim,
        pitch=math.pi,
        light_map_index=CEILING_LIGHT_MAP,
    )


def _add_walls(plan: FloorPlan) -> None:
    builder, palette, height = plan.builder, plan.builder.palette, plan.size[1]
    accent_wall_index = plan.rng.randrange(WALL_COUNT)
    wainscot_height = WAINSCOT_HEIGHT if plan.rng.random() < WAINSCOT_PROBABILITY else 0
    for wall_index in range(WALL_COUNT):
        frame, length = plan.get_wall(wall_index)
        padded_length = length + 2 * SURFACE_OVERLAP
        builder.begin_object("wall", frame)

        material = palette.accent_wall if wall_index == accent_wall_index else palette.wall
        position = (0, wainscot_height - SURFACE_OVERLAP, 0)
        size = (padded_length, height - wainscot_height + 2 * SURFACE_OVERLAP, 0)
        builder.add_shape(PANEL, position, size, material, light_map_index=wall_index)
        if wainscot_height:
            builder.add_shape(
                PANEL,
                (0, -SURFACE_OVERLAP, WAINSCOT_THICKNESS),
                (padded_length, wainscot_height + SURFACE_OVERLAP, 0),
                palette.trim.replace_texture("boards"),
                light_map_index=wall_index,
            )
        for y, trim_height in ((0, BASEBOARD_HEIGHT), (height - CORNICE_HEIGHT, CORNICE_HEIGHT)):
            builder.add_shape(
                PANEL,
                (0, y, TRIM_THICKNESS),
                (length, trim_height, 0),
                palette.trim,
                light_map_index=wall_index,
            )


def _add_windows_and_door(plan: FloorPlan) -> list[PlacedObject]:
    """Add a door, a window opposite it and maybe one on an adjacent wall. Return the windows."""
    first_wall = plan.rng.randrange(WALL_COUNT)
    adjacent_wall = first_wall + plan.rng.choice((1, 3))
    window_count = plan.rng.randint(1, 2)
    windows = [
        plan.place_along_wall(decor.WINDOW, WINDOW_SILL_HEIGHT, wall_index, corner_margin=0.5)
        for wall_index in (first_wall, adjacent_wall)[:window_count]
    ]
    plan.place_along_wall(decor.DOOR, DOOR_ELEVATION, first_wall + 2, corner_margin=0.15)
    return [window for window in windows if window is not None]


def _make_point_light(
    position: Float3, intensity: float, falloff_distance: float, direction: Float3 = (0, 0, 0)
) -> PointLight:
    return (*position, *direction, intensity, falloff_distance)


def _sample_window_lights(rng: Random, windows: list[PlacedObject]) -> list[PointLight]:
    """Return a light just inside the center of each window, directed into the room."""
    intensity = rng.uniform(*WINDOW_INTENSITY_RANGE)
    return [
        _make_point_light(
            window.frame.make_child(0, window.height / 2, 0.05).position,
            intensity,
            WINDOW_FALLOFF_DISTANCE,
            direction=(math.sin(window.frame.yaw), 0, math.cos(window.frame.yaw)),
        )
        for window in windows
    ]


def _sample_sun(rng: Random, window: PlacedObject) -> NDArray:
    """Return the direction to a sun outside `window`, and its intensity, which may be 0."""
    azimuth = window.frame.yaw + math.pi + rng.uniform(*SUN_AZIMUTH_RANGE)
    elevation = rng.uniform(*SUN_ELEVATION_RANGE)
    intensity = rng.uniform(*SUN_INTENSITY_RANGE)
    if rng.random() >= SUN_PROBABILITY:
        intensity = 0
    x, z = math.cos(elevation) * math.sin(azimuth), math.cos(elevation) * math.cos(azimuth)
    return np.array([x, math.sin(elevation), z, intensity])


def _compute_glass_corners(window: PlacedObject) -> NDArray:
    """Return the minimum and maximum corner (2, 3) of a window, without frame and curtains."""
    bounds = BoundingBox.from_object(window.frame, (window.width - 0.5, window.height - 0.1, 0))
    return np.reshape(bounds, (3, 2)).T


def _add_ceiling_lamp(plan: FloorPlan) -> PointLight:
    """Add a lamp near the center of the ceiling, and return its light."""
    rng, ceiling_y = plan.rng, plan.size[1]
    x, z = rng.uniform(*CEILING_LAMP_OFFSET_RANGE), rng.uniform(*CEILING_LAMP_OFFSET_RANGE)
    _, height, depth = size = decor.CEILING_LAMP.sample_size(rng)
    plan.build_object(decor.CEILING_LAMP, LocalFrame(x, ceiling_y - height, z - depth / 2), size)
    intensity = rng.uniform(*CEILING_LIGHT_INTENSITY_RANGE)
    return _make_point_light(
        (x, ceiling_y - CEILING_LIGHT_DROP, z), intensity, CEILING_FALLOFF_DISTANCE
    )
