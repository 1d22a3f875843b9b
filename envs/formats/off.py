"""Parses Object File Format (OFF) meshes, with polygons and vertex or face colors."""

import re

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh import DEFAULT_GRAY, Mesh
from egoview.envs.formats.mesh_headers import validate_line_count, validate_triangle_count
from egoview.envs.formats.mesh_text import (
    NumberRows,
    normalize_line_endings,
    parse_number_rows,
    remove_comments,
    split_into_chunks,
)
from egoview.envs.formats.polygons import expand_ranges, quantize_colors, triangulate_polygons

HEADER_PATTERN = re.compile(
    rb"\s*(?:(?:ST)?(?P<flags>[CN]{0,2})OFF\s*)?"
    rb"(?P<vertex_count>\d+)\s+(?P<face_count>\d+)[^\n]*\n",
    re.IGNORECASE,
)
"""Many ModelNet files have no whitespace between "OFF" and the counts."""


def decode_off(data: bytes) -> Mesh:
    """Return the mesh in an OFF file, in the file's own axes.

    Raises:
        ValueError: The file is malformed.
        DataError: The file is truncated, or has too many triangles.
    """
    text = remove_comments(normalize_line_endings(data))
    header = HEADER_PATTERN.match(text)
    if header is None:
        raise ValueError("it does not start with OFF and the counts of vertices and faces")
    vertex_count, face_count = int(header["vertex_count"]), int(header["face_count"])
    validate_triangle_count(face_count)
    if not vertex_count or not face_count:
        raise ValueError("it has no faces")
    rows = parse_number_rows(split_into_chunks(text, header.end()), vertex_count + face_count)
    validate_line_count({"vertices": vertex_count, "faces": face_count}, len(rows.starts))
    vertex_rows, face_rows = (
        rows.select(slice(vertex_count)),
        rows.select(slice(vertex_count, None)),
    )
    if (column_count := vertex_rows.lengths.min()) < 3:
        raise ValueError(f"expected 3 coordinates per vertex, got {column_count}")
    vertices = vertex_rows.get_columns(0, 3)

    declared_counts = rows.values[face_rows.starts]
    if not ((declared_counts >= 0) & (declared_counts < face_rows.lengths)).all():
        raise ValueError("a face's vertex count does not match its list of indices")
    corner_counts = declared_counts.astype(np.int64)
    vertex_indices = rows.values[expand_ranges(face_rows.starts + 1, corner_counts)]
    triangulation = triangulate_polygons(vertices, vertex_indices, corner_counts)
    faces = triangulation.faces
    if not len(faces):
        raise ValueError("it has no faces")

    flags = (header["flags"] or b"").upper()
    colors = None
    if b"C" in flags or (not flags and column_count >= 6 and _has_8_bit_colors(vertex_rows)):
        vertex_colors, has_color = _read_colors(vertex_rows, 6 if b"N" in flags else 3)
        colors = vertex_colors[faces] if has_color.any() else None
    if (face_rows.lengths >= corner_counts + 4).any():
        face_colors, has_color = map(
            triangulation.gather_polygon_values, _read_colors(face_rows, corner_counts + 1)
        )
        other_colors = np.full(faces.shape, DEFAULT_GRAY, np.uint8)[..., None]
        colors = np.where(
            has_color[:, None, None],
            face_colors[:, None],
            other_colors if colors is None else colors,
        )
    return Mesh(vertices, faces, colors)


def _has_8_bit_colors(vertex_rows: NumberRows) -> bool:
    """Return whether the three columns after the position are colors, and cannot be normals."""
    values = vertex_rows.get_columns(3, 3)
    return bool((values % 1 == 0).all() and values.min() >= 0 and 1 < values.max() <= 255)


def _read_colors(rows: NumberRows, first_column: int | NDArray) -> tuple[NDArray, NDArray]:
    """Return uint8 colors (N, 3), which are gray where a row has none, and which rows have one."""
    values = rows.get_columns(first_column, 3)
    has_color = ~np.isnan(values).any(axis=1)
    colors = np.full(values.shape, DEFAULT_GRAY, np.uint8)
    # Rows of 8-bit integers may stand beside rows of fractions.
    is_fractional = has_color & (values % 1 != 0).any(axis=1)
    is_8_bit = has_color & ~is_fractional & (values.max(axis=1) > 1)
    if not (is_fractional.any() and is_8_bit.any() and values[is_fractional].max() <= 1):
        is_8_bit = has_color
    for is_selected in (is_8_bit, has_color & ~is_8_bit):
        colors[is_selected] = quantize_colors(values[is_selected])
    return colors, has_color
