"""Choosing among the axis conventions that fit a CSV log, by the motion in its frames."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.cache.directories import CacheDirectory, read_checksummed, write_checksummed
from egoview.core.errors import DataError
from egoview.core.formatting import format_option, format_truncated_list
from egoview.core.geometry.pose_conversion import AXIS_CONVENTIONS
from egoview.core.hashing import compute_hash
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.formats.frame_cache import DEFAULT_FRAME_SIZES, FrameCache
from egoview.envs.recordings.axes_candidates import AxesCandidates
from egoview.envs.recordings.log_poses import make_axes_error
from egoview.envs.recordings.options import ParsedLogOptions
from egoview.envs.recordings.recording import Recording
from egoview.envs.recordings.time_alignment import align_recording
from egoview.envs.recordings.turn_direction import (
    PITCH_INDEX,
    YAW_INDEX,
    TurnVerdict,
    check_turn_direction,
)

logger = get_logger(__name__)

VERDICT_CACHE_VERSION = 1
"""Increment this when a change alters the verdicts, to invalidate existing caches."""
MIN_FRAME_SIDE = 48
"""If the requested frames are smaller, the flow is measured at the default size."""
UNDECIDED_REASONS = {
    TurnVerdict.OPPOSES: "The frames turn against its yaw, and confirm no other convention.",
    TurnVerdict.INCONCLUSIVE: "The optical flow does not show in which direction the camera turns.",
    TurnVerdict.UNMEASURABLE: "The frames show no optical flow that could settle it.",
    TurnVerdict.NO_TURN: "The camera never turns, so the optical flow cannot settle it.",
}


@dataclass
class _AmbiguousLog:
    """A log file whose axes are open. `schema` is equal for logs with the same columns."""

    path: Path
    candidates: AxesCandidates
    schema: frozenset[tuple[str, str]]
    recordings: list[Recording]


class _TurnChecker:
    """Compares logs with their frames, and caches the verdicts on disk."""

    def __init__(
        self, frame_cache: FrameCache, size: tuple[int, int], options: ParsedLogOptions
    ) -> None:
        self._frame_cache = frame_cache
        self._size = size if min(size) >= MIN_FRAME_SIDE else DEFAULT_FRAME_SIZES[0]
        self._options = options
        self._file_indices = {path: index for index, path in enumerate(frame_cache.paths)}
        key = compute_hash("axes", frame_cache.store.path.name, VERDICT_CACHE_VERSION)
        self._directory = CacheDirectory("digests", key, str(frame_cache.paths[0].parent))
        self._path = self._directory.register_file("verdicts.json")
        self._verdicts: dict[str, str] = json.loads(read_checksummed(self._path) or "{}")
        self._has_unsaved_verdicts = False

    def check_log(self, log: _AmbiguousLog, angle_index: int) -> TurnVerdict:
        """Return how the frames relate to the log's yaw or pitch in its first candidate axes."""
        options = self._options
        parts: list[object] = [angle_index, self._size, options.lag, options.fps, options.start]
        for recording in log.recordings:
            assert recording.log
            indices = self._get_file_indices(recording).tolist()
            hashes = [self._frame_cache.hashes[index] if index >= 0 else "" for index in indices]
            log_arrays = (recording.log.cameras, recording.log.times, recording.log.frames)
            parts += [" ".join(hashes), *log_arrays]
        key = compute_hash(*parts)
        if key not in self._verdicts:
            self._verdicts[key] = self._measure_log(log, angle_index)
            self._has_unsaved_verdicts = True
        return TurnVerdict(self._verdicts[key])

    def save_verdicts(self) -> None:
        if self._has_unsaved_verdicts:
            with suppress(OSError):  # On a full disk, they are measured again next time.
                write_checksummed(self._path, json.dumps(self._verdicts).encode())

    def _get_file_indices(self, recording: Recording) -> NDArray:
        return np.array([self._file_indices.get(file, -1) for file in recording.files])

    def _measure_log(self, log: _AmbiguousLog, angle_index: int) -> TurnVerdict:
        clips = list(filter(None, map(self._align_posed_frames, log.recordings)))
        if not clips:
            return TurnVerdict.NO_TURN
        cameras, frame_keys, starts_segment = map(np.concatenate, zip(*clips, strict=True))
        return check_turn_direction(
            cameras,
            np.cumsum(starts_segment),
            lambda indices: self._frame_cache.get_frames(frame_keys[indices], self._size),
            angle_index,
        )

    def _align_posed_frames(self, recording: Recording) -> tuple[NDArray, NDArray, NDArray] | None:
        """Return the cameras and keys of the posed frames, and whether each starts a segment."""
        file_indices = self._get_file_indices(recording)
        if (file_indices < 0).all():
            return None
        video_times = None
        frame_keys = np.c_[file_indices, np.zeros_like(file_indices)]
        if not recording.is_image_sequence:
            video_times = self._frame_cache.get_tags(file_indices[0])
            frame_keys = np.c_[file_indices.repeat(len(video_times)), range(len(video_times))]
        try:
            aligned = align_recording(recording, video_times, self._options)
        except DataError:  # It is reported when the clip is loaded.
            return None
        indices = np.flatnonzero(aligned.is_logged & (frame_keys[:, 0] >= 0))
        if len(indices) == 0:
            return None
        aligned = aligned.select_frames(indices)
        return aligned.cameras, frame_keys[indices], np.r_[True, aligned.gaps[1:]]


