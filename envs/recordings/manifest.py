"""The directory that `record` writes: a video and a CSV log per clip, and one JSON manifest."""

import csv
import json
import os
import re
from pathlib import Path
from typing import TypedDict, cast

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.errors import DataError
from egoview.core.geometry.pose_conversion import convert_cameras_to_euler
from egoview.core.runtime.progress import track_progress
from egoview.envs.formats.filesystem import join_ignoring_case
from egoview.envs.formats.split_names import SPLIT_ALIASES
from egoview.envs.formats.text_files import read_json
from egoview.envs.formats.videos import write_video
from egoview.envs.recordings.csv_logs import parse_motion_log
from egoview.envs.recordings.log_table import LogTable
from egoview.envs.recordings.marker_files import MANIFEST_FILENAME
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.recording import VIDEO_KIND, Recording

RECORDING_FORMAT = 1
POSE_COLUMNS = (
    "camera_x_m",
    "camera_y_m",
    "camera_z_m",
    "camera_yaw_deg",
    "camera_pitch_deg",
    "camera_roll_deg",
)
MAX_SLUG_LENGTH = 40


class RecordedClipEntry(TypedDict):
    """One clip in the manifest.

    `file` is the stem of its video and its log, and `scene` is the hash of the scene that it
    shows. `label` and `split` may be "".
    """

    file: str
    name: str
    label: str
    split: str
    scene: str


class RecordingManifest(TypedDict):
    """The contents of `MANIFEST_FILENAME`."""

    format: int
    source: DatasetSource
    clips: list[RecordedClipEntry]


def write_recording(clips: Clips, output_directory: Path, fps: float) -> None:
    """Write `clips`, which must have a pose and commands at every frame.

    Exact clip names and labels are stored only in the manifest.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    digit_count = len(str(len(clips)))
    entries = []
    with track_progress(f"Writing {len(clips):,} videos") as update_progress:
        for clip_index, name in enumerate(clips.names):
            frame_indices = np.arange(clips.bounds[clip_index], clips.bounds[clip_index + 1])
            slug = re.sub("[^a-z0-9]+", "-", Path(name).name.lower())[:MAX_SLUG_LENGTH]
            stem = f"{clip_index + 1:0{digit_count}}-{slug}".strip("-")
            frames = clips.frames.select(frame_indices)
            write_video(output_directory / f"{stem}.mp4", frames, frames.shape[1:3], fps)
            _write_log(output_directory / f"{stem}.csv", clips, frame_indices, fps)
            label = clips.labels[clip_index]
            split = clips.splits[frame_indices[0]]
            entries.append(
                RecordedClipEntry(
                    file=stem,
                    name=name,
                    label=clips.classes[label] if label >= 0 else "",
                    split=split if split in ("train", "val", "test") else "",
                    scene=clips.hashes[clip_index],
                )
            )
            update_progress((clip_index + 1) / len(clips))
    manifest = RecordingManifest(format=RECORDING_FORMAT, source=clips.source, clips=entries)
    manifest_text = json.dumps(manifest, indent=1, default=str)
    (output_directory / MANIFEST_FILENAME).write_text(manifest_text + "\n")


def _write_log(path: Path, clips: Clips, frame_indices: NDArray, fps: float) -> None:
    command_columns = [f"command_{name}" for name in clips.command_names]
    times = (frame_indices - frame_indices[0]) / fps
    poses = convert_cameras_to_euler(clips.cameras[frame_indices])
    commands = clips.commands(frame_indices, np.minimum(frame_indices + 1, frame_indices[-1]))
    values = np.c_[times, poses, commands].round(7) + 0.0  # The addition turns -0.0 into 0.0.
    with path.open("x", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["frame", "time_s", *POSE_COLUMNS, *command_columns])
        writer.writerows([frame_number, *row] for frame_number, row in enumerate(values.tolist()))


def read_recording_manifest(path: Path) -> list[Recording]:
    """Return the recordings that a manifest lists."""
    recordings = []
    for entry in _read_clip_entries(path):
        if entry["split"] and entry["split"] not in SPLIT_ALIASES:
            raise DataError(
                f"{path}: the split of {entry['name']} must be train, val or test, "
                f"got {entry['split']!r}"
            )
        stem = Path(entry["file"]).name
        video_path = join_ignoring_case(path.parent, f"{stem}.mp4")
        log = None
        if os.path.exists(video_path):  # noqa: PTH110
            log_path = join_ignoring_case(path.parent, f"{stem}.csv")
            log = parse_motion_log(LogTable.read_file(log_path, ParsedLogOptions()))
        recordings.append(
            Recording(
                VIDEO_KIND,
                video_path.with_suffix(""),
                [video_path],
                log=log,
                name=entry["name"],
                label=entry["label"],
                split=SPLIT_ALIASES.get(entry["split"], ""),
                group_key=entry["scene"],
                scene_hash=entry["scene"],
            )
        )
    return recordings


def _read_clip_entries(path: Path) -> list[RecordedClipEntry]:
    # Any other JSON structure raises KeyError or TypeError below.
    manifest = cast(RecordingManifest, read_json(path))
    try:
        if manifest["format"] > RECORDING_FORMAT:
            raise DataError(
                f"{path}: has recording format {manifest['format']}, but this version of egoview "
                f"reads formats up to {RECORDING_FORMAT}. Upgrade egoview."
            )
        return [
            RecordedClipEntry(
                file=str(entry["file"]),
                name=str(entry["name"]),
                label=str(entry["label"]),
                split=str(entry["split"]),
                scene=str(entry["scene"]),
            )
            for entry in manifest["clips"]
        ]
    except (KeyError, TypeError) as error:
        raise DataError(f"{path}: is not a valid recording manifest ({error!r})") from None
