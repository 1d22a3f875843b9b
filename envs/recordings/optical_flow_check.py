"""Checking a log's sign and lag by correlating its turns with horizontal optical flow."""

from dataclasses import dataclass
from typing import TypedDict

import cv2
import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.core.data.frames import compute_median_interval
from egoview.core.formatting import format_option

MAX_PAIR_COUNT = 4000
MIN_PAIR_COUNT = 12
PAIRS_PER_BLOCK = 200
"""Long recordings are subsampled in blocks of consecutive frames, so that lags stay measurable."""
MAX_LAG_FRAMES = 15
MIN_CORRELATION = 0.45
"""A weaker correlation confirms nothing."""
MAX_RESIDUAL_RATIO = 0.75
"""A lag is reported only if it leaves less than this fraction of the unexplained variance."""
RIGHT_TURN_SIGNS = {"steering": 1, "turn": 1, "azimuth": 1, "turn rate": -1}
"""The sign of a right turn for each turning command. A turn rate is ROS's angular velocity."""
MAX_ORBIT_COSINE = -0.6
"""The camera orbits if the cosine similarity of its sideways steps and turns is below this."""
MIN_RESIDUAL_TURN_FRACTION = 0.25
"""An orbit cannot be checked if less of its turning is independent of the sideways steps."""
MIN_TURN_VARIATION = 0.3
"""A turn is constant if its standard deviation is at most this fraction of its mean."""


class FlowCheckSummary(TypedDict):
    """The entry "turning" in the result of `inspect`.

    Attributes:
        signal: "yaw", or the name of the command that was checked.
        correlation: The correlation of the signal with the optical flow, without a lag.
        best_correlation: The correlation at `lag_frames`.
        lag_frames: The estimated delay of the frames relative to the log.
        lag_seconds: The same delay in seconds, or None if the frames have no times.
        warnings: A message for each of a wrong sign and a lag, with the option that corrects it.
        verdict: The warnings, or else a statement of whether the log is confirmed.
    """

    signal: str
    correlation: float
    best_correlation: float
    lag_frames: int
    lag_seconds: float | None
    warnings: list[str]
    verdict: str


@dataclass(frozen=True)
class FlowCheck:
    """The logged turn and the optical flow of N pairs of consecutive frames.

    Attributes:
        signal_name: "yaw", or the name of the command that was checked.
        frame_indices: (N,) the first frame of each pair.
        logged_turns: (N,) the signal, positive to the right.
        flow: (N,) the horizontal flow in pixels, positive in a right turn.
        lags: (L,) candidate delays of the frames relative to the log, in frames.
        correlations: (L,) the correlation of `logged_turns` and `flow` at each lag.
        frame_interval: The median seconds between frames, or None if they have no times.
        is_orbit: Whether the camera orbits its subject, so that turns cause no flow.
    """

    signal_name: str
    frame_indices: NDArray
    logged_turns: NDArray
    flow: NDArray
    lags: NDArray
    correlations: NDArray
    frame_interval: float | None
    is_orbit: bool

    def get_correlation(self, lag: int) -> float:
        """Return the correlation at one of `lags`."""
        return float(self.correlations[self.lags == lag][0])

    def estimate_lag(self) -> int:
        """Return the lag with the strongest correlation, or 0 unless it is clearly better."""
        best_index = np.abs(self.correlations).argmax()
        best_correlation = self.correlations[best_index]
        max_residual = MAX_RESIDUAL_RATIO * (1 - self.get_correlation(0) ** 2) - 0.01
        if 1 - best_correlation**2 < max_residual and abs(best_correlation) > MIN_CORRELATION:
            return int(self.lags[best_index])
        return 0

    def summarize(self) -> FlowCheckSummary:
        """Return the estimated lag and correlations, with messages for the user."""
        lag = self.estimate_lag()
        correlation = self.get_correlation(0)
        best_correlation = self.get_correlation(lag)
        lag_seconds = None if self.frame_interval is None else round(lag * self.frame_interval, 3)
        subject = f"The logged {self.signal_name}"
        warnings = []
        if best_correlation < -MIN_CORRELATION and not self.is_orbit:
            warnings.append(
                f"{subject} has the wrong sign: the frames turn the other way. Put a minus before "
                f"its column in {format_option('columns')}, or change {format_option('axes')}."
            )
        if lag and not self.is_orbit:
            if lag_seconds:
                advice = f"Add {lag_seconds} to {format_option('lag')}."
            else:
                advice = f"Pass {format_option('fps')}, and {format_option('lag')} in seconds."
            warnings.append(
                f"There seems to be a lag: the camera turns {abs(lag)} frames "
                f"{'after' if lag > 0 else 'before'} the log does (a correlation of "
                f"{best_correlation:.2f}, against {correlation:.2f}). {advice}"
            )
        unconfirmed = f"{subject} cannot be confirmed from the optical flow"
        if warnings:
            verdict = " ".join(warnings)
        elif self.is_orbit:
            verdict = f"{unconfirmed}: the camera orbits its subject."
        elif best_correlation <= MIN_CORRELATION:
            verdict = f"{unconfirmed}: the correlation is only {best_correlation:.2f}."
        else:
            verdict = (
                f"{subject} agrees with the optical flow (a correlation of {best_correlation:.2f})."
            )
        return FlowCheckSummary(
            signal=self.signal_name,
            correlation=correlation,
            best_correlation=best_correlation,
            lag_frames=lag,
            lag_seconds=lag_seconds,
            warnings=warnings,
            verdict=verdict,
        )


