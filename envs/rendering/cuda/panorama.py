"""The CUDA panorama kernel. Each thread block samples consecutive pixels of one image."""

import torch
from numba import cuda
from numpy import float32, int32, uint32
from torch import Tensor

from egoview.core.arrays import NDArray, ceil_divide
from egoview.envs.rendering.cuda import launch
from egoview.envs.rendering.equirectangular import (
    interpolate_texels,
    locate_texel,
    project_ray,
    read_orientation,
)
from egoview.envs.rendering.packed_color import unpack_color_bytes
from egoview.envs.rendering.portable_ops import load_scalar

THREAD_COUNT = 128
PIXELS_PER_BLOCK = 1024
"""Each thread samples several pixels, because `read_orientation` costs as much as one pixel."""


@launch.compile_cuda_kernel
def _sample_kernel(
    buffer: NDArray, mip_offsets: NDArray, poses: NDArray, focal_length: float, images: NDArray
) -> None:
    index, first_pixel = cuda.blockIdx.x, cuda.blockIdx.y * PIXELS_PER_BLOCK
    _, height, width, _ = images.shape
    texels, mip_width = buffer[mip_offsets[index] + 1 :], int32(buffer[mip_offsets[index]])
    yaw, sin_pitch, cos_pitch = read_orientation(poses, index)
    half_pixel = float32(0.5 / focal_length)
    end_pixel = min(first_pixel + PIXELS_PER_BLOCK, height * width)
    for pixel in range(first_pixel + cuda.threadIdx.x, end_pixel, THREAD_COUNT):
        row = int32(uint32(pixel) // uint32(width))
        column = pixel - row * width
        x = float32(2 * column + 1 - width) * half_pixel
        y = float32(2 * row + 1 - height) * half_pixel
        u, v = project_ray(x, y, yaw, sin_pitch, cos_pitch)
        top_left, weight_x, weight_y = locate_texel(u, v, mip_width, int32(mip_width >> 1))
        bottom_left = top_left + uint32(mip_width + 2)
        quad = (
            load_scalar(texels, top_left),
            load_scalar(texels, top_left + 1),
            load_scalar(texels, bottom_left),
            load_scalar(texels, bottom_left + 1),
        )
        rgb = images[index, row, column]
        rgb[0], rgb[1], rgb[2] = unpack_color_bytes(interpolate_texels(quad, weight_x, weight_y))


def launch_sampler(
    buffer: Tensor, mip_offsets: Tensor, poses: Tensor, size: tuple[int, int], focal_length: float
) -> Tensor:
    """Return images, uint8 (N, H, W, 3). See `sample_panoramas` for the arguments."""
    images = buffer.new_empty((len(mip_offsets), *size, 3), dtype=torch.uint8)
    grid_size = len(mip_offsets), ceil_divide(size[0] * size[1], PIXELS_PER_BLOCK)
    arguments = buffer, mip_offsets, poses.double(), focal_length, images
    launch.launch_kernel(_sample_kernel, grid_size, THREAD_COUNT, *arguments)
    return images
