"""Unsupervised structure learning of a part hierarchy, one level at a time.

A "type" is the index of an edge orientation or a part in the level below. Offsets and positions
are (row, column), in cells.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from egoview.core.arrays import NDArray
from egoview.core.errors import TrainingError
from egoview.representations.models.part_hierarchy import (
    PARTS_PER_LEVEL,
    LevelGeometry,
    PartHierarchy,
    PartLevel,
)
from egoview.representations.objectives.model_specific import ModelSpecificObjective

MAX_IMAGE_COUNT = 2048
MAX_PROPOSAL_COUNT = 1000
DETECTION_THRESHOLD = 0.6
"""The minimum score at which an edge or a part counts as detected."""
MIN_FREQUENCY_RATIO = 1.3
"""A proposed triplet must be more than this many times as frequent as expected by chance."""
MIN_LOG_LIKELIHOOD_RATIO = 20.0
"""The Poisson log-likelihood ratio by which it must differ from chance."""
MAX_DETECTION_OVERLAP = 0.6
"""Two triplets are redundant if this fraction of each one's matches are next to the other's."""
MIN_OFFSET_VARIANCE = 0.3


class Detections(NamedTuple):
    """The N detections in one level's score maps, and their neighborhoods.

    Attributes:
        locations: (N, 3) the image index, the row and the column of each detection.
        neighborhoods: (side, side, N) the type that is detected at each offset from each
            detection, whose own type is at the center. `type_count` means that nothing is.
        type_count: The number of types.
    """

    locations: NDArray
    neighborhoods: NDArray
    type_count: int

    def get_types_at(self, offset: NDArray) -> NDArray:
        """Return (N,), the type at `offset` (2,) from each detection."""
        return self.neighborhoods[*(offset + len(self.neighborhoods) // 2)]


class Triplet(NamedTuple):
    """A candidate part: its children's `types` (3,), and their `offsets` (3, 2) from the first."""

    types: NDArray
    offsets: NDArray

    @property
    def center(self) -> NDArray:
        """(2,) the rounded mean of the offsets."""
        return self.offsets.mean(axis=0).round().astype(int)

    def find_matches(
        self, detections: Detections, child_indices: tuple[int, ...] = (0, 1, 2)
    ) -> NDArray:
        """Return bool (N,), whether these children are present with the first at each detection."""
        return np.all(
            [
                detections.get_types_at(self.offsets[index]) == self.types[index]
                for index in child_indices
            ],
            axis=0,
        )

    def is_similar_to(self, other: "Triplet") -> bool:
        """Return whether each child of either has one of its type in the other, within one cell."""
        offsets = self.offsets - self.offsets.mean(axis=0)
        other_offsets = other.offsets - other.offsets.mean(axis=0)
        is_close = np.abs(offsets[:, None] - other_offsets).max(axis=2) <= 1
        is_match = is_close & (self.types[:, None] == other.types)
        return bool(is_match.any(axis=0).all() and is_match.any(axis=1).all())


class Coverage(NamedTuple):
    """Where a triplet matches, in flattened (image, row, column) maps.

    Attributes:
        indices: The flat index of each match's center.
        dilated_map: 1 at those indices and at their eight neighbors, and 0 elsewhere.
    """

    indices: Tensor
    dilated_map: Tensor

    def compute_overlap(self, other: "Coverage") -> Tensor:
        """Return the fraction of matches that are next to the other's, whichever way is smaller."""
        return torch.minimum(
            other.dilated_map[self.indices].mean(), self.dilated_map[other.indices].mean()
        )


class PartDiscovery(ModelSpecificObjective[PartHierarchy]):
    """Proposes triplets that co-occur more often than by chance, and keeps non-redundant ones.

    The paper calls these two steps suspicious coincidence and competitive exclusion.
    """

    model_class = PartHierarchy
    can_continue_run = False

    def solve(self) -> bool:
        model = self.model
        for depth, level in enumerate(model.levels):
            time_fraction = 0.3 / (len(model.levels) - depth)
            child_scores = torch.cat(
                [
                    level.downsample_scores(model.compute_score_maps(images, depth)[-1])
                    for images in self.glances(MAX_IMAGE_COUNT, time_fraction)
                ]
            )
            # A frame that is sampled twice is no additional evidence.
            child_scores = child_scores.unique(dim=0)
            detections = find_detections(child_scores, level.geometry.max_distance + 1)
            proposals = propose_triplets(detections, level.geometry)
            triplets = select_triplets(proposals, detections, map_side=child_scores.shape[2])
            _fit_level(level, triplets, detections)
            if depth == 0 and not triplets:
                raise TrainingError(
                    "no edges occur together more often than by chance, so there are no parts to "
                    "learn. Check the frames with egoview inspect."
                )
        return True


def find_detections(scores: Tensor, radius: int) -> Detections:
    """Detect the best type at each cell of `scores` (images, types, H, W) that passes threshold."""
    best_scores, best_types = (values.cpu().numpy() for values in scores.max(dim=1))
    type_count = scores.shape[1]
    is_detected = best_scores >= DETECTION_THRESHOLD
    type_maps = np.where(is_detected, best_types, type_count).astype(np.uint8)
    padding = [(0, 0), (radius, radius), (radius, radius)]
    padded_maps = np.pad(type_maps, padding, constant_values=type_count)
    side = 2 * radius + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded_maps, (side, side), axis=(1, 2))
    neighborhoods = windows[is_detected].transpose(1, 2, 0).copy()
    return Detections(np.argwhere(is_detected), neighborhoods, type_count)


