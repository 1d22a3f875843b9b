"""The probe: evaluates frozen encoders on one fixed set of held-out frames, pairs and labels."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.data.class_names import normalize_name
from egoview.core.data.clips import Clips
from egoview.core.data.frames import Frames
from egoview.core.data.leakage import find_seen_frames
from egoview.core.data.seen_data import SeenContent
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.core.training.frozen_encoder import FrozenEncoder, get_module_device
from egoview.core.validation import validate_int
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.evaluation.effective_rank import compute_effective_rank
from egoview.representations.evaluation.equivariance import (
    EquivarianceTrial,
    compute_chance_retrieval_accuracy,
    compute_equivariance_error,
    compute_retrieval_accuracy,
    create_trials,
    shuffle_pairs,
)
from egoview.representations.evaluation.few_shot_accuracy import (
    compute_few_shot_accuracy,
    compute_top_k_accuracy,
)
from egoview.representations.evaluation.invariance import (
    compute_invariance,
    compute_viewpoint_invariance,
    dim_images,
    shift_images,
)
from egoview.representations.evaluation.results import (
    ClassifierAccuracy,
    CompletionMetrics,
    EncoderSummary,
    EquivarianceMetrics,
    FeatureMetrics,
    FewShotMetrics,
    ProbeDescription,
)
from egoview.representations.evaluation.sampling import (
    assign_blocks,
    sample_block_mask,
    sample_indices,
)
from egoview.representations.evaluation.sequence_completion import (
    compute_completion_rank,
    extrapolate_features,
    sample_sequences,
)
from egoview.representations.few_shot import LabeledFrames, get_frame_labels
from egoview.representations.motion.affine_regression import compute_principal_axes
from egoview.representations.motion.clip_motion import ClipMotion, PatternsLike
from egoview.representations.motion.motion_patterns import (
    MotionPatterns,
    find_motion_patterns,
    format_motion,
    sample_frame_pairs,
)

DEFAULT_LABELS_PER_CLASS = 6
MAX_DRAW_COUNT = 1000
MIN_TEST_FRAME_COUNT = 100
# The maximum number of frames on which each metric is computed.
MAX_RANK_FRAME_COUNT = 1024
MAX_ACCURACY_FRAME_COUNT = 10_000
MAX_INVARIANCE_FRAME_COUNT = 256

NO_FEW_SHOT_METRICS = FewShotMetrics(
    accuracy=None, accuracy_draws=None, top5=None, top5_draws=None, nearest_neighbour=None
)


class ProbeSplits(NamedTuple):
    """The clips that motion patterns and classifiers are fitted on, and those that are scored."""

    train: Clips
    test: Clips


class EncoderMetrics(NamedTuple):
    """The result of probing one encoder, with the intermediate values that the report shows.

    Attributes:
        metrics: The encoder's entry in the JSON output.
        features: (F, D) the features of the test frames.
        parts: The named slices of the features.
        encoder: The frozen copy that computed them.
        frames: The test frames, at this encoder's size.
    """

    metrics: EncoderSummary
    features: Tensor
    parts: dict[str, slice]
    encoder: nn.Module
    frames: Frames


class Probe:
    """Selects the evaluation data once, so that all encoders are compared on the same samples.

    Args:
        clips: The video.
        labeled: The dataset for few-shot accuracy, if any.
        seen_content: Identifies all that the encoders were trained on, which is never scored.
        draws: The number of random draws of labels.
        frames: The approximate maximum number of test frames.
        labels_per_class: The size of a draw. By default 6, or the size of the smallest class.
        patterns: Motion patterns to use instead of discovered ones.
        gap: The maximum number of frames between the two frames of a pair.

    Attributes:
        clip_motion: The test frames and their motion.
        excluded_frame_count: The number of frames excluded by `seen_content`.
        sequences: The test cases of sequence completion.
        patterns: The atomic motion patterns, or None if the video has no known motion.
        pairs: If there are `patterns`, the training pairs that they were found among.
        gap: If there are `patterns`, the maximum gap of those pairs.
        trials: The equivariance trials of the "atomic" and the "composite" motions.
    """

    def __init__(
        self,
        clips: ProbeSplits,
        labeled: ProbeSplits | None,
        seen_content: SeenContent,
        *,
        draws: int,
        frames: int,
        labels_per_class: int | None = None,
        patterns: PatternsLike | None = None,
        gap: int | None = None,
    ) -> None:
        validate_int("frames", frames, minimum=MIN_TEST_FRAME_COUNT)
        is_unseen = _get_unseen_mask(clips.test, seen_content)
        self.excluded_frame_count = int((~is_unseen).sum())
        self._test_mask = is_unseen.copy()
        self._test_mask[is_unseen] = sample_block_mask(clips.test.select(is_unseen), frames)
        self.clip_motion = ClipMotion(clips.test.select(self._test_mask))
        self.sequences = sample_sequences(self.clip_motion)
        self.trials: dict[str, list[EquivarianceTrial]] = {"atomic": [], "composite": []}
        self.patterns: MotionPatterns | None = None
        train_motion = ClipMotion(clips.train, gap=gap, patterns=patterns)
        if patterns is not None:
            train_motion.require_motion(format_option("patterns"))
        if train_motion.moves and train_motion.motion_names == self.clip_motion.motion_names:
            self.patterns, self.pairs, self.gap = find_motion_patterns(train_motion)
            if len(self.patterns):
                self.trials = self._create_trials(self.patterns)
        self._few_shot_task = None
        if labeled:
            draw_count = validate_int("draws", draws, maximum=MAX_DRAW_COUNT)
            self._few_shot_task = _sample_few_shot_task(
                labeled, seen_content, labels_per_class, draw_count
            )

    def describe_setup(self) -> ProbeDescription:
        """Return the size of the evaluation data, and each metric's chance level."""
        task, clips = self._few_shot_task, self.clip_motion.clips
        return {
            "clips": len(clips),
            "frames": len(clips.frames),
            "left_out": self.excluded_frame_count,
            "classes": task.classes if task else [],
            "labels_per_class": task.labels_per_class if task else None,
            "draws": len(task.train_frames) if task else 0,
            "motions": {
                name: self._count_pairs_by_motion(trials) for name, trials in self.trials.items()
            },
            "chance": {
                "accuracy": 1 / task.train_class_count if task else None,
                "retrieval": _compute_mean(
                    map(compute_chance_retrieval_accuracy, self.trials["atomic"])
                ),
                "completion_rank": 0.5 if self.sequences else None,
            },
        }

    def evaluate_encoder(
        self, encoder: nn.Module, clips: ProbeSplits, labeled: ProbeSplits | None
    ) -> EncoderMetrics:
        """Compute all metrics. `clips` and `labeled` are the constructor's, at any frame size."""
        frozen = FrozenEncoder(encoder, clips.test.frames.shape[1:3], mixed_precision=True)
        features = _encode_frames(frozen, clips.test, np.flatnonzero(self._test_mask))
        frames = clips.test.frames.select(self._test_mask)
        invariance_rows = sample_indices(len(features), MAX_INVARIANCE_FRAME_COUNT)
        rank_rows = sample_indices(len(features), MAX_RANK_FRAME_COUNT)
        images = frames[invariance_rows]
        dimmed_features = _validate_features(frozen(dim_images(images)))
        shifted_features = _validate_features(frozen(shift_images(images)))
        few_shot = None
        if labeled and self._few_shot_task:
            few_shot = self._few_shot_task.encode(frozen, labeled)

        def compute_metrics(columns: slice) -> FeatureMetrics:
            part = features[:, columns]
            return {
                **(few_shot.compute_metrics(columns) if few_shot else NO_FEW_SHOT_METRICS),
                **self._compute_equivariance_metrics(part),
                **self._compute_completion_metrics(part),
                "invariance": {
                    "light": compute_invariance(part[invariance_rows], dimmed_features[:, columns]),
                    "shift": compute_invariance(
                        part[invariance_rows], shifted_features[:, columns]
                    ),
                    "viewpoint": compute_viewpoint_invariance(part, self.clip_motion),
                },
                "effective_rank": compute_effective_rank(part[rank_rows]),
                "dim": part.shape[1],
            }

        parts = encoder.parts if isinstance(encoder, PretrainedEncoder) else {}
        metrics: EncoderSummary = {
            **compute_metrics(slice(None)),
            "own_classifier": few_shot.evaluate_classifier(encoder) if few_shot else None,
            "parts": {name: compute_metrics(columns) for name, columns in parts.items()},
        }
        return EncoderMetrics(metrics, features, parts, frozen.module, frames)

    def _create_trials(self, patterns: MotionPatterns) -> dict[str, list[EquivarianceTrial]]:
        clips = self.clip_motion.clips
        # A composite motion is two atomic ones, so it may take twice as long.
        pairs = sample_frame_pairs(self.clip_motion, 2 * self.gap)
        folds = assign_blocks(clips, ceil_divide(len(clips.frames), 2)) % 2
        return {
            "atomic": create_trials(patterns, pairs, folds, self.clip_motion),
            "composite": create_trials(patterns.build_composites(), pairs, folds, self.clip_motion),
        }

    def _count_pairs_by_motion(self, trials: list[EquivarianceTrial]) -> dict[str, int]:
        pair_counts: Counter[str] = Counter()
        for trial in trials:
            pair_counts[format_motion(trial.motion, self.clip_motion)] += len(trial.test_pairs)
        return dict(pair_counts)

    def _compute_equivariance_metrics(self, features: Tensor) -> EquivarianceMetrics:
        # Without a trial the axes are never read.
        axes = compute_principal_axes(features) if any(self.trials.values()) else features

        def compute_mean_error(
            trials: list[EquivarianceTrial], transform: Callable[[Tensor], Tensor] = torch.clone
        ) -> float | None:
            return _compute_mean(
                compute_equivariance_error(
                    transform(features[trial.train_pairs]),
                    transform(features[trial.test_pairs]),
                    axes,
                )
                for trial in trials
            )

        atomic_trials = self.trials["atomic"]
        return {
            "rho": {name: compute_mean_error(trials) for name, trials in self.trials.items()},
            "rho_shuffled": compute_mean_error(atomic_trials, shuffle_pairs),
            "retrieval": _compute_mean(
                compute_retrieval_accuracy(features, trial, axes) for trial in atomic_trials
            ),
        }

    def _compute_completion_metrics(self, features: Tensor) -> CompletionMetrics:
        sequences = self.sequences
        if sequences is None:
            return {"completion_rank": None, "copy_rank": None}
        extrapolated = extrapolate_features(features, sequences.frames)
        copied = features[sequences.frames[:, 1]]
        return {
            "completion_rank": compute_completion_rank(extrapolated, features, sequences),
            "copy_rank": compute_completion_rank(copied, features, sequences),
        }


