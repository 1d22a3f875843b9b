"""Pretraining of an encoder, from clips to a run directory."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np
import torch

from egoview.core.data.clips import Clips
from egoview.core.data.leakage import describe_clips_content
from egoview.core.data.seen_data import SeenData
from egoview.core.errors import TrainingError, UsageError
from egoview.core.formatting import format_count, format_option
from egoview.core.runtime.devices import explain_out_of_memory, fork_seeded_rng, select_device
from egoview.core.runtime.distributed import DistributedContext
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.training.checkpoints import CheckpointManager
from egoview.core.training.frozen_encoder import FrozenEncoder
from egoview.core.training.loop import run_training_loop
from egoview.core.training.metric_logger import MetricLogger, TrainingHistory
from egoview.core.training.optimization import Stage
from egoview.core.training.options import Budget
from egoview.core.training.run_config import (
    LabeledDataRecord,
    RunDescription,
    build_training_record,
)
from egoview.core.training.run_directory import Run, save_run
from egoview.representations.encoders.base import Encoder, ImageSize
from egoview.representations.encoders.finetuning import (
    get_learning_rate_factors,
    has_trainable_parameters,
)
from egoview.representations.encoders.motion_models import AffineMotionModel
from egoview.representations.encoders.pretrained import PretrainedEncoder
from egoview.representations.encoders.provenance import (
    EncoderProvenance,
    collect_encoder_seen_data,
    get_encoder_provenance,
    set_encoder_provenance,
)
from egoview.representations.few_shot import LabeledFrames
from egoview.representations.loading import (
    EncoderLike,
    get_encoder_config,
    prepare_encoder_for_training,
)
from egoview.representations.motion.affine_regression import fit_affine_motion_model
from egoview.representations.motion.clip_motion import ClipMotion
from egoview.representations.objectives.base import Objective
from egoview.representations.objectives.equiv import Equiv
from egoview.representations.objectives.model_specific import ModelSpecificObjective
from egoview.representations.objectives.registry import MethodLike, resolve_method
from egoview.representations.training.batch_sampler import PretrainingSampler
from egoview.representations.training.options import PretrainOptions
from egoview.representations.training.pretraining_loss import PretrainingLoss

logger = get_logger(__name__)

DEFAULT_EPOCH_COUNT = 8
MIN_DEFAULT_STEPS = 500
MAX_DEFAULT_STEPS = 5000
SMALL_DATASET_FRAME_COUNT = 2000
NORMALIZATION_FRAME_COUNT = 256
TRAINING_IMAGES_PER_REGRESSION_PAIR = 100
"""Makes the time spent on fitting the motion model proportional to the training time."""
MIN_REGRESSION_PAIRS = 300


def resolve_objective_class(options: PretrainOptions) -> type[Objective]:
    """Return the class of `options.method`.

    Raises:
        UsageError: The method is unknown, or does not support `patterns` or `finetune`.
    """
    objective_class = resolve_method(options.method)
    if options.patterns is not None and not issubclass(objective_class, Equiv):
        raise UsageError(f"patterns are for equiv and equiv+drlim, not for {options.method}")
    if options.finetune is not None and issubclass(objective_class, ModelSpecificObjective):
        raise UsageError(
            f"{options.method} always trains the whole of its own model, so omit "
            f"{format_option('finetune')}"
        )
    return objective_class


@explain_out_of_memory(
    lambda: f"{format_option('batch')} or {format_option('size')}, or use a smaller encoder"
)
def pretrain_encoder(
    clips: Clips,
    options: PretrainOptions,
    checkpoints: CheckpointManager,
    distributed: DistributedContext,
    *,
    labeled_clips: Clips | None,
    data_options: Mapping[str, object],
) -> tuple[Run, PretrainedEncoder]:
    """Pretrain an encoder, and save it as a run in the directory of `checkpoints`.

    Args:
        clips: The training split, at the encoder's input size.
        options: The method and its hyperparameters.
        checkpoints: The job's checkpoints, from which training resumes if there is one.
        distributed: The processes that train together.
        labeled_clips: The training set of a jointly trained classifier, or None.
        data_options: The arguments with which `clips` were opened, for config.json.

    Returns:
        The run, and its encoder, frozen and in evaluation mode.

    Raises:
        UsageError: The options do not suit the method or the encoder.
        DataError: The clips do not suit the method.
        TrainingError: The loss became non-finite, or the features collapsed.
    """
    objective_class = resolve_objective_class(options)
    uses_video = bool(objective_class.sample)
    device = select_device(options.device)
    seed = int(options.seed)
    video = ClipMotion(clips, gap=options.gap, patterns=options.patterns)
    datasets = [clips] if uses_video else []
    labeled_frames = None
    if labeled_clips is not None:
        labeled_frames = LabeledFrames.from_clips(labeled_clips)
        if options.labels_per_class is not None:
            labeled_frames = labeled_frames.sample_few_shot(options.labels_per_class, seed)
        datasets.append(labeled_frames.select_source_clips())
    budget = options.budget
    if budget.is_unlimited:
        frames = labeled_frames.frame_indices if labeled_frames and not uses_video else clips.frames
        budget = _compute_default_budget(len(frames), options.batch)

    with fork_seeded_rng(seed, device):
        classes = labeled_frames.clips.classes if labeled_frames else []
        encoder = create_initial_encoder(
            options.method, options.encoder, clips.frames.shape[1:3], options.finetune, classes
        )
        network = encoder.network
        objective = objective_class(encoder, video)
        _log_start(objective, labeled_frames, device, distributed)
        _preload_frames(datasets, (budget.steps or np.inf) * options.batch)

        start_time = time.perf_counter()
        # With labels, half of the time is reserved for training the classifier.
        solve_seconds = 60 * (budget.minutes or np.inf) / (2 if labeled_frames else 1)
        objective.deadline = start_time + solve_seconds
        is_solved = objective.to(device).solve()
        if is_solved:
            network.requires_grad_(False)
            encoder.head.requires_grad_(False)
        elif not has_trainable_parameters(network):
            _normalize_frozen_features(encoder, datasets[0])
        history = TrainingHistory(seconds=time.perf_counter() - start_time)

        if labeled_frames or not is_solved:
            sampler = PretrainingSampler(
                objective if uses_video and not is_solved else None,
                labeled_frames,
                int(options.batch),
                options.augmentation,
                options.mirror,
                seed,
                device,
                distributed.rank,
            )
            stages = generate_stages(objective, sampler, options.rate_factor)
            history = _run_stages(stages, budget, history, device, checkpoints, distributed)

        start_time = time.perf_counter()
        if uses_video:
            _add_missing_motion_model(encoder, video, history.steps * options.batch)
        seconds = history.seconds + time.perf_counter() - start_time

    provenance = get_encoder_provenance(network) if isinstance(network, Encoder) else None
    seen_data = collect_encoder_seen_data(network)
    for dataset in datasets:
        seen_data |= SeenData(describe_clips_content(dataset))
    labeled_record: LabeledDataRecord | None = None
    if labeled_clips is not None:
        labeled_record = {"source": labeled_clips.source, "per_class": options.labels_per_class}
    description: RunDescription = {
        "encoder": encoder.config,
        "data": {
            "source": clips.source,
            "kind": clips.kind,
            "options": dict(data_options),
            "patterns": options.patterns,
            "gap": options.gap if isinstance(objective, Equiv) else None,
        },
        "labelled": labeled_record,
        "training": build_training_record(
            options,
            budget=budget,
            steps=history.steps,
            seconds=seconds,
            pretraining_seconds=provenance.training_seconds if provenance else None,
            device_type=device.type,
            method=encoder.method,
            finetune=options.finetune,
            gap=objective.gap,
            batch=options.batch,
            augmentation=options.augmentation,
            mirror=options.mirror,
        ),
        "seen": {
            "validation": sorted(seen_data.validation.hashes),
            "pretraining": sorted(seen_data.training.hashes),
        },
    }
    weights = encoder.state_dict(prefix="encoder.")
    run = save_run(
        checkpoints.directory,
        description,
        weights,
        checkpoints.job,
        distributed,
        seen_data=seen_data,
    )
    encoder.pretrained = True
    set_encoder_provenance(
        encoder, EncoderProvenance(run.training_hashes, seen_data=run.load_seen_data())
    )
    return run, encoder.eval().requires_grad_(False)


def create_initial_encoder(
    method: MethodLike,
    encoder: EncoderLike | None,
    size: ImageSize,
    finetune: str | int | None = None,
    classes: Sequence[str] = (),
) -> PretrainedEncoder:
    """Return the encoder that `method` starts from. With `classes`, it has a classifier."""
    network_argument, head_dim = resolve_method(method).starting_point(encoder, size, len(classes))
    network, network_dim = prepare_encoder_for_training(network_argument, size, finetune)
    network_config = get_encoder_config(network, network_argument)
    initial_encoder = PretrainedEncoder(network, network_config, network_dim, head_dim, size)
    initial_encoder.method = method if isinstance(method, str) else method.__name__
    if classes:
        initial_encoder.add_classifier(classes)
    return initial_encoder


def generate_stages(
    objective: Objective, sampler: PretrainingSampler, rate_factor: float
) -> Iterator[Stage]:
    """Yield the objective's stages, calling `begin_stage` only once the previous one has ended."""
    loss = PretrainingLoss(objective)
    for index, name in enumerate(objective.stage_names):
        with torch.no_grad():
            objective.begin_stage(index)
        yield Stage(
            name,
            loss,
            sampler,
            end_progress=(index + 1) / len(objective.stage_names),
            learning_rate=objective.rate * rate_factor,
            weight_decay=objective.weight_decay,
            learning_rate_factors=get_learning_rate_factors(objective.encoder.network),
            validate=loss.check_collapse if objective.may_collapse else None,
            after_step=objective.after_step,
        )


