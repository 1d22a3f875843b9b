"""The `meta` directory of a LeRobot dataset, in the formats v2.0, v2.1 and v3.0."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from egoview.core.errors import DataError
from egoview.envs.formats.parquet_files import read_parquet_rows
from egoview.envs.formats.split_names import SPLIT_ALIASES
from egoview.envs.formats.text_files import read_text

DEFAULT_VIDEO_TEMPLATES = {
    2: "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    3: "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
"""The path of a video in each supported major version."""
TEMPLATE_FIELD_PATTERN = re.compile(r"\{(\w+)(?::0?(\d{1,2})?d)?\}")
DEFAULT_CHUNK_SIZE = 1000
MIN_FPS = 1e-3
MAX_FPS = 1e4
MAX_START_SECONDS = 1e9
CAMERA_DTYPES = ("video", "image")
NUMERIC_DTYPE_PATTERN = re.compile(r"(float|u?int)\d*|bool")
TASK_TEXT_COLUMNS = ("task", "__index_level_0__")


class VideoLocation(NamedTuple):
    """The part of a v3 video that holds one episode. `end_seconds` is exclusive."""

    path: Path
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Feature:
    """An entry of "features". `names` is empty unless it names the components."""

    key: str
    dtype: str
    names: tuple[str, ...]
    is_depth_map: bool

    @property
    def is_numeric(self) -> bool:
        """Whether the feature is a column of numbers."""
        return NUMERIC_DTYPE_PATTERN.fullmatch(self.dtype) is not None


@dataclass(frozen=True)
class DatasetInfo:
    """The contents of `meta/info.json`.

    Attributes:
        root: The dataset's directory.
        version: The major version of the format.
        splits: The episode indices of each split. Empty if the dataset holds out none.
    """

    root: Path
    version: int
    fps: float
    features: list[Feature]
    data_directory: Path
    video_template: str
    chunk_size: int
    splits: dict[range, str]

    @property
    def cameras(self) -> list[Feature]:
        """The features that are color frames."""
        return [
            feature
            for feature in self.features
            if feature.dtype in CAMERA_DTYPES and not feature.is_depth_map
        ]

    def get_video_path(self, **fields: object) -> Path:
        """Return the path of the video that these fields of `video_template` identify."""

        def format_field(match: re.Match[str]) -> str:
            return str(fields.get(match[1], match[0])).zfill(int(match[2] or 0))

        return self.root / TEMPLATE_FIELD_PATTERN.sub(format_field, self.video_template)

    def get_split(self, episode_index: int) -> str:
        """Return the dataset's own split of an episode, or ""."""
        splits = [split for indices, split in self.splits.items() if episode_index in indices]
        # "train" often still spans all episodes.
        return min(splits, key=("test", "val", "train").index, default="")


def parse_dataset_info(path: Path, document: Mapping[str, Any]) -> DatasetInfo:
    """Return the validated contents of the `info.json` at `path`."""
    version_text = str(document.get("codebase_version"))
    match = re.fullmatch(r"v?([23])(\.\d+)*", version_text)
    if not match:
        raise DataError(
            f"{path}: is a LeRobot dataset of version {version_text}, but only v2 and v3 are read"
        )
    version = int(match[1])
    fps, features = document.get("fps"), document.get("features")
    if not isinstance(fps, int | float) or not MIN_FPS <= fps <= MAX_FPS:
        raise DataError(f"{path}: a LeRobot dataset's fps must be a frame rate, got {fps!r}")
    if not isinstance(features, dict):
        raise DataError(f"{path}: a LeRobot dataset's features must be a JSON object")
    root = path.parent.parent
    chunk_size = document.get("chunks_size")
    video_template = str(document.get("video_path") or DEFAULT_VIDEO_TEMPLATES[version])
    if not (root / "videos").is_dir() and (root / "video").is_dir():
        video_template = re.sub("^videos/", "video/", video_template)
    data_directory = re.match(r"\w+(?=/)", str(document.get("data_path")))
    return DatasetInfo(
        root,
        version,
        fps,
        [_parse_feature(key, entry) for key, entry in features.items() if isinstance(entry, dict)],
        root / (data_directory[0] if data_directory else "data"),
        video_template,
        chunk_size if isinstance(chunk_size, int) and chunk_size > 0 else DEFAULT_CHUNK_SIZE,
        _parse_splits(document.get("splits")),
    )


def _parse_feature(key: str, entry: Mapping[str, Any]) -> Feature:
    details = entry.get("info") or entry.get("video_info")
    is_depth_map = isinstance(details, dict) and details.get("video.is_depth_map") is True
    return Feature(key, str(entry.get("dtype")), _parse_names(entry.get("names")), is_depth_map)


def _parse_names(names: object) -> tuple[str, ...]:
    """Flatten a list of names, a list or dict of such lists, or a dict of each name's index."""
    if isinstance(names, dict):
        if all(isinstance(index, int) for index in names.values()):
            return tuple(sorted(names, key=names.__getitem__))
        names = list(names.values())
    if not isinstance(names, list):
        return ()
    groups = (item if isinstance(item, list) else [item] for item in names)
    return tuple(str(name) for group in groups for name in group)


def _parse_splits(ranges_by_name: object) -> dict[range, str]:
    splits = {}
    for name, text in ranges_by_name.items() if isinstance(ranges_by_name, dict) else ():
        match = re.fullmatch(r"(\d{0,18}):(\d{0,18})", str(text).replace(" ", ""))
        if match and (split := SPLIT_ALIASES.get(name.lower())):
            splits[range(int(match[1] or 0), int(match[2] or 2**62))] = split
    return splits if set(splits.values()) - {"train"} else {}


def read_task_names(info: DatasetInfo) -> dict[object, str]:
    """Return the text of each task by its index.

    Raises:
        DataError: The file is corrupt.
    """
    path = info.root / "meta" / ("tasks.jsonl" if info.version == 2 else "tasks.parquet")
    if not path.is_file():
        return {}
    try:
        if info.version == 2:
            rows = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
        else:
            rows = read_parquet_rows(path, ("task_index", *TASK_TEXT_COLUMNS))
        return {
            row["task_index"]: str(next(filter(None, map(row.get, TASK_TEXT_COLUMNS)), ""))
            for row in rows
        }
    except ValueError, KeyError, TypeError, RecursionError:
        raise DataError(f"{path}: is not a valid list of LeRobot tasks") from None


def read_video_locations(info: DatasetInfo, path: Path) -> dict[tuple[int, str], VideoLocation]:
    """Return the location of each (episode, camera) in a v3 episode table.

    Raises:
        DataError: The file is corrupt. The message omits the path.
    """
    fields = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
    columns = {
        camera.key: [f"videos/{camera.key}/{field}" for field in fields] for camera in info.cameras
    }
    names = {"episode_index", *(name for names in columns.values() for name in names)}
    locations = {}
    for row in read_parquet_rows(path, names):
        for key, camera_columns in columns.items():
            # An incomplete entry leaves its episode without this camera.
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                chunk_index, file_index, start_seconds = (row[name] for name in camera_columns[:3])
                end_seconds = row.get(camera_columns[3]) or 0
                video_path = info.get_video_path(
                    video_key=key, chunk_index=int(chunk_index), file_index=int(file_index)
                )
                if not start_seconds < end_seconds < MAX_START_SECONDS:
                    end_seconds = MAX_START_SECONDS
                if 0 <= start_seconds < MAX_START_SECONDS:
                    location = VideoLocation(video_path, start_seconds, end_seconds)
                    locations[int(row["episode_index"]), key] = location
    return locations
