"""Places furniture in a room by rejection sampling, so that objects do not intersect."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from egoview.envs.interiors.furniture_spec import FurnitureSpec
from egoview.envs.interiors.materials import Material
from egoview.envs.interiors.mesh_builder import Float3, LocalFrame, MeshBuilder
from egoview.envs.interiors.shapes import HORIZONTAL_PANEL

# Light maps 0 to 3 are the walls'.
WALL_COUNT = 4
FLOOR_LIGHT_MAP = 4
CEILING_LIGHT_MAP = 5

DEFAULT_ATTEMPT_COUNT = 40
CORNER_BIAS = 1.25
"""Positions along a wall are sampled from a range this much too long and clamped, so that
furniture often stands in corners."""
MAX_SEAT_YAW = 0.2
"""The random rotation, in radians, of a seat that is pushed under a table."""

# Lengths, in meters.
OVERLAP_TOLERANCE = 1e-3
STANDING_WALL_GAP = 0.022
MOUNTED_WALL_GAP = 0.002
CLEARANCE_HEIGHT = 1.2
MAX_SEAT_HEIGHT = 1.2
MAX_CLUTTER_HEIGHT = 0.35
"""A taller object on top of another one is an obstacle too."""
RUG_ELEVATION = 0.008

type SpecSubstitution = Callable[[FurnitureSpec], FurnitureSpec]


class BoundingBox(NamedTuple):
    """An axis-aligned box in room coordinates."""

    x_min: float
    x_max: float
    y_min: float
    y_max: float
    z_min: float
    z_max: float

    @classmethod
    def from_object(cls, frame: LocalFrame, size: Float3, back_z: float = 0) -> "BoundingBox":
        """Return the bounds of an object of `size` whose back is at local z = `back_z`."""
        width, height, depth = size
        sin, cos = abs(math.sin(frame.yaw)), abs(math.cos(frame.yaw))
        x, y, z, _ = frame.make_child(0, 0, back_z + depth / 2)
        half_x, half_z = (width * cos + depth * sin) / 2, (width * sin + depth * cos) / 2
        return cls(x - half_x, x + half_x, y, y + height, z - half_z, z + half_z)

    def intersects_any(self, others: Sequence["BoundingBox"]) -> bool:
        """Return whether this box overlaps one of `others` by more than `OVERLAP_TOLERANCE`."""
        x_min, x_max = self.x_min + OVERLAP_TOLERANCE, self.x_max - OVERLAP_TOLERANCE
        y_min, y_max = self.y_min + OVERLAP_TOLERANCE, self.y_max - OVERLAP_TOLERANCE
        z_min, z_max = self.z_min + OVERLAP_TOLERANCE, self.z_max - OVERLAP_TOLERANCE
        for left, right, bottom, top, near, far in others:
            overlaps_footprint = x_min < right and left < x_max and z_min < far and near < z_max
            if overlaps_footprint and y_min < top and bottom < y_max:
                return True
        return False


class PlacedObject(NamedTuple):
    """The frame and the size, in meters, of an object in a room."""

    frame: LocalFrame
    width: float
    height: float
    depth: float

    @property
    def size(self) -> Float3:
        return self.width, self.height, self.depth

    @property
    def wall_index(self) -> int:
        """The wall that the object's back is turned to."""
        return round(self.frame.yaw / (math.pi / 2))


