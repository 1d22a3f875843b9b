"""Building `Clips` from discovered recordings: decoding, aligning and labeling them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import encode_labels
from egoview.core.data.clips import Clips
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.frames import Frames
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_count, format_option, format_truncated_list
from egoview.core.geometry.pose_conversion import get_camera_to_body
from egoview.core.hashing import compute_hash
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.formats.csv_reader import CsvTable
from egoview.envs.formats.file_hashes import FileHashCache
from egoview.envs.formats.frame_cache import FrameCache
from egoview.envs.formats.videos import is_video
from egoview.envs.recordings.axes_resolution import resolve_log_axes
from egoview.envs.recordings.camera_selection import select_cameras
from egoview.envs.recordings.clip_grouping import group_clips
from egoview.envs.recordings.clip_labels import label_recordings
from egoview.envs.recordings.column_mapping import infer_role
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.frame_sources import decode_recordings, find_frames_at, get_cache_paths
from egoview.envs.recordings.options import LogOptions, ParsedLogOptions, parse_log_options
from egoview.envs.recordings.recording import VIDEO_KIND, Recording
from egoview.envs.recordings.time_alignment import AlignedClip, align_recording
from egoview.envs.recordings.unused_metadata import skip_unused_metadata

logger = get_logger(__name__)


@dataclass(frozen=True)
class LoadedRecordings:
    """Clips, with the source of their F frames and the inputs of their split.

    Attributes:
        clips: The clips, with every frame in the split "all".
        frame_cache: The decoded frames.
        frame_keys: (F, 2) the key of each frame in `frame_cache`.
        group_ids: For each clip, an id that is equal for clips that must share a split.
        predefined_splits: For each clip, the split that the dataset gives it, or "".
    """

    clips: Clips
    frame_cache: FrameCache
    frame_keys: NDArray
    group_ids: list[str]
    predefined_splits: list[str]


@dataclass(frozen=True)
class _LoadedClip:
    """The readable frames of one recording. It has an `episode_hash` if it has several cameras."""

    recording: Recording
    aligned: AlignedClip
    frame_keys: NDArray
    content_hash: str
    episode_hash: str = ""


def validate_options_apply(discovered: DiscoveredRecordings, options: LogOptions) -> None:
    """Raise `UsageError` if an option is set, but there is no log that it could apply to."""
    parsed = parse_log_options(options)
    logged_recordings = [recording for recording in discovered.recordings if recording.log]
    has_csv_log = any(recording.is_generic for recording in logged_recordings)
    has_assumed_axes = any(item.log and item.log.assumed_axes for item in logged_recordings)
    inapplicable_options = {
        "columns": bool(parsed.columns) and not has_csv_log,
        "units": bool(parsed.unit_scales) and not has_csv_log,
        "axes": parsed.axes is not None and not (has_csv_log or has_assumed_axes),
        "start": parsed.start is not None and not has_csv_log,
        "lag": bool(parsed.lag) and not logged_recordings,
    }
    for name, is_inapplicable in inapplicable_options.items():
        if is_inapplicable:
            raise UsageError(
                f"{discovered.path}: has no CSV log that {format_option(name)} could apply to"
            )


def warn_about_unused_columns(
    discovered: DiscoveredRecordings, clips: Clips, options: LogOptions
) -> None:
    """Log the unrecognized numeric columns of logs without poses, which may be commands."""
    column_names = [name for name in discovered.unused_columns if not infer_role(name)]
    if column_names and not clips.posed.any() and not options.columns:
        logger.warning(
            "These columns are not used: %s. If one is a command, name it, as in %s",
            format_truncated_list(column_names, 8),
            format_option("columns", f"steering={column_names[0]}"),
        )


def load_recordings(
    discovered: DiscoveredRecordings,
    options: LogOptions,
    size: tuple[int, int],
    crop: bool,
    *,
    source: DatasetSource | None = None,
) -> LoadedRecordings:
    """Decode and align recordings. Unusable and unused files are added to `discovered.skipped`.

    Args:
        discovered: The recordings.
        options: How to align the logs.
        size: The (height, width) of the frames.
        crop: Center-crop frames that have another aspect ratio, instead of stretching them.
        source: The `source` of the clips.

    Raises:
        DataError: No recording is usable.
        UsageError: `options.camera` does not name one camera.
    """
    select_cameras(discovered, options.camera)
    frame_cache = decode_recordings(discovered, size, crop)
    loaded_clips = _load_clips(discovered, frame_cache, size, parse_log_options(options))
    if not loaded_clips:
        raise discovered.make_empty_error()

    recordings = [clip.recording for clip in loaded_clips]
    aligned_clips = [clip.aligned for clip in loaded_clips]
    clip_hashes = [clip.episode_hash or clip.content_hash for clip in loaded_clips]
    frame_keys = np.vstack([clip.frame_keys for clip in loaded_clips])
    scenes = label_recordings(discovered, recordings)
    skip_unused_metadata(discovered)
    classes, labels = encode_labels([scene.label for scene in scenes])
    command_names = list(dict.fromkeys(name for clip in aligned_clips for name in clip.commands))
    image_hashes = [
        "" if is_video(path) or path in frame_cache.streams else file_hash
        for path, file_hash in zip(frame_cache.paths, frame_cache.hashes, strict=True)
    ]
    clips = Clips(
        Frames(partial(frame_cache.get_frames, size=size), frame_keys, size),
        [len(clip.times) for clip in aligned_clips],
        np.concatenate([clip.times for clip in aligned_clips]),
        np.concatenate([clip.cameras for clip in aligned_clips]),
        np.concatenate([_stack_commands(clip, command_names) for clip in aligned_clips]),
        np.concatenate([clip.gaps for clip in aligned_clips]),
        command_names=command_names,
        target_command_names={
            name for item in recordings if item.log for name in item.log.target_command_names
        },
        names=[scene.name for scene in scenes],
        hashes=clip_hashes,
        content_hashes=[
            sorted({clip.content_hash, clip.episode_hash} - {""}) for clip in loaded_clips
        ],
        classes=classes,
        labels=labels,
        kind=discovered.kind,
        source=source,
        skipped=discovered.skipped,
        file_hashes=np.array(image_hashes)[frame_keys[:, 0]],
        metric=all(recording.is_metric for recording in recordings),
        timed=all(clip.is_timed for clip in aligned_clips),
    )
    is_episode = [recording.is_episode for recording in recordings]
    clips, group_ids = group_clips(
        clips, scenes, frame_cache, frame_keys, discovered.root, is_episode
    )
    return LoadedRecordings(
        clips,
        frame_cache,
        frame_keys,
        group_ids=group_ids,
        predefined_splits=[scene.split for scene in scenes],
    )


def _load_clips(
    discovered: DiscoveredRecordings,
    frame_cache: FrameCache,
    size: tuple[int, int],
    options: ParsedLogOptions,
) -> list[_LoadedClip]:
    """Return the clips of the usable recordings, and skip the others."""
    cache_indices = {path: index for index, path in enumerate(frame_cache.paths)}
    episode_hashes = _hash_episodes(discovered)
    _replace_assumed_axes(discovered.recordings, options.axes)
    axes_errors = resolve_log_axes(discovered.recordings, frame_cache, size, options)
    clips = []
    for recording in discovered.recordings:
        path = recording.log.table.path if recording.log else recording.source_path
        if path in axes_errors:
            discovered.skip_error(path, axes_errors[path])
            continue
        try:
            clip = _load_clip(recording, frame_cache, cache_indices, options, discovered.skip_file)
        except DataError as error:
            discovered.skip_error(path, error)
            continue
        if clip:
            clips.append(replace(clip, episode_hash=episode_hashes.get(id(recording), "")))
    return clips


def _replace_assumed_axes(recordings: list[Recording], axes: str | None) -> None:
    """Convert the poses of bags from `axes`, if that is given, instead of their inferred axes."""
    for recording in recordings:
        log = recording.log
        if axes and log and log.assumed_axes:
            poses = log.cameras @ get_camera_to_body(log.assumed_axes).T
            log.cameras = poses @ get_camera_to_body(axes)
            log.assumed_axes = axes


def _hash_episodes(discovered: DiscoveredRecordings) -> dict[int, str]:
    """Return a hash that is the same for all cameras, by the `id` of each recording with several.

    For an image sequence, it equals the content hash of the reference camera's clip.
    """
    references = {id(item): item.reference for item in discovered.recordings if item.reference}
    if not references:
        return {}
    files = (file for reference in references.values() for file in reference.files)
    hashes = FileHashCache(discovered.root).hash_files(files, lambda file, error: None)
    episode_hashes = {}
    for recording_id, reference in references.items():
        if file_hashes := sorted(hashes[file] for file in set(reference.files) if file in hashes):
            part: list[object] = [0, 0]
            if reference.selected_times is not None:
                part = [reference.selected_times[[0, -1]].tolist()]
            elif reference.is_excerpt or not reference.is_image_sequence:
                part = [reference.name]
            episode_hashes[recording_id] = compute_hash(file_hashes, part)
    return episode_hashes


def _load_clip(
    recording: Recording,
    frame_cache: FrameCache,
    cache_indices: dict[Path, int],
    options: ParsedLogOptions,
    skip_file: Callable[[Path, str], None],
) -> _LoadedClip | None:
    """Return the aligned frames of `recording`, or None if none of them is readable."""
    if recording.is_image_sequence and (video := next(filter(is_video, recording.files), None)):
        raise DataError(f"{recording.source_path}: lists the video {video.name} among its images")
    file_indices = np.array([cache_indices.get(file, -1) for file in get_cache_paths(recording)])
    if (file_indices < 0).all():
        _require_any_image_exists(recording)
        return None
    if recording.is_image_sequence:
        frame_keys = np.c_[file_indices, np.zeros_like(file_indices)]
        aligned = align_recording(recording, None, options)
    else:
        times = frame_cache.get_tags(file_indices[0])
        frame_indices = np.arange(len(times))
        if recording.selected_times is not None:
            path = recording.files[0]
            frame_indices = find_frames_at(
                times, recording.selected_times, recording.end_time, path
            )
            times = recording.selected_times
            if missing_count := int((frame_indices < 0).sum()):
                frames = format_count(missing_count, "frame")
                skip_file(path, f"lacks {frames} at the end of {recording.source_path.name}")
        frame_keys = np.c_[np.where(frame_indices < 0, -1, file_indices[0]), frame_indices]
        if recording.kind == VIDEO_KIND:
            aligned = align_recording(recording, times, options)
        else:
            aligned = align_recording(replace(recording, times=times), None, options)
    keep_mask = frame_keys[:, 0] >= 0
    if recording.is_excerpt:
        keep_mask &= aligned.is_logged
    if not keep_mask.any():  # An excerpt whose images have all been skipped.
        return None
    frame_keys = frame_keys[keep_mask].astype(np.int64)
    file_hashes = sorted(frame_cache.hashes[index] for index in np.unique(frame_keys[:, 0]))
    frame_range = frame_keys[[0, -1], 1].tolist()
    return _LoadedClip(
        recording,
        aligned.select_frames(np.flatnonzero(keep_mask)),
        frame_keys,
        content_hash=recording.scene_hash or compute_hash(file_hashes, frame_range),
    )


def _require_any_image_exists(recording: Recording) -> None:
    first_file = recording.files[0]
    if not recording.is_image_sequence or any(map(os.path.isfile, recording.files)):
        return
    log = recording.log
    location = str(recording.source_path)
    if log and log.frames is not None and isinstance(log.table, CsvTable) and log.table.rows:
        location = f"{log.table.path}, line {log.table.line_numbers[0]}"
    raise DataError(
        f"{location}: matches no frame. None of the {len(recording.files):,} listed images "
        f"exists, such as {first_file}."
    )


def _stack_commands(clip: AlignedClip, command_names: list[str]) -> NDArray:
    """Return (frames, commands). A command that the log lacks is 0, or NaN if it lacks all."""
    commands = np.full((len(clip.times), len(command_names)), 0.0 if clip.commands else np.nan)
    for name, values in clip.commands.items():
        commands[:, command_names.index(name)] = values
    return commands
