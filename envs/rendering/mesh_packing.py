"""Converts meshes to a packed model: normalized, simplified into levels of detail, and packed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.geometry.mesh import DEFAULT_GRAY, Mesh, Opacity, Sampler, TextureMap
from egoview.envs.rendering.model_format import (
    CLUSTER_FACE_COUNT,
    UNLIT_NORMAL,
    ModelWriter,
    compute_texture_log2_side,
    pack_texture,
)
from egoview.envs.rendering.packed_color import pack_rgb_array
from egoview.envs.rendering.visibility import PIXEL_SAMPLE_COUNT

LOD_CELL_SIZES = (0.0, 1 / 512, 1 / 128, 1 / 64)
"""For each level of detail, the side of the grid cells within which vertices are merged."""
WELD_CELL_SIZE = 1e-6
"""Merges only duplicate vertices, at the finest level of detail."""
MAX_MERGE_PIXELS = 0.25
"""A level of detail may be rendered if its cells span at most this many pixels."""
MAX_LOD_FACE_RATIO = 0.8
"""A level of detail is stored only if it has under this fraction of the previous one's faces."""
MIN_DOUBLE_FACE_AREA = 1e-14
FACE_CHUNK_SIZE = 2**16
MAX_TEXEL_COUNT = 2**29
MAX_WORD_COUNT = 2**31
"""A model's offsets must fit the kernel's int32."""
MAX_UV = 4096
DEGENERATE_MESH_MESSAGE = "has only triangles with no area"


def select_lod(pixel_size: float) -> int:
    """Return the coarsest adequate level of detail, for a pixel size in unit-sphere radii."""
    return sum(cell_size <= MAX_MERGE_PIXELS * pixel_size for cell_size in LOD_CELL_SIZES) - 1


def pack_meshes(meshes: Sequence[Mesh]) -> NDArray:
    """Return one packed model of `meshes`, centered and scaled to fit the unit sphere.

    Args:
        meshes: The parts of one object, in OpenCV's axes.

    Returns:
        The model, uint32 (W,), as described in `model_format`. Every face has instance ID 1.

    Raises:
        DataError: The model exceeds a size limit, or every triangle is degenerate.
    """
    _validate_texel_count(meshes)
    vertices, faces = _merge_and_normalize(meshes)
    normals, has_area = _compute_packed_normals(vertices, faces)
    if not has_area.any():
        raise DataError(DEGENERATE_MESH_MESSAGE)

    interpolates_intensity = any(mesh.interpolates_intensity for mesh in meshes)
    writer = ModelWriter(
        max_coordinate=1, is_baked=False, interpolates_intensity=interpolates_intensity
    )
    face_counts = [len(mesh.faces) for mesh in meshes]
    normals[np.repeat([mesh.is_unlit for mesh in meshes], face_counts)] = UNLIT_NORMAL
    attributes = np.column_stack([*_append_materials(writer, meshes), normals])[has_area]
    faces = faces[has_area]
    is_two_sided = np.repeat([mesh.is_two_sided for mesh in meshes], face_counts)[has_area]
    # A face that can be seen through does not hide another one with the same vertices.
    is_transparent = np.repeat([mesh.opacity is not None for mesh in meshes], face_counts)
    is_occluder = is_two_sided & ~is_transparent[has_area]

    face_count = np.inf
    for cell_size in LOD_CELL_SIZES:
        lod_vertices, lod_faces, face_indices = simplify_mesh(
            vertices, faces, cell_size or WELD_CELL_SIZE, is_occluder
        )
        if cell_size and not 0 < len(lod_faces) < MAX_LOD_FACE_RATIO * face_count:
            writer.repeat_lod()
            continue
        face_count = len(lod_faces)
        if not face_count:
            raise DataError(DEGENERATE_MESH_MESSAGE)
        lod_faces, face_indices = _group_by_sidedness(lod_faces, face_indices, is_two_sided)
        writer.append_lod(
            lod_vertices[lod_faces],
            instance_ids=np.ones(len(lod_faces), bool),
            attributes=attributes[face_indices],
            is_two_sided=is_two_sided[face_indices],
        )
    model = writer.to_array()
    if len(model) > MAX_WORD_COUNT:
        raise DataError(f"needs {len(model):,} words when packed; the limit is {MAX_WORD_COUNT:,}")
    return model


