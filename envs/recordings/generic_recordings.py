"""Finding the videos and image sequences that follow no dataset's layout, and their logs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from egoview.core.errors import DataError
from egoview.envs.formats.csv_reader import Cells
from egoview.envs.formats.table_files import is_table_file, read_table_preview
from egoview.envs.formats.videos import is_video
from egoview.envs.recordings.camera_names import assign_cameras
from egoview.envs.recordings.column_mapping import find_log_header, infer_roles, is_motion_log
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.image_lookup import is_image
from egoview.envs.recordings.image_sequences import find_image_sequences
from egoview.envs.recordings.log_matching import (
    UnmatchedRecordings,
    match_logs,
    read_listed_recordings,
)
from egoview.envs.recordings.log_table import LogTable, is_log_sheet
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.recording import FRAMES_KIND, VIDEO_KIND, Recording


class _UnmatchedEpisodes(UnmatchedRecordings):
    """Attaches a log to all cameras of an episode, unless it names one. Faulty logs are skipped."""

    def __init__(self, recordings: Sequence[Recording], discovered: DiscoveredRecordings) -> None:
        super().__init__(recordings)
        self._discovered = discovered
        self._cameras: dict[Path, list[Recording]] = defaultdict(list)
        for recording in recordings:
            if recording.episode_path:
                self._cameras[recording.episode_path].append(recording)
        self._episodes = UnmatchedRecordings(
            [replace(cameras[0], source_path=path) for path, cameras in self._cameras.items()]
        )
        self._camera_logs: set[Path] = set()

    def _list_cameras(self, recording: Recording) -> list[Recording]:
        """Return the unmatched cameras of the episode of `recording`."""
        cameras = self._cameras[recording.episode_path] if recording.episode_path else [recording]
        return [camera for camera in cameras if camera in self]

    def find_by_name(self, name: str, log_path: Path) -> Recording | None:
        if recording := super().find_by_name(name, log_path):
            self._camera_logs.add(log_path)
            return recording
        episode = self._episodes.find_by_name(name, log_path)
        return next(iter(self._list_cameras(episode)), None) if episode else None

    def find_nearby(self, log_path: Path) -> list[Recording]:
        recordings = super().find_nearby(log_path)
        if len(recordings) == 1 and recordings[0].source_path == log_path.parent:
            self._camera_logs.add(log_path)
        return list({recording.get_episode_key(): recording for recording in recordings}.values())

    def attach_log(self, recording: Recording, log: LogTable) -> list[Recording]:
        cameras = [recording] if log.path in self._camera_logs else self._list_cameras(recording)
        self._discovered.used_files.add(log.path)
        try:
            for camera in cameras:
                self._discovered.recordings += super().attach_log(camera, log)
        except DataError as error:
            self._discovered.skip_error(log.path, error)
            for camera in self._list_cameras(recording):
                self.remove(camera)
        return []

    def remove_described_by(self, log_path: Path) -> None:
        """Remove the recordings that an unreadable log may describe."""
        if recording := self.find_by_log_name(log_path):
            recordings = self._list_cameras(recording)
        else:
            recordings = [
                recording
                for recording in self.remaining
                if recording.files[0].is_relative_to(log_path.parent)
            ]
        for recording in recordings:
            self.remove(recording)


def read_log_header(path: Path, options: ParsedLogOptions) -> Cells | None:
    """Return the column names of a table, or None if it is not a log."""
    preview = read_table_preview(path, lambda text: is_log_sheet(text, options))
    header = find_log_header(preview, options)
    return header.cells if header else None


def add_generic_recordings(
    discovered: DiscoveredRecordings,
    files: list[Path],
    options: ParsedLogOptions,
    require_log: bool,
) -> None:
    """Add the videos and image sequences among `files`, each with its CSV log if it has one.

    With `require_log`, nothing is added unless some recording has a log or a known layout.
    """
    headers = _read_log_headers(discovered, files, options)
    log_paths = [
        path
        for path, header in headers.items()
        if is_motion_log(header, options, may_be_world=require_log)
    ]
    if require_log and not discovered and not log_paths:
        return
    layout_count = len(discovered.recordings)
    logs_by_directory, faulty_paths = _add_listed_recordings(discovered, log_paths, options)
    used_files = {file for recording in discovered.recordings for file in recording.files}
    images = [file for file in files if file not in used_files and is_image(file)]
    if images:
        used_directories = {file.parent for file in used_files}
        images = [file for file in images if file.parent not in used_directories]
    videos = [
        Recording(VIDEO_KIND, file.with_suffix(""), [file]) for file in filter(is_video, files)
    ]
    unlogged = videos + find_image_sequences(images)
    assign_cameras(discovered.recordings[layout_count:] + unlogged, discovered.root)
    unmatched = _UnmatchedEpisodes(unlogged, discovered)
    for logs in logs_by_directory.values():
        try:
            match_logs(logs, unmatched, discovered.skip_file)
        except DataError as error:
            for path in [log.path for log in logs if log.path not in discovered.used_files]:
                discovered.skip_error(path, error)
                faulty_paths.append(path)
    for path in faulty_paths:
        unmatched.remove_described_by(path)
    if require_log and not discovered:
        return
    for path in log_paths:
        del headers[path]
    _add_unrecognized_logs(discovered, headers, unmatched, options)
    _add_unlogged_recordings(discovered, unmatched.remaining)


def _read_log_headers(
    discovered: DiscoveredRecordings, files: list[Path], options: ParsedLogOptions
) -> dict[Path, Cells]:
    """Return the column names of each table, and of each text file named after a video."""
    video_stems = {file.with_suffix("") for file in files if is_video(file)}
    headers = {}
    for file in files:
        may_be_log = is_table_file(file) or (
            file.suffix.lower() == ".txt" and file.with_suffix("") in video_stems
        )
        if not may_be_log or not file.is_file():
            continue
        try:
            if header := read_log_header(file, options):
                headers[file] = header
        except DataError as error:
            discovered.skip_file(file, str(error).removeprefix(f"{file}: "))
    return headers


def _add_listed_recordings(
    discovered: DiscoveredRecordings, log_paths: list[Path], options: ParsedLogOptions
) -> tuple[dict[Path, list[LogTable]], list[Path]]:
    """Add the logs that list images. Return the other logs by directory, and the faulty ones."""
    paths_by_directory = defaultdict(list)
    for path in log_paths:
        paths_by_directory[path.parent].append(path)
    logs_by_directory = defaultdict(list)
    faulty_paths = []
    for directory, paths in paths_by_directory.items():
        for path in paths:
            try:
                log = LogTable.read_file(path, options)
                if log.lists_images:
                    discovered.recordings += read_listed_recordings(log, len(paths) == 1)
                    discovered.used_files.add(path)
                else:
                    logs_by_directory[directory].append(log)
            except DataError as error:
                discovered.skip_error(path, error)
                faulty_paths.append(path)
    return logs_by_directory, faulty_paths


def _add_unrecognized_logs(
    discovered: DiscoveredRecordings,
    headers: dict[Path, Cells],
    unmatched: _UnmatchedEpisodes,
    options: ParsedLogOptions,
) -> None:
    """Read each table that has no known motion columns, but clearly belongs to a recording.

    The user then gets an error that asks for its columns, instead of a recording without a log.
    """
    for path, header in headers.items():
        roles = infer_roles(header)
        is_manifest = bool(roles & {"label", "split"}) and not roles & {"time", "frame"}
        if is_manifest or not is_table_file(path):
            continue
        recording = unmatched.find_by_log_name(path)
        if recording is None:
            candidates = unmatched.find_nearby(path)
            if len(candidates) != 1:
                continue
            recording = candidates[0]
        try:
            log = LogTable.read_file(path, options)
            if log.lists_images:
                discovered.recordings += read_listed_recordings(log, is_only_log=True)
            else:
                unmatched.attach_log(recording, log)
        except DataError as error:
            discovered.skip_error(path, error)
        if recording in unmatched:
            unmatched.remove(recording)


def _add_unlogged_recordings(discovered: DiscoveredRecordings, recordings: list[Recording]) -> None:
    """Add all `recordings` if none has a log, and otherwise only other cameras and videos.

    A video in the directory of a logged image sequence is assumed to be a preview of it.
    """
    if not discovered:
        discovered.recordings += recordings
        return
    sequence_directories = {
        recording.source_path
        for recording in discovered.recordings
        if recording.kind == FRAMES_KIND
    }
    episode_paths = {recording.episode_path for recording in discovered.recordings} - {None}
    for recording in recordings:
        is_video_recording = recording.kind == VIDEO_KIND
        is_preview = recording.source_path.parent in sequence_directories
        if recording.episode_path in episode_paths or (is_video_recording and not is_preview):
            discovered.recordings.append(recording)
        elif discovered.path.is_dir():
            path = recording.files[0] if is_video_recording else recording.source_path
            discovered.skip_file(path, "has no log, unlike the other recordings")
