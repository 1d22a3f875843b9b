"""Dosovitskiy and others, "An Image is Worth 16x16 Words" (ICLR 2021)."""

from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional

from egoview.core.arrays import ceil_divide
from egoview.representations.encoders.base import BuiltInEncoder, ImageSize

PATCHES_PER_SIDE = 4
"""The number of patches along the shorter side of the image."""
EMBED_DIM = 128
POOLING_GRID_SIZE = 2


class ViT(BuiltInEncoder):
    """timm's vision transformer with four blocks, and its tokens averaged in each quadrant."""

    name = "vit"
    min_input_side = PATCHES_PER_SIDE
    dim = EMBED_DIM * POOLING_GRID_SIZE**2

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        patch_size = ceil_divide(min(self.input_size), PATCHES_PER_SIDE)
        row_count, column_count = (ceil_divide(side, patch_size) for side in self.input_size)
        self.input_size = (row_count * patch_size, column_count * patch_size)
        self._patch_column_count = column_count
        self.network = VisionTransformer(
            self.input_size,
            patch_size,
            num_classes=0,
            global_pool="",
            embed_dim=EMBED_DIM,
            depth=4,
            num_heads=4,
            mlp_ratio=2,
            class_token=False,
        )

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.network(4 * (self.resize_images(images) - 0.5))
        feature_maps = tokens.transpose(1, 2).unflatten(2, (-1, self._patch_column_count))
        return functional.adaptive_avg_pool2d(feature_maps, POOLING_GRID_SIZE).flatten(1)
