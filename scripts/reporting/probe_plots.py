"""Plots of pretraining and of the probe."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from egoview.core.arrays import NDArray
from egoview.representations.evaluation.probe import Probe
from egoview.representations.evaluation.results import FeatureMetrics
from egoview.representations.evaluation.sampling import sample_indices
from egoview.representations.motion.motion_patterns import get_display_unit_factors
from egoview.scripts.reporting.plot_utils import MetricCurves, create_figure, escape_label

LABEL_COLORS = [to_hex(colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]
"""The dark colors of tab20, followed by the light ones."""
UNLABELED_COLOR = "#c8ccd2"
MAX_SCATTER_POINTS = 2500
TRANSLATION_COMPONENT_COUNT = 3
"""An ego-motion is (x, y, z, yaw, pitch, roll)."""

type InvarianceName = Literal["light", "shift", "viewpoint"]
INVARIANCE_NAMES: tuple[InvarianceName, ...] = ("light", "shift", "viewpoint")


def _get_label_colors(labels: NDArray) -> list[str]:
    return [
        LABEL_COLORS[label % len(LABEL_COLORS)] if label >= 0 else UNLABELED_COLOR
        for label in labels
    ]


def plot_pretraining_curves(curves: MetricCurves) -> Figure:
    """Return each term of the loss, and the effective rank if it was logged, at each step."""
    has_several_stages = len({stage for stage, _ in curves}) > 1
    has_rank = any(metric == "effective_rank" for _, metric in curves)
    figure, axes = create_figure(2 if has_rank else 1, 10)
    loss_axis, rank_axis = axes[0], axes[-1]
    for (stage, metric), points in curves.items():
        if metric in ("loss", "accuracy"):
            continue
        axis = rank_axis if metric == "effective_rank" else loss_axis
        label = f"{metric}, {stage}" if has_several_stages else metric
        axis.plot(*np.array(points).T, ".-", markersize=2, label=escape_label(label))
    loss_axis.set(xlabel="training step", ylabel="loss terms")
    loss_axis.legend(frameon=False)
    if has_rank:
        rank_axis.set(xlabel="training step", ylabel="effective rank of a batch", ylim=(0, None))
    return figure


def plot_accuracy_against_invariance(encoder_metrics: Sequence[FeatureMetrics]) -> Figure:
    """Return a panel for each transformation, with a numbered point for each encoder."""
    invariance_names: list[InvarianceName] = [
        name for name in INVARIANCE_NAMES if encoder_metrics[-1]["invariance"][name] is not None
    ]
    figure, axes = create_figure(max(len(invariance_names), 1), 10, 3.4)
    for axis, name in zip(axes, invariance_names, strict=False):
        for index, metrics in enumerate(encoder_metrics):
            invariance, accuracy = metrics["invariance"][name], metrics["accuracy"]
            if invariance is None or accuracy is None:
                continue
            point = invariance, 100 * accuracy
            axis.plot(*point, "o", color=LABEL_COLORS[index % len(LABEL_COLORS)], markersize=8)
            axis.annotate(str(index + 1), point, (5, 4), textcoords="offset points", fontsize=8)
        axis.set(xlabel=f"invariance to {name}")
        axis.margins(0.12)
    axes[0].set(ylabel="few-shot accuracy (%)")
    return figure


def _format_motion_label(probe: Probe, component: int) -> str:
    clip_motion = probe.clip_motion
    name = escape_label(clip_motion.motion_names[component])
    if clip_motion.commanded:
        return name
    if component >= TRANSLATION_COMPONENT_COUNT:
        return f"{name} (°)"
    return f"{name} (m)" if clip_motion.clips.metric else name


def plot_motion_clusters(probe: Probe) -> Figure:
    """Return the frame pairs' ego-motions, colored by pattern, in the two largest components."""
    patterns, pairs = probe.patterns, probe.pairs
    assert patterns is not None
    pair_indices = sample_indices(len(pairs.motions), MAX_SCATTER_POINTS)
    motions = pairs.motions[pair_indices]
    pattern_indices, _ = patterns.match_motions(motions)
    component_magnitudes = np.abs(patterns.motions / patterns.scale).sum(axis=0)
    components = np.sort(np.argsort(-component_magnitudes)[:2])
    unit_factors = get_display_unit_factors(probe.clip_motion)
    points = (motions * unit_factors)[:, components]
    centers = (patterns.motions * unit_factors)[:, components]
    axis_labels = [_format_motion_label(probe, component) for component in components]
    if len(components) == 1:
        points = np.c_[points, (pairs.second - pairs.first)[pair_indices]]
        centers = np.c_[centers, np.zeros(len(centers))]
        axis_labels.append("frame gap")
    figure, (axis,) = create_figure(1, 6, 4)
    point_colors = _get_label_colors(pattern_indices)
    axis.scatter(points[:, 0], points[:, 1], s=6, c=point_colors, lw=0, rasterized=True)
    center_colors = _get_label_colors(np.arange(len(centers)))
    axis.scatter(centers[:, 0], centers[:, 1], s=110, c=center_colors, marker="X", ec="black")
    axis.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
    return figure


def plot_tsne(features: NDArray, labels: NDArray, trajectories: NDArray) -> Figure:
    """Return a t-SNE embedding of `features` (N, D), colored by `labels` (N,).

    Each row of `trajectories` (P, T) holds indices into `features` in time order, and is drawn as
    a line.
    """
    from sklearn.manifold import TSNE

    perplexity = min(30, len(features) / 4)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    embedding = tsne.fit_transform(features)
    figure, (axis,) = create_figure(1, 7, 5)
    x, y = embedding.T
    axis.scatter(x, y, s=14, c=_get_label_colors(labels), lw=0, alpha=0.8, rasterized=True)
    for trajectory in trajectories:
        axis.plot(*embedding[trajectory].T, ".-", color="black", lw=0.9, markersize=2)
        axis.plot(*embedding[trajectory[0]], "o", color="black", mfc="white", markersize=7)
    axis.axis("off")
    return figure