def _group_by_sidedness(
    faces: NDArray, face_indices: NDArray, is_two_sided: NDArray
) -> tuple[NDArray, NDArray]:
    """Return `faces` and `face_indices`, with two-sided and one-sided faces in separate clusters.

    Back-face culling applies to whole clusters, so degenerate faces pad the last two-sided one.
    """
    is_first = is_two_sided[face_indices]
    if is_first.all() or not is_first.any():
        return faces, face_indices
    first, second = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    padding = np.full(-len(first) % CLUSTER_FACE_COUNT, first[-1])
    order = np.concatenate([first, padding, second])
    faces = faces[order]
    faces[len(first) : len(first) + len(padding)] = faces[len(first) - 1, 0]
    return faces, face_indices[order]


def simplify_mesh(
    vertices: NDArray, faces: NDArray, cell_size: float, is_occluder: NDArray | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """Simplify a mesh by vertex clustering (Rossignac and Borrel, 1993).

    Args:
        vertices: (V, 3) positions in [-1, 1].
        faces: (F, 3) vertex indices.
        cell_size: The side of the grid cells within which vertices are merged.
        is_occluder: bool (F,). Only these faces are removed as duplicates. By default, all are.

    Returns:
        The new vertices, the new faces, and each new face's index in `faces`. Looking up normals
        and colors by that index preserves the shading of the full mesh.
    """
    x, y, z = np.floor((vertices.T + 1) / cell_size + 0.5).astype(np.int64)
    cell_indices = np.unique(x << 42 | y << 21 | z, return_inverse=True)[1]
    vertex_counts = np.bincount(cell_indices)
    centroids = np.stack(
        [np.bincount(cell_indices, coordinates) / vertex_counts for coordinates in vertices.T],
        axis=1,
    )
    merged_faces = cell_indices[faces]

    # Sorting each face's indices exposes collapsed faces and duplicates.
    a, b, c = merged_faces.T
    lowest, highest = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    middle = a + b + c - lowest - highest
    face_indices = np.flatnonzero((lowest < middle) & (middle < highest))
    edge_keys = (lowest * len(centroids) + middle)[face_indices]
    if is_occluder is not None:
        edge_keys = np.where(is_occluder[face_indices], edge_keys, -1 - face_indices)
    apex_keys = highest[face_indices]
    order = np.lexsort((apex_keys, edge_keys))
    is_duplicate = (np.diff(edge_keys[order]) == 0) & (np.diff(apex_keys[order]) == 0)
    face_indices = np.delete(face_indices, order[1:][is_duplicate])
    return (*_remove_unused_vertices(centroids, merged_faces[face_indices]), face_indices)


def _get_texture_key(texture_map: TextureMap) -> tuple[int, Sampler]:
    """Return a key that is equal for the maps that share a packed texture."""
    return id(texture_map.texture), texture_map.sampler


def _validate_texel_count(meshes: Sequence[Mesh]) -> None:
    textures = {
        _get_texture_key(texture_map): texture_map.texture
        for mesh in meshes
        for texture_map in (
            mesh.texture_map,
            mesh.emission,
            mesh.opacity and mesh.opacity.texture_map,
        )
        if texture_map is not None
    }
    texel_count = sum(4 ** compute_texture_log2_side(texture) for texture in textures.values())
    if texel_count > MAX_TEXEL_COUNT:
        raise DataError(f"has textures of {texel_count:,} texels; the limit is {MAX_TEXEL_COUNT:,}")


def _merge_and_normalize(meshes: Sequence[Mesh]) -> tuple[NDArray, NDArray]:
    """Return the vertices and faces of all `meshes`, fitted to the unit sphere."""
    first_vertices = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes])
    faces = np.concatenate(
        [mesh.faces + offset for mesh, offset in zip(meshes, first_vertices, strict=False)]
    )
    vertices, faces = _remove_unused_vertices(
        np.concatenate([mesh.vertices for mesh in meshes]), faces
    )
    vertices = vertices - (vertices.min(0) + vertices.max(0)) / 2
    vertices /= np.linalg.norm(vertices, axis=1).max() or 1
    return vertices, faces


def _remove_unused_vertices(vertices: NDArray, faces: NDArray) -> tuple[NDArray, NDArray]:
    is_used = np.zeros(len(vertices), bool)
    is_used[faces] = True
    return vertices[is_used].astype(np.float64), (np.cumsum(is_used) - 1)[faces]


