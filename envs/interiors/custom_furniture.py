"""Uses the meshes of a user's dataset as furniture."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import normalize_name
from egoview.envs.interiors import appliances, decor, furniture
from egoview.envs.interiors.furniture_spec import FurnitureSpec
from egoview.envs.interiors.materials import BLACK_PLASTIC, WHITE, Material, Palette
from egoview.envs.interiors.mesh_builder import MeshBuilder
from egoview.envs.interiors.shapes import make_shape
from egoview.envs.rendering.mesh_packing import simplify_mesh

MAX_FACE_COUNT = 700
INITIAL_CELL_SIZE = 1 / 64
CELL_SIZE_GROWTH = 1.3
MAX_EXTRA_OBJECT_COUNT = 3
EXTRA_OBJECT_SIZE_RANGE = (0.5, 1.0)
"""The longest side of a mesh that replaces no furniture, in meters."""
MIN_EXTRA_OBJECT_SIDE = 0.02
EXTRA_OBJECT_CLEARANCE = 0.3
# Weights in the cost of an orientation.
TOP_OFFSET_WEIGHT = 4
DETAIL_OFFSET_WEIGHT = 0.5

UNMATCHED = ""
"""The furniture name of a class that matches no built-in furniture."""
STRUCTURAL_NAMES = (decor.DOOR.name, decor.WINDOW.name)
"""These are part of the walls, so a class of the same name does not replace them."""
REPLACEABLE_NAMES = {
    spec.name
    for module in (furniture, appliances, decor)
    for spec in vars(module).values()
    if isinstance(spec, FurnitureSpec) and spec.name not in STRUCTURAL_NAMES
}
SYNONYMS = {
    "bath": "bathtub",
    "bookcase": "bookshelf",
    "couch": "sofa",
    "nightstand": "night stand",
    "refrigerator": "fridge",
    "tv": "television",
}
SCREEN_NAMES = ("monitor", "television")
UPHOLSTERED_NAMES = ("sofa", "armchair", "bed", "office chair")
ENAMELED_NAMES = ("bathtub", "toilet", "sink", "fridge", "washing machine", "stove")


def match_furniture_name(class_name: str) -> str:
    """Return the name of the built-in furniture that a class replaces, or `UNMATCHED`."""
    name = normalize_name(class_name).replace("_", " ").replace("-", " ")
    candidates = (SYNONYMS.get(variant, variant) for variant in (name, name.removesuffix("s")))
    return next(
        (candidate for candidate in candidates if candidate in REPLACEABLE_NAMES), UNMATCHED
    )


class CustomFurniture:
    """Chooses meshes for rooms from a dataset, so that no held-out mesh is in a training room.

    Args:
        names: The name of each scene, which is one mesh.
        classes: The class names.
        labels: int (S,) index into `classes` of each scene, or -1 if it is unlabeled.
        splits: str (S,) split of each scene.
        read_faces: Returns a scene's corners (F, 3, 3) in OpenCV's axes, and their RGB uint8
            colors (F, 3, 3) or None.

    Attributes:
        scene_pools: The scene indices for each (split, furniture name).
    """

    def __init__(
        self,
        *,
        names: Sequence[str],
        classes: Sequence[str],
        labels: NDArray,
        splits: NDArray,
        read_faces: Callable[[int], tuple[NDArray, NDArray | None]],
    ) -> None:
        self._names = names
        self._classes = classes
        self._labels = labels
        self._read_faces = read_faces
        furniture_names = np.array([*map(match_furniture_name, classes), UNMATCHED])[labels]
        self.scene_pools: dict[tuple[str, str], list[int]] = {}
        for scene_index, pool_key in enumerate(zip(splits, furniture_names, strict=True)):
            self.scene_pools.setdefault(pool_key, []).append(scene_index)

    def substitute_mesh(self, split: str, seed: str, spec: FurnitureSpec) -> FurnitureSpec:
        """Return `spec`, changed to build a mesh of the matching class if there is one.

        The mesh depends only on the room's `seed` and the name, so a room's chairs all match.
        """
        pool = self._get_pool(split, spec.name)
        if not pool:
            return spec
        scene_index = Random(f"{seed} {spec.name}").choice(pool)
        return spec._replace(build=partial(self._build_mesh, scene_index, spec.name))

    def sample_extra_furniture(self, split: str, seed: str) -> list[FurnitureSpec]:
        """Return a few of the meshes that match no built-in furniture, in their own proportions."""
        rng, pool = Random(f"{seed} extras"), self._get_pool(split, UNMATCHED)
        specs = []
        for scene_index in rng.sample(pool, min(MAX_EXTRA_OBJECT_COUNT, len(pool))):
            corners, _ = self._read_faces(scene_index)
            extent = np.ptp(corners, axis=(0, 1))
            size = extent / extent.max() * rng.uniform(*EXTRA_OBJECT_SIZE_RANGE)
            width, height, depth = size.clip(MIN_EXTRA_OBJECT_SIDE).tolist()
            label = self._labels[scene_index]
            name = self._classes[label] if label >= 0 else self._names[scene_index]
            build = partial(self._build_mesh, scene_index, name)
            specs.append(FurnitureSpec(name, build, width, height, depth, EXTRA_OBJECT_CLEARANCE))
        return specs

    def _get_pool(self, split: str, furniture_name: str) -> list[int]:
        """Return scene indices. Held-out rooms may fall back on training meshes, not vice versa."""
        pools = (self.scene_pools.get((name, furniture_name)) for name in (split, "train", "all"))
        return next(filter(None, pools), [])

    def _build_mesh(
        self,
        scene_index: int,
        name: str,
        builder: MeshBuilder,
        width: float,
        height: float,
        depth: float,
    ) -> None:
        corners, colors = _decimate_faces(*self._read_faces(scene_index))
        # Negation turns a mesh's front from -z to z and its up from -y to y. It also mirrors the
        # mesh, which baking the room reverses.
        orientation_count = 4 if name in REPLACEABLE_NAMES else 1
        orientations = [-corners @ _make_y_rotation(turns) for turns in range(orientation_count)]
        corners = min(orientations, key=partial(_compute_orientation_cost, width / depth))
        shape = make_shape(
            _fit_to_unit_cube(corners), 1.0 if colors is None else colors / 255, smooth=False
        )
        material = _get_default_material(name, builder.palette) if colors is None else WHITE
        builder.add_shape(shape, (0, 0, depth / 2), (width, height, depth), material)


def _get_default_material(furniture_name: str, palette: Palette) -> Material:
    """Return the material for a mesh that has no colors."""
    if furniture_name in SCREEN_NAMES:
        return BLACK_PLASTIC.scale_color(1.6)
    if furniture_name in UPHOLSTERED_NAMES:
        return palette.fabric
    if furniture_name in ENAMELED_NAMES:
        return palette.enamel
    return palette.wood


def _make_y_rotation(quarter_turns: int) -> NDArray:
    return np.linalg.matrix_power(np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]]), quarter_turns)


def _decimate_faces(corners: NDArray, colors: NDArray | None) -> tuple[NDArray, NDArray | None]:
    """Return `corners` and `colors` (F, 3, 3), simplified to at most `MAX_FACE_COUNT` faces."""
    vertices, faces = corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3)
    face_indices, cell_size = np.arange(len(faces)), INITIAL_CELL_SIZE
    while len(face_indices) > MAX_FACE_COUNT:
        cell_size *= CELL_SIZE_GROWTH
        vertices, faces, retained_indices = simplify_mesh(vertices, faces, cell_size)
        face_indices = face_indices[retained_indices]
    return vertices[faces], None if colors is None else colors[face_indices]


def _fit_to_unit_cube(corners: NDArray) -> NDArray:
    return (corners - corners.min(axis=(0, 1))) / np.ptp(corners, axis=(0, 1)).clip(1e-6) - 0.5


def _compute_orientation_cost(target_aspect_ratio: float, corners: NDArray) -> float:
    """Return a heuristic cost that is lowest if the mesh faces forward. Datasets do not say.

    A forward-facing mesh has the target's ratio of width to depth, is highest at the back, as
    chairs and beds are, and has more faces at the front, as cabinets do.
    """
    width, _, depth = np.ptp(corners, axis=(0, 1)).clip(1e-6)
    unit_corners = _fit_to_unit_cube(corners)
    ab, ac = (unit_corners[:, 1:] - unit_corners[:, :1]).swapaxes(0, 1)
    areas = np.linalg.norm(np.cross(ab, ac), axis=1)
    _, centroid_y, centroid_z = unit_corners.mean(axis=1).T
    is_in_top_quarter = centroid_y > 0.25
    top_offset = np.average(centroid_z, weights=areas * is_in_top_quarter + 1e-12)
    aspect_error = abs(np.log(width / depth / target_aspect_ratio))
    return aspect_error + TOP_OFFSET_WEIGHT * top_offset - DETAIL_OFFSET_WEIGHT * centroid_z.mean()
