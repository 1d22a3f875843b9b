"""Sampling and augmentation of each pretraining step's images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.core.tensors import copy_to_device
from egoview.representations.few_shot import LabeledFrames, get_frame_labels
from egoview.representations.objectives.base import Objective
from egoview.representations.training.augmentation import augment_frames, compute_default_strength

LABELED_TO_VIDEO_RATIO = 0.25
"""The number of labeled images in a batch per video frame."""


class PretrainingBatch(NamedTuple):
    """The B * T video frames of one step, followed by its L labeled images.

    Attributes:
        images: (B * T + L, 3, H, W) augmented, in [0, 1].
        crops: (B * T + L, 3) the parameters of each image's random crop.
        frame_indices: (B, T) the video frames' indices in the clips.
        labels: (L,) class indices.
    """

    images: Tensor
    crops: Tensor
    frame_indices: NDArray
    labels: Tensor


class _FrameGroup(NamedTuple):
    """Uint8 frames (N, H, W, 3) that share their augmentation settings."""

    frames: NDArray
    default_strength: float
    mirror: bool


@dataclass(frozen=True)
class PretrainingSampler:
    """Produces each step's batch, as a function of the seed, the step and the rank alone.

    Attributes:
        objective: Samples the video frames. None gives batches of labeled images only.
        labeled_frames: The classifier's training set, or None.
        batch_size: Counts images, not samples, so that every method sees as many in a step.
        augmentation_strength: None gives the video and the labeled images each its own default.
        mirror_labeled: Whether the labeled images are flipped at random.
        seed: The run's seed.
        device: The device of the batches.
        rank: This process's rank in distributed training.
    """

    objective: Objective | None
    labeled_frames: LabeledFrames | None
    batch_size: int
    augmentation_strength: float | None
    mirror_labeled: bool
    seed: int
    device: torch.device
    rank: int = 0

    def sample(self, step: int) -> PretrainingBatch:
        """Return the batch of `step`."""
        rng = np.random.default_rng([self.seed, step, self.rank])
        groups = []
        frame_indices = np.zeros((0, 1), int)
        labels = np.zeros(0, int)
        if objective := self.objective:
            frame_indices = objective.draw(rng, max(self.batch_size // objective.length, 2))
            video_frames = objective.video.clips.frames
            default_strength = objective.default_augmentation
            if default_strength is None:
                default_strength = compute_default_strength(len(video_frames))
            frames = video_frames[frame_indices.ravel()]
            groups.append(_FrameGroup(frames, default_strength, objective.mirror))
        if labeled := self.labeled_frames:
            ratio = LABELED_TO_VIDEO_RATIO if objective else 1
            labeled_indices = labeled.sample_balanced(rng, max(round(ratio * self.batch_size), 2))
            default_strength = compute_default_strength(sum(map(len, labeled.indices_by_class)))
            frames = labeled.clips.frames[labeled_indices]
            groups.append(_FrameGroup(frames, default_strength, self.mirror_labeled))
            labels = get_frame_labels(labeled.clips, labeled_indices)

        counts = [len(group.frames) for group in groups]
        strength: float | NDArray | None = self.augmentation_strength
        if strength is None:
            strength = np.repeat([group.default_strength for group in groups], counts)
        mirror = np.repeat([group.mirror for group in groups], counts)
        frames = np.concatenate([group.frames for group in groups])
        images, crops = augment_frames(frames, rng, strength, mirror, self.device)
        return PretrainingBatch(images, crops, frame_indices, copy_to_device(labels, self.device))