class FloorPlan:
    """A rectangular room whose floor is centered on the origin, and the objects placed in it.

    A `place_*` method builds the object and returns it, or returns None if it does not fit. A
    method that takes an `anchor` does nothing if that is None, so calls can be chained.

    Attributes:
        builder: Receives the objects' parts.
        rng: The builder's random number generator.
        size: The room's width, height and depth, in meters.
        obstacles: The bounds of the objects that neither other objects nor a body may enter.
        clutter_surfaces: The objects that clutter may be placed on.
        attempt_count: The number of positions that `place_along_wall` tries.
    """

    def __init__(
        self, builder: MeshBuilder, size: Float3, substitute: SpecSubstitution | None = None
    ) -> None:
        self.builder = builder
        self.rng = builder.rng
        self.size = size
        self.obstacles: list[BoundingBox] = []
        self.clutter_surfaces: list[PlacedObject] = []
        self.attempt_count = DEFAULT_ATTEMPT_COUNT
        self._substitute = substitute
        self._clearances: list[BoundingBox] = []
        self._small_objects: list[BoundingBox] = []

    def get_wall(self, wall_index: int) -> tuple[LocalFrame, float]:
        """Return the frame at the middle of a wall's base, facing inward, and the wall's length."""
        width, _, depth = self.size
        length, room_depth = (depth, width) if wall_index % 2 else (width, depth)
        return LocalFrame(yaw=wall_index * math.pi / 2).make_child(0, 0, -room_depth / 2), length

    def build_object(self, spec: FurnitureSpec, frame: LocalFrame, size: Float3) -> PlacedObject:
        """Build an object at `frame`, without checking for collisions."""
        self.builder.begin_object(spec.name, frame)
        if self._substitute is not None:
            spec = self._substitute(spec)
        spec.build(self.builder, *size)
        return PlacedObject(frame, *size)

    def place_at(
        self, spec: FurnitureSpec, frame: LocalFrame, size: Float3, margin: float = 0
    ) -> PlacedObject | None:
        """Place an object at `frame`, if its clearance and a `margin` on all sides are free."""
        width, height, depth = size
        bounds = BoundingBox.from_object(frame, size)
        padded_size = (width + 2 * margin, height, depth + spec.clearance + 2 * margin)
        padded_bounds = BoundingBox.from_object(frame, padded_size, back_z=-margin)
        if (
            not self._is_within_walls(padded_bounds, tolerance=1e-6)
            or padded_bounds.intersects_any(self.obstacles)
            or bounds.intersects_any(self._clearances)
        ):
            return None
        self.obstacles.append(bounds)
        if spec.clearance:
            clearance_size = (width, CLEARANCE_HEIGHT, spec.clearance)
            clearance = BoundingBox.from_object(frame._replace(y=0), clearance_size, back_z=depth)
            self._clearances.append(clearance)
        return self.build_object(spec, frame, size)

    def place_along_wall(
        self,
        spec: FurnitureSpec,
        y: float = 0,
        wall_index: int | None = None,
        corner_margin: float = 0,
    ) -> PlacedObject | None:
        """Place an object with its back to a wall.

        Args:
            spec: The object.
            y: The height of its bottom above the floor.
            wall_index: The wall, modulo 4. By default, each attempt picks one at random.
            corner_margin: The distance to keep from the corners, which later attempts ignore.
        """
        wall_gap = MOUNTED_WALL_GAP if y else STANDING_WALL_GAP
        for attempt in range(self.attempt_count):
            size = spec.sample_size(self.rng)
            wall_frame, length = self.get_wall(
                self.rng.randrange(WALL_COUNT) if wall_index is None else wall_index % WALL_COUNT
            )
            margin = corner_margin if attempt < DEFAULT_ATTEMPT_COUNT / 2 else 0
            max_x = (length - size[0]) / 2 - STANDING_WALL_GAP - margin
            x = min(max(self.rng.uniform(-CORNER_BIAS, CORNER_BIAS), -1), 1) * max_x
            if placed := self.place_at(spec, wall_frame.make_child(x, y, wall_gap), size):
                return placed
        return None

    def place_near_center(self, spec: FurnitureSpec, margin: float) -> PlacedObject | None:
        """Place an object with a free `margin` on all sides, searching outward from the center."""
        for attempt in range(2 * DEFAULT_ATTEMPT_COUNT):
            size = spec.sample_size(self.rng)
            radius = 0.3 + attempt / DEFAULT_ATTEMPT_COUNT
            x, z = self.rng.uniform(-radius, radius), self.rng.uniform(-radius, radius)
            center = LocalFrame(x, 0, z, yaw=self.rng.randrange(4) * math.pi / 2)
            if placed := self.place_at(spec, center.make_child(0, 0, -size[2] / 2), size, margin):
                return placed
        return None

    def place_beside(
        self, anchor: PlacedObject | None, spec: FurnitureSpec, side: int, gap: float = 0
    ) -> PlacedObject | None:
        """Place an object next to `anchor`, on `side` -1 or 1 of its local x axis."""
        if anchor is None:
            return None
        size = spec.sample_size(self.rng)
        x = side * ((anchor.width + size[0]) / 2 + gap)
        return self.place_at(spec, anchor.frame.make_child(x, 0, 0), size)

    def place_in_row(self, specs: Sequence[FurnitureSpec]) -> list[PlacedObject | None]:
        """Place objects side by side along a wall, starting a new row when neither end has room."""
        row: list[PlacedObject | None] = []
        row_ends: dict[int, PlacedObject | None] = {-1: None, 1: None}
        for spec in specs:
            for side in row_ends:
                if placed := self.place_beside(row_ends[side], spec, side):
                    row_ends[side] = placed
                    break
            else:
                placed = row_ends[-1] = row_ends[1] = self.place_along_wall(spec)
            row.append(placed)
        return row

    def place_facing(
        self,
        anchor: PlacedObject | None,
        spec: FurnitureSpec,
        gap: float,
        x: float = 0,
        is_behind: bool = False,
    ) -> PlacedObject | None:
        """Place an object in front of or behind `anchor`, facing it.

        A negative `gap` pushes a seat under `anchor`, at a slight random angle.
        """
        if anchor is None:
            return None
        size = spec.sample_size(self.rng)
        sampled_yaw = self.rng.uniform(-MAX_SEAT_YAW, MAX_SEAT_YAW)
        yaw = sampled_yaw if gap < 0 else 0
        distance = gap + size[2]
        if is_behind:
            frame = anchor.frame.make_child(x, 0, -distance, yaw)
        else:
            frame = anchor.frame.make_child(x, 0, anchor.depth + distance, math.pi + yaw)
        anchor_bounds = BoundingBox.from_object(anchor.frame, anchor.size)
        self.obstacles.remove(anchor_bounds)
        placed = self.place_at(spec, frame, size)
        self.obstacles.append(anchor_bounds)
        return placed

    def place_above(
        self, anchor: PlacedObject | None, spec: FurnitureSpec, y: float, match_width: bool = False
    ) -> PlacedObject | None:
        """Mount an object on the wall behind `anchor`, at height `y`."""
        if anchor is None:
            return None
        width, height, depth = spec.sample_size(self.rng)
        frame = anchor.frame.make_child(0, y, MOUNTED_WALL_GAP - STANDING_WALL_GAP)
        return self.place_at(spec, frame, (anchor.width if match_width else width, height, depth))

    def place_on_top(
        self,
        anchor: PlacedObject | None,
        spec: FurnitureSpec,
        x: float = 0,
        z: float = 0.04,
        yaw: float = 0,
    ) -> PlacedObject | None:
        """Place an object on `anchor`, with its back at (x, z) in the anchor's frame."""
        if anchor is None:
            return None
        frame, size = anchor.frame.make_child(x, anchor.height, z, yaw), spec.sample_size(self.rng)
        bounds = BoundingBox.from_object(frame, size)
        # The bounds of a seat that is pushed under a table must not block the tabletop.
        tall_obstacles = [box for box in self.obstacles if box.y_max > MAX_SEAT_HEIGHT]
        if bounds.intersects_any(self._small_objects + tall_obstacles):
            return None
        self._small_objects.append(bounds)
        if size[1] > MAX_CLUTTER_HEIGHT:
            self.obstacles.append(bounds)
        return self.build_object(spec, frame, size)

    def allow_clutter(self, anchor: PlacedObject | None) -> PlacedObject | None:
        """Add `anchor` to `clutter_surfaces`, and return it."""
        if anchor is not None:
            self.clutter_surfaces.append(anchor)
        return anchor

    def add_floor_covering(
        self, name: str, center: LocalFrame, width: float, depth: float, material: Material
    ) -> None:
        """Add a rug or a mat, which is no obstacle, unless it overlaps a wall or another one."""
        # The bounds lie below the floor, where they can intersect only other floor coverings.
        bounds = BoundingBox.from_object(center._replace(y=-1), (width, 0.5, depth), -depth / 2)
        if self._is_within_walls(bounds) and not bounds.intersects_any(self._small_objects):
            self._small_objects.append(bounds)
            self.builder.begin_object(name, center)
            position, size = (0, RUG_ELEVATION, 0), (width, 0, depth)
            self.builder.add_shape(
                HORIZONTAL_PANEL, position, size, material, light_map_index=FLOOR_LIGHT_MAP
            )

    def _is_within_walls(self, bounds: BoundingBox, tolerance: float = 0) -> bool:
        width, _, depth = self.size
        return (
            max(-bounds.x_min, bounds.x_max) < width / 2 + tolerance
            and max(-bounds.z_min, bounds.z_max) < depth / 2 + tolerance
        )
