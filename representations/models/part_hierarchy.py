"""A compositional hierarchy of parts over oriented edges.

Zhu, Lin, Huang, Chen and Yuille, "Unsupervised Structure Learning: Hierarchical Recursive
Composition, Suspicious Coincidence and Competitive Exclusion" (ECCV 2008), with the shared parts of
Zhu, Chen, Torralba, Freeman and Yuille, "Part and Appearance Sharing" (CVPR 2010).
"""

from typing import NamedTuple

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
from egoview.representations.handcrafted.gabor import GaborEnergy
from egoview.representations.image_filters import convert_to_grayscale, pool_to_grid
from egoview.representations.models.distance_transform import compute_distance_transform

INPUT_SIDE = 32
"""The image side at which edges are detected, in pixels."""
EDGE_GRID_SIZE = 16
"""The side of the edge maps, in cells."""
POOLING_GRID_SIZE = 4
PARTS_PER_LEVEL = 24
EDGE_NORMALS = ((0, 1), (1, 1), (1, 0), (1, -1))
"""The (row, column) step across an edge of each orientation."""
MIN_FULL_EDGE_ENERGY = 0.15
"""An edge with less Gabor energy than this scores below 1, even if it is its cell's strongest."""
DEFORMATION_WEIGHT = 0.25
"""The score that a child loses per unit of its Gaussian's negative log density."""
PIXELS_PER_CELL = 6
"""The scale of the part visualizations."""


class LevelGeometry(NamedTuple):
    """The resolution of one level, and the spatial extent of its parts.

    Attributes:
        stride: The factor by which the level below is downsampled.
        min_distance: The minimum Chebyshev distance between a part's children, in cells.
        max_distance: The maximum Chebyshev distance from a part's first child to the others.
    """

    stride: int
    min_distance: int
    max_distance: int


LEVEL_GEOMETRIES = (LevelGeometry(1, 2, 2), LevelGeometry(2, 1, 2), LevelGeometry(1, 2, 3))


class PartLevel(nn.Module):
    """One level of parts. Each part has three children, which other parts may share.

    A child scores up to 1 minus its deformation cost, or 0 if it is missing. A part scores 1 with
    all three children at their anchors, ½ with two, and 0 with one.

    Attributes:
        kinds: (parts, 3) each child's index among the parts (or edges) of the level below.
        means: (parts, 3, 2) each child's mean (row, column) offset from its part, in cells.
        variances: (parts, 3, 2) the variances of those offsets.
        used: (parts,) 1 for the learned parts, which come first, and 0 for the unused rest.
    """

    kinds: Tensor
    means: Tensor
    variances: Tensor
    used: Tensor

    def __init__(self, child_type_count: int, geometry: LevelGeometry) -> None:
        super().__init__()
        self.geometry = geometry
        shape = (PARTS_PER_LEVEL, 3, 2)
        radius = geometry.max_distance
        self.register_buffer("kinds", torch.randint(child_type_count, shape[:2]))
        self.register_buffer("means", torch.randint(-radius, radius + 1, shape).float())
        self.register_buffer("variances", torch.full(shape, 0.5))
        self.register_buffer("used", torch.ones(PARTS_PER_LEVEL))

    def downsample_scores(self, lower_scores: Tensor) -> Tensor:
        """Max-pool the scores (N, K, H, W) of the level below to this level's resolution."""
        stride = self.geometry.stride
        return functional.max_pool2d(lower_scores, stride) if stride > 1 else lower_scores

    def forward(self, lower_scores: Tensor) -> Tensor:
        """Return (N, parts, H, W), the score of each part's best configuration at each cell."""
        batch_last_scores = self.downsample_scores(lower_scores).permute(1, 2, 3, 0).contiguous()
        child_scores = batch_last_scores[self.kinds.flatten()]
        coordinates = torch.arange(child_scores.shape[1], device=child_scores.device)
        anchor_rows, anchor_columns = self.means.reshape(-1, 2, 1).add(coordinates).unbind(1)
        stiffness = DEFORMATION_WEIGHT / 2 / self.variances.flatten(0, 1)
        best_scores = compute_distance_transform(
            child_scores, (anchor_rows, anchor_columns), stiffness
        )
        score_sums = best_scores.relu_().unflatten(0, (PARTS_PER_LEVEL, 3)).sum(dim=1)
        return (score_sums.permute(3, 0, 1, 2) - 1).relu_() * (self.used[:, None, None] / 2)


