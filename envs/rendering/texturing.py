"""Bilinear sampling of packed textures and light maps.

Texel coordinates are 24.8 fixed-point numbers: `x >> 8` is the texel and `x & 255` the weight.
"""

from numpy import float32, int64

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.model_format import (
    CLAMP_FLAG,
    GRAYSCALE_FLAG,
    LIGHT_MAP_HEADER_SIZE,
    LIGHT_MAP_UNITY,
    MAPPING_TEXEL_AREA,
    MAPPING_TEXTURE,
    MAPPING_UV,
    MIRROR_FLAG,
    NEAREST_FLAG,
    TEXTURE_HEADER_SIZE,
    WRAP_V_SHIFT,
)
from egoview.envs.rendering.packed_color import EVEN_BYTES, lerp_colors, unpack_color
from egoview.envs.rendering.portable_ops import (
    Varying,
    bitcast_to_int32,
    floor,
    gather,
    load_scalar,
    to_float32,
    to_int32,
    where,
)
from egoview.envs.rendering.projection import WordBuffer
from egoview.envs.rendering.vectors import ONE, ZERO, Vector3, clamp, scale

MAX_LIGHT_MAP_COORDINATE = float32(0.9999)
HALF = float32(0.5)
TWO = float32(2)

Barycentrics = Vector3
"""The barycentric coordinates of corners b and c, and a pixel's area in those coordinates."""


@inline_in_kernels
def _interpolate_texel_quad(quad: Varying, weight_x: Varying, weight_y: Varying) -> Varying:
    """Return 256 times the bilinear interpolation of a texel quad, for weights in 1/256."""
    rows = (quad & EVEN_BYTES) * (256 - weight_x) + (quad >> 8 & EVEN_BYTES) * weight_x
    value0, value1 = to_float32(rows & 0xFFFF), to_float32(rows >> 16 & 0xFFFF)
    return value0 + (value1 - value0) * (to_float32(weight_y) * float32(1 / 256))


@inline_in_kernels
def _apply_sampler(coordinate: Varying, wrap_flags: int, side: Varying, snaps: Varying) -> Varying:
    """Return the coordinate at which a repeating, bilinear lookup gives the sampler's result.

    `side` is that of the mip level, in texels. `snaps` moves the coordinate to its texel's center.
    """
    if wrap_flags & MIRROR_FLAG:
        sawtooth = coordinate - TWO * floor(coordinate * HALF)
        coordinate = min(sawtooth, TWO - sawtooth)
    texel_size = ONE / side
    if wrap_flags & CLAMP_FLAG:
        coordinate = clamp(coordinate, HALF * texel_size, ONE - HALF * texel_size)
    return where(snaps, (floor(coordinate * side) + HALF) * texel_size, coordinate)


@inline_in_kernels
def sample_texture(
    textures: NDArray, offset: int, u: Varying, v: Varying, texels_per_pixel: Varying
) -> Vector3:
    """Return RGB in [0, 1] from the texture at `offset`, using the nearest mip level."""
    max_log2_side = load_scalar(textures, offset)
    # The mip level is log2(texels_per_pixel) / 2, rounded, taken from the float's exponent.
    mip_level = clamp((bitcast_to_int32(texels_per_pixel) >> 23) - 126 >> 1, 0, max_log2_side)
    log2_side = max_log2_side - mip_level
    wrap_mask, fixed_point_side = (1 << log2_side) - 1, to_float32(256 << log2_side)
    # The smaller levels come first, and hold 1 + 4 + 16 + ... texels: 0b...010101.
    mip_offset = ((1 << log2_side + log2_side) - 1 & 0x55555555) + (offset + TEXTURE_HEADER_SIZE)
    flags = load_scalar(textures, offset + 1)
    if flags > GRAYSCALE_FLAG:
        side = fixed_point_side * float32(1 / 256)
        snaps = mip_level < min(flags & NEAREST_FLAG, 1)
        u = _apply_sampler(u, flags, side, snaps)
        v = _apply_sampler(v, flags >> WRAP_V_SHIFT, side, snaps)
    x = to_int32((u - floor(u) + ONE) * fixed_point_side) - 128
    y = to_int32((v - floor(v) + ONE) * fixed_point_side) - 128
    column0 = x >> 8 & wrap_mask
    row0 = mip_offset + ((y >> 8 & wrap_mask) << log2_side)
    if flags & GRAYSCALE_FLAG:
        quad = gather(textures, row0 + column0)
        gray = _interpolate_texel_quad(quad, x & 255, y & 255) * float32(1 / (255 * 256))
        return gray, gray, gray
    column1 = (x >> 8) + 1 & wrap_mask
    row1 = mip_offset + (((y >> 8) + 1 & wrap_mask) << log2_side)
    color0 = lerp_colors(
        gather(textures, row0 + column0), gather(textures, row0 + column1), x & 255
    )
    color1 = lerp_colors(
        gather(textures, row1 + column0), gather(textures, row1 + column1), x & 255
    )
    return scale(unpack_color(lerp_colors(color0, color1, y & 255)), float32(1 / 255))