def propose_triplets(detections: Detections, geometry: LevelGeometry) -> list[Triplet]:
    """Return the triplets that are more frequent than by chance, most significant first.

    The count expected by chance is the largest of three, in each of which one child is independent
    of the other two. Otherwise any frequent pair would form a part with whatever is near it.
    """
    steps = range(-geometry.max_distance, geometry.max_distance + 1)
    offsets = [
        np.array([row, column])
        for row in steps
        for column in steps
        if max(abs(row), abs(column)) >= geometry.min_distance
    ]
    origin = np.zeros(2, int)
    bin_count = detections.type_count + 1  # The last bin is for "nothing detected".
    first_types = detections.get_types_at(origin).astype(np.int64)
    flat_pair_counts = sum(
        np.bincount(first_types * bin_count + detections.get_types_at(offset), None, bin_count**2)
        for offset in offsets
    )
    pair_counts = np.reshape(flat_pair_counts, (bin_count, bin_count)).astype(float)
    type_probabilities = pair_counts.sum(axis=1) / max(pair_counts.sum(), 1)
    # P(neighbor's type | first child's type)
    neighbor_probabilities = pair_counts / pair_counts.sum(axis=1, keepdims=True).clip(1)

    proposals: list[tuple[float, Triplet]] = []
    for second_offset, third_offset in combinations(offsets, 2):
        if np.abs(second_offset - third_offset).max() < geometry.min_distance:
            continue
        pair_bins = first_types * bin_count + detections.get_types_at(second_offset)
        triplet_bins = pair_bins * bin_count + detections.get_types_at(third_offset)
        counts = np.bincount(triplet_bins, minlength=bin_count**3).reshape((bin_count,) * 3)
        chance_counts = np.maximum(
            np.maximum(
                counts.sum(axis=2)[:, :, None] * neighbor_probabilities[:, None, :],
                counts.sum(axis=1)[:, None, :] * neighbor_probabilities[:, :, None],
            ),
            counts.sum(axis=0) * type_probabilities[:, None, None],
        )
        is_frequent = counts > np.maximum(MIN_FREQUENCY_RATIO * chance_counts, 4)
        child_types = np.argwhere(is_frequent[:-1, :-1, :-1])
        observed, expected = counts[*child_types.T], chance_counts[*child_types.T]
        log_ratios = observed * np.log(observed / expected) - observed + expected
        is_significant = log_ratios > MIN_LOG_LIKELIHOOD_RATIO
        child_offsets = np.array([origin, second_offset, third_offset])
        triplets = (Triplet(types, child_offsets) for types in child_types[is_significant])
        proposals += zip(log_ratios[is_significant], triplets, strict=True)
    proposals.sort(key=lambda proposal: -proposal[0])
    return [triplet for _, triplet in proposals[:MAX_PROPOSAL_COUNT]]


def select_triplets(
    proposals: list[Triplet], detections: Detections, map_side: int
) -> list[Triplet]:
    """Select proposals greedily, skipping any that is similar to or overlaps a selected one."""
    selected_triplets: list[Triplet] = []
    selected_coverages: list[Coverage] = []
    for triplet in proposals:
        if any(triplet.is_similar_to(other) for other in selected_triplets):
            continue
        coverage = _compute_coverage(triplet, detections, map_side)
        overlaps = (coverage.compute_overlap(other) for other in selected_coverages)
        if all(overlap < MAX_DETECTION_OVERLAP for overlap in overlaps):
            selected_triplets.append(triplet)
            selected_coverages.append(coverage)
            if len(selected_triplets) == PARTS_PER_LEVEL:
                break
    return selected_triplets


def _compute_coverage(triplet: Triplet, detections: Detections, map_side: int) -> Coverage:
    image_indices, *coordinates = detections.locations[triplet.find_matches(detections)].T
    rows, columns = (np.array(coordinates).T + triplet.center).clip(0, map_side - 1).T
    image_count = detections.locations[-1, 0] + 1
    match_map = torch.zeros(image_count, map_side, map_side)
    match_map[image_indices, rows, columns] = 1
    dilated_map = functional.max_pool2d(match_map, kernel_size=3, stride=1, padding=1)
    return Coverage(match_map.flatten().nonzero()[:, 0], dilated_map.flatten())


def _fit_level(level: PartLevel, triplets: list[Triplet], detections: Detections) -> None:
    """Store the triplets as the level's parts, with a Gaussian for each child's offset.

    It is fitted to the child's detections within one cell, where the other two children match.
    """
    neighbor_steps = np.argwhere(np.ones((3, 3))) - 1
    level.used.zero_()[: len(triplets)] = 1
    for part_index, triplet in enumerate(triplets):
        means = (triplet.offsets - triplet.center).astype(float)
        variances = np.zeros((3, 2))
        for child, sibling in ((1, 2), (2, 1)):
            others_match = triplet.find_matches(detections, child_indices=(0, sibling))
            counts = [
                np.count_nonzero(
                    detections.get_types_at(offset)[others_match] == triplet.types[child]
                )
                for offset in triplet.offsets[child] + neighbor_steps
            ]
            mean_step = np.average(neighbor_steps, axis=0, weights=counts)
            means[child] += mean_step
            variances[child] = np.average((neighbor_steps - mean_step) ** 2, axis=0, weights=counts)
        level.kinds[part_index] = torch.from_numpy(triplet.types)
        level.means[part_index] = torch.from_numpy(means)
        level.variances[part_index] = torch.from_numpy(variances.clip(MIN_OFFSET_VARIANCE))
