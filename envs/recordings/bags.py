"""Reading ROS 1 bags, ROS 2 bags and MCAP files as recordings, one for each camera."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.core.geometry.pose_conversion import MAX_MAGNITUDE
from egoview.core.validation import require_extra
from egoview.envs.formats.bag_messages import COMMAND_NAMES, IMAGE_ROLE
from egoview.envs.formats.container_cache import ContainerIndex, load_container_index
from egoview.envs.formats.filesystem import read_bytes
from egoview.envs.formats.videos import NANOSECONDS_PER_SECOND
from egoview.envs.recordings.bag_clocks import (
    create_camera_clock,
    get_ascending_indices,
    get_coverage_mask,
    get_sample_times,
)
from egoview.envs.recordings.bag_frames import BagStream
from egoview.envs.recordings.bag_index import (
    BAG_INDEX_VERSION,
    BagIndex,
    Series,
    concatenate_series,
    load_bag_index,
)
from egoview.envs.recordings.bag_poses import (
    POSE_ROLES,
    BagCamera,
    count_shared_namespaces,
    find_camera_poses,
)
from egoview.envs.recordings.marker_files import BAG_METADATA_FILENAME, BAG_SUFFIX_PATTERN
from egoview.envs.recordings.recording import BinaryTable, MotionLog, Recording

BAG_KIND = "rosbag"
MCAP_KIND = "mcap"
PART_FILENAME_PATTERN = re.compile(
    rf"(?P<prefix>.*?)(?:_?\d{{4}}(?:-\d\d){{5}})?_(?P<number>[0-9]{{1,9}}){BAG_SUFFIX_PATTERN}",
    re.IGNORECASE,
)
"""Matches a part of a split recording. ROS 1 may put the time of each part before its number."""
MAX_PART_INTERVAL = NANOSECONDS_PER_SECOND
"""Numbered files are parts of one recording if each starts this close to the previous one's end."""
COMMAND_TOPIC_PATTERN = re.compile("cmd|command|drive|teleop|setpoint", re.IGNORECASE)
PLANAR_COMMAND_NAMES = ("linear_x", "angular_z", "steering_angle", "speed")
"""These commands are kept also where they are always 0."""


def read_bag(path: Path) -> Iterator[Recording | SkippedFile]:
    """Yield a recording for each camera of the bag that `path` is a file of, and its problems."""
    metadata_path = path.parent / BAG_METADATA_FILENAME
    listed_paths = _read_listed_paths(metadata_path)
    has_metadata = path in listed_paths
    indexes = _load_listed_parts(path, listed_paths) if has_metadata else _load_parts(path)
    paths = [index.path for index in indexes]
    camera_frames = {
        topic: frame for index in indexes for topic, frame in index.camera_frames.items()
    }
    if not camera_frames:
        raise DataError(f"{path}: {_explain_missing_camera(indexes)}")
    for index in indexes:
        yield from (SkippedFile(str(index.path), problem) for problem in index.problems)
    if has_metadata:
        missing_paths = [file for file in listed_paths if not os.path.lexists(file)]
        yield from (SkippedFile(str(file), "is missing") for file in missing_paths)

    all_series = concatenate_series(indexes)
    is_bare_mcap = path.suffix.lower() == ".mcap" and not has_metadata
    bag = Recording(
        MCAP_KIND if is_bare_mcap else BAG_KIND,
        path.parent if has_metadata else _remove_bag_suffix(paths[0]),
        paths,
        related_paths=(metadata_path,) if has_metadata else (),
    )
    for images in all_series:
        topic = images.key.topic
        if images.key.role == IMAGE_ROLE and topic in camera_frames:
            yield _create_camera_recording(bag, images, camera_frames[topic], all_series)


def read_bag_directory(metadata_path: Path) -> Iterator[Recording | SkippedFile]:
    """Yield the recordings of the ROS 2 bag that a `metadata.yaml` describes, if it does."""
    listed_paths = _read_listed_paths(metadata_path)
    if existing_paths := list(filter(os.path.isfile, listed_paths)):
        yield from read_bag(existing_paths[0])
    elif listed_paths:
        raise DataError(f"{metadata_path}: lists {listed_paths[0].name}, which is missing")


def _read_listed_paths(metadata_path: Path) -> list[Path]:
    """Return the files of a ROS 2 bag, or nothing if `metadata_path` is not a bag's metadata."""
    if not metadata_path.is_file():
        return []
    version = f"metadata {BAG_INDEX_VERSION}"
    names = load_container_index(metadata_path, version, _parse_metadata).metadata
    return [metadata_path.parent / name for name in names]


def _parse_metadata(metadata_path: Path) -> ContainerIndex:
    """Return the listed file names. Without valid metadata, the files are read by themselves."""
    data = read_bytes(metadata_path)
    if b"rosbag2_bagfile_information" not in data:
        return ContainerIndex([], [])
    require_extra("ros", "rosbags", "reading a ROS bag")
    from ruamel.yaml import YAML

    try:
        information = YAML(typ="safe").load(data)["rosbag2_bagfile_information"]
        # Old versions prefix each name with the bag's directory.
        names = [PureWindowsPath(name).name for name in information["relative_file_paths"]]
    except Exception:  # Invalid YAML raises arbitrary exception types, as does another structure.
        return ContainerIndex([], [])
    return ContainerIndex(list(dict.fromkeys(names)), [])


def _load_listed_parts(path: Path, listed_paths: Sequence[Path]) -> list[BagIndex]:
    """Return the indexes of `path`, which must be readable, and of the other readable parts."""
    indexes = [
        load_bag_index(file) if file == path else _load_sibling(file) for file in listed_paths
    ]
    return list(filter(None, indexes))


