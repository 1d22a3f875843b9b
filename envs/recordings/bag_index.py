"""The index of a bag file: the times of its images, and its poses and commands."""

import re
import struct
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_count
from egoview.core.validation import require_extra
from egoview.envs.formats.bag_messages import (
    IMAGE_ROLE,
    MAX_STAMP,
    TF_ROLE,
    Sample,
    get_channel_role,
    read_message_samples,
)
from egoview.envs.formats.bag_storage import Channel, SerializedMessage, read_serialized_messages
from egoview.envs.formats.container_cache import ContainerIndex, load_container_index
from egoview.envs.formats.ros_images import count_sample_bits, validate_image

BAG_INDEX_VERSION = 1
"""Increment this when a change alters the index or the frames, to invalidate existing caches."""
MAX_SERIES_MEMORY_BYTES = 2**22
"""While a file is scanned, a larger series is kept in a temporary file."""
MEASUREMENT_TOPIC_PATTERN = re.compile(
    r"depth(?!_?cam|.*/(?:rgb|color)/)|disparity|mask|segm|semantic|panoptic|label|confidence",
    re.IGNORECASE,
)
"""Matches the image topics that are not cameras, but not `/depth_camera/image_raw`."""
IMAGE_TYPE_PATTERN = re.compile(r"(?:Image|Video|FFMPEGPacket)$|^theora")
BASE_FRAME_PATTERN = re.compile(r"(?:^|[/_])(?:base(?:_link|_footprint)?|body)$", re.IGNORECASE)
CAMERA_FRAME_PATTERN = re.compile("cam|optical", re.IGNORECASE)
WORLD_FRAME_PATTERN = re.compile(r"odom|world|earth|(?:^|[/_])map$", re.IGNORECASE)


class SeriesKey(NamedTuple):
    """Identifies a series. The frames are those of a pose, and are otherwise empty."""

    role: str
    topic: str
    frame: str = ""
    child_frame: str = ""


@dataclass(frozen=True)
class Series:
    """The N samples of a topic, or of one pair of frames in it, in the order of the file.

    Attributes:
        key: Its identity.
        stamps: (N,) int64 nanoseconds from the headers, or 0 where there is none.
        receive_times: (N,) int64 nanoseconds on the recorder's clock.
        values: (N, K) as in `Sample`. For an image, its bit depth, or 0 if it is unreadable.
    """

    key: SeriesKey
    stamps: NDArray
    receive_times: NDArray
    values: NDArray


@dataclass(frozen=True)
class BagIndex:
    """The contents of one file.

    Attributes:
        path: The file.
        series: The series of its cameras, poses and commands.
        camera_frames: The coordinate frame of each camera's topic.
        problems: A phrase for each part that is left out, such as "is truncated".
        topics: The topics that the file has, each with its type.
    """

    path: Path
    series: list[Series]
    camera_frames: dict[str, str]
    problems: list[str]
    topics: list[str]

    @property
    def time_range(self) -> tuple[int, int] | None:
        """The first and the last receive time, without latched transforms, which may be old."""
        times = [series.receive_times for series in self.series if not is_static_tf(series.key)]
        return (int(min(map(np.min, times))), int(max(map(np.max, times)))) if times else None


def is_static_tf(key: SeriesKey) -> bool:
    """Return whether a series is a transform that holds at all times."""
    return key.role == TF_ROLE and key.topic.endswith("tf_static")


def load_bag_index(path: Path) -> BagIndex:
    """Return the index of a bag file, which is scanned only if it is not in the cache."""
    metadata, arrays = load_container_index(path, f"bag {BAG_INDEX_VERSION}", _scan_file)
    keys, camera_frames, problems, topics = metadata
    series = [
        Series(SeriesKey(*key), rows[:, 0], rows[:, 1], rows[:, 2:].view(np.float64))
        for key, rows in zip(keys, arrays, strict=True)
    ]
    return BagIndex(path, series, camera_frames, problems, topics)


def concatenate_series(indexes: Sequence[BagIndex]) -> list[Series]:
    """Return the series of consecutive files, each joined across the files."""
    parts_by_key: dict[SeriesKey, list[Series]] = {}
    for index in indexes:
        for series in index.series:
            parts_by_key.setdefault(series.key, []).append(series)
    return [
        replace(
            parts[0],
            stamps=np.concatenate([part.stamps for part in parts]),
            receive_times=np.concatenate([part.receive_times for part in parts]),
            values=np.concatenate([part.values for part in parts]),
        )
        for parts in parts_by_key.values()
    ]


