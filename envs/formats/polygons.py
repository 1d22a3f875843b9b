"""Triangulates the polygons of OBJ, PLY and OFF files, and converts their colors."""

from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.envs.formats.mesh_headers import validate_triangle_count

TRIANGLE_CHUNK_SIZE = 2**16
MIN_REVERSED_AREA_FRACTION = 1e-6
"""A reversed triangle with less of its polygon's area is a rounding error of collinear corners."""
MAX_UNIT_INTENSITY = 1.5
"""Float colors up to this value have the range [0, 1], which exporters overshoot slightly."""


class Triangulation(NamedTuple):
    """The triangles of P polygons with C corners in total, in the order of the polygons.

    Attributes:
        faces: (F, 3) vertex indices.
        corner_indices: (F, 3) indices into the C corners, or None if all polygons are triangles.
        polygon_indices: (F,) indices into the P polygons, or None if all polygons are triangles.
    """

    faces: NDArray
    corner_indices: NDArray | None = None
    polygon_indices: NDArray | None = None

    def gather_corner_values(self, values: NDArray) -> NDArray:
        """Return (F, 3, ...) from a value (C, ...) for each corner."""
        if self.corner_indices is None:
            return values.reshape(-1, 3, *values.shape[1:])
        return values[self.corner_indices]

    def gather_polygon_values(self, values: NDArray) -> NDArray:
        """Return (F, ...) from a value (P, ...) for each polygon."""
        return values if self.polygon_indices is None else values[self.polygon_indices]


def expand_ranges(starts: NDArray, lengths: NDArray, step: int = 1) -> NDArray:
    """Return the concatenation of the ranges that have these starts, lengths and step."""
    indices = np.repeat(starts - step * (lengths.cumsum() - lengths), lengths)
    indices += np.arange(0, step * len(indices), step)
    return indices


def triangulate_polygons(
    vertices: NDArray, vertex_indices: NDArray, corner_counts: NDArray
) -> Triangulation:
    """Return triangles that cover each polygon, convex or not. Points and lines are dropped.

    Args:
        vertices: (V, 3) positions.
        vertex_indices: (C,) the corners of all polygons, concatenated.
        corner_counts: (P,) the number of corners of each polygon.

    Raises:
        ValueError: A vertex index is invalid.
        DataError: There are too many triangles.
    """
    triangle_counts = np.maximum(corner_counts - 2, 0)
    validate_triangle_count(int(triangle_counts.sum()))
    if vertex_indices.dtype.kind == "f" and (vertex_indices != np.floor(vertex_indices)).any():
        raise ValueError("a face has a vertex index that is not an integer")
    if len(vertex_indices) and (vertex_indices.min() < 0 or vertex_indices.max() >= len(vertices)):
        raise ValueError(f"a face has a vertex index outside the range 0 to {len(vertices) - 1}")
    vertex_indices = vertex_indices.astype(np.int64, copy=False)
    if (corner_counts == 3).all():
        return Triangulation(vertex_indices.reshape(-1, 3))

    first_corners = corner_counts.cumsum() - corner_counts
    first_triangles = triangle_counts.cumsum() - triangle_counts
    polygon_indices = np.repeat(np.arange(len(corner_counts)), triangle_counts)
    corner_indices = expand_ranges(first_corners, triangle_counts)[:, None] + np.arange(3)
    corner_indices[:, 0] = first_corners[polygon_indices]
    for corner_count in np.unique(corner_counts[corner_counts > 3]).tolist():
        polygons = np.flatnonzero(corner_counts == corner_count)
        chunk_size = max(TRIANGLE_CHUNK_SIZE // corner_count, 1)
        for start in range(0, len(polygons), chunk_size):
            chunk = polygons[start : start + chunk_size]
            points = vertices[vertex_indices[first_corners[chunk, None] + np.arange(corner_count)]]
            rows, triangles = _triangulate_concave_polygons(points)
            triangle_indices = first_triangles[chunk[rows], None] + np.arange(corner_count - 2)
            corner_indices[triangle_indices] = first_corners[chunk[rows], None, None] + triangles
    return Triangulation(vertex_indices[corner_indices], corner_indices, polygon_indices)


def _triangulate_concave_polygons(points: NDArray) -> tuple[NDArray, NDArray]:
    """Triangulate those of the polygons (N, K, 3) that a fan from the first corner does not cover.

    Returns:
        Their indices (M,), and their triangles as corner numbers (M, K - 2, 3). Triangles that a
        polygon with collinear or repeated corners does not need are degenerate.
    """
    spokes = points[:, 1:] - points[:, :1]
    fan_normals = np.cross(spokes[:, :-1], spokes[:, 1:])
    normals = fan_normals.sum(axis=1)
    signed_areas = np.einsum("nkd,nd->nk", fan_normals, normals)
    is_reversed = signed_areas < -MIN_REVERSED_AREA_FRACTION * signed_areas.sum(1, keepdims=True)
    rows = np.flatnonzero(is_reversed.any(axis=1))
    corner_count = points.shape[1]
    triangles = np.zeros((len(rows), corner_count - 2, 3), np.int64)
    if corner_count == 4:
        triangles[:] = (1, 2, 3), (1, 3, 0)
    elif len(rows):
        import mapbox_earcut

        outlines = _project_onto_planes(points[rows] - points[rows, :1], normals[rows])
        ring_ends = np.array([corner_count], np.uint32)
        for outline, polygon_triangles in zip(outlines, triangles, strict=True):
            corners = mapbox_earcut.triangulate_float64(outline, ring_ends).reshape(-1, 3)
            polygon_triangles[: len(corners)] = corners[: corner_count - 2]
    return rows, triangles


def _project_onto_planes(points: NDArray, normals: NDArray) -> NDArray:
    """Return 2D coordinates (N, K, 2) of `points` (N, K, 3) in the planes with `normals` (N, 3)."""
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    first_axes = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    axes = np.stack([first_axes, np.cross(normals, first_axes)], axis=2)
    return np.nan_to_num(points @ axes)


def quantize_colors(values: NDArray) -> NDArray:
    """Return uint8 intensities from floats in [0, 1], or from 8-bit or 16-bit values. NaN is 0."""
    if values.dtype == np.uint8:
        return values
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float64), copy=False)
    max_value = values.max(initial=0)
    if is_float and max_value <= MAX_UNIT_INTENSITY:
        values *= 255
    elif max_value > 256:
        values /= 257
    return values.round().clip(0, 255).astype(np.uint8)
