"""Train, val and test splits of clips: by clip where there are enough, and otherwise by time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.data.frames import compute_median_interval
from egoview.core.data.scene_splits import (
    DUPLICATE_SPLIT,
    HELD_OUT_FRACTIONS,
    assign_splits,
    compute_split_groups,
    is_unsplit,
    make_empty_split_error,
)

GAP_SPLIT = "gap"
"""Marks the frames that are left out before a held-out block, because they would resemble it."""
GAP_FRACTION = 0.05
"""The length of that gap, as a fraction of its clip."""
MAX_GAP_SECONDS = 10.0
MIN_HELD_OUT_FRAME_COUNT = 2


def assign_frame_splits(
    clips: Clips, split_groups: Sequence[str], predefined_splits: Sequence[str] | None = None
) -> NDArray:
    """Return the split (F,) of each frame. The other arguments are as in `assign_splits`.

    A held-out split that receives no whole clip receives the end of each training clip. Clips
    that overlap or continue each other count as one there.
    """
    splits = assign_splits(split_groups, clips.labels.tolist(), predefined_splits)[clips.clip]
    if predefined_splits is not None and DUPLICATE_SPLIT in splits and "train" not in splits:
        splits = _divide_groups(clips, split_groups, predefined_splits)
    for split, fraction in HELD_OUT_FRACTIONS.items():
        if split in splits:
            continue
        for frame_indices, times in _iterate_timelines(clips):
            train_positions = np.flatnonzero(splits[frame_indices] == "train")
            held_out_count = max(round(fraction * len(train_positions)), MIN_HELD_OUT_FRAME_COUNT)
            if len(train_positions) < 3 * held_out_count:
                continue
            held_out_positions = train_positions[-held_out_count:]
            gap_length = max(round(GAP_FRACTION * len(frame_indices)), 1)
            gap_positions = train_positions[-held_out_count - gap_length : -held_out_count]
            if clips.timed:
                seconds_before = times[held_out_positions[0]] - times[gap_positions]
                gap_positions = gap_positions[seconds_before <= MAX_GAP_SECONDS]
            splits[frame_indices[gap_positions]] = GAP_SPLIT
            splits[frame_indices[held_out_positions]] = split
    return splits


def _divide_groups(
    clips: Clips, split_groups: Sequence[str], predefined_splits: Sequence[str]
) -> NDArray:
    """Return frame splits for a dataset whose own split divides each drive, such as by time.

    Only the training frames that a held-out clip also has are duplicates.
    """
    keys = [
        f"{group} {split}" for group, split in zip(split_groups, predefined_splits, strict=True)
    ]
    groups = compute_split_groups(clips.hashes, keys)
    splits = assign_splits(groups, clips.labels.tolist(), predefined_splits)[clips.clip]
    if clips.identity.timelines is None:
        return splits
    timeline_ids, positions = clips.identity.timelines.T
    for start, end in pairwise(clips.bounds):
        if splits[start] in HELD_OUT_FRACTIONS:
            is_shared = (positions[start] - 0.5 < positions) & (
                positions < positions[end - 1] + 0.5
            )
            is_shared &= timeline_ids == timeline_ids[start]
            splits[is_shared & (splits == "train")] = DUPLICATE_SPLIT
    return splits


def _iterate_timelines(clips: Clips) -> Iterator[tuple[NDArray, NDArray]]:
    """Yield the frame indices, in time order, and the times of each set of linked clips."""
    if clips.identity.timelines is None:
        for start, end in pairwise(clips.bounds):
            yield np.arange(start, end), clips.times[start:end]
        return
    timeline_ids, positions = clips.identity.timelines.T
    order = np.lexsort((positions, timeline_ids))
    for indices in np.split(order, np.flatnonzero(np.diff(timeline_ids[order])) + 1):
        first_clip_indices = indices[clips.clip[indices] == clips.clip[indices].min()]
        times = clips.times[first_clip_indices]
        if len(times) < len(indices):
            times = positions[indices] * compute_median_interval(times)
        yield indices, times


def select_clip_split(clips: Clips, split: str) -> Clips:
    """Return one split of `clips`. Missing splits are assigned first.

    Raises:
        EmptySplitError: The split is empty.
    """
    if split == "all":
        return clips
    if is_unsplit(clips.splits):
        clips = clips.replace(splits=assign_frame_splits(clips, clips.hashes))
    if split not in clips.splits:
        raise make_empty_split_error(
            clips.title, split, clips.splits, "frames", bool(clips.identity.relations)
        )
    return clips.select(clips.splits == split)
