"""The interface to frames that are stored inside a container file, such as a ROS bag."""

from collections.abc import Iterator
from typing import Protocol

from egoview.core.arrays import NDArray


class FrameStream(Protocol):
    """One camera's frames in a container. It is picklable, and holds no open file."""

    @property
    def key(self) -> str:
        """Identifies the stream within its container, as a topic or a dataset path does."""

    def estimate_memory(self) -> float:
        """Return the peak bytes that `read_frames` needs."""

    def read_frames(self) -> Iterator[tuple[NDArray, int]]:
        """Yield each frame, RGB uint8 (H, W, 3), with its time in nanoseconds, in ascending order.

        It runs on a worker thread, and may be closed before it is exhausted.

        Raises:
            DataError: The stream is unreadable. The message omits the container's path.
        """
