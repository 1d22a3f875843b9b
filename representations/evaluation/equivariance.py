"""Equivariance: how well an affine map, fitted on other scenes, predicts an ego-motion's effect."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.representations.evaluation.retrieval import (
    compute_distances,
    find_neighboring_frames,
    is_tied,
)
from egoview.representations.motion.affine_regression import (
    MAX_REGRESSION_PAIRS,
    predict_with_affine_fit,
)
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.motion.motion_patterns import (
    MATCH_TOLERANCE,
    FramePairs,
    MotionPatterns,
)

MAX_TEST_PAIRS = 300
"""A trial is scored on this many pairs whose motions are nearest to its pattern."""
MIN_PAIR_COUNT = 10


class EquivarianceTrial(NamedTuple):
    """The frame pairs of one motion pattern, split into two folds.

    Attributes:
        motion: The motion pattern.
        train_pairs: (K, 2) the frame indices that the affine map is fitted on.
        test_pairs: (N, 2) the frame indices that it is scored on.
        candidates: (N, C) the frames among which each second frame is retrieved, padded with -1.
        is_correct: (N, C) whether a candidate shows the same view as the second frame.
    """

    motion: NDArray
    train_pairs: NDArray
    test_pairs: NDArray
    candidates: NDArray
    is_correct: NDArray


def create_trials(
    patterns: MotionPatterns, pairs: FramePairs, folds: NDArray, clip_motion: ClipMotion
) -> list[EquivarianceTrial]:
    """Return two-fold cross-validation trials for each pattern that occurs in both folds.

    `folds` (F,) is 0 or 1 for each held-out frame. The encoder's training frames are unsuitable
    for fitting: if it has memorized them, their features are distributed unlike those of new ones.
    """
    pose_motion = ClipMotion(clip_motion.clips, prefer_commands=False)
    fold_pairs = []
    for fold in (0, 1):
        is_in_fold = (folds[pairs.first] == fold) & (folds[pairs.second] == fold)
        fold_pairs.append(FramePairs(*(column[is_in_fold] for column in pairs)))
    trials = []
    for pattern_index, motion in enumerate(patterns.motions):
        for train_fold, test_fold in (fold_pairs, fold_pairs[::-1]):
            train_pairs = patterns.find_nearest_pairs(
                pattern_index, train_fold, MAX_REGRESSION_PAIRS
            )
            test_pairs = patterns.find_nearest_pairs(pattern_index, test_fold, MAX_TEST_PAIRS)
            if min(len(train_pairs), len(test_pairs)) < MIN_PAIR_COUNT:
                continue
            has_poses = pose_motion.moves and pose_motion.known[test_pairs].all()
            candidates, is_correct = _find_candidates(
                pose_motion if has_poses else clip_motion, test_pairs
            )
            trials.append(
                EquivarianceTrial(motion, train_pairs, test_pairs, candidates, is_correct)
            )
    return trials


def compute_equivariance_error(
    train_features: Tensor, test_features: Tensor, principal_axes: Tensor
) -> float | None:
    """Return rho = E[|z(x) - M z(gx)| / |z(x) - z(gx)|], from pairs of features (N, 2, D).

    M is fitted on `train_features`. A pair with equal features has no ratio and is excluded, and
    the result is None if all are.
    """
    first, second = test_features.unbind(1)
    predicted = predict_with_affine_fit(
        second, train_features[:, 1], train_features[:, 0], principal_axes
    )
    errors = (first - predicted).norm(dim=1)
    changes = (first - second).norm(dim=1)
    is_valid = changes > 1e-4 * changes.mean()
    return float((errors / changes)[is_valid].mean()) if is_valid.any() else None


def shuffle_pairs(pair_features: Tensor) -> Tensor:
    """Return `pair_features` (N, 2, D) with each second frame assigned to another first frame."""
    order = np.random.default_rng(0).permutation(len(pair_features))
    shuffled = pair_features.clone()
    shuffled[order, 1] = pair_features[np.roll(order, 1), 1]
    return shuffled


def compute_retrieval_accuracy(
    features: Tensor, trial: EquivarianceTrial, principal_axes: Tensor
) -> float | None:
    """Return how often the candidate nearest to the predicted features shows the correct view."""
    train_features = features[trial.train_pairs]
    predicted = predict_with_affine_fit(
        features[trial.test_pairs[:, 0]], train_features[:, 0], train_features[:, 1], principal_axes
    )
    distances = compute_distances(predicted, features, trial.candidates)
    is_nearest = is_tied(distances, distances.amin(dim=1, keepdim=True))
    return _compute_precision(is_nearest.numpy(), trial)


def compute_chance_retrieval_accuracy(trial: EquivarianceTrial) -> float | None:
    """Return the retrieval accuracy of choosing a candidate at random."""
    return _compute_precision(trial.candidates >= 0, trial)


def _find_candidates(clip_motion: ClipMotion, pairs: NDArray) -> tuple[NDArray, NDArray]:
    """Return the `candidates` and `is_correct` of a trial whose test pairs are `pairs`.

    Adjacent video frames look alike, so a candidate is correct if its distance in pose from the
    second frame is below `MATCH_TOLERANCE` times that of the first frame.
    """
    first_frames, second_frames = pairs.T
    candidates = np.c_[second_frames, find_neighboring_frames(clip_motion.clips, second_frames)]
    is_pair_known = clip_motion.known[pairs].all(axis=1, keepdims=True)
    is_valid = (candidates >= 0) & clip_motion.known[candidates] & is_pair_known
    rows, columns = np.nonzero(is_valid)

    def compute_motion_norms(frames: NDArray) -> NDArray:
        motions = clip_motion.motion(second_frames[rows], frames)
        return np.linalg.norm(motions / clip_motion.scale, axis=1)

    thresholds = MATCH_TOLERANCE * compute_motion_norms(first_frames[rows])
    is_correct = np.zeros(candidates.shape, bool)
    is_correct[rows, columns] = compute_motion_norms(candidates[rows, columns]) < thresholds
    return np.where(is_valid, candidates, -1), is_correct


def _compute_precision(is_selected: NDArray, trial: EquivarianceTrial) -> float | None:
    """Return the mean precision of `is_selected` (N, C), over the rows with a correct candidate."""
    has_answer = trial.is_correct.any(axis=1)
    if not has_answer.any():
        return None
    correct_counts = (is_selected & trial.is_correct)[has_answer].sum(axis=1)
    return float(np.mean(correct_counts / is_selected[has_answer].sum(axis=1)))
