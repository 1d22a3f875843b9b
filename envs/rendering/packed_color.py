"""RGB colors packed as 0x00BBGGRR, so that one load or multiplication handles several channels."""

import numpy as np
from numpy import float32, uint8, uint32

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.portable_ops import Varying, to_float32, to_int32, truncate_to_uint32
from egoview.envs.rendering.vectors import ZERO, Vector3, clamp

EVEN_BYTES = uint32(0x00FF00FF)
ODD_BYTES = uint32(0xFF00FF00)
ROUNDING_BIAS = uint32(0x00800080)
"""0.5 in each of two 8.8 fixed-point numbers."""


def pack_rgb_array(rgb: NDArray) -> NDArray:
    """Return packed colors, uint32 (...), from uint8 (..., 3)."""
    packed = np.zeros((*rgb.shape[:-1], 4), np.uint8)
    packed[..., :3] = rgb
    return packed.view(np.uint32)[..., 0]


@inline_in_kernels
def pack_color(color: Vector3) -> Varying:
    """Return a packed color from float32 channels, rounded and clamped to [0, 255]."""
    red = to_int32(clamp(color[0] + float32(0.5), ZERO, float32(255)))
    green = to_int32(clamp(color[1] + float32(0.5), ZERO, float32(255)))
    blue = to_int32(clamp(color[2] + float32(0.5), ZERO, float32(255)))
    return red | green << 8 | blue << 16


@inline_in_kernels
def unpack_color(color: Varying) -> Vector3:
    """Return the float32 channels, in [0, 255], of a packed color."""
    return to_float32(color & 255), to_float32(color >> 8 & 255), to_float32(color >> 16 & 255)


@inline_in_kernels
def unpack_color_bytes(color: uint32) -> tuple[uint8, uint8, uint8]:
    return uint8(color), uint8(color >> uint32(8)), uint8(color >> uint32(16))


@inline_in_kernels
def lerp_colors(a: Varying, b: Varying, weight_b: Varying) -> Varying:
    """Interpolate linearly between two packed colors. `weight_b` is in units of 1/256."""
    a, b, weight_b = truncate_to_uint32(a), truncate_to_uint32(b), truncate_to_uint32(weight_b)
    weight_a = truncate_to_uint32(uint32(256) - weight_b)
    red_blue = truncate_to_uint32(
        (a & EVEN_BYTES) * weight_a + (b & EVEN_BYTES) * weight_b + ROUNDING_BIAS
    )
    green = truncate_to_uint32(
        (a >> uint32(8) & EVEN_BYTES) * weight_a
        + (b >> uint32(8) & EVEN_BYTES) * weight_b
        + ROUNDING_BIAS
    )
    return truncate_to_uint32(red_blue >> uint32(8) & EVEN_BYTES | green & ODD_BYTES)
