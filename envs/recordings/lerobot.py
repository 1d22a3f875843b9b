"""The reader of LeRobot datasets: episodes with frames from several cameras, and actions."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.core.formatting import format_count
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.core.validation import require_extra
from egoview.envs.formats.filesystem import list_files
from egoview.envs.formats.parquet_files import ParquetImageStream, read_numeric_columns
from egoview.envs.formats.text_files import read_json
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND, is_video
from egoview.envs.recordings.lerobot_metadata import (
    DatasetInfo,
    Feature,
    VideoLocation,
    parse_dataset_info,
    read_task_names,
    read_video_locations,
)
from egoview.envs.recordings.lerobot_poses import find_pose_source
from egoview.envs.recordings.recording import LEROBOT_KIND, BinaryTable, MotionLog, Recording
from egoview.envs.recordings.target_commands import find_target_commands

ACTION_KEYS = ("action", "actions")
INDEX_COLUMNS = ("timestamp", "frame_index", "episode_index", "task_index")
MAX_GRID_DEVIATION = 0.25
"""A timestamp within this many frame intervals of a multiple of 1 / fps is a time in the video."""
MAX_EPISODE_SECONDS = 1e6
STATE_KEY_PATTERN = re.compile("state|pos|joint", re.IGNORECASE)
MAX_SAMPLED_ROW_COUNT = 2000
"""The number of rows from which position targets are detected."""
MIN_EPISODES_PER_TASK = 2
"""With fewer on average, tasks are free-form instructions, and not classes."""


@dataclass(frozen=True)
class _Episode:
    """The R rows of an episode: their indices in `data_path`, and (R, values) for each column."""

    index: int
    data_path: Path
    row_indices: NDArray
    columns: dict[str, NDArray]

    @property
    def name(self) -> str:
        return f"episode_{self.index:06}"


def read_lerobot_dataset(info_path: Path) -> list[Recording | SkippedFile]:
    """Return a recording for each camera of each downloaded episode of `meta/info.json`."""
    root = info_path.parent.parent
    if info_path.parent.name not in ("meta", "meta_data"):
        return []
    try:
        document = read_json(info_path)
    except DataError:
        if (root / "videos").is_dir() or any(root.glob("data/*/*.parquet")):
            raise
        return []
    if not isinstance(document, dict) or "codebase_version" not in document:
        return []
    info = parse_dataset_info(info_path, document)
    if not info.cameras:
        raise DataError(f"{info_path}: this LeRobot dataset has no camera among its features")
    data_paths = [path for path in _list_paths(info.data_directory) if path.suffix == ".parquet"]
    if not data_paths:
        raise DataError(
            f"{info_path}: this LeRobot dataset has no Parquet files in {info.data_directory}, "
            "which hold its episodes and actions. Download them too."
        )
    require_extra("lerobot", "pyarrow", f"{root}: reading a LeRobot dataset")
    return _DatasetReader(info).read_episodes(data_paths)


def _list_paths(directory: Path) -> list[Path]:
    return [directory / name for name in list_files(directory)] if os.path.isdir(directory) else []  # noqa: PTH112


class _DatasetReader:
    """Reads one dataset, and collects the files that it cannot use."""

    def __init__(self, info: DatasetInfo) -> None:
        self._info = info
        self._skipped: list[SkippedFile] = []
        self._video_directory = info.root / info.video_template.partition("/")[0]
        self._related_paths = (
            *(info.root / name for name in ("meta", "images")),
            info.data_directory,
            self._video_directory,
        )
        numeric_features = [feature for feature in info.features if feature.is_numeric]
        self._actions = [feature for feature in numeric_features if feature.key in ACTION_KEYS][:1]
        self._actions = self._actions or [
            feature for feature in numeric_features if re.match(r"actions?[./]", feature.key)
        ]
        self._states = [
            feature
            for feature in numeric_features
            if STATE_KEY_PATTERN.search(feature.key) and not feature.key.startswith("action")
        ]
        self._target_command_names: frozenset[str] = frozenset()
        self._pose_sources = {
            camera.key: source
            for camera in info.cameras
            if (source := find_pose_source(camera, info.cameras, info.features))
        }
        self._video_locations: dict[tuple[int, str], VideoLocation] = {}
        for path in _list_paths(info.root / "meta" / "episodes"):
            try:
                self._video_locations |= read_video_locations(info, path)
            except DataError as error:
                self._skip(path, error)

    def read_episodes(self, data_paths: list[Path]) -> list[Recording | SkippedFile]:
        """Return the recordings of the episodes in these files, followed by the skipped files."""
        self._target_command_names = self._find_target_commands(data_paths)
        recordings_by_episode = []
        task_indices = []
        for path in data_paths:
            missing_count = 0
            for episode in self._split_episodes(path):
                try:
                    recordings = list(self._read_episode(episode))
                except DataError as error:
                    self._skip(path, str(error).removeprefix(f"{path}, "))
                    continue
                missing_count += not recordings
                if recordings:
                    recordings_by_episode.append(recordings)
                    task_indices.append(np.unique(episode.columns.get("task_index", [])))
            if missing_count:
                episodes = format_count(missing_count, "LeRobot episode")
                self._skip(path, f"has {episodes} with no video, or no entry in meta/episodes")
        labels = self._get_labels(task_indices)
        all_recordings = [
            replace(recording, label=label)
            for recordings, label in zip(recordings_by_episode, labels, strict=True)
            for recording in recordings
        ]
        if not all_recordings:
            raise DataError(f"{self._skipped[0].file}: {self._skipped[0].reason}")
        used_files = {recording.files[0] for recording in all_recordings}
        for path in filter(is_video, _list_paths(self._video_directory)):
            is_color = any(camera.key in path.parts for camera in self._info.cameras)
            if is_color and path not in used_files:
                self._skip(path, "has no readable episode in the Parquet files")
        return [*all_recordings, *self._skipped]

    def _find_target_commands(self, data_paths: list[Path]) -> frozenset[str]:
        """Return the commands that are position targets, judged by the first readable file."""
        for path in data_paths:
            with suppress(DataError):
                columns = read_numeric_columns(path, {item.key for item in self._actions})
                with suppress(DataError):  # Without states, the commands' names decide.
                    columns |= read_numeric_columns(path, {item.key for item in self._states})
                columns = {key: values[:MAX_SAMPLED_ROW_COUNT] for key, values in columns.items()}
                commands = _name_components(self._actions, columns)
                return find_target_commands(commands, _name_components(self._states, columns))
        return frozenset()

    def _skip(self, path: Path, reason: object) -> None:
        self._skipped.append(SkippedFile(str(path), str(reason)))

    def _split_episodes(self, path: Path) -> Iterator[_Episode]:
        """Yield the episodes in a data file, each with its rows in the order of their frames."""
        features = [*self._actions, *(source.feature for source in self._pose_sources.values())]
        try:
            columns = read_numeric_columns(path, {*INDEX_COLUMNS, *(item.key for item in features)})
            episode_indices = self._get_episode_indices(path, columns)
        except DataError as error:
            self._skip(path, error)
            return
        frame_indices = columns.get("frame_index", np.zeros((len(episode_indices), 1)))[:, 0]
        order = np.lexsort((frame_indices, episode_indices))
        for rows in np.split(order, np.flatnonzero(np.diff(episode_indices[order])) + 1):
            episode_columns = {name: values[rows] for name, values in columns.items()}
            yield _Episode(int(episode_indices[rows[0]]), path, rows, episode_columns)

    def _get_episode_indices(self, path: Path, columns: dict[str, NDArray]) -> NDArray:
        # After files are renumbered by hand, it is the name that matches the video's.
        match = re.fullmatch(r"episode_(\d{1,15})", path.stem)
        if match and columns:
            return np.full(len(next(iter(columns.values()))), int(match[1]))
        if "episode_index" not in columns or not (np.abs(columns["episode_index"]) < 2**53).all():
            raise DataError("must have an episode_index in every row")
        return columns["episode_index"][:, 0].astype(np.int64)

    def _read_episode(self, episode: _Episode) -> Iterator[Recording]:
        """Yield the recording of each camera whose frames were downloaded."""
        row_count = len(episode.row_indices)
        table = BinaryTable(episode.data_path, row_count, f"{episode.name} frame")
        video_times, row_times = _compute_times(episode, self._info.fps, table)
        commands = self._read_commands(episode, table)
        for camera in self._info.cameras:
            recording = self._locate_frames(episode, camera, video_times)
            if recording is None:
                continue
            recording.log = MotionLog(
                table,
                row_times,
                np.arange(row_count),
                commands=commands,
                target_command_names=self._target_command_names,
            )
            if target_count := len(self._target_command_names):
                recording.notes = (
                    f"{target_count} of {len(commands)} commands are position targets, so "
                    "pretraining uses their changes.",
                )
            if source := self._pose_sources.get(camera.key):
                key = source.feature.key
                try:
                    values = _get_column(episode, key, table)
                    recording.log.cameras = source.convert_to_cameras(values, table.make_error)
                except DataError as error:
                    reason = str(error).removeprefix(f"{table.path}, ")
                    self._skip(table.path, f"{reason}; the poses of {camera.key} are not used")
                else:
                    recording.is_metric = source.is_metric(recording.log.cameras)
                    recording.notes += (f"Poses are those of the {source.owner}, from {key}.",)
            yield recording

    def _read_commands(self, episode: _Episode, table: BinaryTable) -> dict[str, NDArray]:
        columns = {item.key: _get_column(episode, item.key, table) for item in self._actions}
        return _name_components(self._actions, columns)

    def _locate_frames(
        self, episode: _Episode, camera: Feature, video_times: NDArray
    ) -> Recording | None:
        """Return a camera's recording without its log, or None if its video is missing."""
        info = self._info
        path, stream, start_seconds, end_time = episode.data_path, None, 0.0, None
        if camera.dtype == "image":
            interval_ns = round(NANOSECONDS_PER_SECOND / info.fps)
            stream = ParquetImageStream(path, camera.key, info.root, interval_ns)
            video_times = episode.row_indices * interval_ns
        elif info.version == 2:
            path = info.get_video_path(
                video_key=camera.key,
                episode_index=episode.index,
                episode_chunk=episode.index // info.chunk_size,
            )
        elif location := self._video_locations.get((episode.index, camera.key)):
            path, start_seconds, end_seconds = location
            end_time = round(end_seconds * NANOSECONDS_PER_SECOND)
        if not stream and not (is_video(path) and os.path.lexists(path)):
            return None
        return Recording(
            LEROBOT_KIND,
            info.root / episode.name,
            [path],
            split=info.get_split(episode.index),
            stream=stream,
            selected_times=video_times + round(start_seconds * NANOSECONDS_PER_SECOND),
            end_time=end_time,
            camera=camera.key,
            related_paths=self._related_paths,
        )

    def _get_labels(self, task_indices: list[NDArray]) -> list[str]:
        """Return each episode's only task, if there are several tasks and they recur."""
        try:
            task_names = read_task_names(self._info)
        except DataError as error:
            path, _, reason = str(error).rpartition(": ")
            self._skip(Path(path), reason)
            task_names = {}
        labels = [task_names.get(tasks[0], "") if len(tasks) == 1 else "" for tasks in task_indices]
        counts = Counter(filter(None, labels))
        are_classes = 1 < len(counts) <= counts.total() / MIN_EPISODES_PER_TASK
        return labels if are_classes else [""] * len(labels)


