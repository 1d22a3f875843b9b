"""Doors, windows, lamps, wall decorations and clutter.

Lengths are in meters and angles in radians. Each `build_*` function adds one object's parts, given
as (position, size, material); see `MeshBuilder.add_shape`.
"""

import math

from egoview.envs.interiors.furniture import add_books
from egoview.envs.interiors.furniture_spec import FurnitureSpec, compute_cell_centers
from egoview.envs.interiors.materials import (
    BLACK_PLASTIC,
    GLASS,
    LAMPSHADE,
    METAL,
    make_hsv_material,
    make_image_material,
    sample_colorful_material,
    sample_texture_name,
)
from egoview.envs.interiors.mesh_builder import MeshBuilder
from egoview.envs.interiors.shapes import (
    BOTTLE,
    BOWL,
    CAN,
    CIRCLE,
    CONE,
    CYLINDER,
    DISK,
    LEAF,
    PANEL,
    POT,
    ROD,
    SPHERE,
)


def _add_trim_frame(builder: MeshBuilder, width: float, height: float, thickness: float) -> None:
    palette = builder.palette
    for side in (-1, 1):
        builder.add_box(
            (side * (width - thickness) / 2, 0, 0.025),
            (thickness, height - thickness, 0.05),
            palette.trim,
        )
    builder.add_box((0, height - thickness, 0.025), (width, thickness, 0.05), palette.trim)


