"""Gabor energy features: filter, rectify, normalize and pool.

This is one stage of Jarrett, Kavukcuoglu, Ranzato and LeCun, "What is the Best Multi-Stage
Architecture for Object Recognition?" (ICCV 2009).
"""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.core.runtime.devices import use_mixed_precision
from egoview.representations.encoders.base import (
    ActivationMaps,
    BuiltInEncoder,
    ImageSize,
    LayerActivations,
)
from egoview.representations.image_filters import (
    LocalContrastNorm,
    build_average_pool,
    convert_to_grayscale,
)

KERNEL_SIZE = 7
WAVELENGTH_PIXELS = 4.0
SIGMA_PIXELS = 1.6
ORIENTATION_COUNT = 8
OCTAVE_COUNT = 2
POOLING_GRID_SIZE = 6


class GaborEnergy(nn.Module):
    """The magnitude (N, K, H, W) of K quadrature pairs of Gabor filters on images (N, 1, H, W).

    Channel k responds to edges whose normal is 180 * k / K degrees clockwise of the x axis.
    """

    filters: Tensor

    def __init__(self, orientation_count: int) -> None:
        super().__init__()
        kernel_shape = (KERNEL_SIZE, KERNEL_SIZE)
        kernels = np.array(
            [
                cv2.getGaborKernel(kernel_shape, SIGMA_PIXELS, angle, WAVELENGTH_PIXELS, 1, phase)
                for phase in (0, np.pi / 2)
                for angle in np.arange(orientation_count) * np.pi / orientation_count
            ]
        )
        kernels -= kernels.mean(axis=(1, 2), keepdims=True)
        kernels /= np.linalg.norm(kernels, axis=(1, 2), keepdims=True)
        self.register_buffer("filters", torch.tensor(kernels[:, None]).float(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        padded = functional.pad(images.detach(), [KERNEL_SIZE // 2] * 4, "reflect")
        even_responses, odd_responses = functional.conv2d(padded, self.filters).chunk(2, dim=1)
        return torch.hypot(even_responses, odd_responses)


class Gabor(BuiltInEncoder):
    """Gabor energy at eight orientations and two octaves, average-pooled to a 6 x 6 grid."""

    name = "gabor"
    min_input_side = 16
    dim = OCTAVE_COUNT * ORIENTATION_COUNT * POOLING_GRID_SIZE**2

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        height, width = self.input_size
        self.energy = GaborEnergy(ORIENTATION_COUNT)
        octave_sizes = [(height >> octave, width >> octave) for octave in range(OCTAVE_COUNT)]
        self.contrast_norms = nn.ModuleList(map(LocalContrastNorm, octave_sizes))
        self.pools = nn.ModuleList(
            build_average_pool(octave_size, POOLING_GRID_SIZE) for octave_size in octave_sizes
        )

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        activations = {}
        with use_mixed_precision(images.device, enabled=False):
            images = convert_to_grayscale(self.resize_images(images))
            for octave, contrast_norm in enumerate(self.contrast_norms):
                if octave > 0:
                    images = functional.avg_pool2d(images, 2)
                activations[f"octave {octave + 1}"] = LayerActivations(
                    contrast_norm(self.energy(images)).normalized,
                    receptive_field=KERNEL_SIZE << octave,
                    margin=2**octave / 2,
                )
        return activations

    def forward(self, images: Tensor) -> Tensor:
        octaves = zip(self.pools, self.compute_activation_maps(images).values(), strict=True)
        with use_mixed_precision(images.device, enabled=False):
            return torch.cat([pool(octave.maps).flatten(1) for pool, octave in octaves], dim=1)

    def get_filter_images(self) -> dict[str, Tensor]:
        return {"Filters": self.energy.filters}