@dataclass(frozen=True)
class _FewShotFeatures:
    """One encoder's features of a `_FewShotTask`: (draws, K, D) to train on, and (N, D) to test."""

    train_features: Tensor
    train_labels: NDArray
    test_features: Tensor
    test_labels: NDArray
    classes: list[str]

    def compute_metrics(self, columns: slice) -> FewShotMetrics:
        test_features, class_count = self.test_features[:, columns], len(self.classes)
        # The fits are so small that BLAS's threads and torch's would only wait for each other.
        with threadpool_limits(1, "blas"):
            accuracies = [
                compute_few_shot_accuracy(
                    features[:, columns], labels, test_features, self.test_labels, class_count
                )
                for features, labels in zip(self.train_features, self.train_labels, strict=True)
            ]
        top1, top5, nearest_neighbor = np.array(accuracies).T.tolist()
        return {
            "accuracy": _compute_mean(top1),
            "accuracy_draws": top1,
            "top5": _compute_mean(top5),
            "top5_draws": top5,
            "nearest_neighbour": _compute_mean(nearest_neighbor),
        }

    def evaluate_classifier(self, encoder: nn.Module) -> ClassifierAccuracy | None:
        """Score the classifier that `encoder` was pretrained with, if it has all these classes."""
        if not isinstance(encoder, PretrainedEncoder):
            return None
        encoder_classes = [normalize_name(name) for name in encoder.classes]
        test_classes = [normalize_name(name) for name in self.classes]
        if not set(test_classes) <= set(encoder_classes):
            return None
        with torch.no_grad():
            logits = encoder.classify(self.test_features.to(get_module_device(encoder))).cpu()
        labels = np.array([encoder_classes.index(name) for name in test_classes])[self.test_labels]
        return {
            "accuracy": compute_top_k_accuracy(logits, labels),
            "top5": compute_top_k_accuracy(logits, labels, k=5),
        }


