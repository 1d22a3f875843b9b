"""The augmentation of all pretraining methods: a random crop, flip and color jitter."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.arrays import NDArray
from egoview.core.jit import compile_kernel
from egoview.core.tensors import copy_to_device
from egoview.representations.encoders.base import LUMA_WEIGHTS

# The limits at strength 1. Each is proportional to the strength.
MAX_SHIFT = 0.08
"""As a fraction of the image side."""
MAX_LOG_SCALE = 0.15
MAX_LOG_CONTRAST = 0.3
MAX_LOG_CHANNEL_GAIN = 0.1
MAX_BRIGHTNESS = 0.12
GRAYSCALE_PROBABILITY = 0.15

DEFAULT_STRENGTH_BY_FRAME_COUNT = {100: 2.5, 2000: 1.0, 100_000: 0.3}


def compute_default_strength(frame_count: int) -> float:
    """Return the augmentation strength for a dataset, interpolated in the log of its size.

    A small dataset needs strong augmentation. In a large one, augmentation only hides detail.
    """
    log_counts = np.log(list(DEFAULT_STRENGTH_BY_FRAME_COUNT))
    strengths = list(DEFAULT_STRENGTH_BY_FRAME_COUNT.values())
    return round(float(np.interp(np.log(frame_count), log_counts, strengths)), 2)


class AugmentedImages(NamedTuple):
    """The result of `augment_frames`.

    Attributes:
        images: (N, 3, H, W) float32 in [0, 1].
        crops: (N, 3) each crop's shift to the right and downward, as fractions of the image size,
            and the logarithm of its scale.
    """

    images: Tensor
    crops: Tensor


def augment_frames(
    frames: NDArray,
    rng: np.random.Generator,
    strength: float | NDArray,
    mirror: bool | NDArray,
    device: torch.device,
) -> AugmentedImages:
    """Augment each frame independently.

    Args:
        frames: (N, H, W, 3) uint8.
        rng: The source of all the random parameters.
        strength: A scalar or (N,). At 0, nothing is changed except by `mirror`.
        mirror: A scalar or (N,), whether to flip a frame horizontally with probability ½.
        device: The device of the result.
    """
    count, height, width, _ = frames.shape
    strengths = np.broadcast_to(strength, count)[:, None]
    crop_noise, contrast_noise, channel_noise, brightness_noise = np.split(
        strengths * rng.uniform(-1, 1, (count, 8)), [3, 4, 7], axis=1
    )
    flip_signs = np.where(mirror & (rng.random(count) < 0.5), -1, 1)
    is_grayscale = rng.random((count, 1, 1)) < GRAYSCALE_PROBABILITY * strengths[:, None]

    crops = crop_noise * [MAX_SHIFT, MAX_SHIFT, MAX_LOG_SCALE]
    x_shifts, y_shifts, log_scales = crops.T
    scales = np.exp(log_scales)
    rows = _compute_source_coordinates(height, y_shifts, scales)
    columns = _compute_source_coordinates(width, x_shifts, scales * flip_signs)

    gains = np.exp(MAX_LOG_CONTRAST * contrast_noise + MAX_LOG_CHANNEL_GAIN * channel_noise)
    weights = np.where(is_grayscale, gains[:, :1, None] * LUMA_WEIGHTS, gains[:, None] * np.eye(3))
    # The gains are applied about mid-gray.
    biases = 0.5 + MAX_BRIGHTNESS * brightness_noise - 0.5 * weights.sum(axis=2)
    color_matrices = np.concatenate([weights / 255, biases[:, :, None]], axis=2).astype(np.float32)

    if device.type == "cpu":
        images = torch.empty(frames.shape)
        _transform_on_cpu(
            np.ascontiguousarray(frames).reshape(count, height, -1),
            rows,
            columns,
            color_matrices,
            images.numpy().reshape(count, height, -1),
        )
        images = images.permute(0, 3, 1, 2)
    else:
        arrays = frames, rows, columns, color_matrices
        images = _transform_on_device(*(copy_to_device(array, device) for array in arrays))
    return AugmentedImages(images, copy_to_device(crops.astype(np.float32), device))


def _compute_source_coordinates(side: int, shifts: NDArray, scales: NDArray) -> NDArray:
    """Return (N, side), the source coordinate of each row or column, clamped to the image."""
    center = (side - 1) / 2
    coordinates = center + side * shifts[:, None] + scales[:, None] * (np.arange(side) - center)
    return coordinates.clip(0, side - 1).astype(np.float32)


def _transform_on_device(
    frames: Tensor, rows: Tensor, columns: Tensor, color_matrices: Tensor
) -> Tensor:
    """The torch equivalent of `_transform_on_cpu`. Sending uint8 to a GPU quarters the transfer."""
    y, x = (
        2 * coordinates / max(coordinates.shape[1] - 1, 1) - 1 for coordinates in (rows, columns)
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), dim=3)
    weights, biases = color_matrices[:, :, :3], color_matrices[:, :, 3:]
    with torch.autocast(frames.device.type, enabled=False):
        images = frames.permute(0, 3, 1, 2).float()
        cropped = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
        recolored = torch.baddbmm(biases, weights, cropped.flatten(2))
    return recolored.clamp_(0, 1).view(cropped.shape)


@compile_kernel
def _transform_on_cpu(
    frames: NDArray, rows: NDArray, columns: NDArray, color_matrices: NDArray, out: NDArray
) -> None:
    """Resample `frames` (N, H, 3 W) bilinearly, and apply `color_matrices` (N, 3, 4), into `out`.

    On a CPU, torch's operators would take half of the time that a step spends outside the network.
    """
    count, height, row_length = frames.shape
    zero, one = np.float32(0), np.float32(1)
    # The vertically interpolated row, padded by one pixel that is read with a weight of zero.
    row = np.zeros(row_length + 3, np.float32)
    for image_index in range(count):
        matrix = color_matrices[image_index]
        for y in range(height):
            top = int(rows[image_index, y])
            upper_row = frames[image_index, top]
            lower_row = frames[image_index, min(top + 1, height - 1)]
            y_weight = rows[image_index, y] - np.float32(top)
            output_row = out[image_index, y]
            for i in range(row_length):
                row[i] = (
                    np.float32(upper_row[i]) * (one - y_weight)
                    + np.float32(lower_row[i]) * y_weight
                )
            for x in range(row_length // 3):
                left = np.uint32(columns[image_index, x])
                x_weight = columns[image_index, x] - np.float32(left)
                start = 3 * np.int64(left)
                red = row[start] + x_weight * (row[start + 3] - row[start])
                green = row[start + 1] + x_weight * (row[start + 4] - row[start + 1])
                blue = row[start + 2] + x_weight * (row[start + 5] - row[start + 2])
                for channel in range(3):
                    value = (
                        matrix[channel, 0] * red
                        + matrix[channel, 1] * green
                        + matrix[channel, 2] * blue
                        + matrix[channel, 3]
                    )
                    output_row[3 * x + channel] = min(max(value, zero), one)
