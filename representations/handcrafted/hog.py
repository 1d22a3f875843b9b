"""Dalal and Triggs, "Histograms of Oriented Gradients for Human Detection" (CVPR 2005)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from egoview.representations.encoders.base import (
    ActivationMaps,
    BuiltInEncoder,
    ImageSize,
    LayerActivations,
)
from egoview.representations.image_filters import compute_gradients, normalize_l2_hys_

ORIENTATION_COUNT = 9
CELLS_PER_SIDE = 8
"""The number of cells along the shorter side of the image."""
BLOCK_DIM = 4 * ORIENTATION_COUNT
"""The length of the descriptor of one block of 2 x 2 cells."""


class HOG(BuiltInEncoder):
    """Histograms of oriented gradients, in overlapping blocks of 2 x 2 cells with the L2-Hys norm.

    The features equal those of `skimage.feature.hog`, in the same order. Each pixel votes for one
    bin, with the gradient of its strongest color channel.

    Attributes:
        cell_size: The side of a cell, in pixels.
        cell_grid_shape: The number of rows and columns of cells.
    """

    name = "hog"
    min_input_side = 16
    pixel_cell_indices: Tensor

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.cell_size = min(self.input_size) // CELLS_PER_SIDE
        row_count, column_count = (side // self.cell_size for side in self.input_size)
        self.cell_grid_shape = (row_count, column_count)
        cell_rows = torch.arange(row_count * self.cell_size) // self.cell_size
        cell_columns = torch.arange(column_count * self.cell_size) // self.cell_size
        cell_indices = (cell_rows[:, None] * column_count + cell_columns).int()
        self.register_buffer("pixel_cell_indices", cell_indices, persistent=False)
        self.dim = (row_count - 1) * (column_count - 1) * BLOCK_DIM

    def compute_cell_histograms(self, images: Tensor) -> Tensor:
        """Return the mean gradient magnitude in each cell and bin: (N, rows, columns, 9)."""
        height, width = self.pixel_cell_indices.shape
        gradient_y, gradient_x = _compute_strongest_gradients(self.resize_images(images).detach())
        # A gradient along -x is at 180 degrees, which must map to 0 however pi is rounded.
        half_turns = torch.atan2(gradient_y, gradient_x).mul_(1 / math.pi)
        half_turns.mul_(gradient_y.sign().abs_())
        half_turns.sub_(half_turns.floor())
        orientations = half_turns.mul_(ORIENTATION_COUNT).clamp_max_(ORIENTATION_COUNT - 1).int()
        bin_indices = orientations[:, :height, :width].add(
            self.pixel_cell_indices, alpha=ORIENTATION_COUNT
        )
        magnitudes = torch.hypot(gradient_y, gradient_x)[:, :height, :width]
        histogram_shape = (*self.cell_grid_shape, ORIENTATION_COUNT)
        histograms = magnitudes.new_zeros(len(images), math.prod(histogram_shape))
        histograms.scatter_add_(1, bin_indices.flatten(1).long(), magnitudes.flatten(1))
        return histograms.unflatten(1, histogram_shape).div_(self.cell_size**2)

    def forward(self, images: Tensor) -> Tensor:
        return compute_block_descriptors(self.compute_cell_histograms(images)).flatten(1)

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        histograms = self.compute_cell_histograms(images).permute(0, 3, 1, 2)
        activations = LayerActivations(
            histograms, receptive_field=2 * self.cell_size, margin=self.cell_size / 2
        )
        return {"orientations": activations}


def _compute_strongest_gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return each pixel's y and x gradient (N, H, W) in the channel where it is largest."""
    first_channel, *other_channels = images.unbind(1)
    gradient_y, gradient_x = compute_gradients(first_channel)
    max_squared_norm = torch.addcmul(gradient_y * gradient_y, gradient_x, gradient_x)
    for channel_y, channel_x in map(compute_gradients, other_channels):
        squared_norm = torch.addcmul(channel_y * channel_y, channel_x, channel_x)
        is_stronger = (squared_norm - max_squared_norm).sign_().clamp_min_(0)
        gradient_y.lerp_(channel_y, is_stronger)
        gradient_x.lerp_(channel_x, is_stronger)
        torch.maximum(max_squared_norm, squared_norm, out=max_squared_norm)
    return gradient_y, gradient_x


def compute_block_descriptors(histograms: Tensor) -> Tensor:
    """Return normalized blocks (N, rows - 1, columns - 1, 36) of cells (N, rows, columns, 9)."""
    cell_pairs = torch.cat([histograms[:, :, :-1], histograms[:, :, 1:]], dim=3)
    blocks = torch.cat([cell_pairs[:, :-1], cell_pairs[:, 1:]], dim=3)
    return normalize_l2_hys_(blocks, epsilon=1e-5)


def downsample_cells(histograms: Tensor) -> Tensor:
    """Return the histograms (N, rows // 2, columns // 2, 9) of cells that are twice as large."""
    return functional.avg_pool2d(histograms.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
