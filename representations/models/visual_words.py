"""A spatial pyramid of visual words.

Lazebnik, Schmid and Ponce, "Beyond Bags of Features" (CVPR 2006).
"""

import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.runtime.devices import use_mixed_precision
from egoview.representations.encoders.base import (
    ActivationMaps,
    BuiltInEncoder,
    ImageSize,
    LayerActivations,
)
from egoview.representations.handcrafted.sift import CELLS_PER_SIDE, DESCRIPTOR_DIM, DenseSIFT
from egoview.representations.image_filters import pool_to_grid

CODEBOOK_SIZE = 100
PYRAMID_WEIGHTS = {1: 1 / 4, 2: 1 / 4, 4: 1 / 2}
"""The weight of each pyramid level, by its grid size."""


class SpatialPyramid(BuiltInEncoder):
    """Histograms of the nearest visual word to each SIFT descriptor, in each pyramid region.

    The features are the square roots of the weighted frequencies. Their dot product is the
    Hellinger kernel, which replaces the paper's histogram intersection.

    Attributes:
        words: (CODEBOOK_SIZE, 128) the codebook: the k-means centers of the SIFT descriptors.
    """

    name = "visual-words"
    min_input_side = 16
    dim = CODEBOOK_SIZE * sum(grid_size**2 for grid_size in PYRAMID_WEIGHTS)
    words: Tensor

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.sift = DenseSIFT(self.input_size)
        codebook = functional.normalize(torch.rand(CODEBOOK_SIZE, DESCRIPTOR_DIM), dim=1)
        self.register_buffer("words", codebook)

    def _compute_similarities(self, images: Tensor) -> Tensor:
        """Return (N, rows, columns, words), the negative squared distances up to a constant."""
        with use_mixed_precision(images.device, enabled=False):
            squared_norms = self.words.square().sum(dim=1)
            descriptors = self.sift(self.resize_images(images))
            return functional.linear(descriptors, 2 * self.words, -squared_norms)

    def forward(self, images: Tensor) -> Tensor:
        similarities = self._compute_similarities(images)
        word_indices = similarities.argmax(dim=3, keepdim=True)
        one_hot = similarities.zero_().scatter_(3, word_indices, 1).permute(0, 3, 1, 2)
        histograms = [
            pool_to_grid(one_hot, grid_size) * (weight / grid_size**2)
            for grid_size, weight in PYRAMID_WEIGHTS.items()
        ]
        return torch.cat(histograms, dim=1).sqrt_()

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        similarities = self._compute_similarities(images).permute(0, 3, 1, 2)
        receptive_field = CELLS_PER_SIDE * self.sift.cell_size
        margin = int(self.sift.keypoint_coordinates[0][0]) + 0.5
        return {"words": LayerActivations(similarities, receptive_field, margin)}
