"""The procedural textures that all rooms share.

A generator returns (H, W) gray values, which a material's color tints, or (H, W, 3) RGB, in [0, 1].
A texture's name seeds its generator, so renaming a texture changes the rooms.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from egoview.core.arrays import NDArray
from egoview.envs.rendering.model_format import pack_texture

TEXTURE_SIDE = 256
# The coordinates of each texel's center, in [0, 1], with Y down.
Y, X = (np.mgrid[:TEXTURE_SIDE, :TEXTURE_SIDE] + 0.5) / TEXTURE_SIDE
STRETCH_TO_FIT = 0.0
"""The period of a texture that covers its face once instead of repeating."""
JOINT_BRIGHTNESS = 0.68
BLACKBOARD_LINES = ("A B C D E F", "2 + 3 = 5", "y = 4x - 1", "a b c  1 2 3")


def _sample_noise(rng: Generator, row_count: int, column_count: int) -> NDArray:
    """Return tileable value noise with a standard deviation near 1, from a lattice of this size."""
    lattice = np.tile(rng.normal(size=(row_count, column_count)), (3, 3))
    noise = cv2.resize(lattice, (3 * TEXTURE_SIDE, 3 * TEXTURE_SIDE), interpolation=cv2.INTER_CUBIC)
    return noise[TEXTURE_SIDE:-TEXTURE_SIDE, TEXTURE_SIDE:-TEXTURE_SIDE]


def _sample_colors(rng: Generator, count: int, max_saturation: float, min_value: float) -> NDArray:
    """Return RGB colors (count, 3), with warm hues and their complements."""
    hsv = rng.uniform([-15, 0.1, min_value], [60, max_saturation, 0.95], (1, count, 3))
    is_complement = rng.random(count) < 0.45
    hsv[..., 0] = (hsv[..., 0] + 170 * is_complement) % 360
    return cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)[0]


def _generate_slabs(
    rng: Generator, row_count: int, column_count: int, row_shift: float, joint_width: float
) -> NDArray:
    """Return a brick pattern: slabs of random brightness, separated by dark joints.

    `row_shift` is in slab widths, and `joint_width` is a fraction of the texture's side.
    """
    row = (Y * row_count).astype(int)
    column = (X * column_count + row * row_shift) % column_count
    brightness = rng.uniform(0.9, 1, (row_count, column_count))[row, column.astype(int)]
    is_row_joint = Y * row_count % 1 < joint_width * row_count
    is_column_joint = column % 1 < joint_width * column_count
    return brightness * np.where(is_row_joint | is_column_joint, JOINT_BRIGHTNESS, 1)


def _generate_wood_grain(rng: Generator) -> NDArray:
    return 0.88 + 0.045 * _sample_noise(rng, 48, 3) + 0.03 * _sample_noise(rng, 12, 2)


def _generate_planks(rng: Generator) -> NDArray:
    planks = _generate_slabs(rng, row_count=12, column_count=2, row_shift=0.37, joint_width=0.005)
    return planks**1.6 * (_generate_wood_grain(rng) + 0.1)


def _make_checkerboard() -> NDArray:
    """Return 4 x 4 squares of 0 and 1."""
    return (X * 4 // 1 + Y * 4 // 1) % 2


def _generate_parquet(rng: Generator) -> NDArray:
    strips = _generate_slabs(rng, row_count=16, column_count=4, row_shift=0, joint_width=0.004)
    strips = strips**1.5 * (_generate_wood_grain(rng) + 0.1)
    return np.where(_make_checkerboard(), strips, strips.T)


def _generate_checks(rng: Generator) -> NDArray:
    return 0.97 - 0.3 * _make_checkerboard()


def _generate_carpet(rng: Generator) -> NDArray:
    return 0.9 + 0.04 * _sample_noise(rng, 96, 96) + 0.015 * _sample_noise(rng, 9, 9)


def _generate_plaster(rng: Generator) -> NDArray:
    return 0.96 + 0.012 * _sample_noise(rng, 40, 40) + 0.008 * _sample_noise(rng, 6, 6)


def _generate_stripes(rng: Generator) -> NDArray:
    return 0.98 - 0.08 * (X * 6 % 1 < 0.45)


def _generate_lattice(rng: Generator) -> NDArray:
    is_diagonal = abs(abs(X * 4 % 1 - 0.5) - abs(Y * 3 % 1 - 0.5)) < 0.07
    return 0.99 - 0.1 * is_diagonal


def _generate_boards(rng: Generator) -> NDArray:
    return 0.98 - 0.2 * (X * 8 % 1 < 0.08)


def _generate_cloth(rng: Generator) -> NDArray:
    return 0.93 + 0.03 * _sample_noise(rng, 64, 64)


def _generate_plaid(rng: Generator) -> NDArray:
    stripes = 1 - 0.16 * (X * 4 % 1 < 0.4) - 0.16 * (Y * 4 % 1 < 0.4)
    return stripes + 0.01 * _sample_noise(rng, 64, 64)


def _generate_folds(rng: Generator) -> NDArray:
    return 0.84 + 0.14 * np.sin(X * 12 * np.pi + _sample_noise(rng, 2, 4))


def _generate_stone(rng: Generator) -> NDArray:
    return 0.88 + 0.05 * _sample_noise(rng, 50, 50) + 0.04 * _sample_noise(rng, 7, 7)


def _generate_glass(rng: Generator) -> NDArray:
    return 0.86 + 0.1 * np.sin(9 * X + 6 * Y) * np.sin(4 * X + 3 * Y)


def _generate_rug(rng: Generator) -> NDArray:
    """Return a striped border around a grid of concentric diamonds."""
    edge_distance = np.minimum(np.minimum(X, 1 - X), np.minimum(Y, 1 - Y))
    diamond_count = rng.integers(2, 5)
    diamond_distance = abs(X * diamond_count % 1 - 0.5) + abs(Y * diamond_count % 1 - 0.5)
    is_border = edge_distance < 0.12
    band = np.where(is_border, edge_distance * 25, diamond_distance * rng.integers(3, 7)).astype(
        int
    )
    return rng.permutation([1, 0.84, 0.62])[band % 3] * (0.97 + 0.025 * _sample_noise(rng, 80, 80))


def _generate_book_spines(rng: Generator) -> NDArray:
    book_count, label_height = 10, 0.1
    boundaries = np.sort(rng.random(book_count - 1)) * 0.5 + np.arange(1, book_count) / 20
    book = np.searchsorted(boundaries, X)
    image = _sample_colors(rng, book_count, max_saturation=0.75, min_value=0.35)[book]
    label_top = rng.uniform(0.12, 0.4, book_count)[book]
    image[(label_top < Y) & (label_top + label_height > Y)] = (0.88, 0.85, 0.74)
    is_gap = book != np.roll(book, 3, axis=1)
    return image * np.where(is_gap, 0.45, 1)[..., None]


def _generate_landscape(rng: Generator) -> NDArray:
    """Return sky and clouds above buildings or hills, with trees in front."""
    image = np.array([0.5, 0.72, 0.97]) + Y[..., None] * [0.6, 0.35, 0.05]
    clouds = (_sample_noise(rng, 8, 4) + 0.4 * _sample_noise(rng, 20, 12) - 0.5).clip(0, 1)
    image += (1 - image) * clouds[..., None]
    if rng.random() < 0.5:
        building_count = 9
        building = (X * building_count).astype(int)
        window_darkness = 0.14 * (X * 36 % 1 < 0.5) * (Y * 24 % 1 < 0.5)
        facade = rng.uniform(0.62, 0.85, building_count)[building] - window_darkness
        is_building = rng.uniform(0.35, 0.65, building_count)[building] < Y
        image[is_building] = facade[is_building, None] * [1, 0.98, 1]
    else:
        is_hill = 0.58 + 0.05 * _sample_noise(rng, 1, 4) < Y
        image[is_hill] = (0.6, 0.74, 0.7)
    is_tree = 0.76 + 0.05 * _sample_noise(rng, 1, 7) + 0.02 * _sample_noise(rng, 30, 30) < Y
    image[is_tree] = (1 + 0.13 * _sample_noise(rng, 24, 24))[is_tree, None] * [0.42, 0.6, 0.32]
    return image


def _generate_painting(rng: Generator) -> NDArray:
    """Return abstract art inside a white border."""
    colors = _sample_colors(rng, 6, max_saturation=0.7, min_value=0.45)
    style = ("ridges", "circles", "squares")[rng.integers(3)]
    if style == "ridges":
        is_below_ridge = [
            0.25 + 0.17 * ridge + 0.05 * _sample_noise(rng, 1, 3 + ridge) < Y for ridge in range(4)
        ]
        image = colors[np.sum(is_below_ridge, axis=0)]
    else:
        image = np.full((TEXTURE_SIDE, TEXTURE_SIDE, 3), 0.9)
        for color, (x, y, size) in zip(colors, rng.uniform(0.2, 0.8, (6, 3)), strict=True):
            if style == "circles":
                distance = np.hypot(X - x, Y - y)
            else:
                distance = np.maximum(abs(X - x), abs(Y - y))
            image[distance < 0.3 * size] = color
    is_border = np.maximum(abs(X - 0.5), abs(Y - 0.5)) > 0.42
    image[is_border] = 0.95
    return image


def _generate_computer_screen(rng: Generator) -> NDArray:
    image = np.array([0.15, 0.32, 0.58]) + 0.2 * Y[..., None]
    line_count = 14
    is_window = (abs(X - 0.55) < 0.33) & (abs(Y - 0.47) < 0.34)
    line_end = rng.uniform(0.5, 0.85, line_count)[(Y * line_count).astype(int)]
    is_text = (Y * line_count % 1 < 0.35) & (X > 0.28) & (line_end > X)
    image[is_window] = np.where(is_text, 0.5, 0.95)[is_window, None]
    is_taskbar = Y > 0.93
    image[is_taskbar] = 0.12
    return image


def _generate_blackboard(rng: Generator) -> NDArray:
    board_color, chalk_color = (48, 78, 64), (230, 232, 225)
    image = np.full((TEXTURE_SIDE, TEXTURE_SIDE, 3), board_color, np.uint8)
    for line_index, text in enumerate(BLACKBOARD_LINES):
        origin = int(rng.integers(12, 60)), 50 + 54 * line_index
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.9, chalk_color, 2, cv2.LINE_AA)
    return image / 255


def _generate_clock_face(rng: Generator) -> NDArray:
    radius, angle = np.hypot(X - 0.5, Y - 0.5), np.arctan2(X - 0.5, 0.5 - Y)
    is_hour_mark = (radius > 0.35) & (radius < 0.42) & (np.cos(12 * angle) > 0.75)
    is_dark = (radius > 0.45) | is_hour_mark
    for hand_angle, hand_length in ((2.1, 0.22), (-0.6, 0.33)):
        is_dark |= (radius < hand_length) & (radius * abs(angle - hand_angle) < 0.022)
    return np.where(is_dark, 0.15, 1.0)


def _generate_burners(rng: Generator) -> NDArray:
    is_ring = abs(np.hypot(X * 2 % 1 - 0.5, Y * 2 % 1 - 0.5) - 0.27) < 0.07
    return np.where(is_ring, 0.55, 0.12)


class TextureSpec(NamedTuple):
    """A texture's generator, and the distance in meters after which it repeats."""

    generate: Callable[[Generator], NDArray]
    period: float = STRETCH_TO_FIT


