"""A disk cache of the frames of images, videos and view grids, decoded once for each size."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from egoview.core.arrays import NDArray
from egoview.core.cache.asset_cache import AssetCache
from egoview.core.cache.blob_store import Blob, BlobStore
from egoview.core.cache.directories import require_disk_space
from egoview.core.data.fingerprints import THUMBNAIL_SIZE, create_thumbnail
from egoview.core.data.frames import Frames
from egoview.core.errors import DataError
from egoview.core.hashing import compute_hash
from egoview.envs.formats.file_hashes import read_verified_bytes, verify_file_hash
from egoview.envs.formats.filesystem import read_bytes
from egoview.envs.formats.frame_streams import FrameStream
from egoview.envs.formats.images import decode_image, estimate_image_memory, resize_image
from egoview.envs.formats.videos import estimate_video_memory, is_video, read_video
from egoview.envs.formats.view_grids import estimate_grid_memory, is_view_grid, read_grid_views

FRAME_CACHE_VERSION = 4
"""Increment this when a change alters the decoded frames, to invalidate existing caches."""
DEFAULT_FRAME_SIZES = ((64, 64), (32, 32))
"""These sizes are built together, in one pass over a file."""
TAGS_VARIANT: Final = "tags"
THUMBNAIL_BYTES = 3 * math.prod(THUMBNAIL_SIZE)
DISK_SPACE_CHECK_INTERVAL = 1024
"""The number of frames between two checks of the free disk space."""

type FrameVariant = tuple[int, int] | Literal["tags"]
"""A frame size (height, width), or `TAGS_VARIANT`."""


class FrameCache(AssetCache):
    """The decoded frames of files. A frame key is a pair (file index, frame index in that file).

    The frames of a video or a view grid are written to disk as they are decoded. Each also has an
    int64 tag: its time in nanoseconds in a video, and a hash of its pixels in a view grid.

    Each stored frame is followed by a thumbnail of the whole original, for its fingerprint.

    Args:
        root: The dataset directory.
        file_hashes: The content hash of each file, keyed by its path relative to `root`.
        crop: Center-crop frames that have another aspect ratio, instead of stretching them.
        streams: The reader of each absolute path that stands for a stream in a container file.
    """

    def __init__(
        self,
        root: Path,
        file_hashes: Mapping[Path, str],
        crop: bool = True,
        streams: Mapping[Path, FrameStream] | None = None,
    ) -> None:
        store = BlobStore("frames", str(root), crop, FRAME_CACHE_VERSION, dataset=root)
        super().__init__(list(file_hashes.values()), store, "files")
        self.paths = [root / file for file in file_hashes]
        self.streams = dict(streams or {})
        self._crop = crop

    def get_item_name(self, index: int) -> str:
        return str(self.paths[index])

    def estimate_memory(self, index: int, variant: FrameVariant) -> float:
        path = self.paths[index]
        if path in self.streams:
            return self.streams[path].estimate_memory()
        if is_video(path):
            return estimate_video_memory(path)
        if is_view_grid(path):
            return estimate_grid_memory(path)
        return estimate_image_memory(path) + 3 * sum(map(math.prod, _get_sizes_to_build(variant)))

    def build_assets(self, index: int, variant: FrameVariant) -> Mapping[FrameVariant, Blob]:
        path = self.paths[index]
        sizes = _get_sizes_to_build(variant)
        if not self._has_multiple_frames(path):
            image = decode_image(read_verified_bytes(path, self.hashes[index]))
            return dict(self._encode_frame(image, sizes).items())
        if path not in self.streams:
            verify_file_hash(path, self.hashes[index])
        frame_files = {size: tempfile.TemporaryFile(dir=self.store.path) for size in sizes}  # noqa: SIM115
        tags = []
        for image, tag in self._read_tagged_frames(path, min_side=max(map(max, sizes))):
            tags.append(tag)
            for size, record in self._encode_frame(image, sizes).items():
                frame_files[size].write(record)
            if len(tags) % DISK_SPACE_CHECK_INTERVAL == 0:
                written_bytes = frame_files[sizes[0]].tell()
                require_disk_space(self.store.path, written_bytes, path.name, announce=False)
        assets: dict[FrameVariant, Blob] = {TAGS_VARIANT: np.array([len(tags), *tags], np.int64)}
        assets.update(frame_files.items())
        return assets

    def _has_multiple_frames(self, path: Path) -> bool:
        return path in self.streams or is_video(path) or is_view_grid(path)

    def _read_tagged_frames(self, path: Path, min_side: int) -> Iterator[tuple[NDArray, int]]:
        if path in self.streams:
            return self.streams[path].read_frames()
        if is_video(path):
            return read_video(path, min_side)
        # 15 hexadecimal digits fit in an int64.
        return ((view, int(compute_hash(view)[:15], 16)) for view in read_grid_views(path))

    def _encode_frame(
        self, image: NDArray, sizes: Sequence[tuple[int, int]]
    ) -> dict[tuple[int, int], NDArray]:
        """Return for each size the bytes of the resized frame, followed by its thumbnail."""
        thumbnail = create_thumbnail(image)
        return {
            size: np.concatenate([resize_image(image, size, self._crop), thumbnail], axis=None)
            for size in sizes
        }

    def read_aspect_ratio(self, file_index: int) -> float:
        """Return the width of a file's original frames, divided by their height."""
        path = self.paths[file_index]
        if self._has_multiple_frames(path):
            image, _ = next(self._read_tagged_frames(path, min_side=2**16))
        else:
            image = decode_image(read_bytes(path))
        return image.shape[1] / image.shape[0]

    def get_tags(self, file_index: int) -> NDArray:
        """Return the int64 tag of each frame of a video or a view grid."""
        # The buffer is uint32, and holds the int64 count followed by the int64 tags.
        buffer = self.get_buffer_from(file_index, TAGS_VARIANT)
        return buffer[2 : 2 + 2 * int(buffer[0])].view(np.int64)

    def get_frames(self, frame_keys: NDArray, size: tuple[int, int]) -> NDArray:
        """Return RGB uint8 frames (N, height, width, 3) for `frame_keys` (N, 2)."""
        return self._read_images(self._get_byte_offsets(frame_keys, size), size)

    def open_thumbnails(
        self, frame_keys: NDArray, size: tuple[int, int] = DEFAULT_FRAME_SIZES[1]
    ) -> Frames:
        """Return lazy thumbnails. `size` selects the stored frames that they are read from."""
        return Frames(partial(self._read_thumbnails, size=size), frame_keys, THUMBNAIL_SIZE)

    def _read_thumbnails(self, frame_keys: NDArray, size: tuple[int, int]) -> NDArray:
        byte_offsets = self._get_byte_offsets(frame_keys, size) + 3 * math.prod(size)
        return self._read_images(byte_offsets, THUMBNAIL_SIZE)

    def _get_byte_offsets(self, frame_keys: NDArray, size: tuple[int, int]) -> NDArray:
        record_bytes = 3 * math.prod(size) + THUMBNAIL_BYTES
        return 4 * self.get_offsets(frame_keys[:, 0], size) + record_bytes * frame_keys[:, 1]

    def _read_images(self, byte_offsets: NDArray, size: tuple[int, int]) -> NDArray:
        windows = sliding_window_view(self.store.buffer.view(np.uint8), 3 * math.prod(size))
        return windows[byte_offsets].reshape(-1, *size, 3)

    def get_frame_hashes(self, frame_keys: Sequence[Sequence[int]]) -> list[str]:
        """Return a content hash for each frame key."""
        grid_tags = {
            index: self.get_tags(index)
            for index, path in enumerate(self.paths)
            if is_view_grid(path)
        }
        is_video_file = [path in self.streams or is_video(path) for path in self.paths]

        def get_frame_hash(file_index: int, frame_index: int) -> str:
            if file_index in grid_tags:
                return f"{grid_tags[file_index][frame_index]:x}"
            if is_video_file[file_index]:
                return compute_hash(self.hashes[file_index], frame_index)
            return self.hashes[file_index]

        return [get_frame_hash(*frame_key) for frame_key in frame_keys]


def build_frame_cache(
    root: Path,
    file_hashes: Mapping[Path, str],
    size: tuple[int, int],
    crop: bool = True,
    streams: Mapping[Path, FrameStream] | None = None,
) -> tuple[FrameCache, dict[int, DataError]]:
    """Decode files at `size`, and return a cache of the readable ones and the others' errors.

    The errors are keyed by index in `file_hashes`. See `FrameCache` for the arguments.
    """
    frame_cache = FrameCache(root, file_hashes, crop, streams)
    errors = frame_cache.build_missing(range(len(file_hashes)), size)
    if errors:
        readable_files = [file for index, file in enumerate(file_hashes) if index not in errors]
        frame_cache = FrameCache(
            root, {file: file_hashes[file] for file in readable_files}, crop, streams
        )
    return frame_cache, errors


def _get_sizes_to_build(variant: FrameVariant) -> Sequence[tuple[int, int]]:
    if variant == TAGS_VARIANT or variant in DEFAULT_FRAME_SIZES:
        return DEFAULT_FRAME_SIZES
    return [variant]