def _compute_packed_normals(vertices: NDArray, faces: NDArray) -> tuple[NDArray, NDArray]:
    """Return each face's normal as three 10-bit fields of a uint32, and whether it has any area."""
    packed_normals, has_area = np.empty(len(faces), np.uint32), np.empty(len(faces), bool)
    for start in range(0, len(faces), FACE_CHUNK_SIZE):
        chunk = slice(start, start + FACE_CHUNK_SIZE)
        a, b, c = vertices[faces[chunk].T]
        normals = np.cross(b - a, c - a)
        lengths = np.linalg.norm(normals, axis=1)
        has_area[chunk] = lengths > MIN_DOUBLE_FACE_AREA
        unit_normals = normals.T / np.where(has_area[chunk], lengths, 1)
        x, y, z = np.round(unit_normals * 511 + 511).astype(np.uint32)
        packed_normals[chunk] = x | y << 10 | z << 20
    return packed_normals, has_area


def _pack_corner_colors(mesh: Mesh) -> NDArray:
    default_value = DEFAULT_GRAY if mesh.texture is None else 255
    colors = np.uint8(default_value) if mesh.colors is None else mesh.colors
    return pack_rgb_array(np.broadcast_to(colors, (len(mesh.faces), 3, 3)))


def _append_materials(writer: ModelWriter, meshes: Sequence[Mesh]) -> list[NDArray]:
    """Append the textures and mappings, and return the faces' attributes that precede the normal.

    These are uint32 (F, 3) colors, (F,) mapping offsets and (F,) alpha mapping offsets, without
    the trailing ones that no mesh needs.
    """
    has_opacity = any(mesh.opacity is not None for mesh in meshes)
    if not has_opacity and all(
        mesh.colors is None and mesh.texture is None and mesh.emission is None for mesh in meshes
    ):
        return []
    mapping_writer = _MappingWriter(writer)
    columns = [
        np.concatenate([_pack_corner_colors(mesh) for mesh in meshes]),
        np.concatenate([mapping_writer.append_color_mappings(mesh) for mesh in meshes]),
    ]
    if has_opacity:
        columns.append(
            np.concatenate([mapping_writer.append_alpha_mappings(mesh) for mesh in meshes])
        )
    return columns


class _MappingWriter:
    """Appends UV mappings to a model, and each distinct texture once."""

    def __init__(self, writer: ModelWriter) -> None:
        self._writer = writer
        self._texture_offsets: dict[tuple[int, Sampler], int] = {}

    def append_color_mappings(self, mesh: Mesh) -> NDArray:
        """Return the offset of each face's texture and emission mapping, uint32 (F,), or 0."""
        emission_offsets = np.zeros(len(mesh.faces), np.uint32)
        if mesh.emission is not None:
            emission_offsets = self._append_mappings(mesh.emission, 0)
        if mesh.texture_map is not None:
            return self._append_mappings(mesh.texture_map, emission_offsets)
        if mesh.emission is not None:
            return self._writer.append_mappings(
                0, np.zeros((len(mesh.faces), 3, 2)), 0, emission_offsets
            )
        return emission_offsets

    def append_alpha_mappings(self, mesh: Mesh) -> NDArray:
        """Return the offset of each face's alpha mapping, uint32 (F,), or 0."""
        if mesh.opacity is None:
            return np.zeros(len(mesh.faces), np.uint32)
        alpha_offsets = self._writer.append_records(_pack_alpha_parameters(mesh.opacity))
        return self._append_mappings(mesh.opacity.texture_map, alpha_offsets)

    def _append_mappings(self, texture_map: TextureMap, next_offsets: ArrayLike) -> NDArray:
        texture, uv, sampler = texture_map
        key = _get_texture_key(texture_map)
        if key not in self._texture_offsets:
            self._texture_offsets[key] = self._writer.append_block(pack_texture(texture, sampler))
        return self._writer.append_mappings(
            self._texture_offsets[key],
            np.clip(np.nan_to_num(uv), -MAX_UV, MAX_UV),
            4 ** compute_texture_log2_side(texture),
            next_offsets,
        )


def _pack_alpha_parameters(opacity: Opacity) -> NDArray:
    """Return the floats of each face's alpha mapping, float32 (F, 5)."""
    _, alphas, cutoff = opacity
    step = 1 / PIXEL_SAMPLE_COUNT
    thresholds = (step / 2, step) if cutoff is None else (cutoff, 0.0)
    columns = [alphas[:, :1], alphas[:, 1:] - alphas[:, :1], np.tile(thresholds, (len(alphas), 1))]
    return np.hstack(columns, dtype=np.float32)
