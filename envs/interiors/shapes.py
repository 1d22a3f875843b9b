"""The primitive shapes that furniture is built from. Each spans [-0.5, 0.5]^3, with y up."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh_primitives import make_lathe_mesh

CREASE_COSINE = 0.55
"""Faces whose normals have a smaller dot product meet at a hard edge."""
COPLANAR_COSINE = 0.999


class PrimitiveShape(NamedTuple):
    """A unit-size mesh.

    A vertex is placed at `positions * size + bevel_offsets * bevel_width`, so that scaling does not
    stretch bevels.

    Attributes:
        positions: (V, 3).
        bevel_offsets: (V, 3).
        normals: (V, 3).
        colors: (V, 3) RGB factors in [0, 1], which multiply the material's color.
        faces: (F, 4) vertex indices. The first three are wound so that the right-hand rule points
            inward; mirroring the room into OpenCV's axes later turns them outward. The fourth is
            the far corner of a parallelogram, or in a triangle the first again.
        is_two_sided: Disables back-face culling, as users' meshes need.
    """

    positions: NDArray
    bevel_offsets: NDArray
    normals: NDArray
    colors: NDArray
    faces: NDArray
    is_two_sided: bool = False


def normalize_vectors(vectors: NDArray) -> NDArray:
    """Return `vectors` (..., 3) scaled to unit length. Zero vectors stay zero."""
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors)).clip(1e-12)[..., None]


def make_shape(corners: NDArray, colors: ArrayLike = 1.0, smooth: bool = True) -> PrimitiveShape:
    """Return a shape from triangles, dropping degenerate ones.

    Args:
        corners: (F, 3, 3) positions, wound inward.
        colors: RGB factors that broadcast to the shape of `corners`.
        smooth: Average normals across soft edges, and merge triangles into parallelograms.
            Otherwise the shape is flat-shaded and two-sided.
    """
    face_normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 1] - corners[:, 0])
    has_area = np.linalg.norm(face_normals, axis=1) > 1e-9
    colors = np.broadcast_to(colors, corners.shape)[has_area].reshape(-1, 3)
    positions = corners[has_area].reshape(-1, 3)
    normals = normalize_vectors(face_normals[has_area]).repeat(3, axis=0)
    if smooth:
        is_coincident = np.abs(positions[:, None] - positions).max(axis=2) < 1e-6
        cosines = normals @ normals.T
        # A planar face that is split into several triangles must count only once.
        coplanar_counts = (is_coincident & (cosines > COPLANAR_COSINE)).sum(0)
        weights = (is_coincident & (cosines > CREASE_COSINE)) / coplanar_counts
        normals = normalize_vectors(weights @ normals)
    vertices = np.c_[positions, normals, colors].round(6) + 0.0  # Adding 0.0 turns -0.0 into 0.0.
    vertices, vertex_indices = np.unique(vertices, axis=0, return_inverse=True)
    positions, normals, colors = np.split(vertices, 3, axis=1)
    triangles = vertex_indices.reshape(-1, 3)
    faces = _merge_parallelograms(triangles, positions) if smooth else triangles[:, [0, 1, 2, 0]]
    return PrimitiveShape(positions, np.zeros_like(positions), normals, colors, faces, not smooth)


def _merge_parallelograms(triangles: NDArray, positions: NDArray) -> NDArray:
    """Return faces (F, 4) in which each two triangles that form a parallelogram are merged."""
    rotations = [
        (index, *np.roll(triangle, shift).tolist())
        for index, triangle in enumerate(triangles)
        for shift in range(3)
    ]
    triangle_and_apex_by_edge = {(b, c): (index, a) for index, a, b, c in rotations}
    faces = []
    merged: set[int] = set()
    for index, a, b, c in rotations:
        neighbor, d = triangle_and_apex_by_edge.get((c, b), (index, a))
        skew = np.abs(positions[a] + positions[d] - positions[b] - positions[c]).max()
        if skew < 1e-5 and not merged & {index, neighbor}:
            faces.append([a, b, c, d])
            merged |= {index, neighbor}
    faces += [[a, b, c, a] for index, (a, b, c) in enumerate(triangles) if index not in merged]
    return np.array(faces)


def _triangulate_convex_hull(points: NDArray) -> NDArray:
    """Return the triangles (F, 3) of the convex hull of `points`, wound inward."""
    hull = ConvexHull(points)
    a, b, c = points[hull.simplices.T]
    is_outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(axis=1) > 0
    return np.where(is_outward[:, None], hull.simplices[:, ::-1], hull.simplices)


def _revolve_profile(profile: ArrayLike, side_count: int) -> PrimitiveShape:
    """Revolve (diameter, height) points in [0, 1], listed up the outside, about the y axis."""
    mesh = make_lathe_mesh(np.asarray(profile) * [0.5, 1] - [0, 0.5], side_count, (0, 0, 0))
    return make_shape(mesh.vertices[mesh.faces][..., [0, 2, 1]])


def _make_beveled_box() -> PrimitiveShape:
    corner_signs = np.array(list(product((-1.0, 1.0), repeat=3))).repeat(3, axis=0)
    normals = corner_signs * np.tile(np.eye(3), (8, 1))
    bevel_offsets = normals - corner_signs
    triangles = _triangulate_convex_hull(corner_signs / 2 + 0.2 * bevel_offsets)
    faces = _merge_parallelograms(triangles, np.c_[corner_signs, bevel_offsets])
    return PrimitiveShape(corner_signs / 2, bevel_offsets, normals, np.ones((24, 3)), faces)


def _rotate_y_to_z(shape: PrimitiveShape) -> PrimitiveShape:
    """Return `shape` rotated so that its top faces forward."""
    rotation = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    return shape._replace(positions=shape.positions @ rotation, normals=shape.normals @ rotation)


_CUBE_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_SQUARE_TRIANGLES = (
    np.array([[[-1, -1, 0], [-1, 1, 0], [1, 1, 0]], [[-1, -1, 0], [1, 1, 0], [1, -1, 0]]]) / 2
)
_LEAF_CORNERS = np.array([[0, -0.5, -0.5], [-0.5, 0, 0.3], [0, 0.5, 0.5], [0.5, 0, 0.3]])
_POLAR_ANGLES = np.linspace(0, np.pi, 6)

BOX = make_shape(_CUBE_CORNERS[_triangulate_convex_hull(_CUBE_CORNERS)])
BEVELED_BOX = _make_beveled_box()
PANEL = make_shape(_SQUARE_TRIANGLES)
"""A rectangle that faces forward."""
HORIZONTAL_PANEL = make_shape(_SQUARE_TRIANGLES[..., [0, 2, 1]] * [1, 1, -1])
"""A rectangle that faces up."""
LEAF = make_shape(_LEAF_CORNERS[np.array([[0, 1, 2], [0, 2, 3]])], smooth=False)
ROD = _revolve_profile([(1, 0), (1, 1)], 6)
"""A low-polygon cylinder without caps."""
CAN = _revolve_profile([(1, 0), (1, 1), (0, 1)], 8)
"""A low-polygon cylinder with a top cap."""
CYLINDER = _revolve_profile([(0, 0), (1, 0), (1, 1), (0, 1)], 14)
DISK = _rotate_y_to_z(CYLINDER)
"""A cylinder whose axis points forward."""
CIRCLE = _rotate_y_to_z(_revolve_profile([(1, 0.5), (0, 0.5)], 14))
"""A flat circle that faces forward."""
CONE = _revolve_profile([(0, 0), (1, 0), (0.55, 1), (0, 1)], 10)
POT = _revolve_profile([(0.7, 0), (1, 1), (0, 0.85)], 10)
BOWL = _revolve_profile([(0.55, 0), (0.92, 0.55), (1, 1), (0.8, 1), (0.5, 0.4), (0, 0.35)], 12)
BOTTLE = _revolve_profile([(0.9, 0), (1, 0.55), (0.35, 0.75), (0.35, 1), (0, 1)], 7)
SPHERE = _revolve_profile(np.c_[np.sin(_POLAR_ANGLES), (1 - np.cos(_POLAR_ANGLES)) / 2], 10)
