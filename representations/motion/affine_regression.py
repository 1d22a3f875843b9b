"""Ridge regression of affine maps between the features of frame pairs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from egoview.core.runtime.devices import fork_seeded_rng
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.representations.encoders.motion_models import AffineMotionModel
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.motion.motion_patterns import find_motion_patterns

MAX_REGRESSION_PAIRS = 3000
MAX_REGRESSION_DIM = 256
"""Longer feature vectors are reduced to this many principal components."""
RIDGE_PENALTIES = 10.0 ** np.arange(-5, 4)


def compute_principal_axes(features: Tensor) -> Tensor:
    """Return the basis (D, d) in which `features` (N, D) are regressed: the identity, or PCA's."""
    if features.shape[1] <= MAX_REGRESSION_DIM:
        return torch.eye(features.shape[1])
    sample = features[:: len(features) // MAX_REGRESSION_PAIRS + 1]
    with fork_seeded_rng(0):
        _, _, axes = torch.pca_lowrank(sample, min(MAX_REGRESSION_DIM, len(sample)), niter=1)
    return axes


def predict_with_affine_fit(
    features: Tensor, inputs: Tensor, targets: Tensor, axes: Tensor
) -> Tensor:
    """Fit an affine map from `inputs` to `targets`, and apply it to `features`.

    The ridge penalty shrinks the map toward the identity, whose equivariance error rho is exactly
    1. Two-fold cross-validation selects the penalty, or the identity itself if that is better.

    Args:
        features: (M, D) the features to transform.
        inputs: (N, D) in time order, so that the two folds are different scenes.
        targets: (N, D).
        axes: (D, d) from `compute_principal_axes`.

    Returns:
        (M, D) the transformed features.
    """
    input_mean = inputs.mean(dim=0)
    residuals = targets - inputs
    reduced_inputs = (inputs - input_mean) @ axes
    reduced_residuals = residuals @ axes
    validation_errors = np.zeros(len(RIDGE_PENALTIES))
    folds = slice(len(inputs) // 2), slice(len(inputs) // 2, None)
    for train_fold, val_fold in (folds, folds[::-1]):
        solve = _build_ridge_solver(reduced_inputs[train_fold], reduced_residuals[train_fold])
        val_targets = reduced_residuals[val_fold] - reduced_residuals[train_fold].mean(dim=0)
        val_inputs = reduced_inputs[val_fold] - reduced_inputs[train_fold].mean(dim=0)
        validation_errors += [
            float((val_targets - val_inputs @ solve(penalty)).norm(dim=1).sum())
            for penalty in RIDGE_PENALTIES
        ]
    identity_error = reduced_residuals.norm(dim=1).sum()
    if validation_errors.min() >= identity_error:
        return features
    best_penalty = RIDGE_PENALTIES[validation_errors.argmin()]
    weight = _build_ridge_solver(reduced_inputs, residuals)(best_penalty)
    return features + (features - input_mean) @ axes @ weight + residuals.mean(dim=0)


def _build_ridge_solver(inputs: Tensor, targets: Tensor) -> Callable[[float], Tensor]:
    """Return a function from a penalty, relative to the inputs' mean variance, to the weights."""
    centered = inputs - inputs.mean(dim=0)
    eigenvalues, eigenvectors = torch.linalg.eigh(centered.double().T @ centered.double())
    cross_covariance = eigenvectors.T.float() @ (centered.T @ (targets - targets.mean(dim=0)))
    mean_eigenvalue = eigenvalues.mean().clamp_min(1e-20)

    def solve(penalty: float) -> Tensor:
        regularized_eigenvalues = eigenvalues.clamp_min(0) + penalty * mean_eigenvalue
        return (eigenvectors / regularized_eigenvalues).float() @ cross_covariance

    return solve


def fit_affine_motion_model(
    encoder: PretrainedEncoder, video: ClipMotion, pairs_per_pattern: int
) -> None:
    """Give a trained encoder one regressed affine map per motion pattern, so it can `predict`.

    `equiv` gets these too, instead of the maps that it trains. Its contrastive loss also rewards
    those for pushing features a margin apart, which makes them poor predictors.
    """
    patterns, pairs, _ = find_motion_patterns(video)
    if not len(patterns):
        return
    frames = video.clips.frames
    frozen_encoder = FrozenEncoder(encoder, frames.shape[1:3])
    model = AffineMotionModel(encoder.dim, len(video.scale), len(patterns)).requires_grad_(False)
    model.patterns.copy_(torch.from_numpy(patterns.motions / video.scale))
    # An affine map is determined by its values at the origin and at the unit vectors.
    basis_points = torch.cat([torch.zeros(1, encoder.dim), torch.eye(encoder.dim)])
    max_pair_count = min(pairs_per_pattern, MAX_REGRESSION_PAIRS)
    for pattern_index in range(len(patterns)):
        pair_indices = patterns.find_nearest_pairs(pattern_index, pairs, max_pair_count)
        if len(pair_indices) < 2:
            continue
        inputs, targets = (
            torch.from_numpy(frozen_encoder.encode_frames(frames, frame_indices))
            for frame_indices in pair_indices.T
        )
        axes = compute_principal_axes(inputs)
        offsets = predict_with_affine_fit(basis_points, inputs, targets, axes) - basis_points
        model.bias[pattern_index] = offsets[0]
        model.weight[pattern_index] = offsets[1:] - offsets[0]
    encoder.set_motion_model(model, video.motion_names, video.scale)
    encoder.to(frozen_encoder.device)
