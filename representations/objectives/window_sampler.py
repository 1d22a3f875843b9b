"""Sampling of single frames, pairs, triplets and longer windows from clips."""

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.representations.motion.clip_motion import ClipMotion

NEGATIVE_DISTANCE_FACTOR = 2
"""Two samples of one clip are negatives if they are this many maximum sample spans apart."""


class WindowSampler:
    """Samples windows of frames in time order, each from within one gap-free segment."""

    def __init__(
        self, video: ClipMotion, length: int, max_gap: int, evenly_spaced: bool, needs_motion: bool
    ) -> None:
        """Find the segments that can hold a window.

        Args:
            video: The clips to sample from.
            length: The number of frames in a window.
            max_gap: The largest index difference between consecutive frames of a window.
            evenly_spaced: Use one gap for all the frames of a window.
            needs_motion: Use only frames whose motion is known.

        Raises:
            DataError: No segment has `length` frames.
        """
        self.length = length
        self.max_gap = max_gap
        self.evenly_spaced = evenly_spaced
        usable_indices = np.flatnonzero(video.known | (not needs_motion))
        # A skipped frame starts a new segment, as a gap in the clip does.
        skipped_counts = usable_indices - np.arange(len(usable_indices))
        segment_ids = video.clips.stretch[usable_indices] + skipped_counts
        _, starts, lengths = np.unique(segment_ids, return_index=True, return_counts=True)
        if lengths.max() < length:
            raise _make_short_clips_error(video, length, int(lengths.max()), needs_motion)
        is_long_enough = lengths >= length
        self._segment_starts = usable_indices[starts[is_long_enough]]
        self._segment_lengths = lengths[is_long_enough]
        self._cumulative_lengths = self._segment_lengths.cumsum()

    def sample_windows(self, rng: np.random.Generator, count: int) -> NDArray:
        """Return frame indices (count, length).

        A segment's probability is proportional to its length, and gaps are uniform among those
        that fit in the segment.
        """
        positions = rng.integers(self._cumulative_lengths[-1], size=(count, 1))
        segment_indices = np.searchsorted(self._cumulative_lengths, positions, "right")
        segment_lengths = self._segment_lengths[segment_indices]
        gap_count = self.length - 1
        max_gaps = np.clip((segment_lengths - 1) // max(gap_count, 1), 1, self.max_gap)
        distinct_gap_count = min(gap_count, 1) if self.evenly_spaced else gap_count
        gaps = rng.integers(1, max_gaps + 1, (count, distinct_gap_count))
        offsets = np.c_[
            np.zeros_like(segment_indices), np.broadcast_to(gaps, (count, gap_count)).cumsum(axis=1)
        ]
        spans = offsets[:, -1:]
        first_indices = self._segment_starts[segment_indices] + rng.integers(
            segment_lengths - spans
        )
        return first_indices + offsets


def _make_short_clips_error(
    video: ClipMotion, length: int, longest_length: int, needs_motion: bool
) -> DataError:
    sample_name = {2: "pair", 3: "triplet"}.get(length, "window")
    qualifier = " with a known motion" if needs_motion else ""
    if longest_length > 1:
        alternative = f"{format_option('method', 'drlim')}, which takes pairs"
    else:
        alternative = format_option("method", "supervised")
    return DataError(
        f"{video.clips.title}: its clips are too short for a {sample_name}, which is {length} "
        f"consecutive frames{qualifier}: the longest in this split has {longest_length}. "
        f"Give longer clips, or use {alternative}."
    )


def compute_negative_mask(video: ClipMotion, windows: NDArray, max_gap: int) -> NDArray:
    """Return bool (B, B), whether two of `windows` (B, T) are from different clips or far apart."""
    clip_indices = video.clips.clip[windows[:, 0]]
    centers = windows.mean(axis=1)
    min_distance = NEGATIVE_DISTANCE_FACTOR * max_gap * (windows.shape[1] - 1)
    is_other_clip = clip_indices[:, None] != clip_indices
    return is_other_clip | (np.abs(centers[:, None] - centers) > min_distance)
