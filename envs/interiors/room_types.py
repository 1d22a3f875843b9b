"""The furniture of each room type, and the furniture that any room may have.

Lengths are in meters.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from egoview.envs.interiors import appliances, decor, furniture
from egoview.envs.interiors.floor_plan import FloorPlan, PlacedObject
from egoview.envs.interiors.furniture_spec import FurnitureSpec, compute_cell_centers
from egoview.envs.interiors.materials import sample_colorful_material, sample_texture_name
from egoview.envs.interiors.mesh_builder import LocalFrame

SEAT_GAP = -0.12
"""Negative, so that a seat is pushed under its table."""
TABLE_WIDTH_PER_SEAT = 0.6
WALL_CABINET_Y = 1.45
CLASSROOM_ROW_DISTANCES = (1.2, 2.45, 3.7)
"""From the blackboard's wall."""
GENERIC_ATTEMPT_COUNT = 10
"""Generic furniture gets fewer placement attempts, because a full room does not need it."""
SURFACE_WIDTH_PER_CLUTTER_ITEM = 0.45
WALL_DECORATIONS = [*[decor.PAINTING] * 4, *[decor.WALL_SHELF] * 2, decor.CLOCK, decor.MIRROR]


def _place_optional(plan: FloorPlan, *specs: FurnitureSpec, probability: float) -> None:
    """Place each of `specs` along a wall with this `probability`."""
    for spec in specs:
        if plan.rng.random() < probability:
            plan.place_along_wall(spec)


def _add_rug(plan: FloorPlan, center: LocalFrame, width: float, depth: float) -> None:
    palette = plan.builder.palette
    material = plan.rng.choice((palette.accent, palette.fabric))
    material = material.replace_texture(sample_texture_name(plan.rng, "rug"))
    plan.add_floor_covering("rug", center, width, depth, material)


def _add_chairs(plan: FloorPlan, table: PlacedObject | None, with_place_settings: bool) -> None:
    """Add chairs along the front and the back of `table`."""
    if table is None:
        return
    for x in compute_cell_centers(int(table.width / TABLE_WIDTH_PER_SEAT), table.width - 0.1):
        for is_behind in (False, True):
            chair = plan.place_facing(table, furniture.CHAIR, SEAT_GAP, x, is_behind)
            if chair and with_place_settings:
                z, yaw = (0.3, math.pi) if is_behind else (table.depth - 0.3, 0)
                plan.place_on_top(table, decor.PLACE_SETTING, x, z, yaw)


def _add_table_and_chairs(plan: FloorPlan) -> None:
    table = plan.allow_clutter(plan.place_near_center(furniture.SMALL_TABLE, margin=0.5))
    _add_chairs(plan, table, with_place_settings=plan.rng.random() < 0.3)


def _add_workstation(plan: FloorPlan, seat: FurnitureSpec, with_computer: bool) -> None:
    desk = plan.place_along_wall(furniture.DESK, corner_margin=0.1)
    plan.place_facing(desk, seat, SEAT_GAP)
    if with_computer:
        plan.place_on_top(desk, appliances.MONITOR, z=0.08)
        plan.place_on_top(desk, appliances.KEYBOARD, z=0.42)
    if desk and plan.rng.random() < 0.5:
        plan.place_on_top(desk, decor.LAMP, x=desk.width / 2 - 0.16)
    plan.allow_clutter(desk)


def _add_random_workstation(plan: FloorPlan) -> None:
    seat = plan.rng.choice((furniture.CHAIR, furniture.OFFICE_CHAIR))
    _add_workstation(plan, seat, with_computer=plan.rng.random() < 0.6)


def _add_television(plan: FloorPlan, preferred_wall: int | None = None) -> None:
    stand = plan.place_along_wall(furniture.TV_STAND, wall_index=preferred_wall, corner_margin=0.8)
    stand = stand or plan.place_along_wall(furniture.TV_STAND)
    plan.place_on_top(stand, appliances.TELEVISION, z=0.08)


def _add_wall_cabinet(plan: FloorPlan, anchor: PlacedObject | None) -> None:
    plan.place_above(anchor, appliances.WALL_CABINET, WALL_CABINET_Y, match_width=True)


def _add_counter_and_wall_cabinet(plan: FloorPlan) -> None:
    _add_wall_cabinet(plan, plan.allow_clutter(plan.place_along_wall(appliances.COUNTER)))


