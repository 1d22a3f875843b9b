"""Appliances, plumbing fixtures, electronics and gym equipment.

Lengths are in meters and angles in radians. Each `build_*` function adds one object's parts, given
as (position, size, material); see `MeshBuilder.add_shape`.
"""

import math

from egoview.envs.interiors.furniture import add_cabinet_body, add_cabinet_fronts
from egoview.envs.interiors.furniture_spec import FurnitureSpec, compute_cell_centers
from egoview.envs.interiors.materials import (
    BLACK_PLASTIC,
    GLASS,
    METAL,
    WATER,
    make_image_material,
    sample_colorful_material,
    sample_texture_name,
)
from egoview.envs.interiors.mesh_builder import MeshBuilder
from egoview.envs.interiors.shapes import (
    BOWL,
    CAN,
    CIRCLE,
    CYLINDER,
    DISK,
    HORIZONTAL_PANEL,
    PANEL,
    ROD,
    SPHERE,
)
from egoview.envs.interiors.textures import NO_TEXTURE

RIGHT_ANGLE = math.pi / 2
DARK_METAL = METAL.scale_color(0.7)


def _add_faucet(builder: MeshBuilder, x: float, y: float, z: float, height: float) -> None:
    # Stem and spout.
    builder.add_shape(ROD, (x, y, z), (0.035, height, 0.035), METAL.scale_color(0.8))
    builder.add_box((x, y + height - 0.02, z + 0.07), (0.035, 0.03, 0.18), METAL.scale_color(0.8))


