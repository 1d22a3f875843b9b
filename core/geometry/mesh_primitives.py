"""Colored mesh primitives, from which the built-in objects are assembled."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.geometry.mesh import Mesh


def make_lathe_mesh(profile: ArrayLike, side_count: int, colors: ArrayLike) -> Mesh:
    """Return the surface of revolution about z of a `profile` of (radius, z) points.

    `colors` is one RGB color, or one for each segment of the profile.
    """
    radii, z = np.asarray(profile, float).T
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    x, y = np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles))
    vertices = np.stack([x, y, np.broadcast_to(z[:, None], x.shape)], axis=-1)
    indices = np.arange(x.size).reshape(x.shape)
    neighbors = np.roll(indices, -1, axis=1)
    lower_triangles = [indices[:-1], neighbors[:-1], neighbors[1:]]
    upper_triangles = [indices[:-1], neighbors[1:], indices[1:]]
    faces = np.stack(lower_triangles + upper_triangles, axis=-1).reshape(-1, 3)
    segment_colors = np.broadcast_to(np.asarray(colors, np.uint8), (len(z) - 1, 3))
    corner_colors = np.repeat(segment_colors, 6 * side_count, axis=0).reshape(-1, 3, 3)
    return Mesh(vertices.reshape(-1, 3), faces, corner_colors)


def make_sphere_mesh(radius: float, color: ArrayLike) -> Mesh:
    """Return a sphere centered at the origin."""
    angles = np.linspace(0, np.pi, 8)
    return make_lathe_mesh(radius * np.c_[np.sin(angles), np.cos(angles)], 14, color)


def make_torus_mesh(major_radius: float, minor_radius: float, color: ArrayLike) -> Mesh:
    """Return a torus about the z axis."""
    angles = np.linspace(0, 2 * np.pi, 7)
    profile = minor_radius * np.c_[np.cos(angles), np.sin(angles)] + [major_radius, 0]
    return make_lathe_mesh(profile, 16, color)


def make_box_mesh(size: ArrayLike, color: ArrayLike) -> Mesh:
    """Return an axis-aligned box with the side lengths `size` (3,), centered at the origin."""
    cube = make_lathe_mesh([(0, -0.5), (0.5**0.5, -0.5), (0.5**0.5, 0.5), (0, 0.5)], 4, color)
    return replace(cube, vertices=cube.vertices * size)


def transform_mesh(mesh: Mesh, rotation: NDArray | None = None, translation: ArrayLike = 0) -> Mesh:
    """Return `mesh` rotated by a 3 x 3 matrix and then translated."""
    vertices = mesh.vertices if rotation is None else mesh.vertices @ rotation.T
    return replace(mesh, vertices=vertices + translation)


def make_z_rotation(angle: float) -> NDArray:
    """Return the 3 x 3 matrix that rotates by `angle` radians about z."""
    sin, cos = np.sin(angle), np.cos(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
