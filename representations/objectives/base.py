"""`Objective`, the base class of pretraining methods."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from egoview.core.arrays import NDArray
from egoview.core.errors import TrainingError, UsageError
from egoview.core.tensors import copy_to_device
from egoview.core.training.frozen_encoder import (
    FrozenEncoder,
    compute_batch_size,
    to_encoder_input,
)
from egoview.core.training.optimization import LABEL_SMOOTHING
from egoview.core.validation import validate_choice, validate_int
from egoview.representations.encoders.base import ImageSize
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.loading import EncoderLike
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.batch import Batch
from egoview.representations.objectives.window_sampler import WindowSampler

SAMPLE_LENGTHS = {"frame": 1, "pair": 2, "triplet": 3}
MIN_VIDEO_TO_SAMPLE_RATIO = 8
"""The default gap is reduced until the video is at least this many times as long as a sample."""
STATIC_CHECK_SAMPLE_COUNT = 256
"""The number of samples that are checked to detect a video in which nothing changes."""
MAX_FEATURE_VALUES = 2**26
"""Limits the sample count times the feature dimension in `network_features`."""
FEATURE_EXTRACTION_TIME_FRACTION = 0.25


class StartingPoint(NamedTuple):
    """The `network` that a method trains, and the `dim` of its projection head, or None."""

    network: EncoderLike
    dim: int | None


class Objective(nn.Module):
    """A pretraining method: it declares the samples that it needs, and returns named losses.

    A subclass overrides the class attributes that differ, and implements `forward`, or `solve` for
    a closed-form method. All its parameters that require a gradient are trained, and only `encoder`
    is saved in the run. The hooks are called in this order: `starting_point`, `__init__`, `solve`,
    and then for each stage `begin_stage`, and for each step `draw`, `forward`, `label_loss` and
    `after_step`.

    Attributes:
        sample: The frames in one sample: "frame", "pair", "triplet" (evenly spaced) or "window".
            None uses no video, only labeled images.
        window: The number of frames in a "window" sample.
        seconds: The longest time between consecutive frames of a sample. The user's `gap` option
            overrides it.
        motion: Whether `batch.motion` is needed. Then only frames with a known motion are sampled.
        mirror: Whether each image is flipped horizontally with probability ½, independently.
        dim: The output dimension of the projection head. None adds no head to the network.
        rate: The peak learning rate.
        weight_decay: AdamW's weight decay.
        label_weight: The weight of `label_loss`, if a classifier is trained jointly.
        default_encoder: The network to train if the user names none.
        default_augmentation: The augmentation strength if the user sets none. None derives it from
            the number of frames.
        may_collapse: Whether to stop training if the features collapse to a point or a line.
        stage_names: The stages, which get equal parts of the budget and one schedule each.
        encoder: The encoder to train. `encoder.network` is the network, and `encoder.head` the
            projection head.
        video: The training clips and their motion.
        gap: The largest index difference between consecutive frames of a sample.
        length: T, the number of frames in a sample. It is not set if `sample` is None.
        stage_index: The index of the current stage.
        deadline: The `time.perf_counter()` value by which `solve` should return.
    """

    sample: str | None = "pair"
    window = 4
    seconds = 0.8
    motion = False
    mirror = False
    dim: int | None = 128
    rate = 2e-3
    weight_decay = 0.05
    label_weight = 1.0
    default_encoder = "cnn"
    default_augmentation: float | None = None
    may_collapse = True
    stage_names: tuple[str, ...] = ("pretraining",)
    stage_index = 0
    deadline = math.inf

    @classmethod
    def starting_point(
        cls, encoder: EncoderLike | None, size: ImageSize, class_count: int
    ) -> StartingPoint:
        """Choose the network to train.

        Args:
            encoder: The user's `encoder` option, or None.
            size: The (height, width) of the training images.
            class_count: The number of classes of the labeled data, or 0 if there is none.

        Returns:
            The network, as anything that `load_encoder` accepts, and the head's dimension.
        """
        return StartingPoint(cls.default_encoder if encoder is None else encoder, cls.dim)

    def __init__(self, encoder: PretrainedEncoder, video: ClipMotion) -> None:
        """Set up sampling. A subclass calls this first, and then creates its own parameters.

        Args:
            encoder: The encoder to train, whose output dimension is `encoder.dim`.
            video: The training clips and their motion.

        Raises:
            UsageError: `sample` or `window` is invalid.
            DataError: The clips are too short or static, or lack the motion that is needed.
        """
        super().__init__()
        self.encoder = encoder
        self.video = video
        self.gap = video.gap or video.convert_seconds_to_frames(self.seconds)
        if self.sample is None:
            return
        validate_choice("an objective's sample", self.sample, (*SAMPLE_LENGTHS, "window"))
        if self.sample == "window":
            self.length = validate_int("window", self.window, minimum=2)
        else:
            self.length = SAMPLE_LENGTHS[self.sample]
        if self.motion:
            video.require_motion(encoder.method)
        if video.gap is None:
            # A short recording must still have samples far enough apart to be negatives.
            max_gap = len(video.ahead) // (MIN_VIDEO_TO_SAMPLE_RATIO * self.length)
            self.gap = min(self.gap, max(max_gap, 1))
        self._window_sampler = WindowSampler(
            video,
            self.length,
            self.gap,
            evenly_spaced=self.sample == "triplet",
            needs_motion=self.motion,
        )
        if self.length > 1:
            rng = np.random.default_rng(0)
            windows = self._window_sampler.sample_windows(rng, STATIC_CHECK_SAMPLE_COUNT)
            video.require_visual_change(windows)

    def draw(self, rng: np.random.Generator, count: int) -> NDArray:
        """Sample the frames of one batch.

        Args:
            rng: This step's generator. Use no other, so that a resumed job samples the same frames.
            count: The number of samples.

        Returns:
            Indices (count, T) into `video.clips`. Each row is in time order, within one segment.
        """
        return self._window_sampler.sample_windows(rng, count)

    def forward(self, batch: Batch) -> Mapping[str, Tensor]:
        """Compute the loss.

        Args:
            batch: The augmented samples, with their features and motion.

        Returns:
            Scalar loss terms by name. Their sum is minimized, and each is logged.
        """
        raise UsageError(
            f"{type(self).__name__} must implement forward(batch) to return its losses"
        )

    def label_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute the loss of the jointly trained classifier: by default, smoothed cross-entropy.

        Args:
            logits: (N, classes).
            labels: (N,) class indices.

        Returns:
            A scalar, which is then multiplied by `label_weight`.
        """
        return functional.cross_entropy(logits, labels, label_smoothing=LABEL_SMOOTHING)

    def begin_stage(self, index: int) -> None:
        """Prepare a stage, with gradients disabled. An override must call this method too.

        Args:
            index: The stage's index in `stage_names`.
        """
        self.stage_index = index

    def after_step(self) -> None:
        """Run after each optimizer step, with gradients disabled: to update an EMA, for example."""

    def solve(self) -> bool:
        """Fit the encoder in closed form, on data from `glances` or `network_features`.

        Returns:
            True if the encoder is now fitted, so that `forward` is never called. False to train it
            by gradient descent.
        """
        return False

    def glances(self, most: int, share: float) -> Iterator[Tensor]:
        """Iterate over batches of random, unaugmented images, for `solve`.

        Args:
            most: The maximum total number of images.
            share: The fraction of the time until `deadline` after which the iteration stops.

        Yields:
            Float32 images (B, 3, H, W) in [0, 1], on the encoder's device.
        """
        for windows in self._iterate_window_batches(most, time_fraction=share):
            frames = self.video.clips.frames[windows[:, 0]]
            yield to_encoder_input(copy_to_device(frames, self.encoder.device))

    def network_features(self, most: int) -> Tensor:
        """Encode random, unaugmented samples with `encoder.network`, for `solve`.

        It stops after a quarter of the time until `deadline`, to leave the rest for fitting.

        Args:
            most: The maximum number of samples.

        Returns:
            Float32 features (B, T, D) on the CPU, without the projection head.

        Raises:
            TrainingError: All the frames have the same features.
        """
        frames = self.video.clips.frames
        network = FrozenEncoder(self.encoder.network, frames.shape[1:3])
        max_count = min(most, MAX_FEATURE_VALUES // network.dim + 1)
        features_by_frame: dict[int, NDArray] = {}
        all_windows = []
        for windows in self._iterate_window_batches(max_count, FEATURE_EXTRACTION_TIME_FRACTION):
            new_indices = [index for index in np.unique(windows) if index not in features_by_frame]
            if new_indices:
                new_features = network.encode_frames(frames, np.array(new_indices))
                features_by_frame.update(zip(new_indices, new_features, strict=True))
            all_windows += windows.tolist()
        features = np.array(
            [[features_by_frame[index] for index in window] for window in all_windows]
        )
        if not np.ptp(features, axis=(0, 1)).any():
            raise TrainingError(
                "the encoder gives every frame the same features. Try another encoder."
            )
        return torch.from_numpy(features)

    def _iterate_window_batches(self, max_count: int, time_fraction: float) -> Iterator[NDArray]:
        """Yield frame indices (B, T), until `time_fraction` of the remaining time has passed."""
        windows = self.draw(np.random.default_rng(torch.initial_seed()), max_count)
        stop_time = time.perf_counter() + time_fraction * (self.deadline - time.perf_counter())
        encoder = self.encoder
        batch_size = compute_batch_size(encoder.network, encoder.input_size, encoder.device)
        for start in range(0, max_count, batch_size):
            yield windows[start : start + batch_size]
            if time.perf_counter() > stop_time:
                return