def build_counter(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(
        builder,
        width,
        height,
        depth,
        grid=(round(width / 0.48), builder.rng.choice((1, 1, 3))),
        top_material=builder.palette.countertop,
    )


COUNTER = FurnitureSpec(
    name="counter", build=build_counter, width=(0.9, 1.5), height=0.9, depth=0.6, clearance=0.75
)


def build_kitchen_sink(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(
        builder, width, height, depth, grid=(2, 1), top_material=builder.palette.countertop
    )
    # Steel rim and two basins.
    builder.add_box((0, height, depth / 2), (0.8, 0.015, 0.46), METAL.scale_color(1.15))
    for x in (-0.19, 0.19):
        builder.add_shape(
            HORIZONTAL_PANEL,
            (x, height + 0.02, depth / 2 + 0.02),
            (0.33, 0, 0.34),
            METAL.scale_color(0.5),
        )
    _add_faucet(builder, x=0, y=height, z=0.1, height=0.3)


KITCHEN_SINK = FurnitureSpec(
    name="kitchen sink",
    build=build_kitchen_sink,
    width=(1.0, 1.3),
    height=0.9,
    depth=0.6,
    clearance=0.75,
)


def build_wall_cabinet(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0, depth / 2 - 0.005),
        (width, height, depth - 0.01),
        builder.palette.cabinet.scale_color(0.72),
    )
    add_cabinet_fronts(
        builder, (0, 0, depth), (width, height), grid=(max(round(width / 0.45), 1), 1)
    )


WALL_CABINET = FurnitureSpec(
    name="wall cabinet", build=build_wall_cabinet, width=0.9, height=0.65, depth=0.34
)


def build_stove(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Body and cooktop.
    builder.add_box(
        (0, 0, depth / 2 - 0.015),
        (width, height, depth - 0.03),
        builder.rng.choice((builder.palette.enamel, METAL)),
    )
    builder.add_shape(
        HORIZONTAL_PANEL,
        (0, height + 0.005, depth / 2),
        (width - 0.05, 0, depth - 0.1),
        make_image_material("burners"),
    )
    # Oven door, handle and knobs.
    builder.add_shape(PANEL, (0, 0.22, depth - 0.025), (width - 0.14, 0.4, 0), BLACK_PLASTIC)
    builder.add_box((0, 0.66, depth - 0.015), (width - 0.12, 0.03, 0.03), DARK_METAL)
    for x in compute_cell_centers(4, width - 0.1):
        builder.add_shape(PANEL, (x, 0.78, depth - 0.025), (0.05, 0.05, 0), BLACK_PLASTIC)
    # Saucepan.
    builder.add_shape(
        CAN,
        (width / 4, height, depth * 0.68),
        (0.22, 0.15, 0.22),
        builder.rng.choice((METAL, sample_colorful_material(builder.rng))),
    )


STOVE = FurnitureSpec(
    name="stove", build=build_stove, width=(0.6, 0.75), height=0.9, depth=0.6, clearance=0.75
)


def build_cooker_hood(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Canopy and duct.
    builder.add_box((0, 0.08, depth / 2), (width, 0.1, depth), METAL)
    builder.add_box((0, 0.18, 0.13), (0.28, height - 0.18, 0.26), METAL)


COOKER_HOOD = FurnitureSpec(
    name="cooker hood", build=build_cooker_hood, width=0.6, height=0.75, depth=0.48
)


def build_fridge(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    finish, divider_y = (
        builder.rng.choice((builder.palette.enamel, METAL.scale_color(1.1))),
        builder.rng.choice((0.62, 1.2)),
    )
    # Body and two doors.
    builder.add_box(
        (0, 0, depth / 2 - 0.06), (width - 0.01, height, depth - 0.12), finish.scale_color(0.85)
    )
    builder.add_beveled_box((0, 0.04, depth - 0.08), (width, divider_y - 0.05, 0.08), finish)
    builder.add_beveled_box(
        (0, divider_y + 0.01, depth - 0.08), (width, height - divider_y - 0.01, 0.08), finish
    )
    # Handles.
    for y in (divider_y - 0.37, divider_y + 0.07):
        builder.add_box((0.08 - width / 2, y, depth - 0.02), (0.03, 0.3, 0.04), BLACK_PLASTIC)
    # Notes on the door.
    for x, y in ((0.05, height - 0.3), (0.17, height - 0.42)):
        builder.add_shape(
            PANEL, (x, y, depth - 0.035), (0.09, 0.11, 0), sample_colorful_material(builder.rng)
        )


FRIDGE = FurnitureSpec(
    name="fridge",
    build=build_fridge,
    width=(0.65, 0.85),
    height=(1.7, 1.9),
    depth=0.68,
    clearance=0.7,
)


def build_microwave(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Body and door.
    builder.add_box((0, 0, depth / 2), (width, height, depth), builder.palette.enamel)
    builder.add_shape(
        PANEL, (-0.05, 0.04, depth + 0.004), (width - 0.16, height - 0.08, 0), BLACK_PLASTIC
    )


MICROWAVE = FurnitureSpec(
    name="microwave", build=build_microwave, width=0.48, height=0.28, depth=0.34
)


def build_toilet(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    enamel = palette.enamel
    # Tank and its lid.
    builder.add_beveled_box((0, 0.38, 0.1), (width, height - 0.41, 0.2), enamel)
    builder.add_box((0, height - 0.04, 0.105), (width, 0.04, 0.21), enamel)
    # Pedestal, bowl and water.
    builder.add_beveled_box((0, 0, 0.3), (0.25, 0.39, 0.5), enamel.scale_color(0.92))
    builder.add_shape(BOWL, (0, 0.16, 0.45), (width, 0.28, 0.52), enamel)
    builder.add_shape(CYLINDER, (0, 0.395, 0.45), (0.28, 0.005, 0.36), WATER.scale_color(0.65))
    # Raised seat.
    builder.add_shape(
        DISK, (0, 0.43, 0.235), (0.37, 0.42, 0.025), builder.rng.choice((enamel, palette.wood))
    )


TOILET = FurnitureSpec(
    name="toilet", build=build_toilet, width=0.42, height=0.8, depth=0.7, clearance=0.6
)


def build_bathtub(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    enamel = palette.enamel
    # Long and short sides.
    for z in (0.055, depth - 0.055):
        builder.add_beveled_box((0, -0.04, z), (width, height + 0.04, 0.11), enamel)
    for side in (-1, 1):
        builder.add_beveled_box(
            (side * (width / 2 - 0.07), -0.04, depth / 2), (0.14, height + 0.04, depth), enamel
        )
    # Water.
    builder.add_shape(
        HORIZONTAL_PANEL,
        (0, height - 0.13, depth / 2),
        (width - 0.1, 0, depth - 0.1),
        WATER.replace_texture("glass"),
    )
    _add_faucet(builder, x=width / 2 - 0.35, y=height, z=0.06, height=0.2)
    # A towel over the rim.
    builder.add_beveled_box(
        (-0.25, height - 0.3, depth - 0.055), (0.36, 0.32, 0.14), palette.accent
    )


BATHTUB = FurnitureSpec(
    name="bathtub", build=build_bathtub, width=(1.6, 1.85), height=0.58, depth=0.78, clearance=0.6
)


def build_sink(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # A vanity cabinet or a pedestal.
    if builder.rng.random() < 0.7:
        add_cabinet_body(
            builder, width, height - 0.15, depth, grid=(2, 1), top_material=palette.countertop
        )
    else:
        builder.add_shape(CAN, (0, 0, 0.22), (0.2, height - 0.13, 0.2), palette.enamel)
    builder.add_shape(
        BOWL, (0, height - 0.15, depth / 2 + 0.02), (0.56, 0.15, 0.42), palette.enamel
    )
    _add_faucet(builder, x=0, y=height - 0.15, z=0.05, height=0.3)


SINK = FurnitureSpec(
    name="sink", build=build_sink, width=(0.7, 1.1), height=0.95, depth=0.5, clearance=0.6
)


def build_shower(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Tray and tiled back wall.
    builder.add_beveled_box((0, -0.03, depth / 2), (width, 0.14, depth), palette.enamel)
    builder.add_box(
        (0, 0.1, 0.02), (width, height - 0.1, 0.02), palette.enamel.replace_texture("bricks")
    )
    # Pipe, arm, shower head and mixer.
    builder.add_shape(ROD, (0.15, 1.0, 0.06), (0.035, 0.95, 0.035), DARK_METAL)
    builder.add_box((0.15, 1.93, 0.2), (0.03, 0.03, 0.3), DARK_METAL)
    builder.add_shape(CYLINDER, (0.15, 1.88, 0.34), (0.24, 0.04, 0.24), DARK_METAL)
    builder.add_box((0.15, 1.0, 0.07), (0.24, 0.06, 0.06), DARK_METAL)
    # Curtain rails and posts.
    builder.add_box((0, height - 0.03, depth - 0.03), (width, 0.03, 0.03), METAL)
    for side in (-1, 1):
        builder.add_box(
            (side * (width / 2 - 0.015), height - 0.03, depth / 2), (0.03, 0.03, depth), METAL
        )
        builder.add_box(
            (side * (width / 2 - 0.015), 0.1, depth - 0.03), (0.03, height - 0.1, 0.03), METAL
        )
    # Curtain.
    builder.add_box(
        (0.18 - width / 2, 0.2, depth - 0.03),
        (0.3, height - 0.24, 0.05),
        palette.accent.replace_texture("folds"),
    )


SHOWER = FurnitureSpec(
    name="shower", build=build_shower, width=(0.9, 1.1), height=2.05, depth=0.9, clearance=0.5
)


def build_washing_machine(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Body, door ring and door glass.
    builder.add_box(
        (0, 0.01, depth / 2 - 0.02),
        (width - 0.02, height - 0.01, depth - 0.04),
        builder.palette.enamel,
    )
    builder.add_shape(DISK, (0, 0.18, depth - 0.025), (0.45, 0.45, 0.04), METAL)
    builder.add_shape(CIRCLE, (0, 0.24, depth), (0.33, 0.33, 0), GLASS.scale_color(0.25))
    # Control panel: seam, display and dial.
    builder.add_shape(
        PANEL, (0, 0.715, depth - 0.036), (width - 0.02, 0.012, 0), METAL.scale_color(0.6)
    )
    builder.add_shape(PANEL, (0.15, 0.76, depth - 0.036), (0.17, 0.055, 0), BLACK_PLASTIC)
    builder.add_shape(
        CIRCLE, (-0.03, 0.75, depth - 0.03), (0.075, 0.075, 0), METAL.scale_color(0.6)
    )


WASHING_MACHINE = FurnitureSpec(
    name="washing machine",
    build=build_washing_machine,
    width=0.62,
    height=0.86,
    depth=0.6,
    clearance=0.7,
)


def build_ironing_board(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    cover = palette.accent
    # Board with a rounded tip.
    builder.add_box((0, 0.85, 0.45), (width, 0.03, 0.9), cover)
    builder.add_shape(CYLINDER, (0, 0.851, 0.88), (width, 0.031, 0.74), cover)
    # Crossed legs.
    for x, z, pitch in ((-0.1, 0.15, 0.72), (0.1, 0.15, 0.72), (0, 0.95, -0.72)):
        builder.add_shape(ROD, (x, 0, z), (0.035, 1.13, 0.035), DARK_METAL, pitch=pitch)
    # Iron and its handle.
    builder.add_beveled_box((0, 0.88, 0.25), (0.12, 0.07, 0.25), palette.enamel)
    builder.add_box((0, 0.95, 0.23), (0.04, 0.06, 0.15), BLACK_PLASTIC)


IRONING_BOARD = FurnitureSpec(
    name="ironing board", build=build_ironing_board, width=0.38, height=1.02, depth=1.25
)


def build_clothes_rail(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Rail, posts and feet.
    builder.add_box((0, height - 0.03, depth / 2), (width, 0.03, 0.03), DARK_METAL)
    for side in (-1, 1):
        builder.add_shape(
            ROD, (side * (width / 2 - 0.02), 0, depth / 2), (0.035, height, 0.035), DARK_METAL
        )
        builder.add_box((side * (width / 2 - 0.02), 0, depth / 2), (0.04, 0.03, depth), DARK_METAL)
    # Shirts: body, sleeves and hanger.
    for index, x in enumerate(compute_cell_centers(3, width - 0.25)):
        cloth, length, z = (
            sample_colorful_material(builder.rng),
            builder.rng.uniform(0.55, 0.8),
            depth / 2 + 0.05 * (index - 1),
        )
        builder.add_box((x, height - 0.1 - length, z), (0.3, length, 0.03), cloth, yaw=0.4)
        builder.add_box((x, height - 0.27, z), (0.5, 0.18, 0.035), cloth, yaw=0.4)
        builder.add_box((x, height - 0.1, z), (0.02, 0.08, 0.1), BLACK_PLASTIC)


CLOTHES_RAIL = FurnitureSpec(
    name="clothes rail",
    build=build_clothes_rail,
    width=(1.0, 1.4),
    height=1.6,
    depth=0.45,
    clearance=0.4,
)


def build_treadmill(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Deck, belt and motor cover.
    builder.add_beveled_box((0, 0.02, depth / 2), (width, 0.16, depth), METAL.scale_color(0.75))
    builder.add_shape(
        HORIZONTAL_PANEL,
        (0, 0.185, depth / 2 + 0.12),
        (width - 0.22, 0, depth - 0.4),
        BLACK_PLASTIC,
    )
    builder.add_beveled_box((0, 0.1, 0.17), (width, 0.17, 0.34), BLACK_PLASTIC.scale_color(1.6))
    # Posts and handrails.
    for x in (0.04 - width / 2, width / 2 - 0.04):
        builder.add_box((x, 0.15, 0.15), (0.06, 0.97, 0.08), METAL, pitch=0.12)
        builder.add_box((x, 1.0, 0.52), (0.05, 0.05, 0.55), BLACK_PLASTIC)
    # Console and its screen.
    builder.add_box((0, 1.05, 0.3), (width, 0.32, 0.06), BLACK_PLASTIC.scale_color(1.6), pitch=-0.5)
    builder.add_shape(
        PANEL,
        (0, 1.11, 0.31),
        (0.34, 0.2, 0),
        make_image_material("desktop", is_emissive=True),
        pitch=-0.5,
    )


TREADMILL = FurnitureSpec(
    name="treadmill", build=build_treadmill, width=0.75, height=1.35, depth=1.7, clearance=0.45
)


def build_exercise_bike(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    frame_material = sample_colorful_material(builder.rng)
    # Feet and base.
    for z in (0.08, depth - 0.08):
        builder.add_box((0, 0, z), (width, 0.06, 0.07), BLACK_PLASTIC)
    builder.add_box((0, 0.04, depth / 2), (0.07, 0.07, depth - 0.1), frame_material)
    # Flywheel and crank.
    builder.add_shape(DISK, (0, 0.1, 0.32), (0.52, 0.52, 0.09), DARK_METAL, yaw=RIGHT_ANGLE)
    builder.add_shape(DISK, (0, 0.14, 0.68), (0.3, 0.3, 0.13), BLACK_PLASTIC, yaw=RIGHT_ANGLE)
    # Front post and seat post.
    builder.add_box((0, 0.3, 0.34), (0.11, 0.85, 0.07), frame_material, pitch=-0.18)
    builder.add_box((0, 0.1, 0.66), (0.07, 0.83, 0.07), frame_material, pitch=0.22)
    # Saddle and handlebar.
    builder.add_beveled_box((0, 0.9, 0.84), (0.22, 0.08, 0.28), BLACK_PLASTIC)
    builder.add_box((0, 1.12, 0.2), (width, 0.04, 0.05), BLACK_PLASTIC)


EXERCISE_BIKE = FurnitureSpec(
    name="exercise bike", build=build_exercise_bike, width=0.5, height=1.2, depth=1.1, clearance=0.3
)


def _add_weight_plate(
    builder: MeshBuilder, x: float, y: float, z: float, diameter: float, yaw: float
) -> None:
    builder.add_shape(
        DISK,
        (x, y - diameter / 2, z),
        (diameter, diameter, 0.06),
        BLACK_PLASTIC.scale_color(1.3),
        yaw,
    )


def build_weight_bench(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Pad and barbell.
    builder.add_beveled_box(
        (0, 0.38, depth / 2 + 0.05),
        (0.32, 0.1, depth - 0.12),
        builder.palette.accent.replace_texture(NO_TEXTURE),
    )
    builder.add_box((0, 1.08, 0.25), (width, 0.03, 0.03), METAL)
    # Legs and foot.
    for z in (0.25, depth - 0.15):
        builder.add_box((0, 0, z), (0.06, 0.38, 0.06), DARK_METAL)
    builder.add_box((0, 0, 0.25), (1.0, 0.05, 0.07), DARK_METAL)
    # Uprights and plates.
    for side in (-1, 1):
        builder.add_box((side * 0.45, 0, 0.21), (0.06, 1.15, 0.06), DARK_METAL)
        _add_weight_plate(builder, x=side * 0.6, y=1.095, z=0.25, diameter=0.42, yaw=RIGHT_ANGLE)
        _add_weight_plate(builder, x=side * 0.67, y=1.095, z=0.25, diameter=0.3, yaw=RIGHT_ANGLE)


WEIGHT_BENCH = FurnitureSpec(
    name="weight bench", build=build_weight_bench, width=1.6, height=1.3, depth=1.35, clearance=0.3
)


def build_dumbbell_rack(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_legs(width, 0.7, depth, thickness=0.04, material=DARK_METAL)
    # Two shelves, with two dumbbells on each.
    for y, diameter in ((0.28, 0.18), (0.68, 0.14)):
        builder.add_box((0, y, depth / 2), (width, 0.03, depth - 0.04), DARK_METAL)
        for x in compute_cell_centers(2, width - 0.1):
            builder.add_box((x, y + 0.015 + diameter / 2, 0.26), (0.3, 0.035, 0.035), METAL)
            for end_x in (-0.11, 0.11):
                builder.add_shape(
                    SPHERE,
                    (x + end_x, y + 0.03, 0.26),
                    (0.1, diameter, diameter),
                    BLACK_PLASTIC.scale_color(1.3),
                )


DUMBBELL_RACK = FurnitureSpec(
    name="dumbbell rack",
    build=build_dumbbell_rack,
    width=1.0,
    height=0.85,
    depth=0.4,
    clearance=0.5,
)


def build_monitor(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Base, neck, case and screen.
    builder.add_box((0, 0, depth / 2), (0.24, 0.015, depth), BLACK_PLASTIC)
    builder.add_box((0, 0, depth / 2 - 0.03), (0.06, 0.2, 0.03), BLACK_PLASTIC)
    builder.add_box((0, 0.12, depth / 2), (width, height - 0.12, 0.03), BLACK_PLASTIC)
    builder.add_shape(
        PANEL,
        (0, 0.14, depth / 2 + 0.02),
        (width - 0.04, height - 0.16, 0),
        make_image_material("desktop", is_emissive=True),
    )


MONITOR = FurnitureSpec(
    name="monitor", build=build_monitor, width=(0.55, 0.68), height=0.5, depth=0.2
)


def build_keyboard(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    builder.add_box(
        (0, 0, depth / 2),
        (width, height, depth),
        builder.rng.choice((METAL, BLACK_PLASTIC.scale_color(2.4))).replace_texture("keys"),
    )


KEYBOARD = FurnitureSpec(name="keyboard", build=build_keyboard, width=0.44, height=0.02, depth=0.15)


def build_printer(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Body, output tray and paper.
    builder.add_beveled_box(
        (0, 0, depth / 2), (width, height - 0.08, depth), METAL.scale_color(1.15)
    )
    builder.add_box((0, 0.06, depth - 0.02), (width - 0.14, 0.06, 0.06), BLACK_PLASTIC)
    builder.add_box((0, height - 0.1, 0.08), (0.22, 0.18, 0.01), builder.palette.linen, pitch=-0.3)


PRINTER = FurnitureSpec(name="printer", build=build_printer, width=0.46, height=0.3, depth=0.38)


def build_television(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Base, neck and case.
    builder.add_box((0, 0, depth / 2), (0.45, 0.02, depth), BLACK_PLASTIC)
    builder.add_box((0, 0, depth / 2 - 0.03), (0.1, 0.15, 0.03), BLACK_PLASTIC)
    builder.add_box((0, 0.08, depth / 2), (width, height - 0.08, 0.04), BLACK_PLASTIC)
    screen_on = make_image_material(
        sample_texture_name(builder.rng, "outdoors"), is_emissive=True
    ).scale_color(0.8)
    screen = builder.rng.choice((screen_on, GLASS.scale_color(0.24)))
    builder.add_shape(
        PANEL, (0, 0.105, depth / 2 + 0.025), (width - 0.05, height - 0.13, 0), screen
    )


TELEVISION = FurnitureSpec(
    name="television", build=build_television, width=(1.0, 1.2), height=0.74, depth=0.22
)
