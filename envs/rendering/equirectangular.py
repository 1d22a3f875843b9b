"""Per-pixel sampling of an equirectangular panorama, shared by the CPU and CUDA kernels."""

import math

from numpy import float32, int32, uint32

from egoview.core.arrays import NDArray
from egoview.core.jit import inline_in_kernels
from egoview.envs.rendering.packed_color import lerp_colors
from egoview.envs.rendering.portable_ops import floor

# The coefficients of a minimax fit of atan(t) / (2 pi t) on [0, 1], as a polynomial in t^2.
ATAN0 = float32(0.99997726 / math.tau)
ATAN1 = float32(-0.33262347 / math.tau)
ATAN2 = float32(0.19354346 / math.tau)
ATAN3 = float32(-0.11643287 / math.tau)
ATAN4 = float32(0.05265332 / math.tau)
ATAN5 = float32(-0.01172120 / math.tau)


@inline_in_kernels
def _approximate_atan2(y: float32, x: float32) -> float32:
    """Return atan2(y, x) in revolutions, to within 1e-6. Unlike `math.atan2`, it vectorizes."""
    abs_y, abs_x = abs(y), abs(x)
    t = min(abs_y, abs_x) / max(abs_y, abs_x, float32(1e-20))
    t2 = t * t
    angle = t * (ATAN0 + t2 * (ATAN1 + t2 * (ATAN2 + t2 * (ATAN3 + t2 * (ATAN4 + t2 * ATAN5)))))
    angle = float32(0.25) - angle if abs_y > abs_x else angle
    angle = float32(0.5) - angle if x < 0 else angle
    return -angle if y < 0 else angle


@inline_in_kernels
def read_orientation(poses: NDArray, index: int) -> tuple[float32, float32, float32]:
    """Return the yaw in revolutions, and the sine and cosine of the pitch, of `poses[index]`."""
    yaw, pitch = float32(poses[index, 0] / 360 % 1), math.radians(poses[index, 1] % 360)
    return yaw, float32(math.sin(pitch)), float32(math.cos(pitch))


@inline_in_kernels
def project_ray(
    x: float32, y: float32, yaw: float32, sin_pitch: float32, cos_pitch: float32
) -> tuple[float32, float32]:
    """Return the panorama coordinates (u, v), in [0, 1], of the camera ray (x, y, 1)."""
    down, forward = y * cos_pitch - sin_pitch, y * sin_pitch + cos_pitch
    u = _approximate_atan2(x, forward) + yaw + float32(0.5)
    horizontal_length = float32(math.sqrt(x * x + forward * forward))
    v = float32(2) * _approximate_atan2(down, horizontal_length) + float32(0.5)
    return u - floor(u), v


@inline_in_kernels
def locate_texel(
    u: float32, v: float32, width: int32, height: int32
) -> tuple[uint32, uint32, uint32]:
    """Return the index of the top left texel around (u, v), and bilinear weights in 1/256.

    The index is into a mip level of this size with a one-texel border.
    """
    x = int32(u * float32(256 * width) + float32(128.5))
    y = int32(v * float32(256 * height) + float32(128.5))
    return uint32((y >> 8) * (width + 2) + (x >> 8)), uint32(x & 255), uint32(y & 255)


@inline_in_kernels
def interpolate_texels(
    quad: tuple[uint32, uint32, uint32, uint32], weight_x: uint32, weight_y: uint32
) -> uint32:
    """Return the bilinear interpolation of 2 x 2 packed colors, given in row-major order."""
    top = lerp_colors(quad[0], quad[1], weight_x)
    bottom = lerp_colors(quad[2], quad[3], weight_x)
    return lerp_colors(top, bottom, weight_y)
