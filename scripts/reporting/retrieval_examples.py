"""Finds the probe report's qualitative examples: analogous frame pairs and sequence completions."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray, ceil_divide
from egoview.representations.evaluation.probe import Probe
from egoview.representations.evaluation.retrieval import compute_distances
from egoview.representations.evaluation.sampling import sample_indices
from egoview.representations.evaluation.sequence_completion import extrapolate_features
from egoview.representations.motion.motion_patterns import format_motion, sample_frame_pairs
from egoview.scripts.reporting.html_rendering import encode_image_url

QUERY_PAIR_COUNT = 6
MAX_CANDIDATE_PAIRS = 8000
MIN_QUERY_DISTANCE_IN_GAPS = 8
"""A pair of the query's clip that starts nearer than so many frame gaps is a trivial match."""
SEQUENCE_COUNT = 4
RETRIEVED_FRAME_COUNT = 3


@dataclass(frozen=True)
class FramePairExample:
    """The data URLs of two frames, and the ego-motion between them as text."""

    image_urls: list[str]
    motion: str


@dataclass(frozen=True)
class RetrievedFrame:
    """A frame, and how many frames after the true one it is. None means another clip."""

    image_url: str
    frame_offset: int | None


@dataclass(frozen=True)
class CompletionExample:
    """Two frames, the true third frame, and the frames nearest to the extrapolated features."""

    input_urls: list[str]
    target_url: str
    retrieved_frames: list[RetrievedFrame]


def _encode_frames(probe: Probe, frame_indices: NDArray) -> list[str]:
    frames = probe.clip_motion.clips.frames[frame_indices]
    return [encode_image_url(frame, "png") for frame in frames]


class FramePairRetriever:
    """Finds, for query pairs of each motion pattern, the pair with the nearest feature change."""

    def __init__(self, probe: Probe, pixel_features: Tensor) -> None:
        self._probe = probe
        trials = probe.trials["atomic"]
        queries_per_trial = ceil_divide(QUERY_PAIR_COUNT, len(trials))
        query_pairs = [
            trial.test_pairs[sample_indices(len(trial.test_pairs), queries_per_trial)]
            for trial in trials
        ]
        self._query_pairs = np.vstack(query_pairs)[:QUERY_PAIR_COUNT]
        pairs = sample_frame_pairs(probe.clip_motion, 2 * probe.gap)
        candidate_indices = sample_indices(len(pairs.first), MAX_CANDIDATE_PAIRS)
        self._candidate_pairs = np.c_[pairs.first, pairs.second][candidate_indices]
        self._pixel_matches = self._find_nearest_pairs(pixel_features)

    def _find_nearest_pairs(self, features: Tensor) -> list[NDArray]:
        clip_indices = self._probe.clip_motion.clips.clip
        candidate_starts, candidate_ends = self._candidate_pairs.T
        candidate_changes = features[candidate_ends] - features[candidate_starts]
        min_frame_distance = MIN_QUERY_DISTANCE_IN_GAPS * self._probe.gap
        matches = []
        for query_start, query_end in self._query_pairs:
            query_change = features[query_end] - features[query_start]
            distances = (candidate_changes - query_change).norm(dim=1).numpy()
            is_trivial = clip_indices[candidate_starts] == clip_indices[query_start]
            is_trivial &= np.abs(candidate_starts - query_start) < min_frame_distance
            matches.append(self._candidate_pairs[np.lexsort([distances, is_trivial])[0]])
        return matches

    def render_examples(self, features: Tensor) -> list[list[FramePairExample]]:
        """Return a row for each query: itself, its match in `features`, and its match in pixels."""
        clip_motion = self._probe.clip_motion
        feature_matches = self._find_nearest_pairs(features)
        return [
            [
                FramePairExample(
                    _encode_frames(self._probe, pair),
                    format_motion(clip_motion.motion(*pair), clip_motion),
                )
                for pair in row
            ]
            for row in zip(self._query_pairs, feature_matches, self._pixel_matches, strict=True)
        ]


def render_completion_examples(probe: Probe, features: Tensor) -> list[CompletionExample]:
    """Return some of the probe's sequences, with the frames that `features` (N, D) retrieve."""
    if probe.sequences is None:
        return []
    sequences = probe.sequences.frames[:SEQUENCE_COUNT]
    distractors = probe.sequences.distractors[:SEQUENCE_COUNT]
    # The true frame is last, so that it loses a tie.
    candidates = np.c_[sequences[:, 2], distractors][:, ::-1].copy()
    distances = compute_distances(extrapolate_features(features, sequences), features, candidates)
    ranking = distances.argsort(stable=True).numpy()[:, :RETRIEVED_FRAME_COUNT]
    clip_indices = probe.clip_motion.clips.clip
    examples = []
    for sequence, nearest in zip(
        sequences, np.take_along_axis(candidates, ranking, 1), strict=True
    ):
        *input_urls, target_url = _encode_frames(probe, sequence)
        target_index = sequence[2]
        nearest = nearest[nearest >= 0]  # -1 pads a sequence that has few distractors.
        retrieved_frames = []
        for frame_index, image_url in zip(nearest, _encode_frames(probe, nearest), strict=True):
            is_same_clip = clip_indices[frame_index] == clip_indices[target_index]
            frame_offset = int(frame_index - target_index) if is_same_clip else None
            retrieved_frames.append(RetrievedFrame(image_url, frame_offset))
        examples.append(CompletionExample(input_urls, target_url, retrieved_frames))
    return examples