def resolve_log_axes(
    recordings: Sequence[Recording],
    frame_cache: FrameCache,
    size: tuple[int, int],
    options: ParsedLogOptions,
) -> dict[Path, DataError]:
    """Set the cameras of each log whose axes are open, and return the error of each that stays so.

    A log that its own frames do not settle follows the logs with the same columns, if they agree.
    """
    logs = _find_ambiguous_logs(recordings)
    if not logs or not frame_cache.paths:
        return {}
    checker = _TurnChecker(frame_cache, size, options)
    verdicts = {log.path: checker.check_log(log, YAW_INDEX) for log in logs}
    measured_axes = {log.path: _choose_axes(log, verdicts[log.path], checker) for log in logs}
    checker.save_verdicts()
    axes_by_schema = defaultdict(set)
    for log in logs:
        if axes := measured_axes[log.path]:
            axes_by_schema[log.schema].add(axes)

    errors = {}
    overruled_paths = []
    for log in logs:
        verdict = verdicts[log.path]
        axes = measured_axes[log.path] or _choose_fallback_axes(
            log.candidates, verdict, axes_by_schema[log.schema]
        )
        if not axes:
            errors[log.path] = make_axes_error(log.path, UNDECIDED_REASONS[verdict])
            continue
        if axes != log.candidates.names[0] and log.candidates.has_default:
            overruled_paths.append(log.path)
        elif verdict == TurnVerdict.UNMEASURABLE and not axes_by_schema[log.schema]:
            logger.warning(
                "%s: its frames show no optical flow, so %s is assumed",
                log.path,
                format_option("axes", axes),
            )
        _apply_axes(log, axes)
    if overruled_paths:
        logger.warning(
            "The frames turn against the default axes, so the yaw is reversed in %s",
            format_truncated_list([str(path) for path in overruled_paths]),
        )
    return errors


def _find_ambiguous_logs(recordings: Sequence[Recording]) -> list[_AmbiguousLog]:
    logs: dict[Path, _AmbiguousLog] = {}
    for recording in recordings:
        if recording.log and recording.log.axes_hypotheses:
            path = recording.log.table.path
            schema = frozenset(recording.log.column_names_by_role.items())
            log = _AmbiguousLog(path, recording.log.axes_hypotheses.candidates, schema, [])
            logs.setdefault(path, log).recordings.append(recording)
    return list(logs.values())


def _choose_axes(log: _AmbiguousLog, verdict: TurnVerdict, checker: _TurnChecker) -> str:
    """Return the candidate that the frames confirm, given the `verdict` on the yaw, or else ""."""
    first_name, *other_names = log.candidates.names
    if verdict == TurnVerdict.AGREES:
        return first_name
    if verdict != TurnVerdict.OPPOSES:
        return ""
    first = AXIS_CONVENTIONS[first_name]
    names = [
        name for name in other_names if name and AXIS_CONVENTIONS[name].yaw_sign != first.yaw_sign
    ]
    if len({AXIS_CONVENTIONS[name].pitch_sign for name in names}) > 1:
        pitch_verdict = checker.check_log(log, PITCH_INDEX)
        if pitch_verdict in (TurnVerdict.INCONCLUSIVE, TurnVerdict.UNMEASURABLE):
            return ""
        if pitch_verdict == TurnVerdict.AGREES:
            names = [
                name for name in names if AXIS_CONVENTIONS[name].pitch_sign == first.pitch_sign
            ]
    return next(iter(names), "")


def _choose_fallback_axes(
    candidates: AxesCandidates, verdict: TurnVerdict, sibling_axes: set[str]
) -> str:
    """Return the axes of a log that its frames do not settle, or "" if it must be refused."""
    if verdict == TurnVerdict.OPPOSES:
        return ""
    if len(sibling_axes) == 1 and sibling_axes <= set(candidates.names):
        return next(iter(sibling_axes))
    if verdict == TurnVerdict.NO_TURN:
        return "" if candidates.requires_turn else candidates.names[0]
    use_default = verdict == TurnVerdict.UNMEASURABLE and candidates.has_default
    return candidates.names[0] if use_default and not sibling_axes else ""


def _apply_axes(log: _AmbiguousLog, axes: str) -> None:
    first_name = log.candidates.names[0]
    for recording in log.recordings:
        motion_log = recording.log
        assert motion_log and motion_log.axes_hypotheses
        if axes != first_name:
            motion_log.cameras = motion_log.axes_hypotheses.convert_poses(axes)
            if log.candidates.has_default:
                motion_log.axes_warning = (
                    f"The logged yaw has the wrong sign for {first_name} axes, so it is read as "
                    f"with {format_option('axes', axes)}. Pass that option to confirm it."
                )
        motion_log.axes_hypotheses = None
