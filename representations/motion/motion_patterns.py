"""Motion patterns: a few frequent ego-motions, and the frame pairs that match them."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple, Self

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.representations.motion.clip_motion import ROTATION_COLUMNS, ClipMotion, PatternsLike

DEFAULT_MAX_GAP_SECONDS = 0.8
"""The longest time between the two frames of a pair, unless the user sets `gap`."""
CLUSTER_COUNT = 6
MAX_PATTERN_COUNT = 3
MIN_PATTERN_NORM = 0.1
"""Smaller cluster centers, in units of `ClipMotion.scale`, count as no motion."""
MAX_SAMPLED_PAIRS = 400_000
MAX_CLUSTERED_PAIRS = 20_000
MATCH_TOLERANCE = 0.5
"""A motion matches a pattern if their distance is below this fraction of the pattern's norm."""
MIN_MATCHED_FRACTION = 0.05
"""The tolerance of clustered patterns is raised until this fraction of the pairs match."""
MIN_DISPLAYED_COMPONENT = 0.15
"""`format_motion` omits components that are smaller than this fraction of the largest."""


class FramePairs(NamedTuple):
    """Pairs of frame indices, `first` (N,) and `second` (N,), and their `motions` (N, K)."""

    first: NDArray
    second: NDArray
    motions: NDArray


def sample_frame_pairs(video: ClipMotion, max_gap: int) -> FramePairs:
    """Return the pairs with a known motion that are up to `max_gap` frames apart, in time order.

    A long video gives a fixed random subset of at most `MAX_SAMPLED_PAIRS`.
    """
    candidate_count = len(video.ahead) * max_gap
    rng = np.random.default_rng(0)
    pair_ids = np.sort(
        rng.choice(candidate_count, min(candidate_count, MAX_SAMPLED_PAIRS), replace=False)
    )
    first = pair_ids // max_gap
    gaps = pair_ids % max_gap + 1
    is_same_segment = gaps <= video.ahead[first]
    first, second = first[is_same_segment], (first + gaps)[is_same_segment]
    is_known = video.known[first] & video.known[second]
    first, second = first[is_known], second[is_known]
    return FramePairs(first, second, video.motion(first, second))


