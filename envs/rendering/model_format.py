"""The binary format of a packed model: one array of 32-bit words.

Offsets count words from the start of the model. A row is 16 words, one per SIMD lane.

- **Header:** the meters per unit of quantized position, the row count of a cluster, and whether
  lighting is baked into the colors. Then, for each level of detail (LOD), the offset of its
  bounding spheres, the offset of its clusters, and its cluster count. Last, whether corner colors
  are interpolated as linear intensities.
- **Cluster:** 16 faces, one per lane. Five rows hold the three corners and the instance ID as ten
  int16. If the ID has `PARALLELOGRAM_FLAG`, the face is the parallelogram spanned by the two edges
  from its first corner, which renders faster than two triangles. A colored model has four more
  rows: the three corner colors, and the offset of the face's UV mapping (0 for none). If any face
  is transparent, the next row holds the offset of the face's alpha mapping (0 for none). Unless
  lighting is baked, the last row holds packed normals, or `UNLIT_NORMAL`.
- **Bounding spheres:** for each 16 clusters, rows of x, y, z, radius, and a two-sided flag.
- **UV mapping:** the offset of the texture, twice the face's area in texels, the first corner's
  (u, v) and the deltas to the other two corners, and the offset of the next mapping (0 for none).
  That maps a light map if lighting is baked, and an emission texture otherwise.
- **Alpha mapping:** a UV mapping into a grayscale texture, whose next offset is that of five
  floats: the first corner's alpha, the deltas to the other two, the alpha threshold of a pixel's
  first sample, and its increase with each further sample.
- **Texture:** log2 of its side, its flags, then its mip levels from the smallest up.
- **Light map:** its width and height, then its texels.

Texel fetches dominate the render time. So each word of a grayscale texture or a light map is a
texel quad: the 2 x 2 values that a bilinear sample needs, one per byte.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.geometry.mesh import DEFAULT_SAMPLER, Sampler, WrapMode
from egoview.envs.rendering.packed_color import pack_rgb_array

CLUSTER_FACE_COUNT = 16
ROW_SIZE = CLUSTER_FACE_COUNT
LOD_COUNT = 4

# Word offsets in the header.
HEADER_POSITION_UNIT = 0
HEADER_CLUSTER_ROW_COUNT = 1
HEADER_IS_BAKED = 2
HEADER_LOD_TABLE = 3
LOD_ENTRY_SIZE = 3
HEADER_INTERPOLATES_INTENSITY = HEADER_LOD_TABLE + LOD_COUNT * LOD_ENTRY_SIZE

# Word offsets in a cluster.
POSITION_ROW_COUNT = 5
CLUSTER_COLORS = POSITION_ROW_COUNT * ROW_SIZE
CLUSTER_MAPPING = 8 * ROW_SIZE
CLUSTER_ALPHA_MAPPING = 9 * ROW_SIZE
ALPHA_TESTED_ROW_COUNT = 11

# Word offsets in a group of bounding spheres, after the three rows of centers.
SPHERE_RADIUS = 3 * ROW_SIZE
SPHERE_IS_TWO_SIDED = 4 * ROW_SIZE
SPHERE_ROW_COUNT = 5

# Word offsets in a UV mapping.
MAPPING_TEXTURE = 0
MAPPING_TEXEL_AREA = 1
MAPPING_UV = 2
MAPPING_NEXT = 8
MAPPING_SIZE = 9

# Word offsets in the floats of an alpha mapping.
ALPHA_CORNER = 0
ALPHA_THRESHOLD = 3
ALPHA_THRESHOLD_STEP = 4

# A texture's flags. The wrap flags of v are those of u, shifted left by `WRAP_V_SHIFT`.
GRAYSCALE_FLAG = 1
NEAREST_FLAG = 2
CLAMP_FLAG = 4
MIRROR_FLAG = 8
WRAP_V_SHIFT = 2
WRAP_FLAGS = {
    WrapMode.REPEAT: 0,
    WrapMode.CLAMP: CLAMP_FLAG,
    WrapMode.MIRROR: MIRROR_FLAG | CLAMP_FLAG,
}

TEXTURE_HEADER_SIZE = 2
LIGHT_MAP_HEADER_SIZE = 2
MAX_TEXTURE_LOG2_SIDE = 11
LIGHT_MAP_UNITY = 160
"""The texel value in a light map that leaves a color unchanged."""
PARALLELOGRAM_FLAG = 256
UNLIT_NORMAL = 2**30
MAX_QUANTIZED_POSITION = 2**15 - 1
VERTEX_COLOR_LOG2_SIDE = 6
"""`unpack_faces` converts textures to corner colors at this mip level, or a smaller one."""


class ModelWriter:
    """Builds a packed model block by block.

    Args:
        max_coordinate: An upper bound on the absolute value of every coordinate, in meters.
        is_baked: Whether the colors and light maps already contain the lighting.
        interpolates_intensity: Whether corner colors are interpolated as linear intensities.
    """

    def __init__(
        self, max_coordinate: float, is_baked: bool, interpolates_intensity: bool = False
    ) -> None:
        self._position_unit = max_coordinate / MAX_QUANTIZED_POSITION
        self._header = np.zeros(ROW_SIZE, np.uint32)
        self._header[HEADER_POSITION_UNIT] = np.float32(self._position_unit).view(np.uint32)
        self._header[HEADER_IS_BAKED] = is_baked
        self._header[HEADER_INTERPOLATES_INTENSITY] = interpolates_intensity
        self._blocks = [self._header]
        self._word_count = ROW_SIZE
        self._lod_count = 0

    def append_block(self, block: NDArray) -> int:
        """Append an array of 32-bit values, aligned to a cache line, and return its offset."""
        offset = self._word_count
        padding = np.zeros(-block.size % ROW_SIZE, np.uint32)
        self._blocks += [block.ravel().view(np.uint32), padding]
        self._word_count += block.size + padding.size
        return offset

    def append_records(self, records: NDArray) -> NDArray:
        """Append (N, K) 32-bit values, and return the offset of each row, uint32 (N,)."""
        record_count, record_size = records.shape
        return self.append_block(records) + record_size * np.arange(record_count, dtype=np.uint32)

    def append_mappings(
        self,
        texture_offsets: ArrayLike,
        uv: NDArray,
        texel_count: int,
        next_offsets: ArrayLike,
    ) -> NDArray:
        """Append one UV mapping per face, and return their offsets, uint32 (F,).

        Args:
            texture_offsets: (F,) or scalar offset of each face's texture or light map.
            uv: (F, 3, 2) texture coordinates of the corners.
            texel_count: The size of the texture's finest mip level, for mip selection.
            next_offsets: (F,) or scalar offset of each face's next mapping, or 0.
        """
        mappings = np.empty((len(uv), MAPPING_SIZE), np.uint32)
        mappings[:, MAPPING_TEXTURE] = texture_offsets
        mappings[:, MAPPING_NEXT] = next_offsets
        deltas = (uv[:, 1:] - uv[:, :1]).reshape(-1, 4)
        uv_areas = np.abs(deltas[:, 0] * deltas[:, 3] - deltas[:, 1] * deltas[:, 2])
        float_fields = mappings.view(np.float32)[:, MAPPING_TEXEL_AREA:MAPPING_NEXT]
        float_fields[:] = np.c_[uv_areas * texel_count, uv[:, 0], deltas]
        return self.append_records(mappings)

    def append_lod(
        self, corners: NDArray, instance_ids: NDArray, attributes: NDArray, is_two_sided: NDArray
    ) -> None:
        """Append the next level of detail. Coarser levels reuse it until another is appended.

        Args:
            corners: (F, 3, 3) positions, in meters.
            instance_ids: (F,) IDs below 256, plus `PARALLELOGRAM_FLAG` where it applies.
            attributes: uint32 (F, R) words for the R rows that follow the positions in a cluster.
            is_two_sided: bool (F,), true to disable back-face culling.
        """
        face_count = len(corners)
        cluster_count = ceil_divide(face_count, CLUSTER_FACE_COUNT)
        padded_face_count = cluster_count * CLUSTER_FACE_COUNT
        quantized = np.empty((padded_face_count, 10), np.int16)
        quantized[:face_count, :9] = np.rint(corners.reshape(-1, 9) / self._position_unit)
        quantized[:face_count, 9] = instance_ids
        # The last cluster is padded with degenerate faces: three copies of one corner.
        quantized[face_count:] = quantized[face_count - 1, [0, 1, 2] * 3 + [9]]

        row_count = POSITION_ROW_COUNT + attributes.shape[1]
        faces = np.zeros((padded_face_count, row_count), np.uint32)
        faces[:, :POSITION_ROW_COUNT] = quantized.view(np.uint32)
        faces[:face_count, POSITION_ROW_COUNT:] = attributes
        spheres = self._compute_bounding_spheres(quantized, is_two_sided)

        self._header[HEADER_CLUSTER_ROW_COUNT] = row_count
        _get_lod_table(self._header)[self._lod_count :] = (
            self.append_block(spheres.reshape(SPHERE_ROW_COUNT, -1, ROW_SIZE).swapaxes(0, 1)),
            self.append_block(faces.reshape(cluster_count, ROW_SIZE, -1).swapaxes(1, 2)),
            cluster_count,
        )
        self._lod_count += 1

    def repeat_lod(self) -> None:
        """Reuse the previous level of detail as the next one."""
        self._lod_count += 1

    def to_array(self) -> NDArray:
        """Return the packed model, uint32 (W,)."""
        return np.concatenate(self._blocks)

    def _compute_bounding_spheres(self, quantized: NDArray, is_two_sided: NDArray) -> NDArray:
        """Return float32 (`SPHERE_ROW_COUNT`, C), with C clusters padded to whole rows."""
        unit, cluster_count = self._position_unit, len(quantized) // CLUSTER_FACE_COUNT
        a, b, c = np.split(quantized[:, :9].astype(np.int32), 3, axis=1)
        d = np.where(quantized[:, 9:] >= PARALLELOGRAM_FLAG, b + c - a, a)
        points = np.hstack([a, b, c, d]).reshape(cluster_count, -1, 3)
        points = np.ascontiguousarray(points.transpose(2, 0, 1))
        minimum, maximum = points.min(axis=2) * unit, points.max(axis=2) * unit
        padded_count = ceil_divide(cluster_count, ROW_SIZE) * ROW_SIZE
        spheres = np.zeros((SPHERE_ROW_COUNT, padded_count), np.float32)
        spheres[:3, :cluster_count] = (minimum + maximum) / 2
        spheres[3, :cluster_count] = np.linalg.norm(maximum - minimum, axis=0) / 2 + unit
        first_faces = np.arange(cluster_count) * CLUSTER_FACE_COUNT
        spheres[4, :cluster_count] = np.logical_or.reduceat(is_two_sided, first_faces)
        return spheres


def _get_lod_table(model: NDArray) -> NDArray:
    """Return a view of the header: (sphere offset, cluster offset, cluster count) per level."""
    entries = model[HEADER_LOD_TABLE:][: LOD_COUNT * LOD_ENTRY_SIZE]
    return entries.reshape(LOD_COUNT, LOD_ENTRY_SIZE)


def compute_texture_log2_side(image: NDArray) -> int:
    """Return log2 of the side of the square texture that `image` is resized to."""
    return min(math.ceil(math.log2(max(image.shape[:2]))), MAX_TEXTURE_LOG2_SIDE)


def pack_texture(image: NDArray, sampler: Sampler = DEFAULT_SAMPLER) -> NDArray:
    """Return a packed, mipmapped texture, uint32 (W,), from an RGB uint8 (H, W, 3) image."""
    import cv2

    log2_side = compute_texture_log2_side(image)
    is_grayscale = (image == image[..., :1]).all()
    flags = WRAP_FLAGS[sampler.wrap_u] | WRAP_FLAGS[sampler.wrap_v] << WRAP_V_SHIFT
    flags |= GRAYSCALE_FLAG * int(is_grayscale) | NEAREST_FLAG * sampler.is_nearest
    upsampling = cv2.INTER_NEAREST_EXACT if sampler.is_nearest else cv2.INTER_LINEAR
    mip_levels = []
    for side in (2**exponent for exponent in range(log2_side, -1, -1)):
        is_upsampling = side > min(image.shape[:2]) and max(image.shape[:2]) <= side
        interpolation = upsampling if is_upsampling else cv2.INTER_AREA
        image = cv2.resize(image, (side, side), interpolation=interpolation)
        bottom_up = image[::-1]
        if is_grayscale:
            mip_levels.append(_pack_texel_quads(np.pad(bottom_up[..., 0], (0, 1), "wrap")))
        else:
            mip_levels.append(pack_rgb_array(bottom_up).ravel())
    return np.concatenate([np.array([log2_side, flags], np.uint32), *mip_levels[::-1]])


def _pack_texel_quads(values: NDArray) -> NDArray:
    """Return one uint32 for each 2 x 2 neighborhood of (H, W) values in [0, 255]."""
    pairs = values[:, :-1].astype(np.uint32) | values[:, 1:].astype(np.uint32) << 8
    return (pairs[:-1] | pairs[1:] << 16).ravel()


def pack_light_map(irradiance: NDArray) -> NDArray:
    """Return a packed light map from (H, W) color factors on a grid that includes the corners."""
    size = np.array(irradiance.shape[::-1], np.uint32) - 1
    texels = _pack_texel_quads((irradiance * LIGHT_MAP_UNITY + 0.5).clip(0, 255))
    return np.concatenate([size, texels])


def unpack_faces(model: NDArray, lod: int) -> tuple[NDArray, NDArray | None]:
    """Return the faces of one level of detail of a packed model.

    Returns:
        Corner positions (F, 3, 3), and RGB uint8 (F, 3, 3) corner colors multiplied by the
        texture. The colors are None if the model has neither colors nor textures.
    """
    _, clusters_offset, cluster_count = _get_lod_table(model)[lod]
    row_count = model[HEADER_CLUSTER_ROW_COUNT]
    clusters = model[clusters_offset:][: cluster_count * row_count * ROW_SIZE]
    faces = clusters.reshape(cluster_count, -1, ROW_SIZE).swapaxes(1, 2)
    faces = np.ascontiguousarray(faces.reshape(cluster_count * CLUSTER_FACE_COUNT, -1))
    position_unit = model.view(np.float32)[HEADER_POSITION_UNIT]
    corners = faces.view(np.int16)[:, :9].reshape(-1, 3, 3) * position_unit
    mapping_row = CLUSTER_MAPPING // ROW_SIZE
    if row_count <= mapping_row:
        return corners, None
    face_bytes = faces.view(np.uint8).reshape(len(faces), -1, 4)
    colors = face_bytes[:, POSITION_ROW_COUNT:mapping_row, :3].astype(float)
    textured = np.flatnonzero(faces[:, mapping_row])
    colors[textured] *= _sample_corner_texels(model, faces[textured, mapping_row]) / 255
    return corners, colors.astype(np.uint8)


def _sample_corner_texels(model: NDArray, mapping_offsets: NDArray) -> NDArray:
    """Return the nearest texel, RGB uint8 (F, 3, 3), at each corner of F UV mappings."""
    mappings = model[mapping_offsets[:, None] + np.arange(MAPPING_SIZE)]
    uv = mappings.view(np.float32)[:, MAPPING_UV:MAPPING_NEXT].reshape(-1, 3, 2)
    uv[:, 1:] += uv[:, :1]
    texture_offsets = mappings[:, MAPPING_TEXTURE, None].astype(np.int64)
    side = 2 ** model[texture_offsets].clip(max=VERTEX_COLOR_LOG2_SIDE).astype(np.int64)
    flags = model[texture_offsets + 1]
    wrap_flags = np.stack([flags, flags >> WRAP_V_SHIFT], axis=2)
    uv = np.where(wrap_flags & MIRROR_FLAG, 1 - np.abs(uv % 2 - 1), uv)
    uv = np.where(wrap_flags & CLAMP_FLAG, uv.clip(0, 1 - 2.0**-MAX_TEXTURE_LOG2_SIDE), uv)
    x, y = np.moveaxis((uv % 1 * side[..., None]).astype(np.int64) % side[..., None], 2, 0)
    mip_offsets = texture_offsets + TEXTURE_HEADER_SIZE + (side**2 - 1) // 3
    texels = model[mip_offsets + y * side + x]
    texels = np.where(flags & GRAYSCALE_FLAG, (texels & 255) * 0x010101, texels)
    return texels[..., None].view(np.uint8)[..., :3]
