"""`open_clips`: opens recordings, an image folder, or scripted trajectories in a world."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeGuard, Unpack, cast
from unicodedata import normalize

import numpy as np

from egoview.core.data.clip_splits import assign_frame_splits, select_clip_split
from egoview.core.data.clips import Clips
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.scene_splits import SPLITS
from egoview.core.data.skipped_files import log_skipped_files
from egoview.core.errors import UsageError
from egoview.core.formatting import format_truncated_list
from egoview.core.validation import PathLike, Size, validate_choice, validate_image_size
from egoview.envs.formats.dataset_kinds import IMAGE_FOLDER_KIND, WORLD_DATASET_KINDS
from egoview.envs.recordings.discovery import DiscoveredRecordings
from egoview.envs.recordings.options import LogOptions, create_log_options
from egoview.envs.recordings.type_detection import RECORDINGS_KIND, detect_recordings
from egoview.envs.tasks.recognition_config import DEFAULT_SIZE
from egoview.envs.video.image_folder import load_image_folder
from egoview.envs.video.options import DEFAULT_CLIP_LENGTH, WorldKeywords
from egoview.envs.worlds.options import WorldOrPath
from egoview.envs.worlds.registry import is_built_in, resolve_dataset_path


def open_clips(
    data: WorldOrPath | Clips,
    split: str = "all",
    *,
    size: Size = DEFAULT_SIZE,
    kind: str | None = None,
    crop: bool = True,
    hold_out: str | Sequence[str] = (),
    columns: str | Mapping[str, str | int] | None = None,
    units: str | Mapping[str, str] | None = None,
    axes: str | None = None,
    lag: float | None = None,
    fps: float | None = None,
    start: float | str | None = None,
    camera: str | None = None,
    length: int = DEFAULT_CLIP_LENGTH,
    fov: float = 60,
    seed: int = 0,
    **world_options: Unpack[WorldKeywords],
) -> Clips:
    """Open recordings, or render one clip along a random trajectory in each scene of a world.

    Args:
        data: A directory or file of recordings, or anything that `open_world` takes. Pass clips
            that are already open to select a split of them.
        split: "train", "val", "test" or "all".
        size: The side of a frame in pixels, or (height, width).
        kind: "recordings" or a type of world, instead of detecting it from the files. "pictures"
            opens a directory of unrelated images as clips of one frame each.
        crop: Center-crop recorded frames that have another aspect ratio. If False, they are
            resized without cropping.
        hold_out: The names of the recordings to put in the test split, such as "09".
        columns: Maps roles to a log's columns, as in "file=img,yaw=-psi,steering=servo". The roles
            are file, frame, time, clip, date, label, split, group, x, y, z, east, north, up, down,
            yaw, pitch, roll, qx, qy, qz, qw, pan and tilt. Any other name defines a motor command.
            A minus sign negates a column.
        units: The units of the log's times, angles and positions, as in "ms,rad,cm".
        axes: The axes of the log's poses: "camera", "robot", "ned", "compass" or "opengl".
        lag: The latency of the frames relative to the log, in seconds.
        fps: The frame rate of images that have no timestamps.
        start: The log's time at the first frame, or "first" for the time of its first row.
        camera: The camera to read in recordings that have several, by its full or partial name.
            By default the one that moves.
        length: The number of frames in each clip of a world.
        fov: The horizontal field of view in a world, in degrees.
        seed: Selects the trajectories in a world, and the scenes of a built-in one.
        **world_options: Other arguments of `open_world`.

    Returns:
        The clips of `split`. Unreadable files are skipped, and listed in `clips.skipped`.

    Raises:
        DataError: No file can be used, or the split is empty.
        UsageError: An argument is invalid, or does not apply to this dataset.
    """
    validate_choice("split", split, SPLITS)
    if isinstance(data, Clips):
        is_resized = size != DEFAULT_SIZE and validate_image_size(size) != data.frames.shape[1:3]
        if hold_out or is_resized:
            raise UsageError(
                "clips that are already open keep their size and their splits, so they take "
                "neither size nor hold_out"
            )
        return select_clip_split(data, split)
    if kind is not None:
        validate_choice("kind", kind, (RECORDINGS_KIND, IMAGE_FOLDER_KIND, *WORLD_DATASET_KINDS))
    frame_size = validate_image_size(size)
    log_options = create_log_options(
        columns=columns, units=units, axes=axes, lag=lag, fps=fps, start=start, camera=camera
    )
    if kind == IMAGE_FOLDER_KIND and is_dataset_path(data):
        if hold_out or world_options:
            option_name = next(iter(world_options), "hold_out")
            raise UsageError(f"{data} holds unrelated images, which take no {option_name}")
        return load_image_folder(resolve_dataset_path(data), frame_size, crop, split)
    if recordings := detect_recordings_at(data, log_options, kind):
        if world_options:
            raise UsageError(f"{data} holds recordings, which take no {next(iter(world_options))}")
        clips = load_recorded_clips(recordings, log_options, frame_size, crop, hold_out)
        if split == "all" and recordings.excluded_split:
            clips = clips.select(clips.splits != recordings.excluded_split)
        options = {**log_options.get_log_keywords(), "hold_out": hold_out}
        source = {**clips.source, **{name: value for name, value in options.items() if value}}
        return select_clip_split(clips.replace(source=cast(DatasetSource, source)), split)
    if hold_out:
        raise UsageError(f"hold_out is for recordings, but {data} is a world, with its own splits")
    from egoview.envs.video.trajectories import generate_scripted_clips
    from egoview.envs.worlds.loading import open_world

    world = open_world(
        data, split, kind=kind, seed=seed, **log_options.get_log_keywords(), **world_options
    )
    return generate_scripted_clips(world, np.arange(len(world)), length, frame_size, fov, seed)


def is_dataset_path(data: object) -> TypeGuard[PathLike]:
    """Return whether `data` is a path, and not a built-in name or an open dataset."""
    return isinstance(data, str | os.PathLike) and not is_built_in(data)


def detect_recordings_at(
    data: WorldOrPath, log_options: LogOptions, kind: str | None
) -> DiscoveredRecordings | None:
    """Return the recordings at `data`, or None if it is a world."""
    if not is_dataset_path(data):
        return None
    return detect_recordings(resolve_dataset_path(data), log_options, kind)


def load_recorded_clips(
    recordings: DiscoveredRecordings,
    log_options: LogOptions,
    size: tuple[int, int],
    crop: bool = True,
    hold_out: str | Sequence[str] = (),
) -> Clips:
    """Return all of `recordings` as clips, with each frame's split assigned. See `open_clips`."""
    from egoview.envs.recordings.loading import (
        load_recordings,
        validate_options_apply,
        warn_about_unused_columns,
    )

    validate_options_apply(recordings, log_options)
    source: DatasetSource = {"data": str(recordings.path), "size": list(size), "crop": crop}
    loaded = load_recordings(recordings, log_options, size, crop, source=source)
    clips = loaded.clips
    log_skipped_files(clips.skipped, recordings.path)
    warn_about_unused_columns(recordings, clips, log_options)
    predefined_splits = list(loaded.predefined_splits)
    for name in hold_out.split(",") if isinstance(hold_out, str) else hold_out:
        for clip_index in _find_clips_by_name(clips, name):
            predefined_splits[clip_index] = "test"
    return clips.replace(splits=assign_frame_splits(clips, loaded.group_ids, predefined_splits))


def _find_clips_by_name(clips: Clips, name: str) -> list[int]:
    """Return the indices of the clips whose path contains `name` as whole components."""
    # macOS stores accents in decomposed form, and people type them composed.
    pattern = normalize("NFC", f"/{name}/")
    clip_indices = [
        index for index, path in enumerate(clips.names) if pattern in normalize("NFC", f"/{path}/")
    ]
    if not clip_indices:
        clip_names = format_truncated_list(clips.names, 8)
        raise UsageError(f"hold_out: no clip is named {name!r}. The clips are {clip_names}.")
    return clip_indices