def _furnish_bathroom(plan: FloorPlan) -> None:
    fixtures = plan.rng.choice(([appliances.BATHTUB], [appliances.BATHTUB, appliances.SHOWER]))
    for fixture in fixtures:
        last_fixture = plan.place_along_wall(fixture)
    toilet = plan.place_along_wall(appliances.TOILET, corner_margin=0.3)
    plan.place_beside(toilet, decor.WASTE_BIN, side=1, gap=0.2)
    for sink in plan.place_in_row([appliances.SINK] * plan.rng.randint(1, 2)):
        plan.place_above(sink, decor.MIRROR, y=1.2)
    if last_fixture:
        rug_center = last_fixture.frame.make_child(0, 0, last_fixture.depth + 0.35)
        _add_rug(plan, rug_center, width=0.9, depth=0.55)
    for _ in range(2):
        plan.place_along_wall(decor.TOWEL_RAIL, y=0.7)
    _place_optional(plan, appliances.WASHING_MACHINE, furniture.STOOL, probability=0.3)
    _place_optional(plan, decor.BASKET, furniture.SHELVES, probability=0.6)


def _furnish_bedroom(plan: FloorPlan) -> None:
    bed = plan.place_along_wall(furniture.BED, corner_margin=0.55)
    for side in (-1, 1):
        night_stand = plan.place_beside(bed, furniture.NIGHT_STAND, side, gap=0.04)
        plan.place_on_top(night_stand, plan.rng.choice((decor.LAMP, decor.LAMP, decor.PILE)))
    plan.place_above(bed, decor.PAINTING, y=1.4)
    plan.place_along_wall(furniture.WARDROBE)
    dresser = plan.allow_clutter(plan.place_along_wall(furniture.DRESSER))
    plan.place_above(dresser, decor.MIRROR, y=1.25)
    _place_optional(plan, appliances.CLOTHES_RAIL, decor.BASKET, probability=0.3)


def _furnish_classroom(plan: FloorPlan) -> None:
    blackboard = plan.place_along_wall(decor.BLACKBOARD, y=0.9, corner_margin=0.9)
    front_wall, wall_length = plan.get_wall(blackboard.wall_index if blackboard else 0)
    desks_per_row = 3 if wall_length > 4.6 else 2
    for z in CLASSROOM_ROW_DISTANCES:
        for x in compute_cell_centers(desks_per_row, wall_length - 0.3):
            size = furniture.SCHOOL_DESK.sample_size(plan.rng)
            desk = plan.place_at(furniture.SCHOOL_DESK, front_wall.make_child(x, 0, z), size)
            plan.place_facing(plan.allow_clutter(desk), furniture.CHAIR, SEAT_GAP)
    plan.place_along_wall(decor.NOTICE_BOARD, y=1.2)
    plan.place_along_wall(decor.CLOCK, y=2.0)
    _place_optional(plan, furniture.SHELVES, probability=0.5)


def _furnish_dining_room(plan: FloorPlan) -> None:
    table = plan.place_near_center(furniture.TABLE, margin=0.55)
    _add_chairs(plan, table, with_place_settings=True)
    if table:
        plan.place_on_top(table, decor.FRUIT_BOWL, z=table.depth / 2 - 0.13)
    sideboard = plan.allow_clutter(plan.place_along_wall(furniture.CABINET))
    plan.place_above(sideboard, plan.rng.choice((decor.PAINTING, decor.MIRROR)), y=1.35)
    optional = furniture.DRESSER, furniture.SHELVES, furniture.CHAIR, decor.FLOOR_LAMP
    _place_optional(plan, *optional, probability=0.4)


def _furnish_gym(plan: FloorPlan) -> None:
    for equipment in (
        appliances.TREADMILL,
        appliances.WEIGHT_BENCH,
        appliances.EXERCISE_BIKE,
        appliances.DUMBBELL_RACK,
    ):
        plan.place_along_wall(equipment, corner_margin=0.2)
    mat_center = LocalFrame(x=plan.rng.uniform(-0.5, 0.5), yaw=plan.rng.randrange(2) * math.pi / 2)
    material = sample_colorful_material(plan.rng)
    plan.add_floor_covering("mat", mat_center, width=0.7, depth=1.7, material=material)
    plan.place_along_wall(decor.TALL_MIRROR, y=0.45)
    _place_optional(plan, decor.EXERCISE_BALL, furniture.BENCH, probability=0.6)
    if plan.rng.random() < 0.3:
        plan.place_along_wall(decor.TOWEL_RAIL, y=0.8)


