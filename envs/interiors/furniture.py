"""Seats, beds, tables and storage.

Lengths are in meters and angles in radians. Each `build_*` function adds one object's parts, given
as (position, size, material); see `MeshBuilder.add_shape`.
"""

from egoview.envs.interiors.furniture_spec import FurnitureSpec, compute_cell_centers
from egoview.envs.interiors.materials import (
    BLACK_PLASTIC,
    METAL,
    Material,
    make_image_material,
    sample_colorful_material,
    sample_texture_name,
)
from egoview.envs.interiors.mesh_builder import Float3, MeshBuilder
from egoview.envs.interiors.shapes import CAN, CYLINDER, PANEL, ROD
from egoview.envs.interiors.textures import NO_TEXTURE

FRONT_MARGIN = 0.012
"""The gap around each door or drawer."""
MAX_DRAWER_HEIGHT = 0.4


def add_cabinet_fronts(
    builder: MeshBuilder, position: Float3, size: tuple[float, float], grid: tuple[int, int]
) -> None:
    """Add doors or drawers with handles, in a `grid` of (columns, rows).

    Together they cover `size`, a (width, height) whose bottom center is at `position`.
    """
    (center_x, bottom_y, z), (width, height), (column_count, row_count) = position, size, grid
    cell_width, cell_height = width / column_count, height / row_count
    front_size = (cell_width - 2 * FRONT_MARGIN, cell_height - 2 * FRONT_MARGIN, 0)
    for column, column_x in enumerate(compute_cell_centers(column_count, width)):
        for row in range(row_count):
            x, y = center_x + column_x, bottom_y + row * cell_height
            builder.add_shape(PANEL, (x, y + FRONT_MARGIN, z), front_size, builder.palette.cabinet)
            if cell_height < MAX_DRAWER_HEIGHT:
                handle_position = (x, y + cell_height / 2, z + 0.01)
                builder.add_shape(PANEL, handle_position, (0.14, 0.025, 0), METAL.scale_color(0.6))
            else:
                handle_x = x + (cell_width / 2 - 0.06) * (-1 if column % 2 else 1)
                handle_position = (handle_x, y + cell_height / 2 - 0.08, z + 0.01)
                builder.add_shape(PANEL, handle_position, (0.025, 0.18, 0), BLACK_PLASTIC)


def add_cabinet_body(
    builder: MeshBuilder,
    width: float,
    height: float,
    depth: float,
    grid: tuple[int, int],
    top_material: Material,
) -> None:
    """Add a cabinet with a `grid` of (columns, rows) of doors or drawers."""
    cabinet = builder.palette.cabinet
    # Plinth and body.
    builder.add_box(
        (0, 0, depth / 2 - 0.03), (width - 0.06, 0.08, depth - 0.08), cabinet.scale_color(0.45)
    )
    builder.add_box(
        (0, 0.08, depth / 2 - 0.015),
        (width - 0.02, height - 0.12, depth - 0.03),
        cabinet.scale_color(0.9),
    )
    # A dark panel, which shows through the gaps between the fronts.
    builder.add_shape(
        PANEL,
        (0, 0.09, depth - 0.026),
        (width - 0.05, height - 0.14, 0),
        cabinet.replace_texture(NO_TEXTURE).scale_color(0.45),
    )
    add_cabinet_fronts(builder, (0, 0.08, depth - 0.02), (width - 0.02, height - 0.12), grid)
    # Top.
    builder.add_box((0, height - 0.04, depth / 2), (width, 0.04, depth), top_material)


def add_books(
    builder: MeshBuilder, left: float, right: float, y: float, z: float, fill_fraction: float
) -> None:
    """Add blocks of books that fill about `fill_fraction` of a shelf from `left` to `right`."""
    rng = builder.rng
    while right - left > 0.14:
        width, height = min(rng.uniform(0.2, 0.4), right - left), rng.uniform(0.19, 0.28)
        if rng.random() < fill_fraction:
            spines = make_image_material(sample_texture_name(rng, "spines"))
            builder.add_box((left + width / 2, y, z), (width, height, 0.18), spines)
        left += width + 0.01