class PartHierarchy(BuiltInEncoder):
    """Edges of four orientations, and three levels of parts above them.

    Each level is scored once for all the parts above it, which is dynamic programming over every
    configuration of the tree. The features are the square roots of the mean scores on a grid.

    Attributes:
        energy: The Gabor filter bank that detects edges.
        levels: The levels from bottom to top. `blocks` registers them as submodules.
    """

    name = "part-hierarchy"
    dim = (len(EDGE_NORMALS) + len(LEVEL_GEOMETRIES) * PARTS_PER_LEVEL) * POOLING_GRID_SIZE**2

    def __init__(self, size: ImageSize = (32, 32)) -> None:
        super().__init__(size)
        self.input_size = INPUT_SIDE, INPUT_SIDE
        self.energy = GaborEnergy(len(EDGE_NORMALS))
        self.levels = [
            PartLevel(PARTS_PER_LEVEL if depth else len(EDGE_NORMALS), geometry)
            for depth, geometry in enumerate(LEVEL_GEOMETRIES)
        ]
        self.blocks = nn.ModuleList(self.levels)

    def detect_edges(self, images: Tensor) -> Tensor:
        """Return edge scores (N, 4, grid, grid) in [0, 1], thinned to one cell."""
        with use_mixed_precision(images.device, enabled=False):
            energy = self.energy(convert_to_grayscale(self.resize_images(images)))
        # A blob has energy at every orientation, so subtract that of the perpendicular one.
        oriented_energy = (energy - energy.roll(2, dims=1)).relu_()
        edges = functional.max_pool2d(oriented_energy, INPUT_SIDE // EDGE_GRID_SIZE)
        padded = functional.pad(edges, [1] * 4)
        # Non-maximum suppression along each orientation's normal.
        for orientation, (row_step, column_step) in enumerate(EDGE_NORMALS):
            next_energy, previous_energy = (
                padded[:, orientation, 1 + row_step * sign :, 1 + column_step * sign :][
                    :, :EDGE_GRID_SIZE, :EDGE_GRID_SIZE
                ]
                for sign in (1, -1)
            )
            cell_energy = edges[:, orientation]
            edges[:, orientation] *= (cell_energy > next_energy) & (cell_energy >= previous_energy)
        max_energy = edges.amax(dim=1, keepdim=True).clamp_min_(MIN_FULL_EDGE_ENERGY)
        return edges.div_(max_energy).square_()

    def compute_score_maps(
        self, images: Tensor, level_count: int = len(LEVEL_GEOMETRIES)
    ) -> list[Tensor]:
        """Return the score maps (N, K, H, W) of the edges and of the first `level_count` levels."""
        score_maps = [self.detect_edges(images)]
        for level in self.levels[:level_count]:
            score_maps.append(level(score_maps[-1]))
        return score_maps

    def forward(self, images: Tensor) -> Tensor:
        score_maps = self.compute_score_maps(images)
        pooled_scores = [pool_to_grid(scores, POOLING_GRID_SIZE) for scores in score_maps]
        return torch.cat(pooled_scores, dim=1).sqrt_()

    def expand_parts_to_edges(self) -> list[list[Tensor]]:
        """Return the edges (E, 3) that make up each learned part of each level.

        An edge is (orientation, row, column), relative to its part, in cells of the edge maps.
        """
        child_edges = [
            torch.tensor([[orientation, 0.0, 0.0]]) for orientation in range(len(EDGE_NORMALS))
        ]
        edges_by_level = []
        cell_size = 1
        for level in self.levels:
            cell_size *= level.geometry.stride
            offsets = functional.pad(cell_size * level.means.cpu(), (1, 0))
            part_edges = []
            for part_index in range(int(level.used.sum())):
                children = zip(level.kinds[part_index].tolist(), offsets[part_index], strict=True)
                part_edges.append(
                    torch.cat([child_edges[child_type] + offset for child_type, offset in children])
                )
            edges_by_level.append(part_edges)
            child_edges = part_edges
        return edges_by_level

    def get_filter_images(self) -> dict[str, Tensor]:
        return {
            f"Parts of level {depth}": _render_parts(part_edges)
            for depth, part_edges in enumerate(self.expand_parts_to_edges(), start=1)
            if part_edges
        }

    def compute_activation_maps(self, images: Tensor) -> ActivationMaps:
        return {
            f"level {depth}": LayerActivations(
                scores, receptive_field=4 + 8 * depth, margin=INPUT_SIDE / scores.shape[2] / 2
            )
            for depth, scores in enumerate(self.compute_score_maps(images)[1:], start=1)
        }


def _render_parts(part_edges: list[Tensor]) -> Tensor:
    """Return line drawings (parts, 1, side, side) of each part's edges (E, 3)."""
    max_offset = max(float(edges[:, 1:].abs().max()) for edges in part_edges)
    center = round(PIXELS_PER_CELL * (max_offset + 1.5))
    images = np.zeros((len(part_edges), 2 * center, 2 * center), np.uint8)
    for image, edges in zip(images, part_edges, strict=True):
        for orientation, row, column in edges.tolist():
            row_step, column_step = EDGE_NORMALS[int(orientation)]
            tangent = np.array([row_step, -column_step]) / np.hypot(row_step, column_step) * 0.8
            start, end = (
                (center + PIXELS_PER_CELL * ([column, row] + sign * tangent)).round().astype(int)
                for sign in (1, -1)
            )
            cv2.line(image, start, end, 255, 1, cv2.LINE_AA)
    return torch.from_numpy(images)[:, None] / -255