def compute_horizontal_flow(frames: NDArray, next_frames: NDArray) -> NDArray:
    """Return the median pixels (N,) by which the scene moves left between RGB uint8 frames."""
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0)
    flows = []
    for frame, next_frame in zip(frames, next_frames, strict=True):
        gray_frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        next_gray_frame = cv2.cvtColor(next_frame, cv2.COLOR_RGB2GRAY)
        flows.append(-np.median(estimator.calc(gray_frame, next_gray_frame, None)[..., 0]))
    return np.array(flows)


def check_turns_against_flow(clips: Clips) -> FlowCheck | None:
    """Correlate logged turns with optical flow, or return None if too few turns are logged."""
    frame_indices, _ = clips.pairs()
    # Both are indexed by frame, and are NaN where unknown.
    turns, sideways_steps = np.full((2, len(clips.frames)), np.nan)
    if clips.posed[frame_indices].any():
        signal_name = "yaw"
        frame_indices = frame_indices[clips.posed[frame_indices]]
        x, _, _, yaw, _, _ = clips.motion(frame_indices, frame_indices + 1).T
        sideways_steps[frame_indices] = x
        turns[frame_indices] = yaw
    else:
        turning_commands = [name for name in RIGHT_TURN_SIGNS if name in clips.command_names]
        frame_indices = frame_indices[clips.commanded[frame_indices]]
        if not turning_commands or len(frame_indices) == 0:
            return None
        signal_name = turning_commands[0]
        commands = clips.commands(frame_indices, frame_indices + 1)
        turns[frame_indices] = commands[:, clips.command_names.index(signal_name)]
        turns *= RIGHT_TURN_SIGNS[signal_name]
    blocks = np.array_split(frame_indices, len(frame_indices) // PAIRS_PER_BLOCK + 1)
    blocks = blocks[:: len(frame_indices) // MAX_PAIR_COUNT + 1]
    frame_indices = np.concatenate(blocks)
    if len(frame_indices) < MIN_PAIR_COUNT or not np.abs(turns[frame_indices]).max() > 1e-5:
        return None
    flow = np.concatenate(
        [compute_horizontal_flow(clips.frames[block], clips.frames[block + 1]) for block in blocks]
    )

    # Stepping right while turning left keeps the subject still. The part of the turn that is
    # independent of the step still causes flow, unless the orbit is a perfect circle.
    is_orbit = False
    steps = sideways_steps[frame_indices]
    if signal_name == "yaw" and _compute_cosine(steps, turns[frame_indices]) < MAX_ORBIT_COSINE:
        turn_norm = np.linalg.norm(turns[frame_indices])
        turns[frame_indices] = _remove_projection(turns[frame_indices], steps)
        flow = _remove_projection(flow, steps)
        residual_norm = np.linalg.norm(turns[frame_indices])
        is_orbit = bool(residual_norm < MIN_RESIDUAL_TURN_FRACTION * turn_norm)

    max_lag = min(MAX_LAG_FRAMES, len(frame_indices) // 6)
    lags = np.arange(-max_lag, max_lag + 1)
    return FlowCheck(
        signal_name,
        frame_indices,
        logged_turns=turns[frame_indices],
        flow=flow,
        lags=lags,
        correlations=_correlate_at_lags(turns, flow, frame_indices, clips.stretch, lags),
        frame_interval=compute_median_interval(clips.times) if clips.timed else None,
        is_orbit=is_orbit,
    )


def _correlate_at_lags(
    turns: NDArray, flow: NDArray, frame_indices: NDArray, segment_ids: NDArray, lags: NDArray
) -> NDArray:
    """Return, for each lag, the correlation of `flow` with the turns that many frames earlier.

    `flow` is for `frame_indices`, and `turns` and `segment_ids` are for all frames.
    """
    # Subtracting the mean from a constant turn would remove its sign.
    sampled_turns = turns[frame_indices]
    subtract_mean = sampled_turns.std() > MIN_TURN_VARIATION * abs(sampled_turns.mean())
    correlations = []
    for lag in lags:
        turn_indices = (frame_indices - lag).clip(0, len(turns) - 1)
        is_valid = (
            (turn_indices == frame_indices - lag)
            & (segment_ids[turn_indices] == segment_ids[frame_indices])
            & np.isfinite(turns[turn_indices])
        )
        if 2 * is_valid.sum() <= len(frame_indices):
            correlations.append(0.0)
            continue
        valid_turns, valid_flow = turns[turn_indices[is_valid]], flow[is_valid]
        if subtract_mean:
            valid_turns = valid_turns - valid_turns.mean()
            valid_flow = valid_flow - valid_flow.mean()
        correlations.append(_compute_cosine(valid_turns, valid_flow))
    return np.array(correlations)


def _remove_projection(vector: NDArray, direction: NDArray) -> NDArray:
    return vector - direction * (direction @ vector) / (direction @ direction)


def _compute_cosine(first: NDArray, second: NDArray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
