"""Invariance of features to illumination, translation and viewpoint."""

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.representations.evaluation.sampling import sample_indices
from egoview.representations.motion.clip_motion import ClipMotion

BRIGHTNESS_GAIN_RANGE = (0.6, 0.75)
"""Below 1, because brighter images would saturate."""
SHIFT_FRACTION = 1 / 8
"""Of the image's side."""
VIEWPOINT_GAP_SECONDS = 0.4
"""The time between two frames that count as two viewpoints of one scene."""
MIN_VIDEO_LENGTH_IN_GAPS = 10
"""In a shorter video, two random frames hardly differ more than two such viewpoints."""
MAX_VIEWPOINT_PAIR_COUNT = 1024


def dim_images(images: NDArray) -> NDArray:
    """Return uint8 `images` (N, H, W, 3), each multiplied by a random gain with a fixed seed."""
    gains = np.random.default_rng(0).uniform(*BRIGHTNESS_GAIN_RANGE, (len(images), 1, 1, 1))
    return (images * gains.astype(np.float32) + 0.5).astype(np.uint8)


def shift_images(images: NDArray) -> NDArray:
    """Return `images` (N, H, W, 3) shifted right, down, left and up in turn, with edge padding."""
    shifted = np.empty_like(images)
    axes_and_signs = [(2, 1), (1, 1), (2, -1), (1, -1)]
    for offset, (axis, sign) in enumerate(axes_and_signs):
        side, rows = images.shape[axis], slice(offset, None, len(axes_and_signs))
        source_indices = np.arange(side) - sign * max(round(SHIFT_FRACTION * side), 1)
        shifted[rows] = images[rows].take(source_indices, axis, mode="clip")
    return shifted


def compute_invariance(features: Tensor, transformed_features: Tensor) -> float | None:
    """Return 1 - (mean change of features (N, D)) / (mean distance between different images).

    1 is no change, and 0 is a change as large as to another image. Constant features give None.
    """
    shuffled = features[np.random.default_rng(0).permutation(len(features))]
    mean_distance = (shuffled - shuffled.roll(1, dims=0)).norm(dim=1).mean()
    mean_change = (transformed_features - features).norm(dim=1).mean()
    return float(1 - mean_change / mean_distance) if mean_distance > 0 else None


def compute_viewpoint_invariance(features: Tensor, clip_motion: ClipMotion) -> float | None:
    """Return the invariance of frames' `features` (F, D) to a short time step, if measurable."""
    gap = min(clip_motion.convert_seconds_to_frames(VIEWPOINT_GAP_SECONDS), clip_motion.ahead.max())
    if not gap or len(features) < MIN_VIDEO_LENGTH_IN_GAPS * gap:
        return None
    first_frames = np.flatnonzero(clip_motion.ahead >= gap)
    first_frames = first_frames[sample_indices(len(first_frames), MAX_VIEWPOINT_PAIR_COUNT)]
    return compute_invariance(features[first_frames], features[first_frames + gap])
