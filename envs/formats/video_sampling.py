"""Decoding selected frames of a video, by seeking to the key frames before them."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.envs.formats.videos import (
    FrameConverter,
    open_video_stream,
    validate_completeness,
    validate_frame_count,
)

if TYPE_CHECKING:
    import av

SAMPLING_INTERVAL_SECONDS = 1
MIN_SAMPLE_COUNT = 8
MAX_SAMPLE_COUNT = 600
"""The interval shrinks or grows to keep the samples of a video within these two bounds."""
PREVIEW_POSITIONS = (0.5, 0.25, 0.75, 0)
"""Fractions of a video's duration. Its start comes last, since it is often black or a title."""
PREVIEW_RUN_LENGTH = 2
"""The number of consecutive frames at each of `PREVIEW_POSITIONS`."""


class FrameSample(NamedTuple):
    """A frame's index, and the timestamps of it and its key frame in the stream's time base."""

    frame_index: int
    timestamp: int
    key_timestamp: int


def select_frame_samples(path: Path) -> list[FrameSample]:
    """Return evenly spaced frames of a video, from its packet headers. Nothing is decoded."""
    timestamps, key_timestamps = [], []
    with open_video_stream(path) as stream:
        for packet in _get_container(stream).demux(stream):
            if packet.size and packet.pts is not None:
                if packet.is_keyframe:
                    key_timestamps.append(packet.pts)
                if not packet.is_discard:
                    timestamps.append(packet.pts)
                    validate_frame_count(len(timestamps))
        time_base = float(stream.time_base or 0)
        validate_completeness(stream, len(timestamps), max(timestamps, default=0) * time_base)
    times = np.unique(timestamps)
    key_times = np.unique(key_timestamps or times[:1])
    seconds = (int(times[-1]) - int(times[0])) * time_base
    sample_count = math.floor(seconds / SAMPLING_INTERVAL_SECONDS) + 1
    sample_count = min(max(sample_count, MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT, len(times))
    indices = np.arange(sample_count) * len(times) // sample_count
    key_indices = (np.searchsorted(key_times, times[indices], side="right") - 1).clip(min=0)
    rows = np.c_[indices, times[indices], key_times[key_indices]]
    return [FrameSample(*row) for row in rows.tolist()]


def read_sampled_frames(
    path: Path, samples: Sequence[FrameSample], min_side: int
) -> Iterator[NDArray]:
    """Yield the frame of each of the ascending `samples`, as `FrameConverter` returns it."""
    with open_video_stream(path) as stream:
        converter = FrameConverter(stream, min_side)
        frames: Iterator[av.VideoFrame] = iter(())
        frame = None
        for sample in samples:
            if frame is None or sample.key_timestamp > (frame.pts or 0):
                frames, frame = _decode_from(stream, sample.key_timestamp), None
            for frame in frames:
                if frame.pts is not None and frame.pts >= sample.timestamp:
                    break
            if frame is None:
                raise DataError(f"is a corrupt video (frame {sample.frame_index:,} is missing)")
            yield converter.convert_frame(frame)


def read_preview_frames(stream: "av.VideoStream", min_side: int) -> Iterator[NDArray]:
    """Yield a few frames from different parts of a newly opened `stream`, cheaply."""
    import av

    container = _get_container(stream)
    converter = FrameConverter(stream, min_side)
    stream.codec_context.thread_count = 1  # Frame threads would decode ahead after each seek.
    duration = (container.duration or 0) / av.time_base / (stream.time_base or 1)
    for position in PREVIEW_POSITIONS:
        with suppress(av.FFmpegError):  # An unseekable stream continues where it is.
            container.seek((stream.start_time or 0) + int(position * duration), stream=stream)
        frames = islice(container.decode(stream), PREVIEW_RUN_LENGTH)
        yield from map(converter.convert_frame, frames)


def _decode_from(stream: "av.VideoStream", key_timestamp: int) -> Iterator["av.VideoFrame"]:
    """Return the frames from `key_timestamp` or earlier. A seek without an index may overshoot."""
    container = _get_container(stream)
    one_second = round(1 / (stream.time_base or 1))
    for margin_seconds in (0, 1, 16):
        container.seek(max(key_timestamp - margin_seconds * one_second, 0), stream=stream)
        frames = container.decode(stream)
        first_frame = next(frames, None)
        if first_frame is not None and (first_frame.pts or 0) <= key_timestamp:
            break
    return chain([first_frame] if first_frame else [], frames)


def _get_container(stream: "av.VideoStream") -> "av.container.InputContainer":
    return cast("av.container.InputContainer", stream.container)
