"""Matching each CSV log to the images or the video that it describes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np

from egoview.core.data.class_names import normalize_name
from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.envs.formats.videos import is_video
from egoview.envs.recordings.camera_tracks import find_image_tracks
from egoview.envs.recordings.csv_logs import parse_motion_log
from egoview.envs.recordings.image_lookup import ImageLocator
from egoview.envs.recordings.log_table import LogTable
from egoview.envs.recordings.recording import FRAMES_KIND, VIDEO_KIND, Recording
from egoview.envs.recordings.timestamps import (
    parse_filename_numbers,
    parse_filename_times,
    validate_time_order,
)

CENTER_CAMERA = "center"
LOG_STEM_SUFFIX_PATTERN = re.compile(r"[._ -]*(log|motion|motor|poses?|commands?|odometry|data)$")

type _LookupKey = tuple[str | None, str | Path | None]
"""A recording's normalized name, and its directory's name or a nearby directory. None is any."""


def read_listed_recordings(log: LogTable, is_only_log: bool) -> list[Recording]:
    """Return the clips of a log that lists its images.

    They are named after the log's directory if `is_only_log` there, and otherwise after the log.
    """
    source_path = log.path.parent if is_only_log else log.path.with_suffix("")
    locator = ImageLocator(log.path.parent)
    recordings = []
    for clip_name, clip_log in log.group_by_clip().items():
        logged_paths = clip_log.get_cells("file")
        if "" in logged_paths:
            raise clip_log.table.make_error(logged_paths.index(""), "names no image file")
        is_named_clip = "clip" in log.columns or len(log.table.rows) > len(logged_paths)
        create_recording = partial(
            _create_listed_recording, source_path, clip_name if is_named_clip else ""
        )
        files = locator.resolve_paths(logged_paths)
        tracks = find_image_tracks(files)
        if tracks.are_cameras:
            for camera, indices in tracks.indices_by_name.items():
                camera_files = [files[index] for index in indices]
                recordings.append(
                    create_recording(clip_log.select_rows(indices), camera_files, camera)
                )
            continue
        side_cameras = {
            camera: partial(_read_side_camera, create_recording, clip_log, locator, camera)
            for camera in clip_log.side_camera_columns
        }
        recording = create_recording(clip_log, files, CENTER_CAMERA if side_cameras else "")
        recording.rig_cameras = side_cameras
        recordings.append(recording)
    return recordings


def _read_side_camera(
    create_recording: Callable[[LogTable, list[Path], str], Recording],
    log: LogTable,
    locator: ImageLocator,
    camera: str,
) -> Recording:
    logged_paths = log.table.get_column(log.side_camera_columns[camera])
    return create_recording(log, locator.resolve_paths(logged_paths), camera)


def _create_listed_recording(
    source_path: Path, name: str, log: LogTable, files: list[Path], camera: str
) -> Recording:
    """Return the recording of `files`, which has one image for each row of `log`."""
    motion_log = parse_motion_log(log)
    motion_log.frames = np.arange(len(files))
    if motion_log.times is None and (filename_times := parse_filename_times(files)) is not None:
        validate_time_order(log.table, filename_times)
        motion_log.times = filename_times
    frame_numbers = parse_filename_numbers(files)
    if frame_numbers is not None and not (np.diff(frame_numbers) > 0).all():
        frame_numbers = None
    return Recording(
        FRAMES_KIND,
        source_path,
        files,
        times=motion_log.times,
        frame_numbers=frame_numbers,
        log=motion_log,
        name=name,
        label=log.get_clip_value("label"),
        split=log.get_clip_value("split"),
        group=log.get_clip_value("group"),
        camera=camera,
    )


class UnmatchedRecordings:
    """The videos and image sequences that have no log yet, indexed by name and by directory."""

    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings_by_id = {id(recording): recording for recording in recordings}
        self._recordings_by_key: dict[_LookupKey, dict[int, Recording]] = defaultdict(dict)
        for recording in recordings:
            for key in _get_lookup_keys(recording):
                self._recordings_by_key[key][id(recording)] = recording

    def __contains__(self, recording: Recording) -> bool:
        return id(recording) in self._recordings_by_id

    @property
    def remaining(self) -> list[Recording]:
        """The recordings that have not been removed, in their original order."""
        return list(self._recordings_by_id.values())

    def remove(self, recording: Recording) -> None:
        del self._recordings_by_id[id(recording)]
        for key in _get_lookup_keys(recording):
            del self._recordings_by_key[key][id(recording)]

    def find_by_name(self, name: str, log_path: Path) -> Recording | None:
        """Return the only recording called `name`, preferring its directory, then the log's."""
        path = PureWindowsPath(normalize_name(name))
        stem = path.stem if is_video(Path(path.name)) else path.name
        for location in (path.parent.name, log_path.parent, None):
            matches = self._recordings_by_key[stem, location]
            if len(matches) == 1:
                return next(iter(matches.values()))
        return None

    def find_by_log_name(self, log_path: Path) -> Recording | None:
        """Return the recording that a log is named after, as run1 for run1.csv or run1_log.csv."""
        base_name = LOG_STEM_SUFFIX_PATTERN.sub("", normalize_name(log_path.stem))
        return self.find_by_name(log_path.stem, log_path) or self.find_by_name(base_name, log_path)

    def find_nearby(self, log_path: Path) -> list[Recording]:
        """Return the videos in a log's directory, or else all recordings in or just below it.

        Those whose names differ from the log's only in digits, as run2 from run1, are excluded.
        """
        recordings = list(self._recordings_by_key[None, log_path.parent].values())
        videos = [
            recording
            for recording in recordings
            if recording.kind == VIDEO_KIND and recording.source_path.parent == log_path.parent
        ]
        return [
            recording
            for recording in videos or recordings
            if _remove_digits(recording.source_path.name) != _remove_digits(log_path.stem)
        ]

    def attach_log(self, recording: Recording, log: LogTable) -> list[Recording]:
        """Remove `recording`, and return it with its log: one copy for each clip in the log."""
        self.remove(recording)
        clip_logs = log.group_by_clip()
        has_several_clips = len(clip_logs) > 1
        return [
            replace(
                recording,
                log=parse_motion_log(clip_log, log, recording.times),
                group_key="",
                label=clip_log.get_clip_value("label"),
                split=clip_log.get_clip_value("split"),
                group=clip_log.get_clip_value("group"),
                name=clip_name if has_several_clips else "",
                is_excerpt=has_several_clips,
            )
            for clip_name, clip_log in clip_logs.items()
        ]


