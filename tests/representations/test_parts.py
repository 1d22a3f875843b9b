"""The distance transform, the part hierarchy and the deformable part model."""

import itertools

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import egoview
from egoview.core.training.frozen_encoder import to_encoder_input
from egoview.representations.models.deformable_parts import PART_ANCHORS, DeformablePartModel
from egoview.representations.models.distance_transform import compute_distance_transform
from egoview.representations.models.part_hierarchy import (
    DEFORMATION_WEIGHT,
    LevelGeometry,
    PartLevel,
)

SHAPE_SEGMENTS = {
    "T": [((-6, -6), (6, -6)), ((0, -6), (0, 6))],
    "L": [((-5, -6), (-5, 6)), ((-5, 6), (6, 6))],
    "disjoint": [((-6, 0), (0, 0)), ((4, -6), (4, 6))],
    "empty": [],
}


def render_cluttered_shapes(shape_names, rng):
    """Return uint8 images (N, 32, 32, 3) of each shape at a random position, among short lines."""
    images = np.zeros((len(shape_names), 32, 32), np.uint8)
    for image, shape_name in zip(images, shape_names, strict=True):
        for center, angle in zip(rng.uniform(0, 32, (5, 2)), rng.uniform(0, 4, 5), strict=True):
            offset = 2 * np.array([np.cos(angle), np.sin(angle)])
            cv2.line(image, *(np.rint(center + sign * offset).astype(int) for sign in (1, -1)), 255)
        position = rng.integers(9, 23, 2)
        for start, end in SHAPE_SEGMENTS[shape_name]:
            cv2.line(image, position + start, position + end, 255)
    return images[..., None].repeat(3, axis=3)


@given(st.integers(0, 1000), *[st.integers(1, 5)] * 4)
def test_distance_transform_matches_brute_force(seed, height, width, row_count, column_count):
    torch.manual_seed(seed)
    scores = torch.randn(2, height, width, 3)
    stiffness = torch.rand(2, 2)
    anchors = 6 * torch.rand(2, row_count) - 1, 6 * torch.rand(2, column_count) - 1
    actual = compute_distance_transform(scores, anchors, stiffness)
    for part, y, x in np.ndindex(2, row_count, column_count):
        candidates = [
            scores[part, row, column]
            - stiffness[part, 0] * (row - anchors[0][part, y]) ** 2
            - stiffness[part, 1] * (column - anchors[1][part, x]) ** 2
            for row, column in np.ndindex(height, width)
        ]
        torch.testing.assert_close(actual[part, y, x], torch.stack(candidates).amax(dim=0))


def test_part_level_matches_exhaustive_search():
    torch.manual_seed(0)
    level = PartLevel(2, LevelGeometry(1, 1, 1))
    lower_scores = torch.rand(1, 2, 3, 3)
    level.variances.uniform_(0.3, 1)
    actual = level(lower_scores)[0]
    positions = [None, *np.ndindex(3, 3)]  # None means that the child is missing.

    def compute_child_score(part, child, parent_position, position):
        if position is None:
            return 0
        displacement = np.subtract(position, parent_position) - level.means[part, child].numpy()
        variances = level.variances[part, child].numpy()
        cost = DEFORMATION_WEIGHT * np.sum(displacement**2 / 2 / variances)
        return lower_scores[0, level.kinds[part, child], *position].item() - cost

    for part, parent_position in itertools.product(range(3), [(1, 1), (0, 2)]):
        scores_by_child = [
            [compute_child_score(part, child, parent_position, position) for position in positions]
            for child in range(3)
        ]
        best_sum = max(map(sum, itertools.product(*scores_by_child)))
        assert actual[part, *parent_position] == pytest.approx(max(best_sum - 1, 0) / 2, abs=1e-5)
    assert actual[:3].any()


def test_part_level_requires_two_of_three_children():
    level = PartLevel(1, LevelGeometry(1, 2, 2))
    level.means[0] = torch.tensor([[0, -4], [0, 0], [0, 4]])
    lower_scores = torch.zeros(3, 1, 9, 9)
    for image_index, columns in enumerate([[0, 4, 8], [0, 8], [4]]):
        lower_scores[image_index, 0, 4, columns] = 1
    assert level(lower_scores)[:, 0, 4, 4].tolist() == [1, 0.5, 0]


