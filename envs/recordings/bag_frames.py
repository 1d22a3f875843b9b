"""The frames of one image topic of a bag, in the order of their stamps."""

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.directories import get_writable_cache_root
from egoview.core.errors import DataError
from egoview.core.formatting import format_count
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.validation import require_extra
from egoview.envs.formats.bag_messages import IMAGE_ROLE, get_channel_role, read_message_samples
from egoview.envs.formats.bag_storage import Channel, SerializedMessage, read_serialized_messages
from egoview.envs.formats.ros_images import convert_image_to_rgb
from egoview.envs.recordings.bag_index import BAG_INDEX_VERSION

logger = get_logger(__name__)

STREAM_MEMORY_BYTES = 2**27
"""Covers a chunk of messages, and the copies of a large frame."""


@dataclass(frozen=True, eq=False)
class BagStream:
    """The `FrameStream` of F frames of a topic.

    Attributes:
        paths: The bag's files, in order.
        topic: The image topic.
        message_indices: (F,) each frame's index among the topic's messages in these files.
        times: (F,) ascending int64 nanoseconds.
        bit_depth: The significant bits of 16-bit samples.
    """

    paths: tuple[Path, ...]
    topic: str
    message_indices: NDArray
    times: NDArray
    bit_depth: int

    @property
    def key(self) -> str:
        return f"{self.topic} {BAG_INDEX_VERSION}"

    def estimate_memory(self) -> float:
        return STREAM_MEMORY_BYTES

    def read_frames(self) -> Iterator[tuple[NDArray, int]]:
        require_extra("ros", "rosbags", "reading a ROS bag or an MCAP file")
        errors = []
        for message, time in zip(self._read_sorted_messages(), self.times.tolist(), strict=True):
            try:
                image = read_message_samples(message)[0].image
                assert image is not None
                frame = convert_image_to_rgb(image, self.bit_depth)
            except DataError as error:
                errors.append(str(error))
                continue
            yield frame, time
        if errors:
            reason = (
                f"has {format_count(len(errors), 'unreadable image')} in {self.topic}, "
                f"of which the first {errors[0]}"
            )
            if len(errors) == len(self.times):
                raise DataError(reason)
            logger.warning("%s: %s", self.paths[0], reason)

    def _is_selected(self, channel: Channel) -> bool:
        return channel.topic == self.topic and get_channel_role(channel) == IMAGE_ROLE

    def _read_messages(self) -> Iterator[SerializedMessage]:
        for path in self.paths:
            # The index has already reported any damage.
            yield from read_serialized_messages(path, self._is_selected, lambda reason: None)

    def _read_sorted_messages(self) -> Iterator[SerializedMessage]:
        """Yield the messages of `message_indices`. Early ones wait in a temporary file."""
        messages = enumerate(self._read_messages())
        is_frame = np.zeros(self.message_indices.max() + 1, bool)
        is_frame[self.message_indices] = True
        offsets_by_index: dict[int, int] = {}
        with tempfile.TemporaryFile(dir=get_writable_cache_root()) as early_messages:
            for expected_index in self.message_indices.tolist():
                if expected_index in offsets_by_index:
                    early_messages.seek(offsets_by_index.pop(expected_index))
                    yield pickle.load(early_messages)
                    continue
                for index, message in messages:
                    if index == expected_index:
                        yield message
                        break
                    if is_frame[index]:
                        offsets_by_index[index] = early_messages.seek(0, 2)
                        pickle.dump(message, early_messages)
                else:
                    raise DataError(f"has lost messages of {self.topic} since it was opened")
