"""Base class of the lazy disk caches of assets, such as decoded files and generated rooms."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.blob_store import Blob, BlobStore
from egoview.core.errors import DataError

type Variant = Any
"""Selects one of an item's assets, such as an image size or the name of a part. It is hashable."""


class AssetCache(ABC):
    """The assets of a list of items. Each is built on first use and stored in a `BlobStore`.

    A subclass implements `build_assets`, and `estimate_memory` if building needs much memory.

    Args:
        hashes: A content hash for each item. Items with equal hashes share their assets.
        store: Where the assets are stored.
        description: A plural noun for the items, used in messages.
    """

    def __init__(self, hashes: Sequence[str], store: BlobStore, description: str) -> None:
        self.hashes = list(hashes)
        self.store = store
        self.description = description
        self._offsets_by_variant: dict[Variant, NDArray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_offsets_by_variant": {}}

    @abstractmethod
    def build_assets(self, index: int, variant: Variant) -> Mapping[Variant, Blob]:
        """Return, by variant, the requested asset of an item and any that are built with it.

        It runs on a worker thread.

        Raises:
            DataError: The item's source is unreadable.
        """

    def estimate_memory(self, index: int, variant: Variant) -> float:
        """Return the peak bytes that `build_assets` needs. It may raise `DataError` too."""
        return 0

    def get_item_name(self, index: int) -> str:
        """Return the name of an item for error messages."""
        return f"one of the {self.description}"

    def build_missing(
        self, indices: Sequence[int], variant: Variant, verify: bool = False
    ) -> dict[int, DataError]:
        """Build the missing assets of these items, and return the errors by item index.

        With `verify`, corrupt assets are rebuilt too. That reads every asset, so it is normally
        left to their first use.
        """

        def build_blobs(position: int) -> dict[str, Blob]:
            index = indices[position]
            assets = self.build_assets(index, variant)
            return {self._get_key(index, name): blob for name, blob in assets.items()}

        errors = self.store.add_missing(
            [self._get_key(index, variant) for index in indices],
            build_blobs,
            self.description,
            estimate_memory=lambda position: self.estimate_memory(indices[position], variant),
            verify=verify,
        )
        return {indices[position]: error for position, error in errors.items()}

    def _get_key(self, index: int, variant: Variant) -> str:
        return f"{self.hashes[index]}/{variant}".replace(" ", "")

    def get_offsets(self, indices: NDArray, variant: Variant) -> NDArray:
        """Return the int64 offsets of the items' assets in `store.buffer`, building any missing.

        Building replaces `store.buffer`, so read it after this call.

        Raises:
            DataError: An item's source is unreadable.
        """
        if variant not in self._offsets_by_variant:
            self._offsets_by_variant[variant] = np.full(len(self.hashes), -1)
        all_offsets = self._offsets_by_variant[variant]
        offsets = all_offsets[indices]
        if offsets.min(initial=0) >= 0:
            return offsets
        missing_indices = np.unique(indices[offsets < 0]).tolist()
        if errors := self.build_missing(missing_indices, variant, verify=True):
            index = min(errors)
            raise DataError(f"{self.get_item_name(index)}: {errors[index]}")
        all_offsets[missing_indices] = [
            self.store.spans[self._get_key(index, variant)].start for index in missing_indices
        ]
        return all_offsets[indices]

    def get_buffer_and_offsets(self, indices: NDArray, variant: Variant) -> tuple[NDArray, NDArray]:
        """Return a kernel's inputs: the uint32 buffer, and each item's offset in it."""
        offsets = self.get_offsets(indices, variant)
        return self.store.buffer, offsets

    def get_shared_buffer(self, buffer: NDArray) -> NDArray:
        """Return a buffer that all items use, on the device of the assets: here, the host."""
        return buffer

    def get_blobs(self, indices: NDArray, variant: Variant) -> list[NDArray]:
        """Return each item's asset as a uint32 view of the buffer."""
        self.get_offsets(indices, variant)
        spans = (self.store.spans[self._get_key(index, variant)] for index in indices.tolist())
        return [self.store.buffer[span.start : span.end] for span in spans]

    def get_buffer_from(self, index: int, variant: Variant) -> NDArray:
        """Return the uint32 buffer from the start of one item's asset to the end of the store."""
        (offset,) = self.get_offsets(np.array([index]), variant)
        return self.store.buffer[offset:]