class TextureFamily(NamedTuple):
    """A generator of several stretched textures, which are named `rug 0`, `rug 1` and so on."""

    generate: Callable[[Generator], NDArray]
    variant_count: int


def _make_slab_generator(
    rows: int, columns: int, shift: float, joint: float
) -> Callable[[Generator], NDArray]:
    return partial(
        _generate_slabs, row_count=rows, column_count=columns, row_shift=shift, joint_width=joint
    )


TEXTURE_FAMILIES = {
    "rug": TextureFamily(_generate_rug, variant_count=6),
    "spines": TextureFamily(_generate_book_spines, variant_count=8),
    "outdoors": TextureFamily(_generate_landscape, variant_count=8),
    "painting": TextureFamily(_generate_painting, variant_count=16),
}
TEXTURE_SPECS = {
    "planks": TextureSpec(_generate_planks, period=2.0),
    "parquet": TextureSpec(_generate_parquet, period=1.6),
    "tiles": TextureSpec(_make_slab_generator(rows=4, columns=4, shift=0, joint=0.008), 1.6),
    "checks": TextureSpec(_generate_checks, period=1.5),
    "carpet": TextureSpec(_generate_carpet, period=1.5),
    "plaster": TextureSpec(_generate_plaster, period=2.0),
    "stripes": TextureSpec(_generate_stripes, period=1.2),
    "lattice": TextureSpec(_generate_lattice, period=1.0),
    "bricks": TextureSpec(_make_slab_generator(rows=12, columns=4, shift=0.5, joint=0.008), 1.1),
    "boards": TextureSpec(_generate_boards, period=1.0),
    "grain": TextureSpec(_generate_wood_grain, period=0.9),
    "cloth": TextureSpec(_generate_cloth, period=0.7),
    "plaid": TextureSpec(_generate_plaid, period=0.8),
    "folds": TextureSpec(_generate_folds, period=0.6),
    "stone": TextureSpec(_generate_stone, period=0.8),
    "wicker": TextureSpec(_make_slab_generator(rows=12, columns=8, shift=0.5, joint=0.025), 0.4),
    "keys": TextureSpec(_make_slab_generator(rows=5, columns=14, shift=0.3, joint=0.025)),
    "glass": TextureSpec(_generate_glass),
    "desktop": TextureSpec(_generate_computer_screen),
    "writing": TextureSpec(_generate_blackboard),
    "dial": TextureSpec(_generate_clock_face),
    "burners": TextureSpec(_generate_burners),
    **{
        f"{name} {variant}": TextureSpec(family.generate)
        for name, family in TEXTURE_FAMILIES.items()
        for variant in range(family.variant_count)
    },
}
NO_TEXTURE = ""
TEXTURE_IDS = {name: texture_id for texture_id, name in enumerate([NO_TEXTURE, *TEXTURE_SPECS])}