def _compute_default_budget(frame_count: int, batch_size: int) -> Budget:
    steps = DEFAULT_EPOCH_COUNT * frame_count / batch_size
    return Budget(int(np.clip(steps, MIN_DEFAULT_STEPS, MAX_DEFAULT_STEPS)))


def _log_start(
    objective: Objective,
    labeled_frames: LabeledFrames | None,
    device: torch.device,
    distributed: DistributedContext,
) -> None:
    clips = objective.video.clips
    sources = []
    if objective.sample:
        sources.append(f"{len(clips.frames):,} frames in {format_count(len(clips), 'clip')}")
    if labeled_frames:
        labeled_count = len(labeled_frames.frame_indices)
        sources.append(f"{labeled_count:,} labeled images (of {labeled_frames.clips.kind})")
    distributed.log_start(
        logger,
        f"Pretraining {objective.encoder.method} on {' and '.join(sources)}, on {device.type}",
    )
    is_small = objective.sample and len(clips.frames) < SMALL_DATASET_FRAME_COUNT
    if is_small and distributed.is_main_process:
        logger.warning("With so few frames, the features may not generalize to other scenes.")


def _preload_frames(datasets: list[Clips], training_image_count: float) -> None:
    """Render or decode the frames into their cache, before the time budget starts."""
    for clips in datasets:
        # A run that is too short to see most of the frames loads them on demand instead.
        if training_image_count > len(clips.frames):
            for _ in clips.frames:
                pass