def build_door(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    finish = builder.rng.choice((palette.wood, palette.trim.scale_color(0.94)))
    _add_trim_frame(builder, width, height, thickness=0.08)
    builder.add_shape(PANEL, (0, 0, 0.025), (width - 0.1, height - 0.05, 0), finish)
    # Four raised panels.
    for x in (-0.19, 0.19):
        for y, panel_height in ((0.18, 0.62), (0.98, 0.88)):
            builder.add_shape(
                PANEL, (x, y, 0.029), (0.27, panel_height, 0), finish.scale_color(0.78)
            )
            builder.add_shape(
                PANEL,
                (x, y + 0.025, 0.033),
                (0.22, panel_height - 0.05, 0),
                finish.scale_color(0.96),
            )
    # Handle.
    builder.add_box((0.33, 0.98, 0.05), (0.13, 0.03, 0.05), BLACK_PLASTIC.scale_color(2))


DOOR = FurnitureSpec(
    name="door", build=build_door, width=1.0, height=2.1, depth=0.06, clearance=0.85
)


def build_window(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    trim, frame_width = palette.trim, width - 0.36
    view = make_image_material(sample_texture_name(builder.rng, "outdoors"), is_emissive=True)
    builder.add_shape(PANEL, (0, 0, 0.012), (frame_width - 0.04, height - 0.08, 0), view)
    _add_trim_frame(builder, frame_width, height - 0.05, thickness=0.06)
    # Sill and mullions.
    builder.add_box((0, 0, depth / 2), (frame_width + 0.08, 0.05, depth), trim)
    pane_count = 2 if frame_width < 1.3 else 3
    for x in compute_cell_centers(pane_count, frame_width)[1:]:
        builder.add_box(
            (x - frame_width / pane_count / 2, 0.05, 0.02), (0.04, height - 0.16, 0.03), trim
        )
    # Transom.
    if builder.rng.random() < 0.5:
        builder.add_box((0, 0.62 * height, 0.018), (frame_width - 0.12, 0.035, 0.025), trim)
    # Curtain rod and curtains.
    if builder.rng.random() < 0.65:
        cloth = builder.rng.choice((palette.accent, palette.fabric, palette.linen))
        builder.add_box(
            (0, height - 0.025, 0.08), (width, 0.025, 0.025), BLACK_PLASTIC.scale_color(2)
        )
        for x in (0.15 - width / 2, width / 2 - 0.15):
            builder.add_box(
                (x, -0.05, 0.08), (0.28, height + 0.02, 0.05), cloth.replace_texture("folds")
            )


WINDOW = FurnitureSpec(
    name="window", build=build_window, width=(1.3, 2.0), height=(1.15, 1.35), depth=0.1
)


def build_ceiling_lamp(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # A pendant lamp or a flush one.
    if builder.rng.random() < 0.6:
        builder.add_shape(ROD, (0, 0.2, depth / 2), (0.025, height - 0.2, 0.025), BLACK_PLASTIC)
        builder.add_shape(
            builder.rng.choice((CONE, SPHERE, CYLINDER)),
            (0, 0, depth / 2),
            (width, 0.24, width),
            LAMPSHADE,
        )
    else:
        builder.add_shape(CYLINDER, (0, height - 0.1, depth / 2), (width, 0.1, width), LAMPSHADE)


CEILING_LAMP = FurnitureSpec(
    name="ceiling lamp", build=build_ceiling_lamp, width=(0.35, 0.5), height=(0.3, 0.5), depth=0.45
)


def build_lamp(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        BOTTLE,
        (0, 0, depth / 2),
        (0.14, height - 0.18, 0.14),
        sample_colorful_material(builder.rng),
    )
    builder.add_shape(CONE, (0, height - 0.2, depth / 2), (width, 0.2, depth), LAMPSHADE)
    builder.add_lamp((0, height, depth / 2))


LAMP = FurnitureSpec(name="lamp", build=build_lamp, width=0.28, height=(0.42, 0.52), depth=0.28)


def build_floor_lamp(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(CAN, (0, 0, depth / 2), (0.28, 0.03, 0.28), BLACK_PLASTIC.scale_color(1.6))
    builder.add_shape(
        ROD, (0, 0, depth / 2), (0.035, height - 0.25, 0.035), BLACK_PLASTIC.scale_color(1.6)
    )
    builder.add_shape(CONE, (0, height - 0.28, depth / 2), (width, 0.28, depth), LAMPSHADE)
    builder.add_lamp((0, height - 0.1, depth / 2))


FLOOR_LAMP = FurnitureSpec(
    name="floor lamp", build=build_floor_lamp, width=0.4, height=(1.5, 1.7), depth=0.4
)


def build_painting(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0, depth / 2),
        (width, height, depth),
        builder.rng.choice((BLACK_PLASTIC, builder.palette.wood)),
    )
    builder.add_shape(
        PANEL,
        (0, 0.03, depth + 0.004),
        (width - 0.06, height - 0.06, 0),
        make_image_material(sample_texture_name(builder.rng, "painting")),
    )


PAINTING = FurnitureSpec(
    name="painting", build=build_painting, width=(0.45, 0.9), height=(0.45, 0.7), depth=0.03
)


def build_mirror(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0, depth / 2),
        (width, height, depth),
        builder.rng.choice((METAL.scale_color(0.7), builder.palette.wood)),
    )
    builder.add_shape(PANEL, (0, 0.03, depth + 0.004), (width - 0.06, height - 0.06, 0), GLASS)


MIRROR = FurnitureSpec(
    name="mirror", build=build_mirror, width=(0.5, 0.8), height=(0.65, 0.85), depth=0.03
)
TALL_MIRROR = MIRROR._replace(width=(0.8, 1.4), height=1.5)


def build_blackboard(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Frame, chalk tray and slate.
    builder.add_box((0, 0, 0.015), (width, height, 0.03), palette.wood)
    builder.add_box((0, 0, depth / 2), (width, 0.03, depth), palette.wood)
    builder.add_shape(
        PANEL, (0, 0.05, 0.035), (width - 0.1, height - 0.1, 0), make_image_material("writing")
    )


BLACKBOARD = FurnitureSpec(
    name="blackboard",
    build=build_blackboard,
    width=(1.8, 2.4),
    height=1.05,
    depth=0.08,
    clearance=0.8,
)


def build_notice_board(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0, depth / 2), (width, height, depth), make_hsv_material(0.08, 0.42, 0.72, "stone")
    )
    for x in compute_cell_centers(4, width - 0.08):
        paper = builder.rng.choice(
            (builder.palette.linen, sample_colorful_material(builder.rng).scale_color(1.15))
        )
        builder.add_shape(
            PANEL,
            (x, builder.rng.uniform(0.05, height - 0.26), depth + 0.004),
            (width / 5.5, 0.2, 0),
            paper,
        )


NOTICE_BOARD = FurnitureSpec(
    name="notice board", build=build_notice_board, width=(0.7, 1.1), height=(0.55, 0.7), depth=0.03
)


def build_clock(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(DISK, (0, 0, depth / 2), (width, height, depth), BLACK_PLASTIC)
    builder.add_shape(
        CIRCLE,
        (0, 0.01, depth + 0.004),
        (width - 0.02, height - 0.02, 0),
        make_image_material("dial"),
    )


CLOCK = FurnitureSpec(name="clock", build=build_clock, width=0.32, height=0.32, depth=0.04)


def build_wall_shelf(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box((0, 0, depth / 2), (width, 0.03, depth), builder.palette.wood)
    add_books(builder, left=-width / 2, right=0.05, y=0.03, z=depth / 2, fill_fraction=0.6)
    builder.add_shape(
        BOTTLE,
        (width / 4, 0.03, depth / 2),
        (0.12, 0.22, 0.12),
        sample_colorful_material(builder.rng),
    )


WALL_SHELF = FurnitureSpec(
    name="wall shelf", build=build_wall_shelf, width=(0.6, 1.0), height=0.32, depth=0.22
)


def build_towel_rail(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    builder.add_box((0, height - 0.05, 0.06), (width, 0.025, 0.025), METAL.scale_color(0.7))
    for x, cloth in zip(
        compute_cell_centers(2, width - 0.06), (palette.accent, palette.linen), strict=True
    ):
        length = builder.rng.uniform(0.45, height)
        builder.add_beveled_box((x, height - length, 0.06), (width / 2 - 0.07, length, 0.06), cloth)


TOWEL_RAIL = FurnitureSpec(
    name="towel rail", build=build_towel_rail, width=(0.6, 0.85), height=0.65, depth=0.1
)


def build_radiator(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0.15, 0.06), (width, height - 0.15, 0.08), builder.palette.trim.replace_texture("folds")
    )


RADIATOR = FurnitureSpec(
    name="radiator", build=build_radiator, width=(0.7, 1.1), height=0.7, depth=0.1
)


def build_plant(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    rng, pot_height = builder.rng, 0.28 * height
    terracotta = make_hsv_material(0.05, rng.uniform(0, 0.6), rng.uniform(0.4, 0.9))
    builder.add_shape(POT, (0, 0, depth / 2), (0.62 * width, pot_height, 0.62 * width), terracotta)
    stem_size, bark = (0.025, 0.45 * height, 0.025), make_hsv_material(0.1, 0.5, 0.35)
    builder.add_shape(ROD, (0, pot_height - 0.06, depth / 2), stem_size, bark)
    leaf_count, golden_angle = 22, 2.4
    leaf_size = (0.3 * width, 0.18 * height + 0.22 * width, 0.14 * width)
    for index in range(leaf_count):
        green = make_hsv_material(
            rng.uniform(0.26, 0.36), rng.uniform(0.5, 0.7), rng.uniform(0.38, 0.66)
        )
        stem_fraction = index / leaf_count
        position = (0, pot_height + 0.4 * height * stem_fraction, depth / 2)
        pitch = rng.uniform(0.5, 0.8) - 0.6 * stem_fraction
        builder.add_shape(LEAF, position, leaf_size, green, yaw=golden_angle * index, pitch=pitch)


PLANT = FurnitureSpec(
    name="plant", build=build_plant, width=(0.45, 0.6), height=(0.9, 1.4), depth=0.5
)
SMALL_PLANT = PLANT._replace(width=0.26, height=(0.32, 0.45), depth=0.26)


def build_basket(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        POT,
        (0, 0, depth / 2),
        (width, height - 0.08, depth),
        make_hsv_material(0.1, 0.38, 0.8, "wicker"),
    )
    # Laundry.
    for x in (-0.07, 0.07):
        builder.add_beveled_box(
            (x, height - 0.16, depth / 2),
            (0.2, 0.14, 0.26),
            sample_colorful_material(builder.rng),
            yaw=8 * x,
            pitch=3 * x,
        )


BASKET = FurnitureSpec(
    name="basket", build=build_basket, width=(0.42, 0.52), height=(0.4, 0.6), depth=0.44
)


def build_waste_bin(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        POT,
        (0, 0, depth / 2),
        (width, height, depth),
        builder.rng.choice(
            (METAL, BLACK_PLASTIC.scale_color(2), sample_colorful_material(builder.rng))
        ),
    )


WASTE_BIN = FurnitureSpec(
    name="waste bin", build=build_waste_bin, width=0.28, height=(0.3, 0.45), depth=0.28
)


def build_carton(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Box and tape.
    builder.add_box((0, 0, depth / 2), (width, height, depth), make_hsv_material(0.09, 0.4, 0.74))
    builder.add_box(
        (0, 0.6 * height, depth / 2),
        (0.06, 0.4 * height + 0.004, depth + 0.008),
        make_hsv_material(0.1, 0.3, 0.88),
    )


CARTON = FurnitureSpec(
    name="carton", build=build_carton, width=(0.35, 0.55), height=(0.25, 0.45), depth=(0.3, 0.45)
)


def build_exercise_ball(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        SPHERE, (0, 0, depth / 2), (width, height, depth), sample_colorful_material(builder.rng)
    )


EXERCISE_BALL = FurnitureSpec(
    name="exercise ball", build=build_exercise_ball, width=0.6, height=0.6, depth=0.6
)


def build_pile(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    """Add a stack of books, papers or folded cloth."""
    for level in range(builder.rng.randint(1, 3)):
        builder.add_box(
            (0, level * height / 3, depth / 2),
            (0.16, height / 3, 0.22),
            sample_colorful_material(builder.rng),
            yaw=builder.rng.uniform(-0.5, 0.5),
        )


PILE = FurnitureSpec(name="pile", build=build_pile, width=0.24, height=0.1, depth=0.24)


def build_bottle(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        BOTTLE, (0, 0, depth / 2), (width, height, width), sample_colorful_material(builder.rng)
    )


SMALL_BOTTLE = FurnitureSpec(
    name="bottle", build=build_bottle, width=(0.07, 0.13), height=(0.18, 0.3), depth=0.1
)


def build_cup(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(
        CAN, (0, 0, depth / 2), (width, height, depth), sample_colorful_material(builder.rng)
    )


CUP = FurnitureSpec(name="cup", build=build_cup, width=0.09, height=0.1, depth=0.09)


def build_fruit_bowl(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_shape(BOWL, (0, 0, depth / 2), (width, 0.09, depth), builder.palette.enamel)
    for angle in (0, 2.1, 4.2):
        position = (0.05 * math.sin(angle), 0.05, depth / 2 + 0.05 * math.cos(angle))
        builder.add_beveled_box(
            position,
            (0.08, 0.08, 0.08),
            make_hsv_material(builder.rng.uniform(0, 0.22), 0.85, 0.9),
            yaw=angle,
        )


FRUIT_BOWL = FurnitureSpec(name="bowl", build=build_fruit_bowl, width=0.26, height=0.13, depth=0.26)


def build_place_setting(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Plate and glass.
    builder.add_shape(CAN, (0, 0, depth / 2), (0.25, 0.02, 0.25), builder.palette.linen)
    builder.add_shape(CAN, (0.16, 0, 0.03), (0.06, height, 0.06), GLASS)


PLACE_SETTING = FurnitureSpec(
    name="place setting", build=build_place_setting, width=0.36, height=0.1, depth=0.26
)

CLUTTER = (PILE, SMALL_BOTTLE, CUP, SMALL_PLANT, PILE, SMALL_BOTTLE, CUP, FRUIT_BOWL)
"""The objects that may lie on any surface of any room. Repeated entries are more likely."""
