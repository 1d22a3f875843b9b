"""Draws the overview that `inspect` writes for clips: their ego-motion and example frames."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.lines import Line2D

from egoview.core.arrays import NDArray
from egoview.core.data.clips import Clips
from egoview.envs.recordings.optical_flow_check import FlowCheck
from egoview.scripts.reporting.plot_utils import (
    GUIDE_COLOR,
    PRIMARY_COLOR,
    SECONDARY_COLOR,
    hide_top_and_right_spines,
)
from egoview.scripts.reporting.text_overlay import replace_unprintable

MAX_TRAJECTORY_COUNT = 8
MAX_SCATTER_POINTS = 5000
MAX_SERIES_LENGTH = 400
PAIR_COUNT = 8
PAIR_GAP = 3
"""The number of frames from the first of an example pair to the second."""
PLOT_ROW_HEIGHT = 3.4
PAIR_ROWS_HEIGHT = 3.9


class FramePairExamples(NamedTuple):
    """Frame indices (N,) of pairs, and up to two named components (N, K) of their ego-motion."""

    first_indices: NDArray
    second_indices: NDArray
    motion_names: list[str]
    motions: NDArray


def write_clips_preview(path: Path, clips: Clips, flow_check: FlowCheck | None) -> None:
    """Write a PNG file with plots of the ego-motion and of `flow_check`, above some frame pairs."""
    plot_functions: list[Callable[[Axes, Clips], None]] = []
    if clips.posed.any():
        plot_functions = [_plot_trajectories, _plot_motions]
    elif clips.commanded.any():
        plot_functions = [_plot_commands]
    panel_count = len(plot_functions) + (2 if flow_check else 0)
    height = PAIR_ROWS_HEIGHT + (PLOT_ROW_HEIGHT if panel_count else 0)
    figure = Figure(figsize=(14, height), layout="constrained")
    pair_figure: FigureBase = figure
    if panel_count:
        height_ratios = PLOT_ROW_HEIGHT, PAIR_ROWS_HEIGHT
        subfigures = figure.subfigures(2, height_ratios=height_ratios, squeeze=False)
        plot_figure, pair_figure = subfigures[:, 0]
        axes = plot_figure.subplots(1, panel_count, squeeze=False)[0]
        hide_top_and_right_spines(axes)
        for plot, axis in zip(plot_functions, axes, strict=False):
            plot(axis, clips)
        if flow_check:
            series_axis, correlation_axis = axes[len(plot_functions) :]
            _plot_turn_series(series_axis, flow_check)
            _plot_lag_correlations(correlation_axis, flow_check)
    _show_frame_pairs(list(pair_figure.subplots(2, PAIR_COUNT // 2, squeeze=False).flat), clips)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(path, format="png", dpi=100)


def _add_clip_legend(axis: Axes, lines: list[Line2D], clip_names: list[str]) -> None:
    """Add a legend that shows names literally, even with a dollar sign or a leading underscore."""
    labels = [f" {replace_unprintable(name[-24:])}" for name in clip_names]
    for text in axis.legend(lines, labels, fontsize=7).get_texts():
        text.set_parse_math(False)


def _plot_trajectories(axis: Axes, clips: Clips) -> None:
    clip_indices = np.unique(clips.clip[clips.posed])[:MAX_TRAJECTORY_COUNT]
    has_translation = np.nanstd(clips.cameras[:, :3, 3], axis=0).any()
    project = _project_to_ground_plane if has_translation else _compute_pan_and_tilt
    lines = []
    for clip_index in clip_indices:
        points = project(clips.cameras[(clips.clip == clip_index) & clips.posed])
        lines += axis.plot(*points.T, lw=1.2, marker="o", markevery=[0], markersize=4)
    if has_translation:
        unit = "m" if clips.metric else "arbitrary scale"
        axis.set(
            title="trajectory (top view)", xlabel=f"right ({unit})", ylabel=f"forward ({unit})"
        )
        axis.set_aspect("equal", "datalim")
    else:
        axis.set(title="camera orientation", xlabel="pan (°)", ylabel="tilt (°)")
    if len(clip_indices) > 1:
        _add_clip_legend(axis, lines, [clips.names[index] for index in clip_indices])


def _project_to_ground_plane(cameras: NDArray) -> NDArray:
    """Return the (right, forward) positions (N, 2) of `cameras` (N, 4, 4), relative to the first.

    The plane's normal is the cameras' mean down axis, and forward is the first camera's heading.
    """
    down = cameras[:, :3, 1].mean(axis=0)
    right = np.cross(down, cameras[0, :3, 2])
    plane_axes = np.array([right, np.cross(right, down)])
    offsets = cameras[:, :3, 3] - cameras[0, :3, 3]
    return offsets @ plane_axes.T / np.linalg.norm(plane_axes, axis=1).clip(1e-9)


def _compute_pan_and_tilt(cameras: NDArray) -> NDArray:
    """Return the unwrapped pan and the tilt (N, 2) of the optical axes, in degrees."""
    x, y, z = cameras[:, :3, 2].T
    return np.degrees(np.c_[np.unwrap(np.arctan2(x, z)), np.arctan2(-y, np.hypot(x, z))])


def _subsample_frames_with_successor(clips: Clips, is_valid: NDArray) -> NDArray:
    frame_indices, _ = clips.pairs()
    frame_indices = frame_indices[is_valid[frame_indices]]
    return frame_indices[:: len(frame_indices) // MAX_SCATTER_POINTS + 1]


def _plot_motions(axis: Axes, clips: Clips) -> None:
    frame_indices = _subsample_frames_with_successor(clips, clips.posed)
    right, down, forward, yaw, pitch, _ = clips.motion(frame_indices, frame_indices + 1).T
    if np.any([right, down, forward]):
        y_values, ylabel = forward, "forward (m)" if clips.metric else "forward"
    else:
        y_values, ylabel = np.degrees(pitch), "pitch (°)"
    axis.scatter(np.degrees(yaw), y_values, s=6, alpha=0.4, color=PRIMARY_COLOR, lw=0)
    axis.set(title="ego-motion between frames", xlabel="yaw (°)", ylabel=ylabel)


def _plot_commands(axis: Axes, clips: Clips) -> None:
    frame_indices = _subsample_frames_with_successor(clips, clips.commanded)
    commands = clips.commands(frame_indices, frame_indices + 1)
    if len(clips.command_names) > 1:
        axis.scatter(commands[:, 0], commands[:, 1], s=6, alpha=0.4, color=PRIMARY_COLOR, lw=0)
        axis.set_ylabel(clips.command_names[1], parse_math=False)
    else:
        axis.hist(commands[:, 0], 30, color=PRIMARY_COLOR)
        axis.set_ylabel("number of frames")
    axis.set_title("motor commands between frames")
    axis.set_xlabel(clips.command_names[0], parse_math=False)


def _plot_turn_series(axis: Axes, flow_check: FlowCheck) -> None:
    """Plot the logged turns and the optical flow, over the window in which the turns vary most."""
    frame_count = len(flow_check.frame_indices)
    windows = np.array_split(np.arange(frame_count), frame_count // MAX_SERIES_LENGTH + 1)
    window = max(windows, key=lambda indices: flow_check.logged_turns[indices].std())
    for values, color, label in (
        (flow_check.logged_turns, PRIMARY_COLOR, f"logged {flow_check.signal_name}"),
        (flow_check.flow, SECONDARY_COLOR, "optical flow"),
    ):
        root_mean_square = np.sqrt(np.square(values).mean()) or 1
        axis.plot(values[window] / root_mean_square, color=color, lw=1, label=label)
    axis.set(title="turn rate (right is positive)", xlabel="frame", ylabel="value / RMS")
    axis.legend(fontsize=8)


def _plot_lag_correlations(axis: Axes, flow_check: FlowCheck) -> None:
    axis.axvline(0, color=GUIDE_COLOR)
    axis.plot(flow_check.lags, flow_check.correlations, "o-", color=SECONDARY_COLOR, markersize=3)
    axis.set(
        title="correlation of log and flow", xlabel="lag of the video (frames)", ylim=(-1.05, 1.05)
    )


def _list_frame_pairs(clips: Clips) -> FramePairExamples:
    """Return the pairs that have poses, or else those that have commands, or else all pairs."""
    first_indices, second_indices = clips.pairs(PAIR_GAP)
    if not len(first_indices):
        first_indices, second_indices = clips.pairs(0)
    if (has_pose := clips.posed[first_indices]).any():
        first_indices, second_indices = first_indices[has_pose], second_indices[has_pose]
        _, _, forward, yaw, _, _ = clips.motion(first_indices, second_indices).T
        motion_names, motions = ["yaw (°)", "forward"], np.c_[np.degrees(yaw), forward]
    elif (has_command := clips.commanded[first_indices]).any():
        first_indices, second_indices = first_indices[has_command], second_indices[has_command]
        frame_gaps = (second_indices - first_indices).clip(1)
        mean_commands = clips.commands(first_indices, second_indices) / frame_gaps[:, None]
        motion_names, motions = clips.command_names[:2], mean_commands[:, :2]
    else:
        motion_names, motions = [], np.zeros((len(first_indices), 0))
    return FramePairExamples(first_indices, second_indices, motion_names, motions)


def _show_frame_pairs(axes: Sequence[Axes], clips: Clips) -> None:
    """Show pairs of nearby frames, from the sharpest left turn to the sharpest right, if known."""
    pairs = _list_frame_pairs(clips)
    order = np.arange(len(pairs.first_indices))
    if pairs.motion_names:
        order = np.argsort(pairs.motions[:, 0], kind="stable")
    for axis in axes:
        axis.set_axis_off()
    ranks = np.unique(np.linspace(0, len(order) - 1, PAIR_COUNT).round().astype(int))
    for axis, pair_index in zip(axes, order[ranks], strict=False):
        first_index = pairs.first_indices[pair_index]
        second_index = pairs.second_indices[pair_index]
        first_frame, second_frame = clips.frames[[first_index, second_index]]
        separator = np.full_like(first_frame[:, :2], 255)
        axis.imshow(np.hstack([first_frame, separator, second_frame]))
        motion = zip(pairs.motion_names, pairs.motions[pair_index], strict=True)
        motion_text = "   ".join(f"{name[:13]} {value:+z.2f}" for name, value in motion)
        title = f"frames {first_index}, {second_index}\n{motion_text}".strip()
        axis.set_title(title, fontsize=8.5, parse_math=False)