@dataclass(frozen=True)
class _FewShotTask:
    """The frame indices of the few-shot evaluation: (draws, K) to train on, and (N,) to test."""

    train_frames: NDArray
    test_frames: NDArray
    labels_per_class: int
    classes: list[str]
    train_class_count: int

    def encode(self, encoder: FrozenEncoder, labeled: ProbeSplits) -> _FewShotFeatures:
        train_features = _encode_frames(encoder, labeled.train, self.train_frames.ravel())
        return _FewShotFeatures(
            train_features.unflatten(0, self.train_frames.shape),
            get_frame_labels(labeled.train, self.train_frames),
            _encode_frames(encoder, labeled.test, self.test_frames),
            get_frame_labels(labeled.test, self.test_frames),
            self.classes,
        )


def _sample_few_shot_task(
    labeled: ProbeSplits,
    seen_content: SeenContent,
    labels_per_class: int | None,
    draw_count: int,
) -> _FewShotTask:
    labeled_frames, test = LabeledFrames.from_clips(labeled.train), labeled.test
    class_sizes = [len(indices) for indices in labeled_frames.indices_by_class]
    if labels_per_class is None:
        labels_per_class = min(DEFAULT_LABELS_PER_CLASS, *class_sizes)
    draws = [labeled_frames.sample_few_shot(labels_per_class, seed) for seed in range(draw_count)]
    is_labeled = test.labels[test.clip] >= 0
    test_frames = np.flatnonzero(_get_unseen_mask(test, seen_content) & is_labeled)
    if not len(test_frames):
        raise DataError(f"{test.title}: none of the frames to be scored has a label")
    return _FewShotTask(
        train_frames=np.array([draw.frame_indices for draw in draws]),
        test_frames=test_frames[sample_indices(len(test_frames), MAX_ACCURACY_FRAME_COUNT)],
        labels_per_class=labels_per_class,
        classes=test.classes,
        train_class_count=len(class_sizes),
    )


def _encode_frames(encoder: FrozenEncoder, clips: Clips, frame_indices: NDArray) -> Tensor:
    return _validate_features(encoder.encode_frames(clips.frames, frame_indices))


def _validate_features(features: NDArray) -> Tensor:
    if not np.isfinite(features).all():
        raise UsageError("the encoder returned features that are NaN or infinite")
    return torch.from_numpy(features)


def _get_unseen_mask(clips: Clips, seen_content: SeenContent) -> NDArray:
    is_unseen = ~find_seen_frames(clips, seen_content)
    if not is_unseen.any():
        raise DataError(
            f"{clips.title}: all {len(is_unseen):,} of the frames to be scored were seen in "
            f"training. Pass other data, or the {format_option('hold_out')} that the encoder was "
            "pretrained with."
        )
    return is_unseen


def _compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there is none."""
    valid_values = [value for value in values if value is not None]
    return float(np.mean(valid_values)) if valid_values else None
