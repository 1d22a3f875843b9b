"""Global color histograms, which discard the spatial layout of an image."""

import math

import torch
from torch import Tensor

from egoview.representations.encoders.base import BuiltInEncoder, ImageSize


class ColorHistogram(BuiltInEncoder):
    """The fraction of pixels in each bin of RGB space, with the red index varying slowest.

    Swain and Ballard, "Color Indexing" (IJCV 1991).
    """

    name = "color-histogram"
    bins_per_channel = 8

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.dim = self.bins_per_channel**3

    def convert_color_space(self, images: Tensor) -> Tensor:
        """Return the three channels (N, 3, H, W), in [0, 1], whose histogram is computed."""
        return images

    def forward(self, images: Tensor) -> Tensor:
        bin_count = self.bins_per_channel
        scaled = self.convert_color_space(self.resize_images(images).detach()).mul(bin_count)
        red, green, blue = scaled.clamp_(0, bin_count - 1).short().flatten(2).unbind(1)
        bin_indices = blue.add(green, alpha=bin_count).add_(red, alpha=bin_count**2).long()
        ones = scaled.new_ones(()).expand_as(bin_indices)
        pixel_counts = scaled.new_zeros(len(images), self.dim).scatter_add_(1, bin_indices, ones)
        return pixel_counts.div_(self.input_pixels)


class ColorInvariant(ColorHistogram):
    """A histogram in the c1c2c3 color space, which is invariant to shading and brightness.

    c1 = arctan(R / max(G, B)), and c2 and c3 are the same for green and blue. Gevers and
    Smeulders, "Color-Based Object Recognition" (Pattern Recognition, 1999).
    """

    name = "color-invariant"
    bins_per_channel = 7
    """Odd, so that gray lies at the center of a bin and not on the boundary between two."""

    def convert_color_space(self, images: Tensor) -> Tensor:
        channels = images.clamp_min(1e-12)  # Black counts as gray.
        max_of_other_channels = torch.maximum(channels.roll(1, dims=1), channels.roll(2, dims=1))
        return channels.atan2_(max_of_other_channels).mul_(2 / math.pi)