@inline_in_kernels
def sample_light_map(model: NDArray, offset: int, u: Varying, v: Varying) -> Varying:
    """Return the color factor from the light map at `offset`, with (u, v) clamped to [0, 1]."""
    width, height = load_scalar(model, offset), load_scalar(model, offset + 1)
    x = to_int32(clamp(u, ZERO, MAX_LIGHT_MAP_COORDINATE) * float32(256 * width))
    y = to_int32(clamp(v, ZERO, MAX_LIGHT_MAP_COORDINATE) * float32(256 * height))
    quad = gather(model, (y >> 8) * width + (x >> 8) + (offset + LIGHT_MAP_HEADER_SIZE))
    return _interpolate_texel_quad(quad, x & 255, y & 255) * float32(1 / 256 / LIGHT_MAP_UNITY)


@inline_in_kernels
def _interpolate_uv_component(floats: NDArray, offset: int, b: Varying, c: Varying) -> Varying:
    """Return u or v from its value at corner a, stored at `offset`, and its two deltas."""
    return b * load_scalar(floats, offset + 2) + (
        c * load_scalar(floats, offset + 4) + load_scalar(floats, offset)
    )


@inline_in_kernels
def _interpolate_uv(
    model: WordBuffer, mapping_offset: int, barycentrics: Barycentrics
) -> tuple[Varying, Varying]:
    b, c, _ = barycentrics
    uv_offset = mapping_offset + MAPPING_UV
    u = _interpolate_uv_component(model.floats, uv_offset, b, c)
    v = _interpolate_uv_component(model.floats, uv_offset + 1, b, c)
    return u, v


@inline_in_kernels
def sample_face_texture(
    model: WordBuffer, textures: NDArray, mapping_offset: int, barycentrics: Barycentrics
) -> Vector3:
    """Return the RGB factors in [0, 1] from the texture of a UV mapping."""
    u, v = _interpolate_uv(model, mapping_offset, barycentrics)
    pixel_area = barycentrics[2]
    texels_per_pixel = pixel_area * load_scalar(model.floats, mapping_offset + MAPPING_TEXEL_AREA)
    texture_offset = int64(load_scalar(model.ints, mapping_offset + MAPPING_TEXTURE))
    return sample_texture(textures, texture_offset, u, v, texels_per_pixel)


@inline_in_kernels
def sample_face_light_map(
    model: WordBuffer, mapping_offset: int, barycentrics: Barycentrics
) -> Vector3:
    """Return the RGB factors from the light map of a UV mapping."""
    u, v = _interpolate_uv(model, mapping_offset, barycentrics)
    light_map_offset = load_scalar(model.ints, mapping_offset + MAPPING_TEXTURE)
    light = sample_light_map(model.ints, light_map_offset, u, v)
    return light, light, light