def _remove_digits(name: str) -> str:
    return re.sub(r"\d+", "", normalize_name(name))


def _get_lookup_keys(recording: Recording) -> list[_LookupKey]:
    name = normalize_name(recording.source_path.name)
    directory_name = normalize_name(recording.source_path.parent.name)
    nearby_directories = recording.files[0].parents[:2]
    return [
        *((name, location) for location in (directory_name, *nearby_directories, None)),
        *((None, directory) for directory in nearby_directories),
    ]


def match_logs(
    logs: Sequence[LogTable], unmatched: UnmatchedRecordings, on_skip: Callable[[Path, str], None]
) -> list[Recording]:
    """Return the recordings that `logs` describe, and remove them from `unmatched`.

    Logs are matched by the videos that they list, then by their file names, and then to the only
    nearby recording. `on_skip` is called with each missing video or unmatched log, and a reason.
    """
    recordings = []
    logs_without_videos = []
    for log in logs:
        role = "file" if "file" in log.columns else "clip"
        video_logs = log.group_by(role) if role in log.columns else {}
        matches = {name: unmatched.find_by_name(name, log.path) for name in video_logs}
        if not any(matches.values()):
            logs_without_videos.append(log)
            continue
        for name, recording in matches.items():
            if recording and recording in unmatched:
                recordings += unmatched.attach_log(recording, video_logs[name])
            else:
                on_skip(log.path.parent / PureWindowsPath(name).name, "is missing")

    remaining_logs = []
    for log in logs_without_videos:
        if recording := unmatched.find_by_log_name(log.path):
            recordings += unmatched.attach_log(recording, log)
        else:
            remaining_logs.append(log)

    log_counts = Counter(log.path.parent for log in remaining_logs)
    for log in remaining_logs:
        candidates = [] if "file" in log.columns else unmatched.find_nearby(log.path)
        if not candidates:
            on_skip(log.path, "is a log that matches no video or image sequence")
        elif len(candidates) == 1 and log_counts[log.path.parent] == 1:
            recordings += unmatched.attach_log(candidates[0], log)
        else:
            names = format_truncated_list([candidate.source_path.name for candidate in candidates])
            raise DataError(
                f"{log.path}: which recording does this log belong to? Candidates: {names}. "
                "Name each log after its video or directory."
            )
    return recordings
