"""Writes the HTML report of an evaluation. The dataclasses are the context of report.html."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.results import Evaluation
from egoview.agents.evaluation.summary import EvaluationSummary
from egoview.core.arrays import NDArray
from egoview.core.training.metric_logger import read_metrics
from egoview.envs.simulators.episode_visualization import GLIMPSE_COLORS
from egoview.scripts.reporting.agent_plots import (
    plot_learning_curves,
    plot_move_frequencies,
    plot_viewpoint_heatmaps,
)
from egoview.scripts.reporting.comparison_plots import plot_comparisons
from egoview.scripts.reporting.episode_export import find_first_occurrences
from egoview.scripts.reporting.evaluation_tables import build_evaluation_tables
from egoview.scripts.reporting.html_rendering import encode_figure_url, encode_image_url, write_html

if TYPE_CHECKING:
    from egoview.scripts.reporting.probe_report import EncoderReport

EXAMPLES_PER_OUTCOME = 6
MAX_CONFUSION_CLASSES = 40
TOP_PREDICTION_COUNT = 3


@dataclass(frozen=True)
class ConfusionMatrix:
    """The fraction of each true class's episodes that ended with each prediction.

    Attributes:
        class_names: The predicted class of each column.
        rows: The name and the fractions of each true class.
        omitted_class_count: How many of the most accurate classes are not shown.
    """

    class_names: list[str]
    rows: list[tuple[str, list[float]]]
    omitted_class_count: int


@dataclass(frozen=True)
class ClassPrediction:
    """One of the top predictions. `probability` is None for an agent without beliefs."""

    class_name: str
    probability: float | None
    is_true_class: bool


@dataclass(frozen=True)
class GlimpseExample:
    """One glimpse. `outlines` are the SVG polyline points of its footprint on the overview."""

    image_url: str
    azimuth: int
    elevation: int
    outlines: list[str]
    predictions: list[ClassPrediction]
    true_class_probability: float | None


@dataclass(frozen=True)
class EpisodeExample:
    """One episode, with an overview image of its scene."""

    scene_name: str
    true_class: str
    predicted_class: str
    is_correct: bool
    overview_url: str
    overview_width: int
    overview_height: int
    glimpses: list[GlimpseExample]


def write_report(
    path: Path,
    evaluation: Evaluation,
    summary: EvaluationSummary,
    encoder_report: "EncoderReport | None" = None,
) -> None:
    """Write the report to `path`. Its example episodes are those of the first policy's first run.

    Args:
        path: An HTML file that does not exist.
        evaluation: The episodes.
        summary: The result of `evaluation.summarize()`.
        encoder_report: Sections on the pretrained encoder, to add at the end.
    """
    results, config = evaluation.primary_results, evaluation.settings
    embodiment = evaluation.world.embodiment
    primary_name, primary_agents = next(iter(evaluation.agent_groups.items()))
    run = primary_agents[0].run
    baseline_agents = evaluation.agent_groups.get("baseline")

    figures = plot_comparisons(summary)
    figures["viewpoints"] = plot_viewpoint_heatmaps(results, config, embodiment.layout)
    if config.glimpses > 1:
        figures["moves"] = plot_move_frequencies(results, config, embodiment)
    if run and (curves := read_metrics(run.path)):
        figures["learning_curves"] = plot_learning_curves(curves)
    write_html(
        path,
        "report.html",
        title=Path(summary["data"] or "custom world").name,
        summary=summary,
        primary_name=primary_name,
        settings=config,
        run_config=run.config if run else None,
        baseline_run=baseline_agents[0].run if baseline_agents else None,
        tables=build_evaluation_tables(summary),
        plot_urls={name: encode_figure_url(figure) for name, figure in figures.items()},
        confusion_matrix=_compute_confusion_matrix(results),
        episodes=[_render_example(evaluation, index) for index in _select_examples(results)],
        glimpse_colors=[f"rgb{color}" for color in GLIMPSE_COLORS],
        encoder_report=encoder_report,
    )


def _compute_confusion_matrix(results: EpisodeResults) -> ConfusionMatrix:
    class_count = len(results.classes)
    cell_indices = results.labels * class_count + results.answers[:, -1]
    counts = np.bincount(cell_indices, minlength=class_count**2).reshape(class_count, class_count)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    occurring_labels = np.flatnonzero(counts.any(axis=0) | counts.any(axis=1))
    worst_first = np.argsort(fractions.diagonal()[occurring_labels], kind="stable")
    visible_labels = np.sort(occurring_labels[worst_first[:MAX_CONFUSION_CLASSES]])
    return ConfusionMatrix(
        class_names=[results.classes[label] for label in visible_labels],
        rows=[
            (results.classes[label], fractions[label, visible_labels].tolist())
            for label in visible_labels
            if counts[label].any()
        ],
        omitted_class_count=len(occurring_labels) - len(visible_labels),
    )


def _select_examples(results: EpisodeResults) -> list[int]:
    """Return random correct, then incorrect, episodes of distinct scenes and many classes."""
    shuffled_episodes = np.random.default_rng(0).permutation(len(results.scenes))
    selected_episodes = []
    for is_correct in (True, False):
        episodes = shuffled_episodes[results.is_correct[shuffled_episodes, -1] == is_correct]
        episodes = episodes[find_first_occurrences(results.scenes[episodes])]
        first_of_class = find_first_occurrences(results.labels[episodes])
        candidates = [*episodes[first_of_class], *np.delete(episodes, first_of_class)]
        selected_episodes += candidates[:EXAMPLES_PER_OUTCOME]
    return selected_episodes


def _list_top_predictions(
    results: EpisodeResults, episode_index: int, glimpse_index: int
) -> list[ClassPrediction]:
    true_label = results.labels[episode_index]
    if results.beliefs is None:
        label = results.answers[episode_index, glimpse_index]
        return [ClassPrediction(results.classes[label], None, label == true_label)]
    belief = results.beliefs[episode_index, glimpse_index]
    return [
        ClassPrediction(results.classes[label], float(belief[label]), label == true_label)
        for label in np.argsort(-belief)[:TOP_PREDICTION_COUNT]
    ]


def _format_svg_points(points: NDArray) -> str:
    return " ".join(f"{x:.0f},{y:.0f}" for x, y in points)


def _render_example(evaluation: Evaluation, episode_index: int) -> EpisodeExample:
    world, results, config = evaluation.world, evaluation.primary_results, evaluation.settings
    layout = world.embodiment.layout
    scene_index, label = results.scenes[episode_index], results.labels[episode_index]
    poses = results.poses[episode_index]
    overview_image, outlines = world.overview(
        scene_index, config.viewpoints, poses, config.size, config.fov
    )
    images = world.to(None).render(np.full(len(poses), scene_index), poses, config.size, config.fov)
    glimpses = []
    for glimpse_index, (image, pose) in enumerate(zip(images, poses, strict=True)):
        true_class_probability = None
        if results.beliefs is not None:
            true_class_probability = float(results.beliefs[episode_index, glimpse_index, label])
        glimpses.append(
            GlimpseExample(
                image_url=encode_image_url(image, "png"),
                azimuth=round(pose[layout.azimuth_column]),
                elevation=round(pose[layout.elevation_column]),
                outlines=[_format_svg_points(points) for points in outlines[glimpse_index]],
                predictions=_list_top_predictions(results, episode_index, glimpse_index),
                true_class_probability=true_class_probability,
            )
        )
    return EpisodeExample(
        scene_name=world.names[scene_index],
        true_class=results.classes[label],
        predicted_class=results.classes[results.answers[episode_index, -1]],
        is_correct=bool(results.is_correct[episode_index, -1]),
        overview_url=encode_image_url(overview_image, "jpeg"),
        overview_width=overview_image.shape[1],
        overview_height=overview_image.shape[0],
        glimpses=glimpses,
    )
