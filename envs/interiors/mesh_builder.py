"""Accumulates a room's parts in a list, and converts them to one mesh in a vectorized pass."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.interiors.materials import Material, Palette
from egoview.envs.interiors.shapes import BEVELED_BOX, BOX, PrimitiveShape, normalize_vectors
from egoview.envs.interiors.textures import STRETCH_TO_FIT, get_texture_library

MAX_BEVEL_WIDTH = 0.045
MIN_BEVELS_PER_SIDE = 2.2
"""A thin part gets a narrower bevel, so that the two bevels of a side never meet."""
NO_LIGHT_MAP = -1
"""The light map index of a part whose lighting is baked into its vertex colors."""
UV_AXES = np.array([[2, 1], [0, 2], [0, 1]])
"""The axes that give (u, v) for a face whose normal is closest to x, y or z."""

type Float3 = tuple[float, float, float]


class LocalFrame(NamedTuple):
    """An object's coordinate frame: a position in meters, and a yaw about y in radians.

    The origin is the middle of the object's bottom back edge. Local x runs along the back, y is up,
    and z points forward.
    """

    x: float = 0
    y: float = 0
    z: float = 0
    yaw: float = 0

    @property
    def position(self) -> Float3:
        return self.x, self.y, self.z

    def make_child(self, x: float, y: float, z: float, yaw: float = 0) -> "LocalFrame":
        """Return the frame at local position (x, y, z), rotated by a further `yaw`."""
        sin, cos = math.sin(self.yaw), math.cos(self.yaw)
        return LocalFrame(
            self.x + x * cos + z * sin, self.y + y, self.z - x * sin + z * cos, self.yaw + yaw
        )


class RoomMesh(NamedTuple):
    """A room's geometry, in meters with y up.

    Attributes:
        positions: (V, 3).
        normals: (V, 3).
        colors: (V, 3) RGB albedo.
        probe_positions: (V, 3) where each vertex's lighting is sampled, inset from its face's edge.
        is_emissive: bool (V,).
        faces: (F, 4) vertex indices, as in `PrimitiveShape`.
        uv: (F, 3, 2) texture coordinates.
        texture_ids: (F,).
        instance_ids: (F,) indices into `MeshBuilder.object_names`.
        light_map_indices: (F,) the wall, floor or ceiling that a face lies on, or `NO_LIGHT_MAP`.
        is_two_sided: bool (F,).
    """

    positions: NDArray
    normals: NDArray
    colors: NDArray
    probe_positions: NDArray
    is_emissive: NDArray
    faces: NDArray
    uv: NDArray
    texture_ids: NDArray
    instance_ids: NDArray
    light_map_indices: NDArray
    is_two_sided: NDArray


class MeshBuilder:
    """Collects the parts of a room. Each belongs to the latest object, and is given in its frame.

    Attributes:
        rng: The room's random number generator.
        palette: The room's materials.
        object_names: The name of each object, by instance ID. ID 0 is the background.
        lamp_positions: The room coordinates of each small lamp.
    """

    def __init__(self, rng: Random, palette: Palette) -> None:
        self.rng = rng
        self.palette = palette
        self.object_names = ["nothing"]
        self.lamp_positions: list[Float3] = []
        self._frame = LocalFrame()
        self._shapes: list[PrimitiveShape] = []
        self._part_rows: list[tuple[float, ...]] = []

    def begin_object(self, name: str, frame: LocalFrame) -> None:
        """Start an object, with a new instance ID."""
        self.object_names.append(name)
        self._frame = frame

    def add_shape(
        self,
        shape: PrimitiveShape,
        position: Float3,
        size: Float3,
        material: Material,
        yaw: float = 0,
        pitch: float = 0,
        light_map_index: int = NO_LIGHT_MAP,
    ) -> None:
        """Add a part to the current object.

        Args:
            shape: The part's geometry, before scaling.
            position: The center of the part's bottom face, in meters.
            size: The part's width, height and depth, in meters.
            material: The part's color and texture.
            yaw: The rotation about the vertical through `position`, in radians.
            pitch: The forward tilt about `position`, in radians, applied before `yaw`.
            light_map_index: The wall, floor or ceiling that the part lies flat on.
        """
        self._shapes.append(shape)
        frame = self._frame.make_child(*position, yaw)
        instance_id = len(self.object_names) - 1
        self._part_rows.append((*frame, pitch, *size, *material, instance_id, light_map_index))

    def add_box(
        self, position: Float3, size: Float3, material: Material, yaw: float = 0, pitch: float = 0
    ) -> None:
        self.add_shape(BOX, position, size, material, yaw, pitch)

    def add_beveled_box(
        self, position: Float3, size: Float3, material: Material, yaw: float = 0, pitch: float = 0
    ) -> None:
        self.add_shape(BEVELED_BOX, position, size, material, yaw, pitch)

    def add_legs(
        self, width: float, height: float, depth: float, thickness: float, material: Material
    ) -> None:
        """Add a square leg near each corner of a `width` x `depth` footprint."""
        for x in (thickness - width / 2, width / 2 - thickness):
            for z in (thickness, depth - thickness):
                self.add_box((x, 0, z), (thickness, height, thickness), material)

    def add_lamp(self, position: Float3) -> None:
        """Add a small point light."""
        self.lamp_positions.append(self._frame.make_child(*position).position)

    def build_mesh(self) -> RoomMesh:
        """Return the mesh of all parts added so far."""
        shapes = self._shapes
        columns = np.split(np.array(self._part_rows, np.float32), [3, 4, 5, 8, 11], axis=1)
        origins, yaws, pitches, sizes, material_colors, integer_columns = columns
        texture_ids, is_emissive, instance_ids, light_map_indices = integer_columns.T.astype(
            np.int64
        )

        unit_positions = np.concatenate([shape.positions for shape in shapes])
        bevel_offsets = np.concatenate([shape.bevel_offsets for shape in shapes])
        normals = np.concatenate([shape.normals for shape in shapes])
        vertex_colors = np.concatenate([shape.colors for shape in shapes])
        faces = np.concatenate([shape.faces for shape in shapes])
        vertex_counts = np.array([len(shape.positions) for shape in shapes])
        vertex_parts = np.arange(len(shapes)).repeat(vertex_counts)
        face_parts = np.arange(len(shapes)).repeat([len(shape.faces) for shape in shapes])
        faces += (vertex_counts.cumsum() - vertex_counts)[face_parts, None]

        bevel_widths = np.minimum(sizes.min(axis=1) / MIN_BEVELS_PER_SIDE, MAX_BEVEL_WIDTH)
        scales = sizes[vertex_parts]
        positions = unit_positions * scales + bevel_offsets * bevel_widths[vertex_parts, None]
        uv = _compute_box_uv(faces, unit_positions, positions, normals, texture_ids[vertex_parts])
        normals = normalize_vectors(normals / scales.clip(1e-3))
        # A probe lies 30% of the way from its vertex to the center of the vertex's tangent plane.
        plane_distances = np.einsum("vi,vi->v", positions, normals)[:, None]
        probes = 0.7 * positions + 0.3 * normals * plane_distances

        rotations = _make_rotations(yaws[:, 0], pitches[:, 0])
        centers = (origins + rotations[:, :, 1] * sizes[:, 1:2] / 2)[vertex_parts]
        local_vectors = np.stack([positions, probes, normals], axis=1)
        rotated = local_vectors @ rotations.swapaxes(1, 2)[vertex_parts]
        return RoomMesh(
            positions=rotated[:, 0] + centers,
            normals=rotated[:, 2].copy(),
            colors=material_colors[vertex_parts] * vertex_colors,
            probe_positions=rotated[:, 1] + centers,
            is_emissive=is_emissive[vertex_parts] > 0,
            faces=faces,
            uv=uv,
            texture_ids=texture_ids[face_parts],
            instance_ids=instance_ids[face_parts],
            light_map_indices=light_map_indices[face_parts],
            is_two_sided=np.array([shape.is_two_sided for shape in shapes])[face_parts],
        )


def _compute_box_uv(
    faces: NDArray,
    unit_positions: NDArray,
    positions: NDArray,
    normals: NDArray,
    texture_ids: NDArray,
) -> NDArray:
    """Return texture coordinates (F, 3, 2) by box mapping, from per-vertex arrays in part space."""
    face_normals = normals[faces[:, 0]] + normals[faces[:, 1]] + normals[faces[:, 2]]
    uv_axes = UV_AXES[np.abs(face_normals).argmax(axis=1)]
    periods = get_texture_library().periods[texture_ids, None]
    coordinates = np.where(
        periods == STRETCH_TO_FIT, 0.5 + unit_positions * [-1, 1, 1], positions / periods.clip(1e-3)
    )
    return coordinates.ravel()[3 * faces[:, :3, None] + uv_axes[:, None]]


def _make_rotations(yaws: NDArray, pitches: NDArray) -> NDArray:
    """Return matrices (N, 3, 3) that rotate about x by `pitches`, and then about y by `yaws`."""
    sin_yaw, cos_yaw = np.sin(yaws), np.cos(yaws)
    sin_pitch, cos_pitch = np.sin(pitches), np.cos(pitches)
    elements = [
        *(cos_yaw, sin_yaw * sin_pitch, sin_yaw * cos_pitch),
        *(0 * sin_yaw, cos_pitch, -sin_pitch),
        *(-sin_yaw, cos_yaw * sin_pitch, cos_yaw * cos_pitch),
    ]
    return np.stack(elements, axis=1).reshape(-1, 3, 3).astype(float)
