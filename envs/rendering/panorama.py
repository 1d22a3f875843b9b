"""Renders perspective images of equirectangular panoramas, from one mip level per image."""

from functools import lru_cache

import numpy as np
from numpy import float32, int32, uint32, uint64

from egoview.core.arrays import Array, NDArray
from egoview.core.geometry.cameras import compute_focal_length
from egoview.core.jit import compile_kernel
from egoview.core.runtime.thread_pool import run_parallel_slices
from egoview.envs.rendering.equirectangular import (
    interpolate_texels,
    locate_texel,
    project_ray,
    read_orientation,
)
from egoview.envs.rendering.packed_color import unpack_color_bytes
from egoview.envs.rendering.simd import prefetch

CHUNK_SIZE = 1024
"""Pixels per pass. Scratch arrays of this length stay in the L1 cache."""
PREFETCH_ROW_DISTANCE = 6
"""Texel fetches dominate the run time, so each chunk prefetches the next chunk's texel rows."""
MIN_PIXELS_PER_THREAD = 2**16


@compile_kernel
def _sample_kernel(
    buffer: NDArray,
    mip_offsets: NDArray,
    poses: NDArray,
    ray_x: NDArray,
    ray_y: NDArray,
    images: NDArray,
) -> None:
    """Fill `images` (N, H * W * 3).

    Projection, texel fetches and interpolation are separate loops, so that each vectorizes.
    """
    texel_indices = np.empty(CHUNK_SIZE, uint32)
    weights_x, weights_y = np.empty(CHUNK_SIZE, uint32), np.empty(CHUNK_SIZE, uint32)
    top, bottom = np.empty(2 * CHUNK_SIZE, uint32), np.empty(2 * CHUNK_SIZE, uint32)
    for index in range(len(mip_offsets)):
        texels = buffer[mip_offsets[index] + 1 :]
        mip_width = int32(buffer[mip_offsets[index]])
        mip_height = int32(mip_width // 2)
        texels_below = texels[mip_width + 2 :]
        prefetch_distance = uint64(PREFETCH_ROW_DISTANCE * (mip_width + 2))
        yaw, sin_pitch, cos_pitch = read_orientation(poses, index)
        for start in range(0, len(ray_x), CHUNK_SIZE):
            pixel_count = min(CHUNK_SIZE, len(ray_x) - start)
            x, y, rgb = ray_x[start:], ray_y[start:], images[index, 3 * start :]
            for i in range(pixel_count):
                u, v = project_ray(x[i], y[i], yaw, sin_pitch, cos_pitch)
                texel_indices[i], weights_x[i], weights_y[i] = locate_texel(
                    u, v, mip_width, mip_height
                )
            for i in range(0, pixel_count, 8):
                prefetch(texels, texel_indices[i])
                prefetch(texels_below, texel_indices[i])
            for i in range(pixel_count):
                left = uint64(texel_indices[i])
                right = left + uint64(1)
                prefetch(texels_below, left + prefetch_distance)
                top[2 * i], top[2 * i + 1] = texels[left], texels[right]
                bottom[2 * i], bottom[2 * i + 1] = texels_below[left], texels_below[right]
            for i in range(pixel_count):
                quad = top[2 * i], top[2 * i + 1], bottom[2 * i], bottom[2 * i + 1]
                color = interpolate_texels(quad, weights_x[i], weights_y[i])
                rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2] = unpack_color_bytes(color)


@lru_cache(maxsize=8)
def _compute_pixel_rays(height: int, width: int, fov: float) -> tuple[NDArray, NDArray]:
    """Return x and y, float32 (H * W,), of the camera ray (x, y, 1) through each pixel."""
    y, x = np.mgrid[:height, :width] + 0.5
    focal_length = compute_focal_length(width, fov)
    return (
        ((x - width / 2) / focal_length).astype(float32).ravel(),
        ((y - height / 2) / focal_length).astype(float32).ravel(),
    )


def sample_panoramas(
    buffer: Array, mip_offsets: Array, poses: Array, size: tuple[int, int], fov: float
) -> Array:
    """Render N panoramas, on the CPU for NumPy arrays and on the GPU for CUDA tensors.

    Args:
        buffer: 32-bit words that contain mip levels, as packed by `pack_mip_level`.
        mip_offsets: int64 (N,) offset of each mip level in `buffer`.
        poses: (N, 2) azimuth and elevation, in degrees.
        size: The image (height, width).
        fov: The horizontal field of view, in degrees.

    Returns:
        RGB images, uint8 (N, H, W, 3).
    """
    if not isinstance(buffer, np.ndarray):
        from egoview.envs.rendering.cuda.panorama import launch_sampler

        return launch_sampler(buffer, mip_offsets, poses, size, compute_focal_length(size[1], fov))
    ray_x, ray_y = _compute_pixel_rays(*size, fov)
    poses = np.ascontiguousarray(poses)
    images = np.empty((len(mip_offsets), *size, 3), np.uint8)
    flat_images = images.reshape(len(mip_offsets), -1)

    def sample_slice(indices: slice) -> None:
        _sample_kernel(
            buffer, mip_offsets[indices], poses[indices], ray_x, ray_y, flat_images[indices]
        )

    run_parallel_slices(sample_slice, len(mip_offsets), MIN_PIXELS_PER_THREAD // len(ray_x))
    return images
