"""Plots of one agent's training and behavior, for the evaluation report."""

import numpy as np
from matplotlib.figure import Figure

from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.core.data.embodiment import Embodiment
from egoview.core.geometry.cameras import find_nearest_viewpoints
from egoview.core.geometry.pose_layout import PoseLayout
from egoview.envs.tasks.recognition_config import RecognitionConfig
from egoview.scripts.reporting.plot_utils import (
    GUIDE_COLOR,
    PRIMARY_COLOR,
    MetricCurves,
    create_figure,
)

MAX_HEATMAP_COUNT = 5
DEFAULT_CELL_DEGREES = 30
"""The extent of a heatmap cell along a grid axis that has a single viewpoint."""
SPLIT_STYLES = (("train", "", "C7-"), ("val", "val_", "C1o-"))
"""Each split's name, the prefix of its logged metrics, and its Matplotlib format string."""


def plot_learning_curves(curves: MetricCurves) -> Figure:
    """Return the classification loss and the accuracy at each step, with the stages marked."""
    figure, (loss_axis, accuracy_axis) = create_figure(2, 10)
    stages = list(dict.fromkeys(stage for stage, _ in curves))
    for axis, metric, scale in ((loss_axis, "class", 1), (accuracy_axis, "accuracy", 100)):
        for stage in stages:
            for split, prefix, style in SPLIT_STYLES:
                if points := curves.get((stage, prefix + metric)):
                    steps, values = np.array(points).T
                    label = split if stage == stages[-1] else None
                    axis.plot(steps, scale * values, style, markersize=3, label=label)
            first_step, _ = curves[stage, "accuracy"][0]
            transform = axis.get_xaxis_transform()
            axis.text(first_step, 1.02, stage, transform=transform, color="#555555")
            if stage != stages[0]:
                axis.axvline(first_step, color=GUIDE_COLOR, zorder=0)
    loss_axis.set(xlabel="training step", ylabel="classification loss")
    accuracy_axis.set(xlabel="training step", ylabel="accuracy (%)")
    accuracy_axis.legend(frameon=False)
    return figure


def plot_viewpoint_heatmaps(
    results: EpisodeResults, config: RecognitionConfig, layout: PoseLayout
) -> Figure:
    """Return the percentage of episodes at each viewpoint of the grid, for several glimpses."""
    viewpoints = config.viewpoints
    episode_count, glimpse_count = results.answers.shape
    glimpse_indices = np.linspace(0, glimpse_count - 1, MAX_HEATMAP_COUNT).round().astype(int)
    glimpse_indices = np.unique(glimpse_indices)
    heatmaps = []
    for glimpse_index in glimpse_indices:
        angles = results.poses[:, glimpse_index, layout.angle_columns]
        counts = np.bincount(find_nearest_viewpoints(angles, viewpoints), minlength=len(viewpoints))
        heatmaps.append(100 * counts.reshape(config.grid[::-1]) / episode_count)

    margin = np.array([spacing or DEFAULT_CELL_DEGREES for spacing in config.spacing]) / 2
    left, bottom = viewpoints.min(axis=0) - margin
    right, top = viewpoints.max(axis=0) + margin
    figure, axes = create_figure(len(heatmaps), min(10, 1 + 4 * len(heatmaps)), 2.4)
    for axis, glimpse_index, heatmap in zip(axes, glimpse_indices, heatmaps, strict=True):
        image = axis.imshow(
            heatmap,
            extent=(left, right, bottom, top),
            vmin=0,
            vmax=np.max(heatmaps),
            origin="lower",
            aspect="auto",
            cmap="Oranges",
            interpolation="none",
        )
        axis.set(title=f"glimpse {glimpse_index + 1}", xlabel="azimuth (°)")
    axes[0].set_ylabel("elevation (°)")
    figure.colorbar(image, ax=axes, label="episodes (%)")
    return figure


def plot_move_frequencies(
    results: EpisodeResults, config: RecognitionConfig, embodiment: Embodiment
) -> Figure:
    """Return a scatter plot of the executed moves, with areas proportional to their counts."""
    layout = embodiment.layout
    poses, next_poses = np.concatenate(results.poses[:, :-1]), np.concatenate(results.poses[:, 1:])
    moves = config.compute_moves(poses, next_poses, embodiment.compute_actions)
    if layout.step_column is None:
        columns, ylabel = [layout.turn_column, layout.tilt_column], "elevation change (°)"
    else:
        columns, ylabel = [layout.turn_column, layout.step_column], "step (m)"
    unique_moves, counts = np.unique(moves[:, columns].round(1), axis=0, return_counts=True)
    figure, (axis,) = create_figure(1, 4.2, 3.2)
    axis.scatter(*config.moves[:, columns].T, marker="+", color=GUIDE_COLOR)
    areas = 900 * counts / counts.max()
    x, y = unique_moves.T
    axis.scatter(x, y, s=areas, color=PRIMARY_COLOR, alpha=0.7, lw=0)
    axis.set(xlabel="azimuth change (°)", ylabel=ylabel)
    axis.margins(0.15)
    return figure
