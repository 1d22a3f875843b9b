"""Exports evaluation episodes as a CSV table, or as a GIF or MP4 animation."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from egoview.agents.evaluation.episode_results import EpisodeResults
from egoview.agents.evaluation.results import Evaluation
from egoview.core.arrays import NDArray
from egoview.core.errors import UsageError
from egoview.core.formatting import format_option
from egoview.core.training.run_directory import validate_output_path
from egoview.core.validation import PathLike
from egoview.envs.formats.videos import write_video
from egoview.envs.simulators.episode_visualization import render_episode
from egoview.scripts.reporting.table_export import write_csv
from egoview.scripts.reporting.text_overlay import draw_text

EPISODE_SUFFIXES = (".csv", ".gif", ".mp4")
MAX_ANIMATION_EPISODES = 12
MAX_ANIMATION_FRAMES = 120
ANIMATION_FPS = 1.25
CAPTION_HEIGHT = 40
CORRECT_COLOR = "#14783c"
INCORRECT_COLOR = "#be281e"


def validate_episode_paths(
    episode_paths: PathLike | Sequence[PathLike], data_path: PathLike | None
) -> list[Path]:
    """Return the distinct paths of the `episodes` option, after checking that they can be written.

    Raises:
        UsageError: A path exists, is inside `data_path`, or has an unsupported suffix.
    """
    if isinstance(episode_paths, str | os.PathLike):
        episode_paths = [episode_paths]
    paths = list(dict.fromkeys(validate_output_path(path, data_path) for path in episode_paths))
    for path in paths:
        if path.suffix.lower() not in EPISODE_SUFFIXES or path.exists():
            raise UsageError(
                f"{format_option('episodes')} takes new files with one of the suffixes "
                f"{', '.join(EPISODE_SUFFIXES)}, got {path}"
            )
    return paths


def export_episodes(path: Path, evaluation: Evaluation) -> None:
    """Write the episodes of `evaluation` in the format that the suffix of `path` selects."""
    path.parent.mkdir(parents=True, exist_ok=True)
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_csv(path, _iterate_glimpse_rows(evaluation))
        return
    frames = list(_render_animation_frames(evaluation))
    if suffix == ".gif":
        first_image, *later_images = map(Image.fromarray, frames)
        first_image.save(
            path, save_all=True, append_images=later_images, duration=1000 / ANIMATION_FPS, loop=0
        )
    else:
        write_video(path, frames, frames[0].shape[:2], ANIMATION_FPS)


def find_first_occurrences(values: NDArray) -> NDArray:
    """Return the index of the first occurrence of each distinct value, in increasing order."""
    return np.sort(np.unique(values, return_index=True)[1])


def _get_probability_columns(results: EpisodeResults) -> NDArray:
    """Return (E, T, 2) confidences and true-class probabilities, or None without beliefs."""
    if results.beliefs is None:
        return np.full((*results.answers.shape, 2), None)
    return np.dstack([results.confidences, results.true_class_probabilities]).astype(float).round(5)


def _iterate_glimpse_rows(evaluation: Evaluation) -> Iterator[list[object]]:
    """Yield the header, and a row for each glimpse of each episode of each run."""
    world = evaluation.world
    yield [
        *("policy", "run", "episode", "scene", "label", "glimpse"),
        *world.embodiment.layout.pose_names,
        *("answer", "right", "belief", "true_belief"),
    ]
    for policy_name, results_by_run in evaluation.episode_results.items():
        for run_index, results in enumerate(results_by_run):
            probability_columns = _get_probability_columns(results)
            for episode_index, scene_index in enumerate(results.scenes.tolist()):
                true_class = results.classes[results.labels[episode_index]]
                scene_name = world.names[scene_index]
                glimpses = zip(
                    results.poses[episode_index].round(3).tolist(),
                    results.answers[episode_index].tolist(),
                    probability_columns[episode_index].tolist(),
                    strict=True,
                )
                for glimpse_number, (pose, answer, probabilities) in enumerate(glimpses, 1):
                    predicted_class = results.classes[answer]
                    yield [
                        *(policy_name, run_index, episode_index, scene_name, true_class),
                        *(glimpse_number, *pose),
                        *(predicted_class, int(predicted_class == true_class), *probabilities),
                    ]


def _render_animation_frames(evaluation: Evaluation) -> Iterator[NDArray]:
    """Yield a uint8 frame (H, W, 3) for each glimpse of the first policy in some random scenes."""
    results, glimpse_count = evaluation.primary_results, evaluation.settings.glimpses
    episodes = np.random.default_rng(0).permutation(len(results.scenes))
    episodes = episodes[find_first_occurrences(results.scenes[episodes])]
    episode_count = np.clip(MAX_ANIMATION_FRAMES // glimpse_count, 1, MAX_ANIMATION_EPISODES)
    for episode_index in episodes[:episode_count]:
        for glimpse_index in range(min(glimpse_count, MAX_ANIMATION_FRAMES)):
            yield _render_captioned_frame(evaluation, episode_index, glimpse_index)


def _render_captioned_frame(
    evaluation: Evaluation, episode_index: int, glimpse_index: int
) -> NDArray:
    results = evaluation.primary_results
    poses = results.poses[episode_index, : glimpse_index + 1]
    scene_index = results.scenes[episode_index]
    image = render_episode(evaluation.world, evaluation.settings, scene_index, poses)
    padding = (CAPTION_HEIGHT, 0), (0, 0), (0, 0)
    frame = Image.fromarray(np.pad(image, padding, constant_values=255))

    predicted_class = results.classes[results.answers[episode_index, glimpse_index]]
    caption = f"Glimpse {glimpse_index + 1}: {predicted_class}"
    if results.beliefs is not None:
        caption += f", {results.beliefs[episode_index, glimpse_index].max():.0%}"
    caption += f" (true class: {results.classes[results.labels[episode_index]]})"
    color = CORRECT_COLOR if results.is_correct[episode_index, glimpse_index] else INCORRECT_COLOR
    draw_text(frame, (8, 8), caption, 20, color)
    return np.asarray(frame)
