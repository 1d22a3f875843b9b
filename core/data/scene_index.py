"""The metadata of a world's scenes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray, to_numpy
from egoview.core.data.fingerprints import FingerprintReader, Fingerprints
from egoview.core.data.relations import Relation
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import UsageError


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneIndex:
    """Names, labels, hashes and splits of N scenes, which may be a subset of a dataset.

    A scene's index is its row here. Its id is its row in the whole dataset, and is what renderers
    and caches use.

    Attributes:
        names: The name of each scene.
        classes: The class names, which are the same in every split.
        labels: (N,) int64 indices into `classes`, or -1 for an unlabeled scene.
        hashes: The content hash of each scene. Empty if unknown.
        splits: (N,) the split of each scene, or "all" if none has been assigned.
        linked_groups: For each scene, a key that it shares with related scenes. Empty if unknown.
        ids: (N,) the id of each scene.
        total_scene_count: The number of scenes in the whole dataset.
        skipped: The files that were left out of the dataset.
        relations: Why scenes of the whole dataset are in one of `linked_groups`.
        dataset_hashes: The hashes of the whole dataset's scenes, images and recordings.
        fingerprint_reader: The source of perceptual fingerprints. None for generated scenes.
    """

    names: list[str]
    classes: list[str]
    labels: NDArray
    hashes: list[str]
    splits: NDArray
    linked_groups: list[str]
    ids: NDArray
    total_scene_count: int
    skipped: list[SkippedFile]
    relations: Sequence[Relation] = ()
    dataset_hashes: Sequence[str] = ()
    fingerprint_reader: FingerprintReader | None = None

    @classmethod
    def create(
        cls,
        names: Sequence[str],
        classes: Sequence[str] = (),
        labels: ArrayLike | None = None,
        hashes: Sequence[str] = (),
        *,
        splits: NDArray | None = None,
        linked_groups: Sequence[str] = (),
        skipped: Sequence[SkippedFile] = (),
        relations: Sequence[Relation] = (),
        fingerprint_reader: FingerprintReader | None = None,
    ) -> Self:
        """Return the index of a whole dataset. The arguments are as in the class's attributes.

        Raises:
            UsageError: `labels` does not hold one class index, or -1, for each name.
        """
        scene_count = len(names)
        label_array = np.full(scene_count, -1) if labels is None else np.array(labels, np.int64)
        if label_array.shape != (scene_count,):
            raise UsageError(
                f"labels must have shape ({scene_count},), with one index into classes for each "
                f"name, got {label_array.shape}"
            )
        invalid_labels = label_array[(label_array < -1) | (label_array >= len(classes))]
        if len(invalid_labels):
            raise UsageError(
                f"labels must be -1 or an index into classes, which has length {len(classes)}, "
                f"got {invalid_labels[0]}"
            )
        return cls(
            names=list(names),
            classes=list(classes),
            labels=label_array,
            hashes=list(hashes),
            splits=np.full(scene_count, "all") if splits is None else splits,
            linked_groups=list(linked_groups),
            ids=np.arange(scene_count),
            total_scene_count=scene_count,
            skipped=list(skipped),
            relations=relations,
            dataset_hashes=hashes if fingerprint_reader else (),
            fingerprint_reader=fingerprint_reader,
        )

    def __len__(self) -> int:
        return len(self.names)

    @property
    def split_groups(self) -> list[str]:
        """For each scene, a key that it shares with the scenes that must be in the same split."""
        return (
            self.linked_groups
            or self.hashes
            or [f"{index} {name}" for index, name in enumerate(self.names)]
        )

    def read_fingerprints(self) -> Fingerprints | None:
        """Return the perceptual fingerprints of these scenes, if they have any."""
        return self.fingerprint_reader(self.ids) if self.fingerprint_reader else None

    def select(self, scene_indices: ArrayLike) -> Self:
        """Return the index of the scenes at `scene_indices` (M,), which keep their ids."""
        indices = self.validate_indices(scene_indices)

        def select_items(items: list[str]) -> list[str]:
            return [items[index] for index in indices] if items else []

        return replace(
            self,
            names=select_items(self.names),
            labels=self.labels[indices],
            hashes=select_items(self.hashes),
            splits=self.splits[indices],
            linked_groups=select_items(self.linked_groups),
            ids=self.ids[indices],
        )

    def validate_indices(self, scene_indices: ArrayLike) -> NDArray:
        """Return `scene_indices` as int64 (M,), after checking that they are in range."""
        indices = to_numpy(scene_indices)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise UsageError(
                f"scenes must be integers of shape (N,), got {indices.dtype} {indices.shape}"
            )
        scene_count = len(self.names)
        if indices.size and (indices.min() < 0 or indices.max() >= scene_count):
            invalid_index = indices[(indices < 0) | (indices >= scene_count)][0]
            raise UsageError(
                f"there is no scene {invalid_index}: scenes must be from 0 to {scene_count - 1}"
            )
        return indices.astype(np.int64, copy=False)


EMPTY_SCENE_INDEX = SceneIndex.create([])
