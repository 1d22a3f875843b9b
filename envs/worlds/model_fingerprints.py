"""Reads the surface, colors and textures of a packed model, for its fingerprint."""

from collections.abc import Iterator

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.mesh_fingerprints import TEXTURE_SIDE, TextureUsage, compute_mesh_fingerprint
from egoview.envs.formats.materials import group_faces
from egoview.envs.rendering import model_format as layout


def compute_model_fingerprint(model: NDArray) -> NDArray:
    """Return the fingerprint of the finest level of detail of a packed model."""
    _, clusters_offset, cluster_count = model[layout.HEADER_LOD_TABLE :][: layout.LOD_ENTRY_SIZE]
    row_count = model[layout.HEADER_CLUSTER_ROW_COUNT]
    clusters = model[clusters_offset:][: cluster_count * row_count * layout.ROW_SIZE]
    faces = clusters.reshape(cluster_count, row_count, -1).swapaxes(1, 2).reshape(-1, row_count)
    faces = np.ascontiguousarray(faces)
    position_unit = model.view(np.float32)[layout.HEADER_POSITION_UNIT]
    corners = faces.view(np.int16)[:, :9].reshape(-1, 3, 3) * position_unit
    mapping_row = layout.CLUSTER_MAPPING // layout.ROW_SIZE
    if row_count <= mapping_row:
        return compute_mesh_fingerprint(corners, None)
    face_bytes = faces.view(np.uint8).reshape(len(faces), -1, 4)
    colors = face_bytes[:, layout.POSITION_ROW_COUNT : mapping_row, :3]
    color_offsets = faces[:, mapping_row]
    mapping_offsets = [
        color_offsets,
        np.where(color_offsets, model[color_offsets + layout.MAPPING_NEXT], 0),  # Emission.
    ]
    if row_count == layout.ALPHA_TESTED_ROW_COUNT:
        mapping_offsets.append(faces[:, layout.CLUSTER_ALPHA_MAPPING // layout.ROW_SIZE])
    textures = [usage for offsets in mapping_offsets for usage in _read_textures(model, offsets)]
    return compute_mesh_fingerprint(corners, colors, textures)


def _read_textures(model: NDArray, mapping_offsets: NDArray) -> Iterator[TextureUsage]:
    """Yield the textures of the faces with `mapping_offsets` (F,), which are 0 for no mapping."""
    texture_offsets = np.where(mapping_offsets, model[mapping_offsets + layout.MAPPING_TEXTURE], 0)
    if not texture_offsets.any():
        return
    for texture_offset, face_indices in group_faces(texture_offsets):
        if texture_offset:
            columns = np.arange(layout.MAPPING_UV, layout.MAPPING_NEXT)
            uv = model.view(np.float32)[mapping_offsets[face_indices, None] + columns]
            center_uvs = uv[:, :2] + (uv[:, 2:4] + uv[:, 4:]) / 3
            yield TextureUsage(_read_thumbnail(model[texture_offset:]), face_indices, center_uvs)


def _read_thumbnail(texture: NDArray) -> NDArray:
    """Return the packed texture at the start of `texture` as RGB with the side `TEXTURE_SIDE`."""
    log2_side, flags = texture[: layout.TEXTURE_HEADER_SIZE].tolist()
    side = min(2**log2_side, TEXTURE_SIDE)
    texels = texture[layout.TEXTURE_HEADER_SIZE + (side**2 - 1) // 3 :][: side**2]
    channels = [0, 0, 0] if flags & layout.GRAYSCALE_FLAG else [0, 1, 2]
    pixels = texels.view(np.uint8).reshape(side, side, 4)[..., channels]
    return pixels.repeat(TEXTURE_SIDE // side, axis=0).repeat(TEXTURE_SIDE // side, axis=1)