def test_part_discovery_finds_shapes_in_clutter(tmp_path):
    rng = np.random.default_rng(0)
    clips = egoview.Clips.from_arrays(list(render_cluttered_shapes("TL" * 300, rng)[:, None]))
    run = egoview.pretrain(clips, tmp_path, method="parts", report=False)
    model = egoview.load_encoder(run).network
    shape_names = np.array(list(SHAPE_SEGMENTS) * 100)
    images = to_encoder_input(torch.tensor(render_cluttered_shapes(shape_names, rng)))
    top_scores = model.compute_score_maps(images)[-1].amax(dim=(2, 3))
    for shape_name, (stem_side, bar_side) in {"T": (0, -1), "L": (-1, 1)}.items():
        # The part is selected on one half of the new images, and evaluated on the other.
        is_shape = shape_names == shape_name
        aucs = [roc_auc_score(is_shape[:200], scores) for scores in top_scores[:200].T]
        best_part = np.argmax(aucs)
        assert roc_auc_score(is_shape[200:], top_scores[200:, best_part]) > 0.97
        edges = model.expand_parts_to_edges()[-1][best_part].numpy()
        (stem_row, stem_column), (bar_row, bar_column) = (
            np.median(edges[edges[:, 0] == orientation, 1:], axis=0) for orientation in (0, 2)
        )
        assert np.sign(bar_row - stem_row) == bar_side
        assert np.clip(np.trunc((stem_column - bar_column) / 2), -1, 1) == stem_side


@pytest.mark.parametrize("contrast", [0, 1])
def test_part_discovery_rejects_flat_frames_and_noise(contrast, tmp_path):
    noise = contrast * np.random.default_rng(0).integers(200, size=(20, 1, 32, 32, 3))
    videos = [(frames + index).astype(np.uint8) for index, frames in enumerate(noise)]
    with pytest.raises(egoview.EgoviewError, match="no edges occur together"):
        egoview.pretrain(egoview.Clips.from_arrays(videos), tmp_path, method="parts")


def test_deformable_part_model_scores_best_configuration():
    torch.manual_seed(0)
    model = DeformablePartModel((32, 32), classes=2).requires_grad_(False)
    images = torch.rand(1, 3, 32, 32)
    model.parts.weight.mul_(10)
    root_scores, part_scores = (scores[0] for scores in model.compute_filter_responses(images))
    positions = torch.tensor(list(np.ndindex(5, 5)))

    def compute_best_score(class_index, root_position):
        total = root_scores[class_index, *root_position]
        for part, anchor in enumerate(PART_ANCHORS, start=9 * class_index):
            displacements = positions - torch.tensor(anchor) - 2 * (torch.tensor(root_position) - 1)
            costs = displacements**2.0 @ model.stiffness[part]
            total = total + (part_scores[part].flatten() - costs).max()
        return total

    expected = [
        max(compute_best_score(class_index, root_position) for root_position in np.ndindex(3, 3))
        for class_index in range(2)
    ]
    torch.testing.assert_close(model(images).view(2, -1).sum(dim=1), torch.stack(expected))


def test_dpm_learns_shapes_from_labels(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    shape_names = np.array(["T", "L", "disjoint"])[labels]
    videos = list(render_cluttered_shapes(shape_names, rng)[:, None])
    clips = egoview.Clips.from_arrays(videos, labels=labels)
    options = {"steps": 150, "batch": 64, "augmentation": 0, "mirror": False, "report": False}
    encoder = egoview.load_encoder(egoview.pretrain(clips, tmp_path, method="dpm", **options))
    features = encoder(to_encoder_input(torch.tensor(render_cluttered_shapes(shape_names, rng))))
    logits = encoder.classify(features)
    assert np.mean(logits.argmax(dim=1).numpy() == labels) > 0.8
    torch.testing.assert_close(logits, features.view(600, 3, -1).sum(2) + encoder.classifier.bias)