def _furnish_kitchen(plan: FloorPlan) -> None:
    first_counter, sink, stove, last_counter, _ = plan.place_in_row(
        [
            appliances.COUNTER,
            appliances.KITCHEN_SINK,
            appliances.STOVE,
            appliances.COUNTER,
            appliances.FRIDGE,
        ]
    )
    for unit in (first_counter, sink, last_counter):
        _add_wall_cabinet(plan, unit)
    plan.place_above(stove, appliances.COOKER_HOOD, y=1.5, match_width=True)
    plan.place_on_top(plan.allow_clutter(first_counter), appliances.MICROWAVE)
    plan.place_on_top(plan.allow_clutter(last_counter), decor.FRUIT_BOWL, z=0.2)
    if plan.rng.random() < 0.5:
        _add_table_and_chairs(plan)
    _place_optional(plan, appliances.WASHING_MACHINE, probability=0.15)
    _place_optional(plan, decor.WASTE_BIN, furniture.STOOL, furniture.SHELVES, probability=0.5)


def _furnish_laundry(plan: FloorPlan) -> None:
    machines = [appliances.WASHING_MACHINE] * plan.rng.randint(2, 3)
    for unit in plan.place_in_row([*machines, appliances.COUNTER]):
        if plan.rng.random() < 0.5:
            _add_wall_cabinet(plan, unit)
        plan.allow_clutter(unit)
    plan.place_along_wall(appliances.CLOTHES_RAIL)
    plan.place_near_center(appliances.IRONING_BOARD, margin=0.3)
    plan.place_along_wall(decor.BASKET)
    optional = appliances.KITCHEN_SINK, decor.BASKET, furniture.SHELVES, furniture.WARDROBE
    _place_optional(plan, *optional, probability=0.5)


def _furnish_library(plan: FloorPlan) -> None:
    width, height, depth = furniture.BOOKSHELF.sample_size(plan.rng)
    bookshelf = furniture.BOOKSHELF._replace(width=width, height=height, depth=depth)
    plan.place_in_row([bookshelf] * plan.rng.randint(4, 5))
    if plan.rng.random() < 0.4:
        _add_table_and_chairs(plan)
    armchair = plan.place_along_wall(furniture.ARMCHAIR)
    plan.place_beside(armchair, decor.FLOOR_LAMP, side=1, gap=0.05)
    _place_optional(plan, furniture.ARMCHAIR, furniture.STOOL, probability=0.4)


def _furnish_living_room(plan: FloorPlan) -> None:
    sofa = plan.place_along_wall(furniture.SOFA, corner_margin=0.6)
    plan.allow_clutter(plan.place_facing(sofa, furniture.COFFEE_TABLE, gap=0.4))
    plan.place_above(sofa, decor.PAINTING, y=1.3)
    plan.place_beside(sofa, decor.FLOOR_LAMP, side=1, gap=0.05)
    side_table = plan.place_beside(sofa, furniture.NIGHT_STAND, side=-1, gap=0.05)
    plan.place_on_top(side_table, decor.LAMP)
    if sofa:
        _add_rug(plan, sofa.frame.make_child(0, 0, 1.6), width=sofa.width, depth=1.5)
    opposite_wall = sofa.wall_index + 2 if sofa else None
    _add_television(plan, opposite_wall)
    _place_optional(plan, furniture.ARMCHAIR, probability=0.6)


def _furnish_office(plan: FloorPlan) -> None:
    for _ in range(2):
        _add_workstation(plan, furniture.OFFICE_CHAIR, with_computer=True)
    plan.place_in_row([furniture.FILING_CABINET] * plan.rng.randint(1, 2))
    plan.place_on_top(plan.place_along_wall(furniture.CABINET), appliances.PRINTER)
    plan.place_along_wall(decor.NOTICE_BOARD, y=1.25)
    _place_optional(plan, decor.WASTE_BIN, probability=0.6)


ROOM_TYPES: dict[str, Callable[[FloorPlan], None]] = {
    "bathroom": _furnish_bathroom,
    "bedroom": _furnish_bedroom,
    "classroom": _furnish_classroom,
    "dining room": _furnish_dining_room,
    "gym": _furnish_gym,
    "kitchen": _furnish_kitchen,
    "laundry": _furnish_laundry,
    "library": _furnish_library,
    "living room": _furnish_living_room,
    "office": _furnish_office,
}
"""The function that adds each type's furniture. The keys, in order, are the world's classes."""


