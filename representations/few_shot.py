"""Labeled frames and few-shot sampling. For one seed, `pretrain` and `probe` get the same ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.core.validation import validate_int


def has_multiple_classes(clips: Clips) -> bool:
    """Return whether the labeled clips belong to at least two classes."""
    return len(np.unique(clips.labels[clips.labels >= 0])) > 1


def get_frame_labels(clips: Clips, frame_indices: NDArray) -> NDArray:
    """Return each frame's class index, or -1, with the shape of `frame_indices`."""
    return clips.labels[clips.clip[frame_indices]]


@dataclass(frozen=True)
class LabeledFrames:
    """A set of labeled frames, grouped by class.

    Attributes:
        clips: The clips that the frames are in.
        indices_by_class: One array of frame indices for each class that has any frames.
    """

    clips: Clips
    indices_by_class: list[NDArray]

    @classmethod
    def from_clips(cls, clips: Clips) -> Self:
        """Collect the labeled frames. Frames of one clip with the same viewpoint count once.

        Raises:
            DataError: Fewer than two classes have labels.
        """
        if not has_multiple_classes(clips):
            raise DataError(
                f"{clips.title}: has labels of fewer than two classes. Set "
                f"{format_option('labelled')} to a world, or to a directory of images with one "
                "subdirectory per class."
            )
        frame_indices = _find_distinct_views(clips)
        labels = get_frame_labels(clips, frame_indices)
        present_labels = np.unique(labels[labels >= 0])
        return cls(clips, [frame_indices[labels == label] for label in present_labels])

    @property
    def frame_indices(self) -> NDArray:
        """The indices of all the frames, ordered by class."""
        return np.concatenate(self.indices_by_class)

    def select_source_clips(self) -> Clips:
        """Return the whole clips that contain these frames, whose other frames look similar."""
        return self.clips.select(np.isin(self.clips.clip, self.clips.clip[self.frame_indices]))

    def sample_few_shot(self, labels_per_class: int, seed: int) -> "LabeledFrames":
        """Return `labels_per_class` random frames of each class, from as many clips as possible.

        Raises:
            DataError: A class has fewer frames than that.
        """
        smallest_class = min(self.indices_by_class, key=len)
        available_count = len(smallest_class)
        if available_count < validate_int("labels_per_class", labels_per_class):
            class_name = self.clips.classes[get_frame_labels(self.clips, smallest_class)[0]]
            raise DataError(
                f"{self.clips.title}: {labels_per_class:,} labels per class were requested, but "
                f"{class_name!r} has only {available_count:,} in train. Use at most "
                f"{format_option('labels_per_class', available_count)}, or add more images."
            )
        rng = np.random.default_rng([seed, *b"labels"])
        sampled_indices = []
        for class_indices in self.indices_by_class:
            shuffled_indices = rng.permutation(class_indices)
            # Round-robin: every clip contributes one frame before any contributes a second.
            ranks = _rank_within_groups(self.clips.clip[shuffled_indices])
            order = np.argsort(ranks, kind="stable")
            sampled_indices.append(shuffled_indices[order[:labels_per_class]])
        return LabeledFrames(self.clips, sampled_indices)

    def sample_balanced(self, rng: np.random.Generator, count: int) -> NDArray:
        """Return `count` frame indices, sampled with replacement and with a uniform class prior."""
        class_counts = np.bincount(rng.integers(len(self.indices_by_class), size=count))
        return np.concatenate(
            [
                rng.choice(self.indices_by_class[class_index], class_count)
                for class_index, class_count in enumerate(class_counts)
            ]
        )


def _find_distinct_views(clips: Clips) -> NDArray:
    """Return the sorted indices of the first frame of each (clip, viewpoint)."""
    # Columns 2 and 3 of a camera-to-world matrix are its viewing direction and its position.
    # Adding 0.0 turns -0.0 into 0.0, because rows are compared by their bytes.
    viewpoints = clips.cameras[:, :3, 2:].reshape(-1, 6).round(6) + 0.0
    # Every frame without a pose is distinct.
    viewpoints[~clips.posed, 0] = np.flatnonzero(~clips.posed)
    keys = np.c_[clips.clip, viewpoints]
    _, first_indices = np.unique(keys.view(f"V{keys[0].nbytes}"), return_index=True)
    return np.sort(first_indices)


def _rank_within_groups(group_ids: NDArray) -> NDArray:
    """Return, for each item, the number of earlier items with the same group id."""
    order = np.argsort(group_ids, kind="stable")
    sorted_ids = group_ids[order]
    ranks = np.empty(len(group_ids), int)
    ranks[order] = np.arange(len(group_ids)) - np.searchsorted(sorted_ids, sorted_ids)
    return ranks
