"""`Clips`: frames in time order, with camera poses or motor commands where they are known."""

import copy
from collections.abc import Collection, Sequence, Set
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import encode_labels
from egoview.core.data.clip_identity import ClipIdentity
from egoview.core.data.clip_validation import (
    convert_poses_to_cameras,
    split_by_clip,
    validate_commands,
    validate_times,
    validate_videos,
)
from egoview.core.data.dataset_source import DatasetSource
from egoview.core.data.frames import GAP_INTERVAL_COUNT, Frames, compute_median_interval
from egoview.core.data.scene_splits import SPLIT_DTYPE
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.data.training_hashes import format_frame_range, parse_frame_ranges
from egoview.core.errors import DataError, UsageError
from egoview.core.geometry.cameras import compute_relative_motion
from egoview.core.hashing import compute_hash


class FrameOrigins(NamedTuple):
    """Where selected frames lie in the complete clips.

    Attributes:
        frame_numbers: (F,) the index of each frame in its complete clip.
        clip_lengths: (C,) the number of frames in each complete clip.
    """

    frame_numbers: NDArray
    clip_lengths: NDArray


class Clips:
    """C clips of simulated or recorded video, with F frames in total.

    Frame indices run over all the clips, and `len` counts clips. Create them with `open_clips` or
    `from_arrays`, because the constructor validates nothing.

    Args:
        frame_counts: The number of frames in each clip.
        commands: (F, K) the motor commands, each of which acts until the next frame.
        gaps: (F,) true for each frame that follows a gap in time.
        origins: Set by `select`. By default, the clips are complete.

    Attributes:
        frames: (F, height, width, 3) uint8 RGB.
        clip: (F,) the index of each frame's clip.
        bounds: (C + 1,) clip `c` is the frames from `bounds[c]` up to `bounds[c + 1]`.
        stretch: (F,) the id of each frame's segment, which is a part of a clip without a gap.
        times: (F,) seconds since the start of the clip, or frame numbers if `timed` is false.
        cameras: (F, 4, 4) camera-to-world matrices in OpenCV's axes, or NaN where unknown.
        splits: (F,) the split of each frame. Those that separate two splits are in "gap".
        file_hashes: (F,) the hash of each frame that is an image file, and otherwise "".
        command_names: The name of each of the K commands.
        target_command_names: The commands that are absolute targets, such as joint positions.
        classes: The class names.
        names: The name of each clip.
        labels: (C,) indices into `classes`, or -1 for an unlabeled clip.
        hashes: The hash of each clip.
        content_hashes: For each clip, the hashes that identify its content in a run's record.
        is_seen_by_scene: Whether a run that saw any part of a clip's scene has seen the clip.
        identity: The origin of the content, for perceptual fingerprints and for splits.
        kind: The kind of dataset, such as "kitti" or "rooms".
        metric: Whether positions are in meters. Those of COLMAP and NeRF have an arbitrary scale.
        timed: Whether `times` are in seconds.
        source: The arguments with which `open_clips` opens the same data again.
        skipped: The files that were left out.
    """

    def __init__(
        self,
        frames: Frames,
        frame_counts: Sequence[int] | NDArray,
        times: NDArray,
        cameras: NDArray,
        commands: NDArray,
        gaps: NDArray,
        *,
        command_names: Sequence[str],
        names: Sequence[str],
        hashes: Sequence[str],
        classes: Sequence[str],
        labels: ArrayLike,
        target_command_names: Collection[str] = (),
        kind: str = "arrays",
        source: DatasetSource | None = None,
        skipped: Sequence[SkippedFile] = (),
        splits: NDArray | None = None,
        file_hashes: NDArray | None = None,
        content_hashes: Sequence[list[str]] | None = None,
        metric: bool = True,
        timed: bool = True,
        is_seen_by_scene: bool = False,
        origins: FrameOrigins | None = None,
        identity: ClipIdentity | None = None,
    ) -> None:
        frame_count = len(frames)
        self.frames = frames
        self.clip = np.arange(len(names)).repeat(frame_counts)
        self.bounds = np.searchsorted(self.clip, np.arange(len(names) + 1))
        self.stretch = np.cumsum(gaps | (np.diff(self.clip, prepend=-1) != 0)) - 1
        self.times = times
        self.cameras = cameras
        self.splits = np.full(frame_count, "all", SPLIT_DTYPE) if splits is None else splits
        self.file_hashes = np.full(frame_count, "") if file_hashes is None else file_hashes
        self.command_names = list(command_names)
        self.target_command_names = [name for name in command_names if name in target_command_names]
        self.classes = list(classes)
        self.names = list(names)
        self.labels = np.asarray(labels)
        self.hashes = list(hashes)
        if content_hashes is None:
            content_hashes = [[clip_hash] for clip_hash in hashes]
        self.content_hashes = list(content_hashes)
        self.is_seen_by_scene = is_seen_by_scene
        self.identity = identity or ClipIdentity()
        self.kind = kind
        self.metric = metric
        self.timed = timed
        self.source: DatasetSource = source or {}
        self.skipped = list(skipped)
        self._commands = commands
        self._origins = origins or FrameOrigins(
            np.arange(frame_count) - self.bounds[self.clip], np.array(frame_counts)
        )

    @staticmethod
    def from_arrays(
        frames: NDArray | Sequence[ArrayLike],
        poses: ArrayLike | Sequence[ArrayLike | None] | None = None,
        commands: ArrayLike | Sequence[ArrayLike | None] | None = None,
        times: ArrayLike | Sequence[ArrayLike | None] | None = None,
        *,
        labels: Sequence[object] | None = None,
        names: Sequence[str] | None = None,
        command_names: Sequence[str] | None = None,
    ) -> "Clips":
        """Create clips from arrays in memory.

        If `frames` is a sequence of clips, `poses`, `commands` and `times` are sequences too.

        Args:
            frames: One clip of uint8 RGB (T, H, W, 3), or a sequence of such clips.
            poses: For each frame, a camera-to-world matrix (4, 4) in OpenCV's axes; or x, y, z in
                meters and yaw, pitch, roll in degrees; or pan and tilt in degrees.
            commands: (T, K) or (T - 1, K) the motor commands that were issued at each frame.
            times: (T,) increasing timestamps in seconds.
            labels: The class of each clip.
            names: The name of each clip.
            command_names: The name of each of the K commands.

        Returns:
            The clips, with no splits assigned.

        Raises:
            UsageError: An argument has the wrong shape or dtype, or is not finite.
        """
        is_single_clip = not len(frames) or np.ndim(frames[0]) < 4
        videos = validate_videos([frames] if is_single_clip else frames)
        frame_counts = [len(video) for video in videos]
        clip_count = len(videos)

        raw_times = split_by_clip("times", times, clip_count, is_single_clip)
        clip_times = list(map(validate_times, raw_times, frame_counts, strict=True))
        raw_commands = split_by_clip("commands", commands, clip_count, is_single_clip)
        clip_commands = list(map(validate_commands, raw_commands, frame_counts, strict=True))
        command_counts = [values.shape[1] for values in clip_commands]
        if command_names is None:
            command_names = [f"command {index + 1}" for index in range(command_counts[0])]
        command_names = np.atleast_1d(command_names).tolist()
        if set(command_counts) != {len(command_names)}:
            raise UsageError(
                f"commands must have {len(command_names)} columns in every clip, one for each of "
                f"command_names, got {sorted(set(command_counts))}"
            )
        raw_labels = split_by_clip("labels", labels, clip_count, np.isscalar(labels))
        classes, label_indices = encode_labels(
            ["" if labels is None else str(label) for label in raw_labels]
        )
        raw_poses = split_by_clip("poses", poses, clip_count, is_single_clip)
        clip_cameras = list(map(convert_poses_to_cameras, raw_poses, frame_counts, strict=True))
        raw_names = split_by_clip("names", names, clip_count, isinstance(names, str))
        clip_gaps = [
            np.diff(values, prepend=0) > GAP_INTERVAL_COUNT * compute_median_interval(values)
            for values in clip_times
        ]
        return Clips(
            Frames.from_array(videos[0] if is_single_clip else np.concatenate(videos)),
            frame_counts,
            np.concatenate(clip_times),
            np.concatenate(clip_cameras),
            np.concatenate(clip_commands),
            np.concatenate(clip_gaps),
            command_names=command_names,
            names=[
                f"clip {index + 1}" if name is None else str(name)
                for index, name in enumerate(raw_names)
            ],
            hashes=[compute_hash(video) for video in videos],
            classes=classes,
            labels=label_indices,
            timed=times is not None,
        )

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Clips of {self.kind}: {len(self):,} clips, {len(self.frames):,} frames>"

    @property
    def title(self) -> str:
        """The name of these clips in messages."""
        return str(self.source.get("data", "the video"))

    @cached_property
    def posed(self) -> NDArray:
        """(F,) whether each frame's camera pose is known."""
        return np.isfinite(self.cameras[:, 0, 0])

    @cached_property
    def commanded(self) -> NDArray:
        """(F,) whether each frame's motor commands are known."""
        is_finite: NDArray = np.asarray(np.isfinite(self._commands).all(axis=1))
        return is_finite & bool(self.command_names)

    @cached_property
    def _cumulative_commands(self) -> NDArray:
        commands = np.nan_to_num(self._commands)
        return np.vstack([np.zeros_like(commands[:1]), commands.cumsum(axis=0)])

    def pairs(self, apart: int = 1) -> tuple[NDArray, NDArray]:
        """Return the frame indices `i` and `i + apart` of all pairs in one clip with no gap."""
        first_indices = np.arange(max(-apart, 0), len(self.frames) - max(apart, 0))
        is_connected = self.stretch[first_indices] == self.stretch[first_indices + apart]
        first_indices = first_indices[is_connected]
        return first_indices, first_indices + apart

    def motion(self, i: ArrayLike, j: ArrayLike) -> NDArray:
        """Return the ego-motion between pairs of frames.

        Args:
            i: Frame indices.
            j: Frame indices that broadcast with `i`.

        Returns:
            (..., 6) x, y, z, yaw, pitch, roll of camera `j` in the axes of camera `i`, in radians.

        Raises:
            ValueError: A pair spans two clips or a gap, or has no camera pose.
        """
        i, j = self._validate_pairs(i, j, self.posed, "camera pose")
        motion = compute_relative_motion(self.cameras[i.ravel()], self.cameras[j.ravel()])
        return motion.reshape(*i.shape, 6)

    def commands(self, i: ArrayLike, j: ArrayLike) -> NDArray:
        """Return the motor commands between pairs of frames.

        Args:
            i: Frame indices.
            j: Frame indices that broadcast with `i`.

        Returns:
            (..., K) the sum of the commands from frame `i` up to frame `j`, negated if `j < i`.

        Raises:
            ValueError: A pair spans two clips or a gap, or has no motor commands.
        """
        i, j = self._validate_pairs(i, j, self.commanded, "motor commands")
        return self._cumulative_commands[j] - self._cumulative_commands[i]

    def _validate_pairs(
        self, i: ArrayLike, j: ArrayLike, is_known: NDArray, description: str
    ) -> tuple[NDArray, NDArray]:
        """Return `i` and `j` as int64, after checking that each pair is connected and known."""
        pairs = np.array(np.broadcast_arrays(i, j))
        if pairs.size and (
            pairs.dtype.kind not in "iu" or pairs.min() < 0 or pairs.max() >= len(is_known)
        ):
            raise UsageError(f"frame indices must be integers from 0 to {len(is_known) - 1}")
        pairs = pairs.astype(np.int64)
        first_indices, second_indices = pairs
        is_disconnected = self.stretch[first_indices] != self.stretch[second_indices]
        if is_disconnected.any():
            first, second = pairs.reshape(2, -1)[:, is_disconnected.argmax()]
            is_same_clip = self.clip[first] == self.clip[second]
            problem = "have a gap between them" if is_same_clip else "are in two clips"
            raise UsageError(
                f"frames {first} and {second} {problem}. pairs() returns frames that are connected."
            )
        if not is_known[first_indices].all():
            frame_index = first_indices.ravel()[is_known[first_indices].argmin()]
            clip_name = self.names[self.clip[frame_index]]
            raise DataError(
                f"{self.title}: frame {frame_index}, of {clip_name}, has no {description}"
            )
        return first_indices, second_indices

    def get_content_hashes(self) -> set[str]:
        """Return the training hashes that a run stores for these frames."""
        training_hashes = set(self.file_hashes.tolist()) - {""}
        clip_frame_numbers = np.split(self._origins.frame_numbers, self.bounds[1:-1])
        for clip_index, numbers in enumerate(clip_frame_numbers):
            if len(numbers) == self._origins.clip_lengths[clip_index]:
                training_hashes.update(self.content_hashes[clip_index])
                continue
            clip_hash = self.hashes[clip_index]
            for segment in np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1):
                training_hashes.add(format_frame_range(clip_hash, segment[0], segment[-1]))
        return training_hashes

    def get_seen_mask(self, training_hashes: Set[str]) -> NDArray:
        """Return whether a run with these `training_hashes` saw each frame (F,)."""
        frame_ranges = parse_frame_ranges(training_hashes)
        seen_hashes = training_hashes
        if self.is_seen_by_scene:
            seen_hashes = {*training_hashes, *frame_ranges}
        is_clip_seen = [not seen_hashes.isdisjoint(hashes) for hashes in self.content_hashes]
        is_seen = np.array(is_clip_seen)[self.clip]
        is_seen |= [file_hash in training_hashes for file_hash in self.file_hashes.tolist()]
        for clip_index, clip_hash in enumerate(self.hashes):
            clip_frames = slice(*self.bounds[clip_index : clip_index + 2])
            numbers = self._origins.frame_numbers[clip_frames]
            for first, last in frame_ranges.get(clip_hash, ()):
                is_seen[clip_frames] |= (first <= numbers) & (numbers <= last)
        return is_seen

    def select(self, frames: NDArray) -> "Clips":
        """Return the frames where the mask `frames` (F,) is true. Omitted frames leave a gap."""
        frame_indices = np.flatnonzero(frames)
        clip_indices, frame_counts = np.unique(self.clip[frame_indices], return_counts=True)
        # The sum grows by exactly 1 only between adjacent frames of one segment.
        gaps = np.diff(self.stretch[frame_indices] + frame_indices, prepend=-2) != 1
        return Clips(
            self.frames.select(frame_indices),
            frame_counts,
            self.times[frame_indices],
            self.cameras[frame_indices],
            self._commands[frame_indices],
            gaps,
            command_names=self.command_names,
            target_command_names=self.target_command_names,
            names=[self.names[index] for index in clip_indices],
            hashes=[self.hashes[index] for index in clip_indices],
            classes=self.classes,
            labels=self.labels[clip_indices],
            kind=self.kind,
            source=self.source,
            skipped=self.skipped,
            splits=self.splits[frame_indices],
            file_hashes=self.file_hashes[frame_indices],
            content_hashes=[self.content_hashes[index] for index in clip_indices],
            metric=self.metric,
            timed=self.timed,
            is_seen_by_scene=self.is_seen_by_scene,
            identity=self.identity.select(clip_indices, frame_indices),
            origins=FrameOrigins(
                self._origins.frame_numbers[frame_indices], self._origins.clip_lengths[clip_indices]
            ),
        )

    def replace(
        self,
        *,
        frames: Frames | None = None,
        splits: NDArray | None = None,
        source: DatasetSource | None = None,
        identity: ClipIdentity | None = None,
    ) -> Self:
        """Return a copy in which the attributes that are not None are replaced."""
        clips = copy.copy(self)
        clips.frames = self.frames if frames is None else frames
        clips.splits = self.splits if splits is None else splits
        clips.source = self.source if source is None else source
        clips.identity = identity or self.identity
        return clips
