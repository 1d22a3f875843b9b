"""Writes the HTML report of a probe. The dataclasses are the context of features.html."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from egoview.core.arrays import NDArray
from egoview.core.training.metric_logger import read_metrics
from egoview.core.training.run_config import RunConfig
from egoview.core.training.run_directory import Run
from egoview.representations.evaluation.probe import Probe
from egoview.representations.evaluation.sampling import sample_indices
from egoview.representations.motion.motion_patterns import format_motion
from egoview.scripts.reporting.feature_images import FeatureImages, render_feature_images
from egoview.scripts.reporting.html_rendering import encode_figure_url, write_html
from egoview.scripts.reporting.probe_plots import (
    LABEL_COLORS,
    plot_accuracy_against_invariance,
    plot_motion_clusters,
    plot_pretraining_curves,
    plot_tsne,
)
from egoview.scripts.reporting.probe_results import ProbeResults
from egoview.scripts.reporting.probe_tables import (
    build_probe_tables,
    format_probe_caption,
    label_controls,
)
from egoview.scripts.reporting.retrieval_examples import (
    CompletionExample,
    FramePairExample,
    FramePairRetriever,
    render_completion_examples,
)
from egoview.scripts.reporting.summaries import ProbeSummary
from egoview.scripts.reporting.table_format import TextTable

MAX_TSNE_ENCODERS = 6
"""Later encoders get no t-SNE plot, because each takes seconds."""
MIN_TSNE_FRAMES = 10
MAX_TSNE_FRAMES = 700
TSNE_TRAJECTORY_COUNT = 3
MAX_TSNE_TRAJECTORY_LENGTH = 48
MAX_PATCH_SEARCH_FRAMES = 512
"""The number of frames that are searched for top-activating patches."""


@dataclass(frozen=True)
class EncoderSection:
    """The visualizations of one encoder's features."""

    name: str
    images: FeatureImages
    has_equivariant_part: bool
    pair_examples: list[list[FramePairExample]]
    completion_examples: list[CompletionExample]
    tsne_url: str | None


@dataclass(frozen=True)
class ProbeSection:
    """The probe's tables and plots. A legend lists names in the order of `legend_colors`."""

    summary: ProbeSummary
    caption: str
    tables: list[TextTable]
    legend_colors: list[str]
    invariance_url: str | None
    encoder_legend: list[str]
    motion_clusters_url: str | None
    pattern_legend: list[str]
    class_legend: list[str]
    encoders: list[EncoderSection]


@dataclass(frozen=True)
class EncoderReport:
    """A pretraining run's config and curves, and the probe's results. Either may be missing."""

    run_config: RunConfig | None
    learning_curves_url: str | None
    probe: ProbeSection | None


def write_probe_report(path: Path, results: ProbeResults | None, run: Run | None = None) -> None:
    """Write the report of a probe, of the pretraining `run`, or of both, to the new file `path`."""
    title = results.probe.clip_motion.clips.title if results else "pretraining"
    encoder_report = build_encoder_report(results, run)
    write_html(path, "probe.html", title=Path(title).name, encoder_report=encoder_report)


def build_encoder_report(results: ProbeResults | None, run: Run | None) -> EncoderReport:
    """Return the report's content for the probe's `results` and the pretraining `run`."""
    curves = read_metrics(run.path) if run else {}
    return EncoderReport(
        run_config=run.config if run else None,
        learning_curves_url=encode_figure_url(plot_pretraining_curves(curves)) if curves else None,
        probe=_build_probe_section(results) if results else None,
    )


def _build_probe_section(results: ProbeResults) -> ProbeSection:
    probe, summary = results.probe, results.summarize()
    metrics_by_name = summary["encoders"] | label_controls(summary)
    invariance_url = None
    if summary["draws"]:
        figure = plot_accuracy_against_invariance(list(metrics_by_name.values()))
        invariance_url = encode_figure_url(figure)
    motion_clusters_url, pattern_legend = None, []
    if probe.patterns:
        motion_clusters_url = encode_figure_url(plot_motion_clusters(probe))
        motions = probe.patterns.motions
        pattern_legend = [format_motion(motion, probe.clip_motion) for motion in motions]
    return ProbeSection(
        summary=summary,
        caption=format_probe_caption(summary),
        tables=build_probe_tables(summary),
        legend_colors=LABEL_COLORS,
        invariance_url=invariance_url,
        encoder_legend=[f"{number} {name}" for number, name in enumerate(metrics_by_name, 1)],
        motion_clusters_url=motion_clusters_url,
        pattern_legend=pattern_legend,
        class_legend=_get_class_legend(probe),
        encoders=_build_encoder_sections(results),
    )


def _build_encoder_sections(results: ProbeResults) -> list[EncoderSection]:
    probe = results.probe
    retriever = None
    if probe.trials["atomic"]:
        retriever = FramePairRetriever(probe, results.controls["pixels"].features)
    frame_indices = sample_indices(len(probe.clip_motion.clips.frames), MAX_PATCH_SEARCH_FRAMES)
    sections = []
    for index, (name, result) in enumerate(results.encoders.items()):
        equivariant_features = result.features[:, result.parts.get("equivariant", slice(None))]
        sections.append(
            EncoderSection(
                name=name,
                has_equivariant_part="equivariant" in result.parts,
                pair_examples=retriever.render_examples(equivariant_features) if retriever else [],
                completion_examples=render_completion_examples(probe, result.features),
                tsne_url=_render_tsne(probe, result.features)
                if index < MAX_TSNE_ENCODERS
                else None,
                images=render_feature_images(result.encoder, result.frames[frame_indices]),
            )
        )
    return sections


def _get_class_legend(probe: Probe) -> list[str]:
    """Return the class names, or none if there are more classes than colors."""
    class_names = probe.clip_motion.clips.classes
    return class_names if len(class_names) <= len(LABEL_COLORS) else []


def _select_trajectories(probe: Probe) -> NDArray:
    """Return the frame indices (P, T) of some evenly spaced runs of consecutive frames."""
    following_frame_counts = probe.clip_motion.ahead
    length = min(int(following_frame_counts.max()) + 1, MAX_TSNE_TRAJECTORY_LENGTH)
    if length == 1:
        return np.zeros((0, 1), int)
    start_indices = np.flatnonzero(following_frame_counts >= length - 1)
    positions = np.linspace(0, len(start_indices) - 1, TSNE_TRAJECTORY_COUNT + 2)[1:-1]
    return start_indices[np.unique(positions.astype(int)), None] + np.arange(length)


def _render_tsne(probe: Probe, features: Tensor) -> str | None:
    """Return the data URL of a t-SNE plot, or None if the features are too few or constant."""
    clips = probe.clip_motion.clips
    trajectories = _select_trajectories(probe)
    frame_indices = np.union1d(sample_indices(len(features), MAX_TSNE_FRAMES), trajectories)
    if len(frame_indices) < MIN_TSNE_FRAMES or not features[frame_indices].std(dim=0).any():
        return None
    labels = np.full(len(frame_indices), -1)
    if _get_class_legend(probe):
        labels = clips.labels[clips.clip[frame_indices]]
    trajectory_rows = np.searchsorted(frame_indices, trajectories)
    return encode_figure_url(plot_tsne(features[frame_indices].numpy(), labels, trajectory_rows))