def _normalize_frozen_features(encoder: PretrainedEncoder, clips: Clips) -> None:
    """Standardize the head's input, since a frozen network cannot adapt its own output scale."""
    if not encoder.has_head:
        raise UsageError(
            f"{encoder.method} adds no layer to the encoder, which is frozen, so nothing would "
            f"learn. Pass {format_option('finetune', 'all')}."
        )
    frame_indices = np.linspace(0, len(clips.frames) - 1, NORMALIZATION_FRAME_COUNT).astype(int)
    network = FrozenEncoder(encoder.network, encoder.input_size)
    features = network.encode_frames(clips.frames, frame_indices)
    encoder.fit_head_normalization(torch.from_numpy(features))


def _run_stages(
    stages: Iterator[Stage],
    budget: Budget,
    history: TrainingHistory,
    device: torch.device,
    checkpoints: CheckpointManager,
    distributed: DistributedContext,
) -> TrainingHistory:
    """Train with what `history` has left of `budget`, and return the updated history."""
    try:
        with closing(MetricLogger(checkpoints.directory, distributed)) as metric_logger:
            metric_logger.restore_history(history)
            run_training_loop(stages, budget, device, metric_logger, checkpoints, distributed)
    except TrainingError as error:
        raise TrainingError(
            f"{error} The training curves are kept in {checkpoints.directory}, so try again with "
            f"another {format_option('out')}."
        ) from None
    return metric_logger.history


def _add_missing_motion_model(
    encoder: PretrainedEncoder, video: ClipMotion, training_image_count: int
) -> None:
    """Regress affine maps for `predict`, unless the method trained another kind of motion model."""
    has_trained_model = encoder.maps and not isinstance(encoder.maps, AffineMotionModel)
    if video.moves and encoder.has_head and not has_trained_model:
        pair_count = training_image_count // TRAINING_IMAGES_PER_REGRESSION_PAIR
        fit_affine_motion_model(encoder, video, max(pair_count, MIN_REGRESSION_PAIRS))
