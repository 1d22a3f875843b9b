"""Renders an encoder's filters, top-activating patches and reconstructions as image grids."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.utils import make_grid

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.training.frozen_encoder import get_module_device, to_encoder_input
from egoview.representations.evaluation.feature_visualization import (
    compute_reconstructions,
    find_top_patches,
    get_filter_images,
)
from egoview.scripts.reporting.html_rendering import encode_image_url

MAX_SMALL_FILTER_COUNT = 128
MAX_LARGE_FILTER_COUNT = 32
MAX_RECONSTRUCTION_COUNT = 12
MAX_GRID_WIDTH = 900
"""The largest width, in CSS pixels, at which a grid is displayed."""


@dataclass(frozen=True)
class ImageGrid:
    """The data URL of a grid of tiles, and the width in CSS pixels at which to display it."""

    url: str
    width: int


@dataclass(frozen=True)
class FeatureImages:
    """The visualizations of one encoder, each by its title."""

    filters: dict[str, ImageGrid]
    patches: dict[str, ImageGrid]
    reconstructions: dict[str, ImageGrid]


@torch.no_grad()
def render_feature_images(encoder: nn.Module, frames: NDArray) -> FeatureImages:
    """Return the visualizations of `encoder`, computed on uint8 `frames` (N, H, W, 3)."""
    images = to_encoder_input(torch.tensor(frames))
    filters = get_filter_images(encoder, frames.shape[1:3])
    stride = ceil_divide(len(images), MAX_RECONSTRUCTION_COUNT)
    reconstructions = compute_reconstructions(
        encoder, images[::stride].to(get_module_device(encoder))
    )
    return FeatureImages(
        filters={title: _render_filter_grid(weights) for title, weights in filters.items()},
        patches={
            layer_name: _render_grid(patches.flatten(0, 1), patches.shape[1], MAX_GRID_WIDTH // 5)
            for layer_name, patches in find_top_patches(encoder, images).items()
        },
        reconstructions={
            title: _render_grid(tiles, len(tiles), MAX_GRID_WIDTH - 100)
            for title, tiles in reconstructions.items()
        },
    )


def _render_filter_grid(weights: Tensor) -> ImageGrid:
    """Render filters (K, C, h, w), each scaled by its largest magnitude.

    Zero is mid-gray, or white if no weight is positive, as in a drawing of dark strokes.
    """
    filter_height = weights.shape[2]
    if filter_height < 20:
        max_count, max_column_count = MAX_SMALL_FILTER_COUNT, 32
    else:
        max_count, max_column_count = MAX_LARGE_FILTER_COUNT, 16 if filter_height < 50 else 8
    weights = weights[:max_count].float()
    scaled_weights = weights / weights.abs().amax(dim=(1, 2, 3), keepdim=True).clamp_min(1e-12)
    tiles = 1 + scaled_weights if weights.max() <= 0 else (1 + scaled_weights) / 2
    return _render_grid(tiles, min(len(tiles), max_column_count), MAX_GRID_WIDTH, 64)


def _render_grid(
    tiles: Tensor, column_count: int, max_width: int, max_tile_width: int = 96
) -> ImageGrid:
    """Render `tiles` (K, 1 or 3, h, w) with values in [0, 1] as one image."""
    grid = make_grid(tiles.float().cpu().clamp(0, 1), column_count, padding=1, pad_value=0.85)
    image = grid.mul(255).round().byte().permute(1, 2, 0).numpy()
    zoom = min(max_width / image.shape[1], max(max_tile_width / tiles.shape[3], 1))
    return ImageGrid(encode_image_url(image, "png"), round(zoom * image.shape[1]))
