"""A deformable part model with one star-structured model per class.

Felzenszwalb, Girshick, McAllester and Ramanan, "Object Detection with Discriminatively Trained
Part-Based Models" (PAMI 2010).
"""

import math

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
from egoview.representations.handcrafted.hog import (
    BLOCK_DIM,
    CELLS_PER_SIDE,
    HOG,
    ORIENTATION_COUNT,
    compute_block_descriptors,
    downsample_cells,
)
from egoview.representations.models.distance_transform import compute_distance_transform

PART_ANCHORS = [(row, column) for row in (0, 2, 4) for column in (0, 2, 4)]
"""The anchor of each part when the root is centered, in blocks of the fine HOG."""
ROOT_OFFSETS = (-2, 0, 2)
"""The offsets at which the root is tried along each axis, in blocks of the fine HOG."""
ROOT_FILTER_SIZE = CELLS_PER_SIDE // 2 - 1
"""In blocks of the coarse HOG."""
PART_FILTER_SIZE = 3
"""In blocks of the fine HOG."""
FEATURES_PER_CLASS = 1 + len(PART_ANCHORS)
MIN_STIFFNESS = 0.01
GLYPH_SIZE = 9
"""The side of one HOG cell in a filter visualization, in pixels."""


class DeformablePartModel(BuiltInEncoder):
    """A root filter on coarse HOG, and nine part filters on HOG of twice the resolution.

    For each class, the features are the root's score and each part's score in the best
    configuration. Their sum is the class score.

    Attributes:
        roots: The root filters, one per class.
        parts: The part filters, nine per class.
        springs: (2 * part count,) the log of each part's vertical and horizontal deformation cost.
        anchors: (part count, 2, 3) each part's anchor row and column at each root offset.
    """

    name = "stars"
    anchors: Tensor

    def __init__(self, size: ImageSize = (32, 32), classes: int = 2) -> None:
        """`classes` is the number of classes. It is stored in config.json under that name."""
        super().__init__(size, classes=classes)
        side = max(round(math.sqrt(self.input_pixels) / CELLS_PER_SIDE), 2) * CELLS_PER_SIDE
        self.input_size = side, side
        self.dim = classes * FEATURES_PER_CLASS
        self.hog = HOG((side, side))
        self.roots = nn.Conv2d(
            BLOCK_DIM, classes, ROOT_FILTER_SIZE, padding=len(ROOT_OFFSETS) // 2, bias=False
        )
        self.parts = nn.Conv2d(BLOCK_DIM, classes * len(PART_ANCHORS), PART_FILTER_SIZE, bias=False)
        self.springs = nn.Parameter(torch.full((2 * self.parts.out_channels,), -2.0))
        anchors = torch.tensor(PART_ANCHORS * classes)[:, :, None] + torch.tensor(ROOT_OFFSETS)
        self.register_buffer("anchors", anchors.float(), persistent=False)

    @property
    def stiffness(self) -> Tensor:
        """(part count, 2) the cost per squared block of vertical and horizontal displacement."""
        return MIN_STIFFNESS + self.springs.view(-1, 2).exp()

    def compute_filter_responses(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the root responses (N, classes, 3, 3) and part responses (N, parts, 5, 5)."""
        histograms = self.hog.compute_cell_histograms(images)
        coarse_blocks = compute_block_descriptors(downsample_cells(histograms)).permute(0, 3, 1, 2)
        fine_blocks = compute_block_descriptors(histograms).permute(0, 3, 1, 2)
        return self.roots(coarse_blocks), self.parts(fine_blocks)

    def forward(self, images: Tensor) -> Tensor:
        with use_mixed_precision(images.device, enabled=False):
            root_scores, part_scores = (
                responses.permute(1, 2, 3, 0).contiguous()
                for responses in self.compute_filter_responses(images)
            )
        anchor_rows, anchor_columns = self.anchors.unbind(1)
        part_scores = compute_distance_transform(
            part_scores, (anchor_rows, anchor_columns), self.stiffness
        )
        # (classes, FEATURES_PER_CLASS, root positions, N)
        scores = torch.cat(
            [root_scores[:, None], part_scores.unflatten(0, (len(root_scores), -1))], dim=1
        ).flatten(2, 3)
        best_root_positions = scores.sum(dim=1, keepdim=True).argmax(dim=2, keepdim=True)
        return scores.take_along_dim(best_root_positions, dim=2).flatten(0, 2).T

    def get_filter_images(self) -> dict[str, Tensor]:
        part_images = _render_hog_filters(self.parts.weight).unflatten(0, (-1, 3, 3))
        padded = functional.pad(part_images, [2] * 4)
        part_grids = padded.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
        return {
            "Root filter of each class": _render_hog_filters(self.roots.weight),
            "Part filters of each class": part_grids,
        }

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        _, part_responses = self.compute_filter_responses(images)
        receptive_field = (PART_FILTER_SIZE + 1) * self.hog.cell_size
        return {"parts": LayerActivations(part_responses, receptive_field, receptive_field / 2)}


def _render_hog_filters(filters: Tensor) -> Tensor:
    """Return images (K, 1, h, w) that show each cell's positively weighted edge orientations."""
    # A block holds the histograms of 2 x 2 cells, so overlapping blocks are summed per cell.
    block_weights = filters.detach().cpu().unflatten(1, (4, ORIENTATION_COUNT)).transpose(1, 2)
    cell_weights = functional.fold(
        block_weights.flatten(1, 2).flatten(2), filters.shape[2] + 1, 2
    ).relu()
    angles = (torch.arange(ORIENTATION_COUNT)[:, None, None] + 0.5) * math.pi / ORIENTATION_COUNT
    offsets = torch.arange(GLYPH_SIZE) - GLYPH_SIZE // 2
    line_glyphs = (1 - (offsets * angles.cos() + offsets[:, None] * angles.sin()).abs()).relu()
    cell_images = (cell_weights[..., None, None] * line_glyphs[:, None, None]).amax(dim=1)
    return -cell_images.transpose(2, 3).flatten(3).flatten(1, 2)[:, None]