def _load_sibling(path: Path) -> BagIndex | None:
    try:
        return load_bag_index(path)
    except DataError:  # It is reported when it is read by itself.
        return None


def _load_parts(path: Path) -> list[BagIndex]:
    """Return the indexes of `path` and of the numbered files that continue it, in order."""
    indexes = [load_bag_index(path)]
    match = PART_FILENAME_PATTERN.fullmatch(path.name)
    if match is None:
        return indexes
    numbered_names = sorted(
        (int(sibling["number"]), sibling.string)
        for sibling in map(PART_FILENAME_PATTERN.fullmatch, os.listdir(path.parent))  # noqa: PTH208
        if sibling and sibling["prefix"] == match["prefix"]
    )
    # The names of ROS 1 parts sort by their times, and several recordings may share a prefix.
    if re.search(r"\d{4}(?:-\d\d){5}_\d+\.", path.name):
        numbered_names.sort(key=lambda entry: entry[1])
    names = [name for _, name in numbered_names]
    position = names.index(path.name)
    for step, neighbor_names in ((-1, names[:position][::-1]), (1, names[position + 1 :])):
        for name in neighbor_names:
            neighbor = _load_sibling(path.with_name(name))
            if neighbor is None:
                break
            pair = (indexes[-1], neighbor) if step > 0 else (neighbor, indexes[0])
            if not _are_contiguous(*pair):
                break
            indexes.insert(len(indexes) if step > 0 else 0, neighbor)
    return indexes


def _are_contiguous(index: BagIndex, next_index: BagIndex) -> bool:
    time_range, next_time_range = index.time_range, next_index.time_range
    if time_range is None or next_time_range is None:
        return False
    start_time, end_time = time_range
    max_overlap = min(MAX_PART_INTERVAL, (end_time - start_time) // 2)
    return -max_overlap <= next_time_range[0] - end_time <= MAX_PART_INTERVAL


def _remove_bag_suffix(path: Path) -> Path:
    return path.with_name(re.sub(f"(?i){BAG_SUFFIX_PATTERN}$", "", path.name))


def _explain_missing_camera(indexes: Sequence[BagIndex]) -> str:
    problems = dict.fromkeys(problem for index in indexes for problem in index.problems)
    topics = dict.fromkeys(topic for index in indexes for topic in index.topics)
    explanation = "has no camera images" + "".join(f"; it {problem}" for problem in problems)
    if topics:
        explanation += f". Its topics are {format_truncated_list(topics, 8)}"
    return explanation


def _create_camera_recording(
    bag: Recording, images: Series, frame: str, all_series: Sequence[Series]
) -> Recording:
    topic = images.key.topic
    bit_depths = images.values[:, 0]
    clock = create_camera_clock(images)
    message_indices = get_ascending_indices(clock.times, bit_depths > 0)
    camera = BagCamera(topic, frame, clock, clock.times[message_indices])
    stream = BagStream(
        tuple(bag.files), topic, message_indices, camera.frame_times, int(bit_depths.max())
    )
    notes = []
    log = None
    if commands := _find_commands(all_series, camera, bag.files[0]):
        log, description = commands
        notes.append(description)
    elif command_topics := _list_command_topics(all_series):
        notes.append(
            f"No commands are read from {format_truncated_list(command_topics)}: at least 2 valid "
            f"messages must span a frame of {topic}."
        )
    if poses := find_camera_poses(all_series, camera):
        table = BinaryTable(bag.files[0], len(poses.times), "pose")
        log = MotionLog(
            table, poses.times, cameras=poses.cameras, command_log=log, assumed_axes=poses.axes
        )
        notes.insert(0, poses.description)
    elif pose_topics := {
        series.key.topic for series in all_series if series.key.role in POSE_ROLES
    }:
        notes.append(
            f"No poses of {topic} at the times of its frames follow from "
            f"{format_truncated_list(sorted(pose_topics))}."
        )
    return replace(bag, stream=stream, camera=topic, log=log, notes=tuple(notes))


def _list_command_topics(all_series: Sequence[Series]) -> list[str]:
    return sorted({series.key.topic for series in all_series if series.key.role in COMMAND_NAMES})


def _find_commands(
    all_series: Sequence[Series], camera: BagCamera, path: Path
) -> tuple[MotionLog, str] | None:
    """Return the log of the topic that most likely has the camera's commands, and a description."""
    candidates = []
    for series in all_series:
        if series.key.role not in COMMAND_NAMES:
            continue
        times = get_sample_times(series, camera.clock)
        indices = get_ascending_indices(times, (np.abs(series.values) < MAX_MAGNITUDE).all(axis=1))
        times, values = times[indices], series.values[indices]
        if (
            len(times) > 1
            and get_coverage_mask(times, camera.frame_times, camera.frame_times).any()
        ):
            topic = series.key.topic
            rank = (
                COMMAND_TOPIC_PATTERN.search(topic) is not None,
                bool(values.any()),
                count_shared_namespaces(topic, camera.topic),
                topic.rpartition("/")[2] == "cmd_vel",
                len(times),
            )
            candidates.append((rank, series.key, times, values))
    if not candidates:
        return None
    _, key, times, values = max(candidates, key=lambda candidate: candidate[0])
    commands = {
        name: column
        for name, column in zip(COMMAND_NAMES[key.role], values.T, strict=True)
        if name in PLANAR_COMMAND_NAMES or column.any()
    }
    description = f"Commands are from {key.topic}."
    if other_topics := [topic for topic in _list_command_topics(all_series) if topic != key.topic]:
        description += f" Not used: {', '.join(other_topics)}."
    table = BinaryTable(path, len(times), f"{key.topic} message")
    return MotionLog(table, times, commands=commands), description
