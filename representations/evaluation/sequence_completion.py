"""Sequence completion: predict a third frame's features as 2 z2 - z1, and retrieve that frame."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.representations.evaluation.retrieval import (
    compute_distances,
    find_neighboring_frames,
    is_tied,
)
from egoview.representations.motion.clip_motion import ClipMotion

FRAME_INTERVAL_SECONDS = 0.2
MAX_SEQUENCE_COUNT = 2000
RANDOM_DISTRACTOR_COUNT = 50


class CompletionSequences(NamedTuple):
    """The test cases of sequence completion.

    Attributes:
        frames: (N, 3) evenly spaced frame indices.
        distractors: (N, C) the frames that compete with the third one, padded with -1.
    """

    frames: NDArray
    distractors: NDArray


def sample_sequences(clip_motion: ClipMotion) -> CompletionSequences | None:
    """Return test sequences, or None if no segment has three frames.

    The distractors are the third frame's neighbors, and random frames from any clip.
    """
    remaining_counts = clip_motion.ahead
    interval = min(
        clip_motion.convert_seconds_to_frames(FRAME_INTERVAL_SECONDS),
        int(remaining_counts.max()) // 2,
    )
    if not interval:
        return None
    rng = np.random.default_rng(0)
    first_frames = np.flatnonzero(remaining_counts >= 2 * interval)
    frames = rng.permutation(first_frames)[:MAX_SEQUENCE_COUNT, None] + interval * np.arange(3)
    targets = frames[:, 2]
    neighbors = find_neighboring_frames(clip_motion.clips, targets)
    random_frames = rng.integers(len(remaining_counts), size=(len(frames), RANDOM_DISTRACTOR_COUNT))
    is_duplicate = (random_frames[:, :, None] == np.c_[neighbors, targets][:, None]).any(axis=2)
    return CompletionSequences(frames, np.c_[neighbors, np.where(is_duplicate, -1, random_frames)])


def extrapolate_features(features: Tensor, frames: NDArray) -> Tensor:
    """Return the linear extrapolation (N, D) of the first two of `frames` (N, 3)."""
    return 2 * features[frames[:, 1]] - features[frames[:, 0]]


def compute_completion_rank(
    predicted: Tensor, features: Tensor, sequences: CompletionSequences
) -> float:
    """Return the mean fraction of distractors that are closer to `predicted` than the target is.

    Chance is 0.5. A tie counts as half, because constant features would otherwise be perfect.
    """
    candidates = np.c_[sequences.frames[:, 2], sequences.distractors]
    distances = compute_distances(predicted, features, candidates)
    target_distances, distractor_distances = distances[:, :1], distances[:, 1:]
    is_closer = (distractor_distances < target_distances).float()
    ranks = is_closer.masked_fill(is_tied(distractor_distances, target_distances), 0.5).sum(dim=1)
    return float((ranks / distractor_distances.isfinite().sum(dim=1)).mean())
