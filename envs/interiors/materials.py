"""Materials, and the random palette of a room."""

import colorsys
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Self

from egoview.envs.interiors.textures import NO_TEXTURE, TEXTURE_FAMILIES, TEXTURE_IDS

INTERIOR_HUES = (0.98, 0.03, 0.07, 0.11, 0.13, 0.24, 0.42, 0.5, 0.55, 0.59, 0.63)
"""Hues that are common in interiors: wine, terracotta, ocher, sage, teal and blues."""
HUE_JITTER = 0.02
# Repeated entries are more likely.
WALL_TEXTURES = ("plaster", "plaster", "plaster", "plaster", "stripes", "lattice")
ACCENT_WALL_TEXTURES = ("plaster", "stripes", "lattice", "bricks", "boards")
FLOOR_TEXTURES = ("planks", "planks", "parquet", "tiles", "tiles", "checks", "carpet")
WOOD_FLOOR_TEXTURES = ("planks", "parquet")


class Material(NamedTuple):
    """An RGB color in [0, 1] that multiplies a texture. An emissive material ignores lighting."""

    red: float
    green: float
    blue: float
    texture_id: int = 0
    is_emissive: bool = False

    def scale_color(self, factor: float) -> "Material":
        """Return a copy whose color is multiplied by `factor`."""
        red, green, blue, texture_id, is_emissive = self
        return Material(red * factor, green * factor, blue * factor, texture_id, is_emissive)

    def replace_texture(self, texture_name: str) -> "Material":
        """Return a copy with another texture."""
        return Material(
            self.red, self.green, self.blue, TEXTURE_IDS[texture_name], self.is_emissive
        )


WHITE = Material(1, 1, 1)
METAL = Material(0.68, 0.7, 0.73)
BLACK_PLASTIC = Material(0.13, 0.13, 0.15)
WATER = Material(0.6, 0.78, 0.86)
GLASS = Material(0.76, 0.86, 0.9, TEXTURE_IDS["glass"])
LAMPSHADE = Material(1, 0.95, 0.8, is_emissive=True)


def make_hsv_material(
    hue: float, saturation: float, value: float, texture_name: str = NO_TEXTURE
) -> Material:
    """Return a material from HSV components in [0, 1]. `hue` wraps around."""
    return Material(*colorsys.hsv_to_rgb(hue % 1, saturation, value), TEXTURE_IDS[texture_name])


def make_image_material(texture_name: str, is_emissive: bool = False) -> Material:
    """Return a material that shows a texture untinted."""
    return Material(1, 1, 1, TEXTURE_IDS[texture_name], is_emissive)


def sample_texture_name(rng: Random, family: str) -> str:
    """Return the name of a random variant in one of the `TEXTURE_FAMILIES`."""
    return f"{family} {rng.randrange(TEXTURE_FAMILIES[family].variant_count)}"


def sample_colorful_material(rng: Random) -> Material:
    """Return a random saturated color, for a small object."""
    hue = rng.choice(INTERIOR_HUES)
    return make_hsv_material(hue, rng.uniform(0.25, 0.65), rng.uniform(0.55, 0.9))


def _sample_wood(rng: Random, texture_name: str) -> Material:
    darkness = rng.random()
    saturation, value = 0.3 + 0.28 * darkness, 0.92 - 0.46 * darkness
    return make_hsv_material(rng.uniform(0.06, 0.1), saturation, value, texture_name)


@dataclass(frozen=True)
class Palette:
    """The materials that a room's objects share. `enamel` is for appliances and plumbing."""

    wall: Material
    accent_wall: Material
    floor: Material
    trim: Material
    wood: Material
    cabinet: Material
    countertop: Material
    enamel: Material
    fabric: Material
    accent: Material
    linen: Material

    @classmethod
    def sample(cls, rng: Random) -> Self:
        """Return a random palette, built around a primary and a secondary hue."""

        def sample_material(
            hue: float,
            saturation: tuple[float, float],
            value: tuple[float, float],
            texture_name: str = NO_TEXTURE,
        ) -> Material:
            return make_hsv_material(
                hue, rng.uniform(*saturation), rng.uniform(*value), texture_name
            )

        primary_hue, secondary_hue = (
            hue + rng.uniform(-HUE_JITTER, HUE_JITTER) for hue in rng.sample(INTERIOR_HUES, 2)
        )
        wall_texture = rng.choice(WALL_TEXTURES)
        wall_hue = rng.choice((primary_hue, 0.11))
        wall = sample_material(wall_hue, (0.02, 0.2), (0.78, 0.96), wall_texture)
        accent_texture = rng.choice(ACCENT_WALL_TEXTURES)
        accent_wall = sample_material(primary_hue, (0.12, 0.36), (0.6, 0.88), accent_texture)
        floor_texture = rng.choice(FLOOR_TEXTURES)
        floor_hue = rng.choice((secondary_hue, 0.1))
        floor = sample_material(floor_hue, (0.02, 0.18), (0.48, 0.78), floor_texture)
        wood = _sample_wood(rng, "grain")
        cabinet_hue = rng.choice((primary_hue, secondary_hue))
        painted_cabinet = sample_material(cabinet_hue, (0, 0.28), (0.5, 0.93))
        return cls(
            wall=wall,
            accent_wall=rng.choice((wall, accent_wall)),
            floor=_sample_wood(rng, floor_texture)
            if floor_texture in WOOD_FLOOR_TEXTURES
            else floor,
            trim=sample_material(hue=0.12, saturation=(0, 0.06), value=(0.9, 0.97)),
            wood=wood,
            cabinet=rng.choice((wood, painted_cabinet)),
            countertop=make_hsv_material(
                0.1, rng.uniform(0, 0.12), rng.choice((0.3, 0.55, 0.92)), "stone"
            ),
            enamel=sample_material(hue=rng.random(), saturation=(0, 0.06), value=(0.86, 0.97)),
            fabric=sample_material(secondary_hue, (0.08, 0.45), (0.42, 0.8), "cloth"),
            accent=sample_material(primary_hue, (0.3, 0.58), (0.5, 0.85)).replace_texture(
                rng.choice(("cloth", "plaid"))
            ),
            linen=sample_material(hue=0.12, saturation=(0, 0.1), value=(0.9, 1)),
        )
