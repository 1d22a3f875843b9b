"""The fingerprint of a mesh: moments of its surface and of its colors, and its textures.

The moments are exact integrals, so they do not depend on the order of the faces or on how polygons
were triangulated. They are invariant to translation, rotation and uniform scaling, but a mirror
image has other values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.fingerprints import FingerprintKind

MOMENT_SCALE = 100_000
"""The fingerprint units in one unit of a normalized moment."""
CHIRALITY_WEIGHT = 32
"""A chirality is a product of three moments, so it is smaller than they are, as is its error."""
COLOR_SCALE = 25
"""The fingerprint units in one level of a color channel."""
TEXTURE_SCALE = 8
"""The same for a texture, which has more elements and may be compressed."""
TEXTURE_SIDE = 32
TEXTURE_CELL_COUNT = 4
"""A texture is described by the mean colors of a grid with this many rows and columns."""
UV_WEIGHT = 1000
"""The color levels that equal a shift of all texture coordinates by 1."""
CONTRAST_SHIFTS = (1, 2, 4)
"""In texels. The contrast at each distance tells apart patterns that are finer than a cell."""
COLOR_LENGTH = 21
TEXTURE_LENGTH = 3 * TEXTURE_CELL_COUNT**2 + 2 * len(CONTRAST_SHIFTS) + 2
MESH_KIND = FingerprintKind(
    "meshes",
    max_distance=100,
    min_distance=10,
    max_neighbor_ratio=0.05,
    optional_length=COLOR_LENGTH + TEXTURE_LENGTH,
)
FACE_CHUNK_SIZE = 2**13

# Dunavant's six-point rule, which integrates polynomials of degree 4 over a triangle exactly.
QUADRATURE_POINTS = np.vstack(
    [value + (1 - 3 * value) * np.eye(3) for value in (0.445948490915965, 0.091576213509771)]
).astype(np.float32)
QUADRATURE_WEIGHTS = np.repeat([0.223381589678011, 0.109951743655322], 3).astype(np.float32)
QUADRATIC_INDICES = [3, 4, 5, 4, 6, 7, 5, 7, 8]
"""The index of each element of a 3 x 3 outer product in x, y, z, xx, xy, xz, yy, yz, zz."""
LEVI_CIVITA = np.cross(np.eye(3)[:, None], np.eye(3))


class TextureUsage(NamedTuple):
    """A texture, and the K faces that have it.

    Attributes:
        thumbnail: (`TEXTURE_SIDE`, `TEXTURE_SIDE`, 3) RGB.
        face_indices: (K,).
        center_uvs: (K, 2) the texture coordinates at the center of each face.
    """

    thumbnail: NDArray
    face_indices: NDArray
    center_uvs: NDArray


def compute_mesh_fingerprint(
    corners: NDArray, colors: NDArray | None, textures: Sequence[TextureUsage] = ()
) -> NDArray:
    """Return the int32 fingerprint (D,) of a mesh.

    Args:
        corners: (F, 3, 3) the positions of each triangle's corners, near the origin.
        colors: (F, 3, 3) the RGB color of each corner, without textures, or None.
        textures: The textures, if there are `colors`.
    """
    coordinates = np.ascontiguousarray(corners.T, np.float32)  # (axis, corner, face)
    (x1, x2), (y1, y2), (z1, z2) = coordinates[:, 1:] - coordinates[:, :1]
    areas = np.sqrt((y1 * z2 - z1 * y2) ** 2 + (z1 * x2 - x1 * z2) ** 2 + (x1 * y2 - y1 * x2) ** 2)
    total_area = max(float(areas.sum()), 1e-12)
    areas /= total_area
    coordinates -= (coordinates @ areas).mean(axis=1)[:, None, None]
    channels = np.zeros((0, *coordinates.shape[1:]), np.float32)
    if colors is not None:
        channels = np.ascontiguousarray(colors.T, np.float32)
    mean_color = (channels @ areas).mean(axis=1)
    channels -= mean_color[:, None, None]

    moments = _integrate_products(coordinates, channels, areas)
    variance = max(np.trace(moments[:3, :3]), 1e-12)
    scales = np.r_[[variance**-0.5] * 3, [1 / variance] * 6, np.ones(len(channels))]
    moments *= np.outer(scales, scales)
    shape = np.r_[np.log(total_area / variance) / 2, _describe_shape(moments)]
    appearance = np.zeros(MESH_KIND.optional_length)
    if colors is not None:
        # The offset keeps black apart from the zeros of a mesh without colors.
        color = np.r_[256 + mean_color, _describe_color_layout(moments)]
        appearance[:COLOR_LENGTH] = COLOR_SCALE * color
        for texture in textures:
            appearance[COLOR_LENGTH:] += TEXTURE_SCALE * _describe_texture(texture, areas)
    return np.rint(np.r_[MOMENT_SCALE * shape, appearance]).astype(np.int32)


def _integrate_products(coordinates: NDArray, channels: NDArray, areas: NDArray) -> NDArray:
    """Return the mean products (9 + C, 9 + C) of x, y, z, xx, xy, ..., zz and C color channels.

    `coordinates` is (3, 3, F) and `channels` is (C, 3, F), by corner and face. `areas` sum to 1.
    """
    moments = np.zeros((9 + len(channels),) * 2)
    for start in range(0, len(areas), FACE_CHUNK_SIZE):
        chunk = slice(start, start + FACE_CHUNK_SIZE)
        x, y, z = (QUADRATURE_POINTS @ coordinates[:, :, chunk]).reshape(3, -1)
        colors = (QUADRATURE_POINTS @ channels[:, :, chunk]).reshape(-1, len(x))
        terms = np.array([x, y, z, x * x, x * y, x * z, y * y, y * z, z * z, *colors])
        moments += terms * np.outer(QUADRATURE_WEIGHTS, areas[chunk]).ravel() @ terms.T
    return moments


def _describe_shape(moments: NDArray) -> NDArray:
    """Return rotation invariants (15,) of the moments of order 2 to 4."""
    second = moments[:3, :3]
    third = moments[:3, QUADRATIC_INDICES]
    fourth = moments[QUADRATIC_INDICES][:, QUADRATIC_INDICES]
    fourth_values = np.linalg.svdvals(fourth)[:6]
    # The fourth moments are unbounded, and so would their errors be.
    fourth = (fourth / max(fourth_values[0], 1)).reshape(3, 3, 3, 3)
    cubic, radial = third.reshape(3, 3, 3), np.einsum("ijaa->ij", fourth)
    # A reflection negates the contraction of a tensor with the Levi-Civita symbol.
    tensors = (
        np.einsum("ia,jb,abk->ijk", second, radial, cubic),
        np.einsum("ia,jbc,kabc->ijk", second, cubic, fourth),
        np.einsum("ibb,ja,ka->ijk", cubic, second, radial),
    )
    return np.r_[
        np.linalg.svdvals(second),
        np.linalg.svdvals(third),
        np.log1p(fourth_values),
        CHIRALITY_WEIGHT * np.tensordot(tensors, LEVI_CIVITA, 3),
    ]


def _describe_color_layout(moments: NDArray) -> NDArray:
    """Return rotation invariants (18,) of how the colors vary over the surface, in color levels."""
    linear, quadratic = moments[9:, :3], moments[9:, QUADRATIC_INDICES]
    covariances = np.array([moments[9:, 9:], linear @ linear.T, quadratic @ quadratic.T])
    values, vectors = np.linalg.eigh(covariances)
    square_roots = vectors * np.sqrt(values.clip(0))[:, None] @ vectors.swapaxes(1, 2)
    return square_roots[:, *np.triu_indices(3)].ravel()


def _describe_texture(texture: TextureUsage, areas: NDArray) -> NDArray:
    """Return a texture's cell colors, contrasts and mean UV, weighted by its share of `areas`."""
    pixels, weights = texture.thumbnail.astype(float), areas[texture.face_indices]
    cells = pixels.reshape(TEXTURE_CELL_COUNT, -1, TEXTURE_SIDE, 3).mean(axis=1)
    cells = cells.reshape(TEXTURE_CELL_COUNT, TEXTURE_CELL_COUNT, -1, 3).mean(axis=2)
    contrasts = [
        np.abs(pixels - np.roll(pixels, shift, axis)).mean()
        for shift in CONTRAST_SHIFTS
        for axis in (0, 1)
    ]
    mean_uv = UV_WEIGHT * weights @ texture.center_uvs
    return np.r_[weights.sum() * np.r_[cells.ravel(), contrasts], mean_uv]