def build_bed(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Headboard, frame, legs and mattress.
    builder.add_beveled_box(
        (0, 0, 0.05), (width, height, 0.1), builder.rng.choice((palette.wood, palette.fabric))
    )
    builder.add_box((0, 0.1, depth / 2), (width - 0.04, 0.2, depth - 0.04), palette.wood)
    builder.add_legs(width, 0.1, depth, thickness=0.07, material=palette.wood)
    builder.add_beveled_box(
        (0, 0.28, depth / 2 + 0.02), (width - 0.08, 0.24, depth - 0.14), palette.linen
    )
    # Duvet, folded sheet and throw.
    duvet, throw = builder.rng.sample((palette.fabric, palette.accent), 2)
    builder.add_beveled_box((0, 0.25, depth - 0.72), (width, 0.31, 1.42), duvet)
    builder.add_beveled_box((0, 0.45, depth - 1.36), (width + 0.01, 0.135, 0.24), palette.linen)
    if builder.rng.random() < 0.6:
        builder.add_beveled_box((0, 0.22, depth - 0.4), (width + 0.03, 0.36, 0.45), throw)
    # Pillows.
    for x in compute_cell_centers(2 if width > 1.35 else 1, width - 0.1):
        builder.add_beveled_box(
            (x, 0.55, 0.32),
            (0.58, 0.13, 0.38),
            palette.linen,
            yaw=builder.rng.uniform(-0.1, 0.1),
            pitch=0.4,
        )


BED = FurnitureSpec(
    name="bed", build=build_bed, width=(1.2, 1.8), height=(0.95, 1.2), depth=2.1, clearance=0.6
)


def _add_upholstered_seats(
    builder: MeshBuilder, width: float, height: float, depth: float, seat_count: int
) -> None:
    palette, arm_width = builder.palette, 0.17
    # Legs, base and back.
    builder.add_legs(width - 0.04, 0.1, depth, thickness=0.05, material=palette.wood)
    builder.add_box(
        (0, 0.1, depth / 2), (width - 0.1, 0.2, depth - 0.06), palette.fabric.scale_color(0.85)
    )
    builder.add_beveled_box(
        (0, 0.1, 0.09), (width - 0.06, height - 0.18, 0.18), palette.fabric.scale_color(0.9)
    )
    # Armrests.
    for side in (-1, 1):
        builder.add_beveled_box(
            (side * (width - arm_width) / 2, 0.1, depth / 2),
            (arm_width, 0.52, depth),
            palette.fabric,
        )
    # Seat and back cushions.
    seat_width = (width - 2 * arm_width) / seat_count
    for x in compute_cell_centers(seat_count, width - 2 * arm_width):
        builder.add_beveled_box(
            (x, 0.29, depth / 2 + 0.08),
            (seat_width, 0.17, depth - 0.18),
            palette.fabric.scale_color(1.08),
        )
        builder.add_beveled_box(
            (x, 0.43, 0.29),
            (seat_width, height - 0.43, 0.17),
            palette.fabric.scale_color(1.08),
            pitch=-0.2,
        )
    if seat_count > 1:
        # Throw pillows.
        for side in (-1, 1):
            builder.add_beveled_box(
                (side * (width / 2 - 0.4), 0.45, 0.46),
                (0.38, 0.36, 0.12),
                palette.accent,
                yaw=-0.4 * side,
                pitch=-0.35,
            )


def build_sofa(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    _add_upholstered_seats(builder, width, height, depth, seat_count=3 if width > 2 else 2)


SOFA = FurnitureSpec(
    name="sofa", build=build_sofa, width=(1.8, 2.3), height=(0.82, 0.92), depth=0.9, clearance=0.35
)


def build_armchair(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    _add_upholstered_seats(builder, width, height, depth, seat_count=1)


ARMCHAIR = FurnitureSpec(
    name="armchair",
    build=build_armchair,
    width=(0.8, 0.92),
    height=(0.85, 1.0),
    depth=0.82,
    clearance=0.4,
)


def build_chair(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Back and front legs.
    for x in (0.025 - width / 2, width / 2 - 0.025):
        builder.add_box((x, 0, 0.025), (0.04, height, 0.04), palette.wood)
        builder.add_box((x, 0, depth - 0.03), (0.04, 0.42, 0.04), palette.wood)
    # Seat and two back rails.
    builder.add_box((0, 0.42, depth / 2 + 0.01), (width, 0.05, depth - 0.02), palette.fabric)
    builder.add_box((0, height - 0.15, 0.025), (width - 0.06, 0.14, 0.025), palette.wood)
    builder.add_box((0, height - 0.3, 0.025), (width - 0.06, 0.07, 0.025), palette.wood)


CHAIR = FurnitureSpec(name="chair", build=build_chair, width=0.44, height=0.9, depth=0.44)


def build_office_chair(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Star base and column.
    for yaw in (0.3, 1.35, 2.4):
        builder.add_box((0, 0.03, depth / 2), (width, 0.04, 0.05), BLACK_PLASTIC, yaw)
    builder.add_shape(ROD, (0, 0.05, depth / 2), (0.06, 0.38, 0.06), METAL)
    # Seat and backrest.
    builder.add_beveled_box((0, 0.42, depth / 2), (0.48, 0.1, 0.48), palette.fabric)
    builder.add_beveled_box(
        (0, 0.55, 0.08), (0.45, height - 0.55, 0.08), palette.fabric, pitch=-0.1
    )
    # Armrests.
    for side in (-1, 1):
        builder.add_box((side * 0.25, 0.45, 0.24), (0.025, 0.2, 0.04), BLACK_PLASTIC)
        builder.add_box((side * 0.25, 0.65, 0.27), (0.05, 0.03, 0.28), BLACK_PLASTIC)


OFFICE_CHAIR = FurnitureSpec(
    name="office chair", build=build_office_chair, width=0.56, height=(0.95, 1.15), depth=0.56
)


def build_stool(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Seat and three legs.
    builder.add_shape(CYLINDER, (0, height - 0.05, depth / 2), (width, 0.05, depth), palette.wood)
    for x, z in ((-0.1, 0.11), (0.1, 0.11), (0, 0.29)):
        builder.add_shape(ROD, (x, 0, z), (0.04, height - 0.05, 0.04), palette.wood)


STOOL = FurnitureSpec(name="stool", build=build_stool, width=0.36, height=(0.45, 0.65), depth=0.36)


def build_table(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    # Top, apron and legs.
    builder.add_box((0, height - 0.04, depth / 2), (width, 0.04, depth), palette.wood)
    builder.add_box(
        (0, height - 0.11, depth / 2),
        (width - 0.1, 0.07, depth - 0.1),
        palette.wood.scale_color(0.85),
    )
    builder.add_legs(width, height - 0.04, depth, thickness=0.06, material=palette.wood)


TABLE = FurnitureSpec(
    name="table", build=build_table, width=(1.3, 1.9), height=0.75, depth=(0.85, 1.0)
)
SMALL_TABLE = TABLE._replace(width=(0.8, 1.1), depth=0.7)
COFFEE_TABLE = FurnitureSpec(
    name="coffee table", build=build_table, width=(0.9, 1.2), height=0.42, depth=0.55
)
BENCH = FurnitureSpec(
    name="bench", build=build_table, width=(0.9, 1.3), height=0.45, depth=0.36, clearance=0.4
)


def build_school_desk(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    # Top, book shelf and legs.
    builder.add_box((0, height - 0.03, depth / 2), (width, 0.03, depth), builder.palette.wood)
    builder.add_box(
        (0, height - 0.15, depth / 2), (width - 0.08, 0.02, depth - 0.08), METAL.scale_color(0.6)
    )
    builder.add_legs(width, height - 0.03, depth, thickness=0.03, material=METAL.scale_color(0.6))


SCHOOL_DESK = FurnitureSpec(
    name="school desk", build=build_school_desk, width=0.66, height=0.72, depth=0.46
)


def build_desk(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    palette = builder.palette
    side, cabinet = builder.rng.choice((-1, 1)), palette.cabinet
    # Top.
    builder.add_box((0, height - 0.04, depth / 2), (width, 0.04, depth), palette.wood)
    # Drawer unit.
    builder.add_box(
        (side * (width / 2 - 0.22), 0, depth / 2 - 0.02),
        (0.4, height - 0.04, depth - 0.06),
        cabinet.scale_color(0.75),
    )
    add_cabinet_fronts(
        builder, (side * (width / 2 - 0.22), 0.04, depth - 0.045), (0.4, height - 0.09), grid=(1, 3)
    )
    # Side and back panels.
    builder.add_box(
        (side * (0.04 - width / 2), 0, depth / 2), (0.04, height - 0.04, depth - 0.06), cabinet
    )
    builder.add_box((0, 0.35, 0.06), (width - 0.1, height - 0.39, 0.02), cabinet.scale_color(0.85))


DESK = FurnitureSpec(name="desk", build=build_desk, width=(1.2, 1.6), height=0.75, depth=0.68)


def build_night_stand(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(builder, width, height, depth, grid=(1, 2), top_material=builder.palette.wood)


NIGHT_STAND = FurnitureSpec(
    name="night stand", build=build_night_stand, width=(0.42, 0.5), height=0.55, depth=0.4
)


def build_dresser(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(builder, width, height, depth, grid=(2, 3), top_material=builder.palette.wood)


DRESSER = FurnitureSpec(
    name="dresser",
    build=build_dresser,
    width=(0.9, 1.4),
    height=(0.8, 1.0),
    depth=0.46,
    clearance=0.55,
)


def build_cabinet(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(
        builder,
        width,
        height,
        depth,
        grid=(round(width / 0.42), 1),
        top_material=builder.palette.wood,
    )


CABINET = FurnitureSpec(
    name="cabinet",
    build=build_cabinet,
    width=(0.8, 1.5),
    height=(0.8, 0.95),
    depth=0.44,
    clearance=0.55,
)


def build_tv_stand(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(builder, width, height, depth, grid=(3, 1), top_material=builder.palette.wood)


TV_STAND = FurnitureSpec(
    name="tv stand", build=build_tv_stand, width=(1.2, 1.6), height=0.48, depth=0.4, clearance=0.6
)


def build_wardrobe(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(
        builder,
        width,
        height,
        depth,
        grid=(round(width / 0.48), 1),
        top_material=builder.palette.cabinet,
    )


WARDROBE = FurnitureSpec(
    name="wardrobe",
    build=build_wardrobe,
    width=(0.9, 1.5),
    height=(1.9, 2.15),
    depth=0.58,
    clearance=0.6,
)


def build_filing_cabinet(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    add_cabinet_body(
        builder, width, height, depth, grid=(1, 4), top_material=builder.palette.cabinet
    )


FILING_CABINET = FurnitureSpec(
    name="filing cabinet",
    build=build_filing_cabinet,
    width=0.48,
    height=(1.05, 1.35),
    depth=0.55,
    clearance=0.5,
)


def _add_open_shelving(
    builder: MeshBuilder, width: float, height: float, depth: float
) -> list[float]:
    """Add an open shelving unit, and return the height of each shelf's top surface."""
    wood, shelf_count = builder.palette.wood, round(height / 0.37)
    # Back and sides.
    builder.add_box((0, 0, 0.015), (width - 0.02, height - 0.01, 0.02), wood.scale_color(0.75))
    for side in (-1, 1):
        builder.add_box((side * (width / 2 - 0.015), 0, depth / 2), (0.03, height, depth), wood)
    shelf_heights = [
        0.04 + (height - 0.075) * level / shelf_count for level in range(shelf_count + 1)
    ]
    for y in shelf_heights:
        builder.add_box((0, y, depth / 2), (width - 0.06, 0.03, depth - 0.01), wood)
    return [y + 0.03 for y in shelf_heights[:-1]]


def build_bookshelf(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    for y in _add_open_shelving(builder, width, height, depth):
        add_books(
            builder,
            left=0.04 - width / 2,
            right=width / 2 - 0.04,
            y=y,
            z=depth - 0.12,
            fill_fraction=0.85,
        )


BOOKSHELF = FurnitureSpec(
    name="bookshelf",
    build=build_bookshelf,
    width=(0.8, 1.15),
    height=(1.75, 2.15),
    depth=0.32,
    clearance=0.6,
)


def build_shelves(builder: MeshBuilder, width: float, height: float, depth: float) -> None:
    for y in _add_open_shelving(builder, width, height, depth):
        for x in compute_cell_centers(2, width - 0.1):
            item_height, item_choice = builder.rng.uniform(0.1, 0.24), builder.rng.random()
            if item_choice < 0.55:
                builder.add_box(
                    (x, y, depth / 2 + 0.02),
                    (width / 2 - 0.12, item_height, 0.24),
                    sample_colorful_material(builder.rng).scale_color(0.9),
                )
            elif item_choice < 0.8:
                builder.add_shape(
                    CAN,
                    (x, y, depth / 2 + 0.04),
                    (0.13, item_height, 0.13),
                    sample_colorful_material(builder.rng),
                )


SHELVES = FurnitureSpec(
    name="shelves",
    build=build_shelves,
    width=(0.6, 0.95),
    height=(1.1, 1.8),
    depth=0.34,
    clearance=0.5,
)