def _scan_file(path: Path) -> ContainerIndex:
    require_extra("ros", "rosbags", "reading a ROS bag or an MCAP file")
    with ExitStack() as stack:
        builder = _IndexBuilder(stack)
        for message in read_serialized_messages(path, builder.add_channel, builder.problems.append):
            builder.add_message(message)
        return builder.build_index()


class _IndexBuilder:
    """Collects rows of int64: the stamp, the receive time, and the bits of each float64 value."""

    def __init__(self, stack: ExitStack) -> None:
        self.problems: list[str] = []
        self._stack = stack
        self._row_files: dict[SeriesKey, IO[bytes]] = {}
        self._row_counts: Counter[SeriesKey] = Counter()
        self._camera_frames: dict[str, str] = {}
        self._topics: dict[str, None] = {}
        self._errors: dict[str, DataError] = {}
        self._error_counts: Counter[str] = Counter()

    def add_channel(self, channel: Channel) -> bool:
        """Record a channel, and return whether its messages are needed."""
        description = f"{channel.topic} ({channel.type_name or 'no schema'})"
        self._topics[description] = None
        role = get_channel_role(channel)
        if role is None and IMAGE_TYPE_PATTERN.search(channel.type_name):
            self.problems.append(f"has images of an unsupported type in {description}")
        if role == IMAGE_ROLE:
            return not MEASUREMENT_TOPIC_PATTERN.search(channel.topic)
        return role is not None

    def add_message(self, message: SerializedMessage) -> None:
        """Add a message's samples. Every image gets a row, so that rows and messages match."""
        topic = message.channel.topic
        role = get_channel_role(message.channel)
        assert role is not None
        try:
            samples = read_message_samples(message)
            if role == IMAGE_ROLE:
                samples = [self._measure_image(topic, samples[0])]
        except DataError as error:
            self._errors.setdefault(topic, error)
            self._error_counts[topic] += 1
            samples = [Sample(0, values=(0,))] if role == IMAGE_ROLE else []
        receive_time = min(max(message.receive_time, 0), MAX_STAMP)
        for stamp, frame, child_frame, values, _ in samples:
            is_pose = len(values) == 7
            key = SeriesKey(role, topic, frame, child_frame) if is_pose else SeriesKey(role, topic)
            if key not in self._row_files:
                row_file = tempfile.SpooledTemporaryFile(MAX_SERIES_MEMORY_BYTES)  # noqa: SIM115
                self._row_files[key] = self._stack.enter_context(row_file)
            self._row_files[key].write(
                struct.pack(f"=qq{len(values)}d", stamp, receive_time, *values)
            )
            self._row_counts[key] += 1

    def _measure_image(self, topic: str, sample: Sample) -> Sample:
        assert sample.image is not None
        if sample.image.is_measurement:
            return Sample(0, values=(0,))
        validate_image(sample.image)
        self._camera_frames.setdefault(topic, sample.frame)
        return sample._replace(values=(count_sample_bits(sample.image),))

    def build_index(self) -> ContainerIndex:
        """Return the series that may matter to a camera, and the fields of `BagIndex`."""
        needed_frames = _find_needed_frames(self._row_files, self._camera_frames.values())
        keys = [
            key
            for key in self._row_files
            if key.role != TF_ROLE or is_static_tf(key) or key.child_frame in needed_frames
        ]
        arrays = []
        for key in keys:
            self._row_files[key].seek(0)
            rows = np.frombuffer(self._row_files[key].read(), np.int64)
            arrays.append(rows.reshape(self._row_counts[key], -1))
        problems = list(dict.fromkeys(self.problems)) + [
            f"has {format_count(self._error_counts[topic], 'unusable message')} in {topic}, "
            f"of which the first {error}"
            for topic, error in self._errors.items()
        ]
        return ContainerIndex([keys, self._camera_frames, problems, list(self._topics)], arrays)


def _find_needed_frames(keys: Iterable[SeriesKey], camera_frames: Iterable[str]) -> set[str]:
    """Return the frames that may carry a camera, and their ancestors, but no wheels or fingers."""
    pending_frames = list(camera_frames)
    parents_by_child: dict[str, list[str]] = {}
    for key in keys:
        if key.role == TF_ROLE:
            parents_by_child.setdefault(key.child_frame, []).append(key.frame)
        if (
            key.role != TF_ROLE
            or WORLD_FRAME_PATTERN.search(key.frame)
            or BASE_FRAME_PATTERN.search(key.child_frame)
            or CAMERA_FRAME_PATTERN.search(key.child_frame)
        ):
            pending_frames.append(key.child_frame)
    needed_frames: set[str] = set()
    while pending_frames:
        frame = pending_frames.pop()
        if frame not in needed_frames:
            needed_frames.add(frame)
            pending_frames += parents_by_child.get(frame, [])
    return needed_frames