class TextureLibrary(NamedTuple):
    """All textures, packed for the rasterizer.

    Attributes:
        buffer: uint32 words of the packed textures.
        offsets: Each texture's offset in `buffer`, by texture ID. ID 0, no texture, has offset 0.
        periods: Each texture's period in meters, or `STRETCH_TO_FIT`, by texture ID.
    """

    buffer: NDArray
    offsets: NDArray
    periods: NDArray


@cache
def get_texture_library() -> TextureLibrary:
    """Return the texture library, which is generated on the first call."""
    blocks = [np.zeros(1, np.uint32)]
    for name, spec in TEXTURE_SPECS.items():
        image = spec.generate(np.random.default_rng(list(name.encode())))
        channels = image.reshape(TEXTURE_SIDE, TEXTURE_SIDE, -1)
        rgb = np.broadcast_to(channels, (TEXTURE_SIDE, TEXTURE_SIDE, 3))
        blocks.append(pack_texture((255 * rgb.clip(0, 1)).astype(np.uint8)))
    offsets = np.cumsum([0, *map(len, blocks[:-1])])
    periods = np.array([STRETCH_TO_FIT, *(spec.period for spec in TEXTURE_SPECS.values())])
    return TextureLibrary(np.concatenate(blocks), offsets, periods)
