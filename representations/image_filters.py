"""Operations on images and feature maps that handcrafted descriptors and dictionaries share."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn
from torch.nn import functional

from egoview.representations.encoders.base import LUMA_WEIGHTS, ImageSize

CONTRAST_WINDOW_SIGMA = 2.0
"""Standard deviation, in pixels, of the Gaussian window in which local contrast is measured."""
MIN_CONTRAST = 0.03
"""Lower bound on the divisor of local contrast normalization, so that flat images stay flat."""
L2_HYS_CLIP_VALUE = 0.2


def convert_to_grayscale(images: Tensor) -> Tensor:
    """Return the luma (N, 1, H, W) of RGB images (N, 3, H, W)."""
    red, green, blue = images.split(1, dim=1)
    red_weight, green_weight, blue_weight = LUMA_WEIGHTS
    return red.mul(red_weight).add_(green, alpha=green_weight).add_(blue, alpha=blue_weight)


def compute_gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences of `planes` (..., H, W) along y (down) and along x (right).

    Both have the shape of `planes`, and are 0 at the first and last index of their axis.
    """
    gradient_y, gradient_x = torch.empty_like(planes), torch.empty_like(planes)
    for axis, gradient in ((-2, gradient_y), (-1, gradient_x)):
        inner_length = planes.shape[axis] - 2
        following = planes.narrow(axis, 2, inner_length)
        preceding = planes.narrow(axis, 0, inner_length)
        torch.sub(following, preceding, out=gradient.narrow(axis, 1, inner_length))
        gradient.select(axis, 0).zero_()
        gradient.select(axis, -1).zero_()
    return gradient_y, gradient_x


def normalize_l2_hys_(vectors: Tensor, epsilon: float) -> Tensor:
    """Apply Lowe's L2-Hys norm to `vectors` (..., D) in place: normalize, clip, and renormalize."""

    def compute_norms() -> Tensor:
        return vectors.norm(dim=-1, keepdim=True).square_().add_(epsilon**2).sqrt_()

    vectors.div_(compute_norms()).clamp_max_(L2_HYS_CLIP_VALUE)
    return vectors.div_(compute_norms())


def pool_to_grid(feature_maps: Tensor, grid_size: int) -> Tensor:
    """Average-pool `feature_maps` (N, C, H, W) to a square grid: (N, C * grid_size**2)."""
    return functional.adaptive_avg_pool2d(feature_maps, grid_size).flatten(1)


class SeparableFilter(nn.Module):
    """A separable linear filter from planes (..., H, W) to (..., H', W'), as two matrix products.

    Args:
        row_weights: (H', H) the weight of each input row in each output row.
        column_weights: (W', W) the weight of each input column in each output column.
    """

    row_weights: Tensor
    column_weights: Tensor

    def __init__(self, row_weights: Tensor, column_weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("row_weights", row_weights.float(), persistent=False)
        transposed_weights = column_weights.float().T.contiguous()
        self.register_buffer("column_weights", transposed_weights, persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        return self.row_weights @ (planes @ self.column_weights)


def build_gaussian_blur(size: ImageSize, sigma: float) -> SeparableFilter:
    """Return a Gaussian blur of `sigma` pixels that mirrors the borders, as OpenCV does."""
    matrices = (gaussian_filter1d(np.eye(side), sigma, axis=0, mode="mirror") for side in size)
    return SeparableFilter(*map(torch.from_numpy, matrices))


def build_average_pool(size: ImageSize, grid_size: int) -> SeparableFilter:
    """Return the pooling of `pool_to_grid` as a filter, which is faster for few channels."""
    matrices = (functional.adaptive_avg_pool1d(torch.eye(side), grid_size).T for side in size)
    return SeparableFilter(*matrices)


class NormalizedMaps(NamedTuple):
    """The output of `LocalContrastNorm`, whose input equals `mean + scale * normalized`.

    Attributes:
        normalized: (N, C, H, W).
        mean: (N, 1, H, W).
        scale: (N, 1, H, W).
    """

    normalized: Tensor
    mean: Tensor
    scale: Tensor


class LocalContrastNorm(nn.Module):
    """Local contrast normalization of feature maps (N, C, H, W).

    It subtracts the mean over a Gaussian window and all channels, and divides by the standard
    deviation in that window, or by the image's mean standard deviation where that is larger.
    """

    def __init__(self, size: ImageSize) -> None:
        super().__init__()
        self.blur = build_gaussian_blur(size, CONTRAST_WINDOW_SIGMA)

    def forward(self, feature_maps: Tensor) -> NormalizedMaps:
        mean = self.blur(feature_maps.mean(dim=1, keepdim=True))
        centered = feature_maps - mean
        first_channel, *other_channels = centered.split(1, dim=1)
        sum_of_squares = first_channel.square()
        for channel in other_channels:
            sum_of_squares.addcmul_(channel, channel)
        std = self.blur(sum_of_squares.div_(feature_maps.shape[1])).sqrt()
        scale = std.maximum(std.mean(dim=(2, 3), keepdim=True).clamp_min(MIN_CONTRAST))
        return NormalizedMaps(centered.div_(scale), mean, scale)
