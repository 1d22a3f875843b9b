"""The probe's metrics, on features for which the result is known."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import egoview
from egoview.representations.evaluation.effective_rank import compute_effective_rank
from egoview.representations.evaluation.equivariance import (
    compute_chance_retrieval_accuracy,
    compute_equivariance_error,
    compute_retrieval_accuracy,
    create_trials,
    shuffle_pairs,
)
from egoview.representations.evaluation.few_shot_accuracy import (
    INVERSE_REGULARIZATION,
    compute_few_shot_accuracy,
    compute_top_k_accuracy,
)
from egoview.representations.evaluation.invariance import compute_invariance
from egoview.representations.evaluation.sequence_completion import (
    compute_completion_rank,
    extrapolate_features,
    sample_sequences,
)
from egoview.representations.motion.affine_regression import compute_principal_axes
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.motion.motion_patterns import MotionPatterns, sample_frame_pairs


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def compute_rho(train_features, test_features):
    axes = compute_principal_axes(train_features.flatten(0, 1))
    return compute_equivariance_error(train_features, test_features, axes)


def test_equivariance_error_of_noise_is_inverse_square_root_of_two():
    rho = compute_rho(torch.randn(4000, 2, 64), torch.randn(1000, 2, 64))
    assert rho == pytest.approx(0.5**0.5, abs=0.015)


@pytest.mark.parametrize("dim", [12, 700])
def test_equivariance_error_of_affine_change_is_zero_unless_shuffled(dim):
    rotation, basis = torch.linalg.qr(torch.randn(12, 12))[0], torch.randn(12, dim)
    latents = torch.randn(900, 12)
    pairs = torch.stack([latents, latents @ rotation + 1], dim=1) @ basis
    train_pairs, test_pairs = pairs[:600], pairs[600:]
    assert compute_rho(train_pairs, test_pairs) < 0.03
    assert compute_rho(shuffle_pairs(train_pairs), shuffle_pairs(test_pairs)) > 0.4


def test_equivariance_error_is_not_reduced_by_overfitting():
    assert compute_rho(torch.randn(20, 2, 256), torch.randn(200, 2, 256)) > 0.9


def test_equivariance_error_of_constant_features_is_none():
    assert compute_rho(torch.ones(50, 2, 4), torch.ones(50, 2, 4)) is None


@pytest.fixture(scope="module")
def panning_video():
    """Six clips that pan twice around at 10 degrees per frame, and all pan angles in radians."""
    pan_angles = [10.0 * np.arange(72) + 3 * clip_index for clip_index in range(6)]
    clips = egoview.Clips.from_arrays(
        [np.zeros((72, 1, 1, 3), np.uint8)] * 6,
        poses=[np.c_[angles, np.zeros(72)] for angles in pan_angles],
        commands=[np.full(72, 10.0)] * 6,
    )
    return ClipMotion(clips), torch.tensor(np.radians(np.concatenate(pan_angles))).float()


def test_retrieval_accuracy_is_one_for_pose_features_and_chance_for_constant(panning_video):
    clip_motion, angles = panning_video
    patterns = MotionPatterns(np.array([[40.0]]), clip_motion.scale)
    pairs, folds = sample_frame_pairs(clip_motion, 4), clip_motion.clips.clip % 2
    trial, _ = create_trials(patterns, pairs, folds, clip_motion)
    # The frame one revolution later shows the same view, and so is correct too.
    pose_features = torch.stack([angles.cos(), angles.sin()], dim=1)
    assert compute_retrieval_accuracy(pose_features, trial, torch.eye(2)) == 1
    chance = compute_chance_retrieval_accuracy(trial)
    assert 0.05 < chance < 0.15
    constant_features = torch.ones(len(angles), 2)
    accuracy = compute_retrieval_accuracy(constant_features, trial, torch.eye(2))
    assert accuracy == pytest.approx(chance)


def test_completion_rank_is_zero_for_linear_features_and_half_for_constant(panning_video):
    clip_motion, angles = panning_video
    sequences = sample_sequences(clip_motion)

    def compute_ranks(features):
        extrapolated = extrapolate_features(features, sequences.frames)
        copied = features[sequences.frames[:, 1]]
        return [
            compute_completion_rank(predicted, features, sequences)
            for predicted in (extrapolated, copied)
        ]

    linear_features = torch.stack([angles, 100 * torch.tensor(clip_motion.clips.clip)], dim=1)
    completion_rank, copy_rank = compute_ranks(linear_features)
    assert completion_rank == 0
    # The target is two frames after the copied one: three frames are nearer, and one is tied.
    distractor_counts = (sequences.distractors >= 0).sum(axis=1)
    assert copy_rank == pytest.approx(np.mean(3.5 / distractor_counts), rel=0.1)
    assert compute_ranks(torch.zeros(len(angles), 3)) == [0.5, 0.5]


def test_effective_rank_matches_hand_computed_values():
    axes = torch.eye(6)[:3] * torch.tensor([[2.0], [1], [1]])
    assert compute_effective_rank(torch.cat([axes, -axes]) + 5) == pytest.approx(2**1.5)
    assert compute_effective_rank(torch.full((9, 4), 0.3)) == 0


def test_invariance_matches_hand_computed_values():
    features = torch.eye(4)
    assert compute_invariance(features, features) == 1
    assert compute_invariance(features, features.roll(1, dims=0)) == pytest.approx(0)
    assert compute_invariance(features, features + 2**0.5 / 8) == pytest.approx(0.75)
    assert compute_invariance(0 * features, features) is None


def test_top_k_accuracy_splits_ties_and_never_credits_unseen_class():
    logits = torch.tensor([[1.0, 1, 0], [3, 2, 1], [0, 1, -torch.inf]])
    labels = np.array([0, 1, 2])
    assert compute_top_k_accuracy(logits, labels) == pytest.approx(0.5 / 3)
    assert compute_top_k_accuracy(logits, labels, k=3) == pytest.approx(2 / 3)


@pytest.mark.parametrize("class_count", [2, 7])
def test_few_shot_accuracy_matches_scikit_learn(class_count):
    train_labels = np.arange(6 * class_count) % class_count
    test_labels = np.arange(300) % class_count
    class_means = torch.randn(class_count, 10)
    train_features = class_means[train_labels] + 1.5 * torch.randn(len(train_labels), 10)
    test_features = class_means[test_labels] + 1.5 * torch.randn(len(test_labels), 10)
    accuracy = compute_few_shot_accuracy(
        50 * train_features + 9, train_labels, 50 * test_features + 9, test_labels, class_count
    )
    regularization = {"C": INVERSE_REGULARIZATION}
    if "alpha" in LogisticRegression().get_params():
        regularization = {"alpha": 1 / INVERSE_REGULARIZATION}
    mean = train_features.mean(0)
    train_inputs, test_inputs = normalize(train_features - mean), normalize(test_features - mean)
    expected = [
        model.fit(train_inputs, train_labels).score(test_inputs, test_labels)
        for model in (LogisticRegression(**regularization), KNeighborsClassifier(1))
    ]
    assert [accuracy.linear_top1, accuracy.nearest_neighbor] == pytest.approx(expected, abs=0.005)
    assert 1 / class_count + 0.1 < accuracy.linear_top1 < 1
