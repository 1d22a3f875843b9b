"""Evaluates several encoders, and the controls, on the same held-out frames."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import nn

from egoview.core.data.seen_data import SeenData
from egoview.core.errors import EgoviewError, UsageError
from egoview.core.formatting import format_count, format_option
from egoview.core.runtime.devices import explain_out_of_memory, fork_seeded_rng, select_device
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.runtime.progress import track_progress
from egoview.core.training.run_directory import Run
from egoview.core.validation import Size, validate_choice
from egoview.envs.video.data_source import ClipSource
from egoview.representations.encoders.base import ImageSize
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.encoders.provenance import collect_encoder_seen_data
from egoview.representations.evaluation.probe import EncoderMetrics, Probe, ProbeSplits
from egoview.representations.few_shot import has_multiple_classes
from egoview.representations.loading import EncoderLike, load_encoder_copy, resolve_image_size
from egoview.representations.motion.clip_motion import PatternsLike
from egoview.scripts.reporting.probe_results import ProbeResults

logger = get_logger(__name__)

CONTROL_ENCODERS = {"untrained": "cnn", "pixels": "pixels"}
MAX_CONTROL_IMAGE_SIDE = 32


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """The options of `egoview.probe` that affect the metrics. The defaults are for speed."""

    split: str
    device: str | torch.device
    size: Size | None = None
    labels_per_class: int | None = None
    draw_count: int = 5
    max_frame_count: int = 6000
    patterns: PatternsLike | None = None
    gap: int | None = None


@dataclass(frozen=True)
class SplitSelection:
    """A dataset, with the names of the splits that the probe fits on and evaluates on."""

    source: ClipSource
    train_split: str
    test_split: str

    def open_splits(self, size: ImageSize) -> ProbeSplits:
        return ProbeSplits(
            self.source.open_split(self.train_split, size),
            self.source.open_split(self.test_split, size),
        )


def name_encoders(
    encoders: EncoderLike | Sequence[EncoderLike] | Mapping[str, EncoderLike],
) -> dict[str, EncoderLike]:
    """Return the encoders by name: a mapping's key, a string or path itself, or a module's class.

    Raises:
        UsageError: There are no encoders.
    """
    named_encoders: dict[str, EncoderLike] = {}
    if isinstance(encoders, Mapping):
        named_encoders.update(encoders)
    else:
        encoder_list = encoders if isinstance(encoders, list | tuple) else [encoders]
        for encoder in cast(Sequence[EncoderLike], encoder_list):
            if isinstance(encoder, str | os.PathLike):
                name = os.fspath(encoder)
            else:
                # A pretrained encoder has a `__name__`, which is shorter than its class's.
                name = getattr(encoder, "__name__", type(encoder).__name__)
                if name in named_encoders:
                    name = f"{name} {len(named_encoders) + 1}"
            named_encoders[name] = encoder
    if not named_encoders:
        raise UsageError("encoders must contain at least one encoder, got none")
    return named_encoders


@explain_out_of_memory(lambda: f"{format_option('size')}, or use {format_option('device', 'cpu')}")
def run_probe(
    encoders: Mapping[str, EncoderLike],
    source: ClipSource,
    labeled_source: ClipSource | None,
    settings: ProbeSettings,
) -> ProbeResults:
    """Evaluate `encoders` and the controls on `source`.

    Without `labeled_source`, the few-shot accuracy uses the labels of `source`, if it has any.
    """
    validate_choice("split", settings.split, ("test", "val"))
    device = select_device(settings.device)
    sizes = [
        resolve_image_size(encoder, settings.size, source.data) for encoder in encoders.values()
    ]
    primary_size = sizes[0]
    sizes += [_compute_control_size(primary_size)] * len(CONTROL_ENCODERS)
    all_encoders = [*encoders.values(), *CONTROL_ENCODERS.values()]
    modules = [
        _load_seeded_encoder(encoder, size)
        for encoder, size in zip(all_encoders, sizes, strict=True)
    ]

    if source.single_split:  # Data that was opened as one split is evaluated as a whole.
        video = SplitSelection(source, "all", "all")
    else:
        video = SplitSelection(source, "train", settings.split)
    labeled = _select_labeled_splits(video, labeled_source, settings, primary_size)

    def open_datasets(size: ImageSize) -> tuple[ProbeSplits, ProbeSplits | None]:
        return video.open_splits(size), labeled.open_splits(size) if labeled else None

    video_splits, labeled_splits = open_datasets(primary_size)
    split = source.single_split or settings.split
    seen_data = SeenData()
    for module in modules:
        seen_data |= collect_encoder_seen_data(module)
    test_clips = video_splits.test
    seen_data.warn_about_unmatched_runs(test_clips.title, set(test_clips.identity.dataset_hashes))
    probe = Probe(
        video_splits,
        labeled_splits,
        seen_data.get_excluded_content(split),
        draws=settings.draw_count,
        frames=settings.max_frame_count,
        labels_per_class=settings.labels_per_class,
        patterns=settings.patterns,
        gap=settings.gap,
    )
    if probe.excluded_frame_count:
        frame_count = format_count(probe.excluded_frame_count, "frame")
        logger.warning(f"Excluded {frame_count} seen in training.")

    results: list[EncoderMetrics] = []
    with track_progress("Probing") as update_progress:
        update_progress(0)
        for name, module, size in zip([*encoders, *CONTROL_ENCODERS], modules, sizes, strict=True):
            try:
                results.append(probe.evaluate_encoder(module.to(device), *open_datasets(size)))
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
            update_progress(len(results) / len(modules), name)
    return ProbeResults(
        probe=probe,
        split=split,
        labeled_dataset_name=labeled_splits.test.title if labeled_splits else None,
        encoders=dict(zip(encoders, results[: len(encoders)], strict=True)),
        controls=dict(zip(CONTROL_ENCODERS, results[len(encoders) :], strict=True)),
    )


def _compute_control_size(size: ImageSize) -> ImageSize:
    height, width = size
    downscale_factor = max(max(size) / MAX_CONTROL_IMAGE_SIDE, 1)
    return max(round(height / downscale_factor), 1), max(round(width / downscale_factor), 1)


def _load_seeded_encoder(encoder: EncoderLike, size: ImageSize) -> nn.Module:
    """Load `encoder`, so that an untrained network has the same weights on every call."""
    with fork_seeded_rng(0):
        return load_encoder_copy(encoder, size)


def _select_labeled_splits(
    video: SplitSelection,
    labeled_source: ClipSource | None,
    settings: ProbeSettings,
    size: ImageSize,
) -> SplitSelection | None:
    """Return the dataset and splits of the few-shot accuracy, or None if there are no labels."""
    if labeled_source is None:
        train_clips, test_clips = video.open_splits(size)
        has_labels = has_multiple_classes(train_clips) and (test_clips.labels >= 0).any()
        if not has_labels and settings.labels_per_class is None:
            return None
        labeled_source = video.source
    if labeled_source.single_split:
        return SplitSelection(labeled_source.with_new_splits(), "train", "test")
    return SplitSelection(labeled_source, "train", settings.split)


def probe_on_val(
    encoder: PretrainedEncoder, run: Run, source: ClipSource, labeled_source: ClipSource | None
) -> ProbeResults | None:
    """Quickly probe the encoder of a new `run` on val. On failure, warn and return None."""
    size = encoder.input_size
    if labeled_source and not labeled_source.try_open_split("val", size):
        labeled_source = None
    settings = ProbeSettings(
        split="val",
        size=size,
        device=encoder.device,
        patterns=run.config["data"]["patterns"],
        gap=run.config["data"]["gap"],
    )
    try:
        return run_probe({encoder.method: encoder}, source, labeled_source, settings)
    except EgoviewError as error:
        logger.warning(f"The run is saved, but it could not be probed on val. {error}")
        return None