@dataclass(frozen=True)
class MotionPatterns:
    """A set of G motion patterns.

    Attributes:
        motions: (G, K) in the units of `ClipMotion.motion`.
        scale: (K,) the `ClipMotion.scale` by which motions are divided before they are compared.
        tolerance: The largest relative error at which a motion matches a pattern.
    """

    motions: NDArray
    scale: NDArray
    tolerance: float = MATCH_TOLERANCE

    def __len__(self) -> int:
        return len(self.motions)

    @classmethod
    def from_clustering(cls, video: ClipMotion, pairs: FramePairs) -> Self:
        """Cluster the motions by k-means, and keep the largest, which change the image most."""
        from sklearn.cluster import KMeans

        stride = len(pairs.motions) // MAX_CLUSTERED_PAIRS + 1
        scaled_motions = pairs.motions[::stride] / video.scale
        cluster_count = min(CLUSTER_COUNT, len(np.unique(scaled_motions.round(3), axis=0)))
        labels = KMeans(cluster_count, n_init=4, random_state=0).fit_predict(scaled_motions)
        centers = np.array(
            [scaled_motions[labels == label].mean(axis=0) for label in np.unique(labels)]
        )
        norms = np.linalg.norm(centers, axis=1)
        pattern_count = min(MAX_PATTERN_COUNT, np.count_nonzero(norms > MIN_PATTERN_NORM))
        largest_indices = np.argsort(-norms, kind="stable")[:pattern_count]
        patterns = cls(centers[largest_indices] * np.nan_to_num(video.scale, posinf=0), video.scale)
        if not len(patterns):
            return patterns
        # If the motion has many components, few pairs are close to any one pattern.
        _, errors = patterns.match_motions(pairs.motions)
        required_tolerance = float(np.quantile(errors, MIN_MATCHED_FRACTION))
        return replace(patterns, tolerance=max(MATCH_TOLERANCE, required_tolerance))

    @classmethod
    def from_option(cls, value: PatternsLike, video: ClipMotion, pairs: FramePairs) -> Self:
        """Parse the user's `patterns` option, in which a camera's angles are in degrees.

        Raises:
            UsageError: `value` is not rows of K finite numbers.
            DataError: None of `pairs` matches one of the patterns.
        """
        motions = _parse_motions(value, video.motion_names)
        patterns = cls(motions / get_display_unit_factors(video), video.scale)
        pattern_indices, _ = patterns.match_motions(pairs.motions)
        unmatched_indices = np.setdiff1d(np.arange(len(patterns)), pattern_indices)
        if len(unmatched_indices):
            unmatched = format_motion(patterns.motions[unmatched_indices[0]], video)
            example = format_motion(cls.from_clustering(video, pairs).motions[0], video)
            raise DataError(
                f"{video.clips.title}: no pair of frames matches the pattern {unmatched}. Give "
                f"motions that occur in the video, such as {example}, or a larger "
                f"{format_option('gap')}, or omit the patterns to have them clustered."
            )
        return patterns

    def match_motions(self, motions: NDArray) -> tuple[NDArray, NDArray]:
        """Assign each of `motions` (N, K) to its nearest pattern.

        Returns:
            The pattern indices (N,), which are -1 beyond `tolerance`, and the distances (N,)
            relative to the nearest pattern's norm.
        """
        centers = self.motions / self.scale
        distances = np.linalg.norm((motions / self.scale)[:, None] - centers, axis=2)
        nearest_indices = distances.argmin(axis=1)
        errors = distances.min(axis=1) / np.linalg.norm(centers, axis=1).clip(1e-9)[nearest_indices]
        return np.where(errors < self.tolerance, nearest_indices, -1), errors

    def find_nearest_pairs(self, pattern_index: int, pairs: FramePairs, max_count: int) -> NDArray:
        """Return the frame indices (N, 2) of a pattern's best-matching pairs, in time order."""
        single_pattern = replace(self, motions=self.motions[[pattern_index]])
        matches, errors = single_pattern.match_motions(pairs.motions)
        # Ties are broken at random, so that the pairs come from all over the clips.
        order = np.lexsort([np.random.default_rng(0).random(len(errors)), errors.round(6)])
        best_indices = order[matches[order] == 0][:max_count]
        return np.c_[pairs.first, pairs.second][np.sort(best_indices)]

    def build_composites(self) -> "MotionPatterns":
        """Return the sums of two patterns, except those that cancel or match a single pattern."""
        sums = np.array([a + b for a, b in combinations_with_replacement(self.motions, 2)])
        min_norm = np.linalg.norm(self.motions / self.scale, axis=1).min()
        is_nonzero = np.linalg.norm(sums / self.scale, axis=1) > MATCH_TOLERANCE * min_norm
        pattern_indices, _ = self.match_motions(sums)
        return replace(self, motions=sums[is_nonzero & (pattern_indices < 0)])


def _parse_motions(value: PatternsLike, motion_names: list[str]) -> NDArray:
    rows = value
    if isinstance(value, str):
        rows = [row.replace(",", " ").split() for row in value.split(";") if row.strip()]
    try:
        motions = np.array(rows, float, ndmin=2)
    except TypeError, ValueError:
        motions = np.zeros(0)
    if motions.shape[1:] != (len(motion_names),) or not np.isfinite(motions).all():
        example = ",".join(["0"] * (len(motion_names) - 1) + ["10"])
        raise UsageError(
            f"each pattern must be {len(motion_names)} numbers ({', '.join(motion_names)}), with a "
            f'semicolon between patterns, as in "{example}; ...", got {value!r}'
        )
    return motions


def find_motion_patterns(video: ClipMotion) -> tuple[MotionPatterns, FramePairs, int]:
    """Return the user's or else the clustered patterns, the frame pairs, and their maximum gap."""
    max_gap = video.gap or video.convert_seconds_to_frames(DEFAULT_MAX_GAP_SECONDS)
    pairs = sample_frame_pairs(video, max_gap)
    if video.patterns is None:
        return MotionPatterns.from_clustering(video, pairs), pairs, max_gap
    return MotionPatterns.from_option(video.patterns, video, pairs), pairs, max_gap


def get_display_unit_factors(video: ClipMotion) -> NDArray:
    """Return the factors (K,) that convert a motion for display: a camera's radians to degrees."""
    factors = np.ones(len(video.motion_names))
    if not video.commanded:
        factors[ROTATION_COLUMNS] = 180 / np.pi
    return factors


def format_motion(motion: NDArray, video: ClipMotion) -> str:
    """Return the dominant components of `motion` (K,) as text, such as "z 4.1, yaw -12"."""
    magnitudes = np.abs(motion / video.scale)
    values = motion * get_display_unit_factors(video)
    return ", ".join(
        f"{name} {value:.3g}"
        for name, value, magnitude in zip(video.motion_names, values, magnitudes, strict=True)
        if magnitude >= MIN_DISPLAYED_COMPONENT * magnitudes.max()
    )
