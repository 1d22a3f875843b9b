"""`Frames`: a lazy array of video frames."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from egoview.core.arrays import NDArray
from egoview.core.cache.row_cache import RowCache
from egoview.core.runtime.memory_budget import fits_in_memory

GAP_INTERVAL_COUNT = 5
"""A pause of more than this many median frame intervals is a gap."""
ITERATION_BATCH_BYTES = 2**24
MAX_CACHED_PIXEL_COUNT = 256**2
"""Frames with more pixels are computed on every access."""

type FrameReader = Callable[[NDArray], NDArray]
"""Returns the frames (N, height, width, 3) for N keys."""


class Frames:
    """uint8 RGB frames (F, height, width, 3), which are read or rendered when they are indexed.

    Args:
        read_frames: Returns the frames for some rows of `keys`.
        keys: One row, or one number, for each frame.
        size: (height, width).
    """

    dtype = np.dtype(np.uint8)
    ndim = 4

    def __init__(self, read_frames: FrameReader, keys: NDArray, size: tuple[int, int]) -> None:
        self._read_frames = read_frames
        self._keys = keys
        self.shape = (len(keys), *size, 3)

    @classmethod
    def from_array(cls, array: NDArray) -> Self:
        """Return the frames of `array` (F, height, width, 3), which is not copied."""
        return cls(partial(np.take, array, axis=0), np.arange(len(array)), array.shape[1:3])

    @classmethod
    def from_cached_function(
        cls, make_frames: FrameReader, frame_count: int, size: tuple[int, int]
    ) -> Self:
        """Return the frames that `make_frames` computes from their indices.

        Each is computed only once, if all of them fit in the memory budget.
        """
        pixel_count = size[0] * size[1]
        byte_count = frame_count * (3 * pixel_count + 1)
        if pixel_count <= MAX_CACHED_PIXEL_COUNT and fits_in_memory(byte_count):
            cache = RowCache((frame_count, *size, 3), np.uint8, None, "frames")
            make_frames = partial(_read_cached_frames, cache, make_frames)
        return cls(make_frames, np.arange(frame_count), size)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<Frames of shape {self.shape}>"

    def __getitem__(self, index: Any) -> NDArray:
        frame_index, *pixel_index = index if isinstance(index, tuple) else (index,)
        if frame_index is Ellipsis:
            return self[:][index]
        keys = self._keys[frame_index]
        batch_shape = keys.shape[: keys.ndim - self._keys.ndim + 1]
        keys = keys.reshape(-1, *self._keys.shape[1:])
        images = self._read_frames(keys) if len(keys) else np.zeros(0, np.uint8)
        images = images.reshape(*batch_shape, *self.shape[1:])
        return images[(*[slice(None)] * len(batch_shape), *pixel_index)]

    def __iter__(self) -> Iterator[NDArray]:
        batch_size = max(ITERATION_BATCH_BYTES // int(np.prod(self.shape[1:])), 1)
        for start in range(0, len(self), batch_size):
            yield from self[start : start + batch_size]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self[:], dtype)

    def select(self, frame_indices: NDArray) -> "Frames":
        """Return the frames at `frame_indices`, without reading them."""
        return Frames(self._read_frames, self._keys[frame_indices], self.shape[1:3])


def compute_median_interval(times: NDArray) -> float:
    """Return the median positive difference between consecutive `times`, or 0 if there is none."""
    intervals = np.diff(times)
    positive_intervals = intervals[intervals > 0]
    return float(np.median(positive_intervals)) if len(positive_intervals) else 0.0


def _read_cached_frames(
    cache: RowCache, make_frames: FrameReader, frame_indices: NDArray
) -> NDArray:
    return cache.get_rows(frame_indices, lambda missing: make_frames(frame_indices[missing]))
