"""Dense SIFT: Lowe's descriptor (IJCV 2004), upright and on a regular grid of keypoints."""

import math

import torch
from torch import Tensor, nn

from egoview.core.arrays import ceil_divide
from egoview.representations.encoders.base import ImageSize
from egoview.representations.image_filters import (
    SeparableFilter,
    build_gaussian_blur,
    compute_gradients,
    convert_to_grayscale,
    normalize_l2_hys_,
)

CELLS_PER_SIDE = 4
ORIENTATION_COUNT = 8
DESCRIPTOR_DIM = CELLS_PER_SIDE * CELLS_PER_SIDE * ORIENTATION_COUNT
BLUR_SIGMA_PIXELS = 0.6
MAX_KEYPOINTS_PER_SIDE = 12
LOW_CONTRAST_NORM = 0.05
"""A descriptor with a smaller norm is of a flat region, and is scaled to less than unit length."""


class DenseSIFT(nn.Module):
    """Maps images (N, 3, H, W) to SIFT descriptors (N, rows, columns, 128), in OpenCV's order.

    A pixel's vote is a product of weights for its row, its column and its orientation, so all the
    descriptors of an image take two matrix products.

    Attributes:
        cell_size: The side of one of a descriptor's 4 x 4 cells, in pixels.
        keypoint_coordinates: The pixel rows and the pixel columns of the keypoint grid.
    """

    orientation_bin_centers: Tensor

    def __init__(self, size: ImageSize) -> None:
        super().__init__()
        self.cell_size = max(round(min(size) ** 0.5 / 2), 2)
        self.keypoint_coordinates = [
            _compute_keypoint_coordinates(side, self.cell_size) for side in size
        ]
        self.blur = build_gaussian_blur(size, BLUR_SIGMA_PIXELS)
        self.cell_pool = SeparableFilter(
            *map(self._compute_cell_weights, self.keypoint_coordinates, size, strict=True)
        )
        bin_centers = torch.arange(ORIENTATION_COUNT)[:, None, None]
        self.register_buffer("orientation_bin_centers", bin_centers, persistent=False)

    def _compute_cell_weights(self, coordinates: Tensor, side: int) -> Tensor:
        """Return the weight (keypoints * cells, side) of each pixel in each cell, along one axis.

        The weights interpolate linearly between cell centers, under a Gaussian window.
        """
        offsets = (torch.arange(side) - coordinates[:, None, None]) / self.cell_size
        cell_centers = torch.arange(CELLS_PER_SIDE)[:, None] - (CELLS_PER_SIDE - 1) / 2
        window = torch.exp(-2 * (offsets / CELLS_PER_SIDE) ** 2)
        weights = (1 - (offsets - cell_centers).abs()).relu() * window
        weights[..., [0, -1]] = 0  # The border pixels have no gradient.
        return weights.flatten(0, 1)

    def forward(self, images: Tensor) -> Tensor:
        gradient_y, gradient_x = compute_gradients(self.blur(convert_to_grayscale(images.detach())))
        half_turn = ORIENTATION_COUNT / 2  # Angles are measured in bins.
        angles = torch.atan2(gradient_y, -gradient_x).mul_(ORIENTATION_COUNT / (2 * math.pi))
        # Folding the difference about half a turn gives half a turn minus the circular distance.
        differences = angles.add_(half_turn) - self.orientation_bin_centers
        proximities = differences.abs_().sub_(half_turn).abs_()
        votes = proximities.sub_(half_turn - 1).relu_().mul_(torch.hypot(gradient_y, gradient_x))
        histograms = self.cell_pool(votes)
        histograms = histograms.unflatten(3, (-1, CELLS_PER_SIDE)).unflatten(
            2, (-1, CELLS_PER_SIDE)
        )
        descriptors = histograms.permute(0, 2, 4, 3, 5, 1).flatten(3)
        output_norms = descriptors.norm(dim=3, keepdim=True).div_(LOW_CONTRAST_NORM).clamp_max_(1)
        return normalize_l2_hys_(descriptors, epsilon=1e-7).mul_(output_norms)


def _compute_keypoint_coordinates(side: int, cell_size: int) -> Tensor:
    """Return evenly spaced, centered pixel coordinates, at least one cell from the border."""
    span = side - 1 - 2 * cell_size
    stride = ceil_divide(span, MAX_KEYPOINTS_PER_SIDE - 1)
    return torch.arange(cell_size + span % stride // 2, side - cell_size, stride)
