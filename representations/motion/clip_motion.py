"""Which frames of some clips can be paired, and the ego-motion between them."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.data.frames import compute_median_interval
from egoview.core.errors import DataError
from egoview.core.validation import validate_int

type PatternsLike = str | ArrayLike
"""The user's motion patterns: rows of numbers, or text such as "30,0; 0,15"."""

CAMERA_MOTION_NAMES = ("x", "y", "z", "yaw", "pitch", "roll")
TRANSLATION_COLUMNS = slice(0, 3)
ROTATION_COLUMNS = slice(3, 6)
DEFAULT_FPS = 10.0
"""The assumed frame rate of clips without timestamps."""
MAX_GAP = 10**6
MIN_MOTION_SCALE = 1e-6
"""A motion component that is smaller than this per frame is rounding error."""
MIN_WRAPPED_TURNS = 0.9
"""A target angle that changes by more than this many turns in one frame has wrapped around."""
MAX_COMPRESSION_NOISE = 4
"""The amount, out of 255, by which video compression alone may change a pixel."""


class ClipMotion:
    """Clips with one motion signal: the motor commands if there are any, else the camera's motion.

    A command that is an absolute target, such as a joint position, contributes its change.

    An `Objective` receives this as `video`. F is the number of frames, and K that of the motion's
    components.

    Attributes:
        clips: The training clips.
        commanded: Whether the motion is the motor commands, rather than the camera's motion.
        motion_names: The K component names. Empty if no frame has a known motion.
        known: (F,) bool, whether each frame's command or pose is known.
        ahead: (F,) int, the number of frames after each one until its clip ends or has a gap.
        gap: The user's `gap` option in frames, or None.
        patterns: The user's `patterns` option, or None.
    """

    def __init__(
        self,
        clips: Clips,
        prefer_commands: bool = True,
        gap: int | None = None,
        patterns: PatternsLike | None = None,
    ) -> None:
        """With `prefer_commands=False`, the commands are used only if there are no poses."""
        self.clips = clips
        self.patterns = patterns
        self.gap = None if gap is None else validate_int("gap", gap, maximum=MAX_GAP)
        self.commanded = self._should_use_commands(prefer_commands)
        self.known = clips.commanded if self.commanded else clips.posed
        names = clips.command_names if self.commanded else CAMERA_MOTION_NAMES
        self.motion_names = list(names) if self.known.any() else []
        segment_ends = np.searchsorted(clips.stretch, clips.stretch, "right")
        self.ahead = segment_ends - 1 - np.arange(len(clips.frames))

    def _should_use_commands(self, prefer_commands: bool) -> bool:
        clips = self.clips
        if not clips.commanded.any():
            return False
        if not clips.posed.any():
            return True
        # Commands that are all zero carry no information, as when the robot was carried.
        first, second = self._find_consecutive_pairs(clips.commanded)
        return prefer_commands and bool(self._compute_command_motion(first, second).any())

    def _find_consecutive_pairs(self, is_valid: NDArray) -> tuple[NDArray, NDArray]:
        """Return the index of each valid frame, and of the next valid one in its segment."""
        frame_indices = np.flatnonzero(is_valid)
        is_same_segment = np.diff(self.clips.stretch[frame_indices]) == 0
        return frame_indices[:-1][is_same_segment], frame_indices[1:][is_same_segment]

    def convert_seconds_to_frames(self, seconds: float) -> int:
        """Return the number of frames, at least 1, that last `seconds` at the median frame rate."""
        interval = compute_median_interval(self.clips.times) if self.clips.timed else 0
        return max(round(seconds / (interval or 1 / DEFAULT_FPS)), 1)

    def motion(self, i: NDArray, j: NDArray) -> NDArray:
        """Return the motion between frames, from `Clips.commands` or `Clips.motion`.

        Args:
            i: The indices of the earlier frames, of any shape.
            j: The indices of the later frames, each in the same gap-free segment.

        Returns:
            (..., K) in the clips' own units, not divided by `scale`.
        """
        return self._compute_command_motion(i, j) if self.commanded else self.clips.motion(i, j)

    def _compute_command_motion(self, i: NDArray, j: NDArray) -> NDArray:
        """Return the sum of each command between frames, but the change of each absolute target."""
        clips = self.clips
        motion = clips.commands(i, j)
        if clips.target_command_names:
            columns = [clips.command_names.index(name) for name in clips.target_command_names]
            positions = self._cumulative_target_changes
            motion[..., columns] = (positions[j] - positions[i])[..., columns]
        return motion

    @cached_property
    def _cumulative_target_changes(self) -> NDArray:
        """(F, K) the total change before each frame, whose own command acts only after it."""
        clips = self.clips
        frame_indices, _ = clips.pairs()
        frame_indices = frame_indices[clips.commanded[frame_indices]]
        targets = clips.commands(frame_indices, frame_indices + 1)
        # An angle within half a turn of 0 jumps by a full turn when it crosses that limit.
        for full_turn in (2 * np.pi, 360):
            is_angle = np.abs(targets).max(axis=0, initial=0) < 0.501 * full_turn
            targets[:, is_angle] = np.unwrap(
                targets[:, is_angle], MIN_WRAPPED_TURNS * full_turn, axis=0, period=full_turn
            )
        has_predecessor = np.diff(frame_indices) == 1
        changes = np.zeros((len(clips.frames), targets.shape[1]))
        changes[frame_indices[1:][has_predecessor] + 1] = np.diff(targets, axis=0)[has_predecessor]
        return changes.cumsum(axis=0)

    @cached_property
    def scale(self) -> NDArray:
        """(K,) the RMS per-frame size of each component, or infinity if it is always zero.

        Dividing by it makes lengths and angles comparable. A camera's three translations share one
        scale, and so do its three rotations. Otherwise a car's vibration would count as much as
        its steering.
        """
        if not self.motion_names:
            return np.zeros(0)
        first, second = self._find_consecutive_pairs(self.known)
        squares = np.square(self.motion(first, second) / (second - first)[:, None])
        mean_squares = squares.sum(axis=0) / max(len(squares), 1)
        if not self.commanded:
            for columns in (TRANSLATION_COLUMNS, ROTATION_COLUMNS):
                mean_squares[columns] = mean_squares[columns].sum()
        rms = np.sqrt(mean_squares)
        return np.where(rms > MIN_MOTION_SCALE, rms, np.inf)

    @property
    def moves(self) -> bool:
        """Whether any component of the motion is ever nonzero."""
        return bool(np.isfinite(self.scale).any())

    def require_motion(self, purpose: str) -> None:
        """Raise `DataError`, naming the method or option `purpose`, unless there is motion."""

        if not self.motion_names:
            raise DataError(
                f"{self.clips.title}: has neither camera poses nor motor commands, which {purpose} "
                f"needs. Put a CSV log beside the video. The pretraining method ssfa needs neither."
            )
        if not self.moves:
            raise DataError(
                f"{self.clips.title}: the camera never moves, so {purpose} has no motion to learn "
                f"from. Check the log with egoview inspect, or pretrain by ssfa if the scene moves."
            )

    def require_visual_change(self, windows: NDArray) -> None:
        """Raise `DataError` if each of `windows` (N, T) starts and ends with the same image."""
        frames = self.clips.frames
        for first, last in windows[:, [0, -1]]:
            difference = np.abs(frames[first] - frames[last].astype(np.float32))
            if difference.max() > MAX_COMPRESSION_NOISE:
                return
        raise DataError(
            f"{self.clips.title}: the camera never moves and the scene is static, so there is "
            "nothing to learn. Check the frames with egoview inspect, and move the camera."
        )
