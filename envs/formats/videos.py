"""Reading video frames with their presentation times, and writing MP4 files that browsers play."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.runtime.thread_pool import get_task_thread_count
from egoview.envs.formats.filesystem import open_file

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".ogv",
    ".mts",
)
MAX_FRAME_COUNT = 10**7
MAX_FRAME_PIXELS = 10**8
FFMPEG_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS), "protocol_whitelist": "none"}
"""Apply the pixel limit while FFmpeg probes, and keep a playlist from opening other files."""
CONSTANT_RATE_FACTOR = "14"
"""The quality setting of x264. At this value, the mean error is a few levels out of 255."""
BT601_COLORSPACE = 6
MAX_MISSING_DURATION_FRACTION = 0.1
"""A video that is shorter than its header declares by more than this fraction is truncated."""
DECODER_BYTES_PER_PIXEL = 100
"""Covers FFmpeg's reference frames, and the frames that its threads are decoding."""
MAX_CODEC_THREAD_COUNT = 16
"""FFmpeg's own default limit. More threads need more memory, and are no faster."""
DEFAULT_FRAME_RATE = 30
NANOSECONDS_PER_SECOND = 10**9


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video file."""
    return path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def open_video_stream(path: Path) -> Iterator["av.VideoStream"]:
    """Open a file's first video stream, after checking its header against the limits."""
    import av

    # Pass a file object, because FFmpeg would interpret some file names as URLs.
    with open_file(path) as file:
        try:
            with av.open(file, "r", options=FFMPEG_OPTIONS) as container:
                if not container.streams.video:
                    raise DataError("has no video stream")
                stream = container.streams.video[0]
                codec = stream.codec_context
                if codec is None:
                    raise DataError("uses a video codec that FFmpeg cannot decode")
                if codec.width * codec.height > MAX_FRAME_PIXELS:
                    raise DataError(
                        f"is {codec.width} x {codec.height}; "
                        f"the limit is {MAX_FRAME_PIXELS:,} pixels"
                    )
                validate_frame_count(stream.frames)
                codec.thread_type = "AUTO"
                codec.thread_count = _get_codec_thread_count()
                codec.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
                yield stream
        except (av.FFmpegError, OSError) as error:
            raise DataError(f"is a corrupt video ({error.strerror})") from None


def _get_codec_thread_count() -> int:
    return min(get_task_thread_count(), MAX_CODEC_THREAD_COUNT)


def validate_frame_count(frame_count: int) -> None:
    """Raise `DataError` if `frame_count` exceeds `MAX_FRAME_COUNT`."""
    if frame_count > MAX_FRAME_COUNT:
        raise DataError(f"has more frames than the limit of {MAX_FRAME_COUNT:,}")


def estimate_video_memory(path: Path) -> int:
    """Return the peak bytes that decoding a video takes, from its header."""
    with open_video_stream(path) as stream:
        return DECODER_BYTES_PER_PIXEL * stream.codec_context.width * stream.codec_context.height


class FrameConverter:
    """Converts the frames of `stream` to RGB uint8 (H, W, 3), as a player displays them.

    Large frames are downscaled during color conversion, but no side to below `min_side` pixels.
    """

    def __init__(self, stream: "av.VideoStream", min_side: int) -> None:
        import av

        self._reformatter = av.video.reformatter.VideoReformatter()
        self._pixel_aspect_ratio = float(np.clip(float(stream.sample_aspect_ratio or 1), 1 / 4, 4))
        self._min_side = min_side
        self._display_matrix: NDArray | None = None

    def convert_frame(self, frame: "av.VideoFrame") -> NDArray:
        """Return the image of `frame`. The first frame's display matrix applies to all."""
        if self._display_matrix is None:
            self._display_matrix = _get_display_matrix(frame)
        width = max(round(frame.width * self._pixel_aspect_ratio), 1)
        downscale = max(min(width, frame.height) // (2 * self._min_side), 1)
        converted_frame = self._reformatter.reformat(
            frame,
            width // downscale,
            frame.height // downscale,
            "rgb24",
            interpolation="AREA",
            threads=_get_codec_thread_count(),
        )
        return _apply_display_matrix(converted_frame.to_ndarray(), self._display_matrix)


def read_video(path: Path, min_side: int) -> Iterator[tuple[NDArray, int]]:
    """Yield each frame as `FrameConverter` returns it, with its time in nanoseconds."""
    frame_count = 0
    time_ns = -1
    with open_video_stream(path) as stream:
        converter = FrameConverter(stream, min_side)
        interval_ns = NANOSECONDS_PER_SECOND / get_frame_rate(stream)
        for frame in stream.container.decode(stream):
            stored_ns = None if frame.time is None else round(frame.time * NANOSECONDS_PER_SECOND)
            if stored_ns is not None and stored_ns > time_ns:
                time_ns = stored_ns
            else:
                time_ns = round(time_ns + interval_ns)
            if time_ns > 2**62:
                raise DataError(f"is a corrupt video (frame {frame_count:,} has an invalid time)")
            frame_count += 1
            validate_frame_count(frame_count)
            yield converter.convert_frame(frame), time_ns
        validate_completeness(stream, frame_count, time_ns / NANOSECONDS_PER_SECOND)


def get_frame_rate(stream: "av.VideoStream") -> Fraction:
    """Return the nominal frames per second."""
    return Fraction(stream.guessed_rate or DEFAULT_FRAME_RATE)


def validate_completeness(stream: "av.VideoStream", frame_count: int, last_time: float) -> None:
    """Raise `DataError` if a stream is empty, or ends early with a frame at `last_time` seconds."""
    if frame_count == 0:
        raise DataError("is a corrupt video (it has no frames)")
    declared_seconds = float((stream.duration or 0) * (stream.time_base or 0))
    min_seconds = (1 - MAX_MISSING_DURATION_FRACTION) * declared_seconds - 1
    if last_time + 2 / get_frame_rate(stream) < min_seconds:
        raise DataError(
            f"is a corrupt video (it ends at {last_time:.1f} of {declared_seconds:.1f} s)"
        )


def _get_display_matrix(frame: "av.VideoFrame") -> NDArray:
    """Return the (2, 2) matrix that maps a stored pixel's row vector (x, y) to the display."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return np.eye(2)
    return np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2].astype(float)


def _apply_display_matrix(image: NDArray, matrix: NDArray) -> NDArray:
    """Rotate `image` by a multiple of 90 degrees, and mirror it as front cameras may request."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        image = image.swapaxes(0, 1)
        matrix = matrix[::-1]
    row_step = -1 if matrix[1, 1] < 0 else 1
    column_step = -1 if matrix[0, 0] < 0 else 1
    return image[::row_step, ::column_step]


def write_video(path: Path, frames: Iterable[NDArray], size: tuple[int, int], fps: float) -> None:
    """Write RGB uint8 `frames` as H.264 in MP4. Both sides of `size` (height, width) are even."""
    import av

    with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "faststart"}) as container:
        frame_rate = Fraction(fps).limit_denominator(1001)
        encoder_options = {"crf": CONSTANT_RATE_FACTOR, "preset": "veryfast"}
        stream = container.add_stream("libx264", frame_rate, encoder_options)
        codec = stream.codec_context
        codec.height, codec.width = size
        codec.pix_fmt = "yuv420p"
        codec.colorspace = BT601_COLORSPACE  # The matrix that the conversion from RGB uses.
        codec.thread_count = thread_count = _get_codec_thread_count()
        reformatter = av.video.reformatter.VideoReformatter()
        for image in frames:
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame = reformatter.reformat(frame, size[1], size[0], "yuv420p", threads=thread_count)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
