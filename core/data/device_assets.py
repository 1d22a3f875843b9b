"""A GPU copy of an asset cache, from which kernels render and move without the host."""

import numpy as np
import torch
from torch import Tensor

from egoview.core.arrays import Array, NDArray, ceil_divide
from egoview.core.cache.asset_cache import AssetCache, Variant
from egoview.core.runtime import devices
from egoview.core.runtime.logging_setup import get_logger
from egoview.core.tensors import copy_to_device

logger = get_logger(__name__)

SIZE_SAMPLE_COUNT = 8
"""The total size is first estimated from this many items, before the others are built."""
COPY_CHUNK_WORD_COUNT = 2**24
BYTES_PER_WORD = 4


class AssetsTooLargeError(Exception):
    """A variant of the assets does not fit on the device, so the CPU has to render."""


class DeviceAssetCache:
    """The `AssetBuffers` of some items on a GPU. Each variant is copied on first use."""

    def __init__(self, assets: AssetCache, item_indices: NDArray, device: torch.device) -> None:
        self._assets = assets
        self._item_indices = np.unique(item_indices)
        self._device = device
        self._variants: dict[Variant, tuple[Tensor, Tensor]] = {}
        self._shared_buffers: dict[int, Tensor] = {}

    def get_buffer_and_offsets(self, indices: Tensor, variant: Variant) -> tuple[Tensor, Tensor]:
        """Return the int32 buffer of `variant`, and the offset of each item in it.

        Raises:
            AssetsTooLargeError: The variant does not fit on the device.
        """
        if variant not in self._variants:
            self._variants[variant] = self._copy_variant(variant)
        buffer, offsets = self._variants[variant]
        return buffer, offsets[indices]

    def get_shared_buffer(self, buffer: NDArray) -> Tensor:
        """Return the device copy of a buffer that all the items share."""
        if id(buffer) not in self._shared_buffers:
            self._shared_buffers[id(buffer)] = self._copy_buffer(buffer)
        return self._shared_buffers[id(buffer)]

    def _copy_buffer(self, buffer: NDArray) -> Tensor:
        return copy_to_device(buffer.view(np.int32), self._device)

    def _copy_variant(self, variant: Variant) -> tuple[Tensor, Tensor]:
        indices = self._item_indices
        sample_indices = indices[:: ceil_divide(len(indices), SIZE_SAMPLE_COUNT)]
        self._require_memory(self._assets.get_blobs(sample_indices, variant))
        blobs = self._assets.get_blobs(indices, variant)
        self._require_memory(blobs)

        lengths = np.array([len(blob) for blob in blobs])
        starts = lengths.cumsum() - lengths
        offsets = np.zeros(len(self._assets.hashes), np.int64)
        offsets[indices] = starts
        buffer = torch.empty(int(lengths.sum()), dtype=torch.int32, device=self._device)
        first_blobs = np.unique(starts // COPY_CHUNK_WORD_COUNT, return_index=True)[1]
        for first, end in zip(first_blobs, [*first_blobs[1:], len(blobs)], strict=True):
            chunk = np.concatenate(blobs[first:end])
            buffer[starts[first] :][: len(chunk)] = self._copy_buffer(chunk)
        return buffer, copy_to_device(offsets, self._device)

    def _require_memory(self, sample_blobs: list[NDArray]) -> None:
        mean_length = np.mean([len(blob) for blob in sample_blobs])
        byte_count = BYTES_PER_WORD * mean_length * len(self._item_indices)
        if not devices.fits_on_device(self._device, byte_count):
            logger.warning(
                f"The {self._assets.description} take {byte_count / 1e9:.1f} GB, too much to keep "
                "on the GPU, so they are rendered on the CPU."
            )
            raise AssetsTooLargeError


def are_valid_tensors(
    scene_indices: Array, poses: Array, scene_count: int, pose_width: int
) -> bool:
    """Return whether both arguments of `render` are valid tensors, with one read by the host."""
    if not (isinstance(scene_indices, Tensor) and isinstance(poses, Tensor)):
        return False
    if scene_indices.ndim != 1 or scene_indices.dtype not in (torch.int32, torch.int64):
        return False
    if poses.shape != (len(scene_indices), pose_width):
        return False
    is_in_range = ((scene_indices >= 0) & (scene_indices < scene_count)).all()
    return bool(is_in_range & poses.isfinite().all())