class Distractor(NamedTuple):
    """Furniture that is typical of one room type but also occurs in others."""

    add_to_plan: Callable[[FloorPlan], object]
    probability: float
    excluded_types: tuple[str, ...]


def _make_wall_placer(spec: FurnitureSpec, y: float = 0) -> Callable[[FloorPlan], object]:
    return partial(FloorPlan.place_along_wall, spec=spec, y=y)


_UTILITY_TYPES = ("bathroom", "gym", "kitchen", "laundry")
DISTRACTORS = [
    Distractor(_make_wall_placer(furniture.BOOKSHELF), 0.5, ("bathroom", "laundry")),
    Distractor(_add_table_and_chairs, 0.35, ("bathroom", "classroom", "dining room", "gym")),
    Distractor(_add_counter_and_wall_cabinet, 0.4, ("bedroom", "library", "living room")),
    Distractor(_add_random_workstation, 0.3, _UTILITY_TYPES),
    Distractor(_add_television, 0.25, ("bathroom", "laundry", "library", "living room")),
    Distractor(_make_wall_placer(furniture.ARMCHAIR), 0.35, _UTILITY_TYPES),
    Distractor(_make_wall_placer(furniture.SOFA), 0.2, _UTILITY_TYPES),
    Distractor(_make_wall_placer(furniture.WARDROBE), 0.3, ("kitchen", "library")),
    Distractor(
        _make_wall_placer(furniture.FILING_CABINET), 0.2, ("bathroom", "dining room", "kitchen")
    ),
    Distractor(
        _make_wall_placer(appliances.EXERCISE_BIKE),
        0.12,
        ("bathroom", "classroom", "kitchen", "library"),
    ),
    Distractor(_make_wall_placer(decor.NOTICE_BOARD, y=1.25), 0.3, ("bathroom",)),
]


def add_generic_furniture(
    plan: FloorPlan, room_type: str, extra_furniture: Sequence[FurnitureSpec]
) -> None:
    """Add the objects that reveal little or nothing of `room_type`, `extra_furniture` first."""
    rng = plan.rng
    for spec in extra_furniture:
        plan.place_along_wall(spec)
    plan.attempt_count = GENERIC_ATTEMPT_COUNT
    for distractor in rng.sample(DISTRACTORS, len(DISTRACTORS)):
        if room_type not in distractor.excluded_types and rng.random() < distractor.probability:
            distractor.add_to_plan(plan)
    for spec in (furniture.CABINET, furniture.DRESSER):
        if rng.random() < 0.4:
            storage = plan.allow_clutter(plan.place_along_wall(spec))
            has_lamp, lamp_x = rng.random() < 0.4, rng.uniform(-0.25, 0.25)
            if has_lamp:
                plan.place_on_top(storage, decor.LAMP, lamp_x)
    _place_optional(plan, decor.PLANT, decor.PLANT, decor.RADIATOR, probability=0.7)
    _place_optional(
        plan, furniture.SHELVES, furniture.CHAIR, decor.CARTON, decor.WASTE_BIN, probability=0.4
    )
    _place_optional(
        plan, decor.FLOOR_LAMP, furniture.STOOL, furniture.BENCH, decor.BASKET, probability=0.25
    )
    if rng.random() < 0.5:
        _add_rug(plan, LocalFrame(), width=rng.uniform(1.5, 2.4), depth=rng.uniform(1.5, 2.4))
    for spec in rng.sample(WALL_DECORATIONS, rng.randint(3, 6)):
        plan.place_along_wall(spec, y=rng.uniform(1.2, 1.55), corner_margin=0.25)
    _add_clutter(plan)


def _add_clutter(plan: FloorPlan) -> None:
    rng = plan.rng
    for surface in plan.clutter_surfaces:
        item_count = rng.randint(0, 2) + int(surface.width / SURFACE_WIDTH_PER_CLUTTER_ITEM)
        for _ in range(item_count):
            x = rng.uniform(-1, 1) * (surface.width / 2 - 0.14)
            z = rng.uniform(0.02, surface.depth - 0.28)
            plan.place_on_top(surface, rng.choice(decor.CLUTTER), x, z)
