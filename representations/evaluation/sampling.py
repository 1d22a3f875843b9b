"""Deterministic subsampling of frames, so that every encoder is evaluated on the same ones."""

import numpy as np

from egoview.core.arrays import NDArray, ceil_divide
from egoview.core.data.clips import Clips

MAX_BLOCK_LENGTH = 128
"""Long recordings are subsampled, and divided into folds, in blocks of at most this many frames."""
MIN_SAMPLED_BLOCK_COUNT = 8


def sample_indices(count: int, max_count: int) -> NDArray:
    """Return at most `max_count` random indices below `count`, sorted, with a fixed seed."""
    return np.sort(np.random.default_rng(0).permutation(count)[:max_count])


def assign_blocks(clips: Clips, max_length: int) -> NDArray:
    """Return (F,) the block index of each frame. A block is a run of frames without a gap."""
    segment_starts = np.searchsorted(clips.stretch, clips.stretch)
    indices_in_segment = np.arange(len(clips.frames)) - segment_starts
    return np.cumsum(indices_in_segment % min(max_length, MAX_BLOCK_LENGTH) == 0) - 1


def sample_block_mask(clips: Clips, target_frame_count: int) -> NDArray:
    """Return bool (F,) that selects evenly spaced whole blocks, of about that many frames."""
    block_indices = assign_blocks(clips, max(target_frame_count // MIN_SAMPLED_BLOCK_COUNT, 1))
    last_block = block_indices[-1]
    sample_count = ceil_divide((last_block + 1) * target_frame_count, len(clips.frames))
    return np.isin(block_indices, np.linspace(0, last_block, sample_count).round())