def _name_components(features: list[Feature], columns: dict[str, NDArray]) -> dict[str, NDArray]:
    """Return the values (R,) of each component of those `features` that are in `columns`."""
    components: dict[str, NDArray] = {}
    for feature in features:
        if (values := columns.get(feature.key)) is None:
            continue
        values = np.where(np.abs(values) < MAX_MAGNITUDE, values, np.nan)
        names = list(feature.names)
        if not len(names) == len(set(names)) == values.shape[1]:
            names = [f"{feature.key}_{index}" for index in range(values.shape[1])]
        elif len(features) > 1:
            names = [f"{feature.key}.{name}" for name in names]
        components.update(zip(names, values.T, strict=True))
    return components


def _get_column(episode: _Episode, key: str, table: BinaryTable) -> NDArray:
    if key not in episode.columns:
        raise table.make_error(0, f"has no column {key}, which info.json lists")
    return episode.columns[key]


def _compute_times(episode: _Episode, fps: float, table: BinaryTable) -> tuple[NDArray, NDArray]:
    """Return the nanoseconds of each row in the episode's video, and when it was recorded.

    They differ if the timestamps are from a real clock, because videos have a constant frame rate.
    """
    frame_numbers = np.arange(table.row_count, dtype=float)
    if "frame_index" in episode.columns:
        frame_numbers = episode.columns["frame_index"][:, 0]
    is_in_range = (frame_numbers >= 0) & (frame_numbers < MAX_EPISODE_SECONDS * fps)
    if not is_in_range.all() or not (np.diff(frame_numbers) > 0).all():
        raise table.make_error(int(is_in_range.argmin()), "frame_index must be distinct and valid")
    video_seconds = row_seconds = frame_numbers / fps
    timestamps = episode.columns.get("timestamp", row_seconds[:, None])[:, 0]
    if (np.abs(timestamps) < MAX_MAGNITUDE).all() and (np.diff(timestamps) > 0).all():
        grid_indices = np.rint(timestamps * fps)
        is_on_grid = np.abs(timestamps * fps - grid_indices).max() < MAX_GRID_DEVIATION
        if is_on_grid and 0 <= timestamps[0] <= timestamps[-1] < MAX_EPISODE_SECONDS:
            video_seconds = row_seconds = grid_indices / fps
        elif 0.1 < np.ptp(timestamps) * fps / table.row_count < 10:  # Otherwise not in seconds.
            row_seconds = timestamps - timestamps[0]
    video_times, row_times = np.rint(
        np.array([video_seconds, row_seconds]) * NANOSECONDS_PER_SECOND
    ).astype(np.int64)
    return video_times, row_times
