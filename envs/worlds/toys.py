"""`toys`: a built-in world that is designed to reward active viewpoint selection.

A toy is a hollow rocket with a token inside its open end, and its class is the token's color and
shape. The token is visible from about a quarter of the viewpoints. The hull's shape, colors and
trim are sampled independently of the class, and the opening faces a random direction, so nothing
else distinguishes the classes. The nose and the fins, which are visible from everywhere, indicate
where the opening is.
"""

import colorsys
from collections.abc import Callable

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.cache.blob_store import BlobStore
from egoview.core.data.embodiment import Embodiment
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.scene_splits import assign_splits
from egoview.core.data.world import World
from egoview.core.geometry.cameras import make_orbit_cameras
from egoview.core.geometry.mesh import Mesh
from egoview.core.geometry.mesh_primitives import (
    make_box_mesh,
    make_lathe_mesh,
    make_sphere_mesh,
    make_torus_mesh,
    make_z_rotation,
    transform_mesh,
)
from egoview.core.hashing import compute_hash
from egoview.envs.rendering.mesh_packing import pack_meshes
from egoview.envs.worlds.meshes import MESH_CACHE_VERSION, MODEL_VARIANT, MeshRenderer
from egoview.envs.worlds.registry import WorldRequest

VERSION = 1
"""Increment this when a change alters the toys. Runs record it."""
TOYS_PER_CLASS = 250
HUES = {"blue": 0.6, "green": 0.34, "red": 0.0, "yellow": 0.15}
TOKEN_BUILDERS: dict[str, Callable[[float, NDArray], list[Mesh]]] = {
    "ball": lambda size, color: [make_sphere_mesh(0.8 * size, color)],
    "cross": lambda size, color: [
        make_box_mesh(size * np.array(sides), color) for sides in ((2.1, 0.5, 0.5), (0.5, 2.1, 0.5))
    ],
    "ring": lambda size, color: [make_torus_mesh(0.8 * size, 0.24 * size, color)],
}
CLASSES = [f"{hue} {shape}" for hue in HUES for shape in TOKEN_BUILDERS]
TOY_COUNT = len(CLASSES) * TOYS_PER_CLASS
CAVITY_COLOR = (28, 28, 34)
RIM_COLOR = (235, 235, 235)


class ToyAssets(AssetCache):
    """The packed model of each toy, ordered by class."""

    def __init__(self, seed: int) -> None:
        hashes = [compute_hash("toys", VERSION, seed, index) for index in range(TOY_COUNT)]
        super().__init__(hashes, BlobStore("toys", VERSION, MESH_CACHE_VERSION, seed), "toys")
        self._seed = seed

    def build_assets(self, index: int, variant: Variant) -> dict[str, NDArray]:
        rng = np.random.default_rng([self._seed, index])
        return {MODEL_VARIANT: pack_meshes(make_toy(CLASSES[index // TOYS_PER_CLASS], rng))}


def load_world(request: WorldRequest) -> World:
    """Return the world of toys, all of which are generated now."""
    assets = ToyAssets(request.seed)
    assets.build_missing(range(TOY_COUNT), MODEL_VARIANT)
    labels = [index // TOYS_PER_CLASS for index in range(TOY_COUNT)]
    names = [f"{name} {rank + 1}" for name in CLASSES for rank in range(TOYS_PER_CLASS)]
    splits = assign_splits(assets.hashes, labels)
    return World.from_parts(
        SceneIndex.create(names, CLASSES, labels, assets.hashes, splits=splits),
        MeshRenderer(assets, assets.hashes),
        Embodiment(),
        source=request.source,
        version=VERSION,
    )


def make_toy(class_name: str, rng: np.random.Generator) -> list[Mesh]:
    """Return a random toy: built along z with its opening at z = 0, then rotated at random."""
    hue_name, shape_name = class_name.split()
    opening_radius = rng.uniform(0.62, 0.72)
    length = rng.uniform(1.35, 1.7)
    cavity_depth = rng.uniform(0.48, 0.58)
    hue = HUES[hue_name] + rng.normal(0, 0.012)
    token_color = _convert_hsv_to_rgb(hue, rng.uniform(0.75, 1), rng.uniform(0.9, 1))
    token_size = opening_radius * rng.uniform(0.6, 0.7)
    token_rotation = make_z_rotation(rng.uniform(0, 2 * np.pi))
    token_center = (*rng.uniform(-0.04, 0.04, 2), cavity_depth - 0.1)
    token = [
        transform_mesh(part, token_rotation, token_center)
        for part in TOKEN_BUILDERS[shape_name](token_size, token_color)
    ]
    opening_angles = np.array([[rng.uniform(0, 360), rng.uniform(-50, 50)]])
    roll = make_z_rotation(rng.uniform(0, 2 * np.pi))
    rotation = make_orbit_cameras(opening_angles, 0)[0, :3, :3] @ roll
    hull = _make_hull(opening_radius, length, cavity_depth, rng)
    return [transform_mesh(part, rotation) for part in token + hull]


def _make_hull(
    opening_radius: float, length: float, cavity_depth: float, rng: np.random.Generator
) -> list[Mesh]:
    base_color, trim_color, fin_color = (
        _convert_hsv_to_rgb(*rng.uniform([0, 0.35, 0.75], [1, 0.9, 1])) for _ in range(3)
    )
    outer_radius = opening_radius + 0.07
    bulge = rng.uniform(0, 0.14)
    body_fractions = np.linspace(0, 1, 4)
    body_length = cavity_depth + 0.3
    body_profile = np.c_[
        outer_radius + bulge * np.sin(np.pi * body_fractions), body_length * body_fractions
    ]
    nose_fractions = np.linspace(0, 1, 5)[1:]
    nose_radii = outer_radius * (1 - nose_fractions ** rng.uniform(1, 2.2))
    nose_z = body_length + (length - cavity_depth) * 0.85 * nose_fractions
    cavity_profile = [
        (0, cavity_depth + 0.25),
        (opening_radius, cavity_depth + 0.2),
        (opening_radius, 0),
    ]
    profile = np.vstack([cavity_profile, body_profile, np.c_[nose_radii, nose_z]])
    stripe_count = len(body_profile) + len(nose_radii) - 2
    stripe_colors = [trim_color if rng.random() < 0.3 else base_color for _ in range(stripe_count)]
    colors = np.array([CAVITY_COLOR, CAVITY_COLOR, RIM_COLOR, *stripe_colors, trim_color])
    parts = [make_lathe_mesh(profile, int(rng.choice([6, 8, 12, 24])), colors)]

    fin_count = rng.integers(3, 6)
    fin_span = rng.uniform(0.18, 0.3) + bulge
    fin_chord = rng.uniform(0.3, 0.55)
    fin = transform_mesh(
        make_box_mesh((fin_span, 0.07, fin_chord), fin_color),
        translation=(opening_radius + fin_span / 2 + 0.04, 0, fin_chord / 2),
    )
    for index in range(fin_count):
        parts.append(transform_mesh(fin, make_z_rotation(2 * np.pi * index / fin_count)))
    if rng.random() < 0.5:
        tip = make_sphere_mesh(rng.uniform(0.1, 0.17), fin_color)
        parts.append(transform_mesh(tip, translation=(0, 0, nose_z[-1] - 0.05)))
    return parts


def _convert_hsv_to_rgb(hue: float, saturation: float, value: float) -> NDArray:
    return (255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))).astype(np.uint8)
