"""Selecting one camera of each episode: the one that the user names, or else the one that moves."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from egoview.core.data.class_names import get_natural_sort_key, normalize_name
from egoview.core.errors import DataError, UsageError
from egoview.core.formatting import format_option
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.recordings.camera_measurements import measure_camera_motion
from egoview.envs.recordings.camera_names import is_color_camera, sort_cameras, split_words
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.recording import Recording

logger = get_logger(__name__)

MEASURED_EPISODE_COUNT = 3
MIN_RELATIVE_MOTION = 0.85
"""Cameras whose motion is at least this fraction of the largest count as moving equally."""
MOTION_NOISE = 0.05
POSE_TOLERANCE = 1e-4
"""The range of a camera matrix's entries below which the camera is fixed."""

type _Episode = dict[str, Recording]
"""The recordings of one episode, by camera."""


def select_cameras(discovered: DiscoveredRecordings, camera: str | None) -> None:
    """Keep one camera of each episode in `discovered`, and record the choice there.

    Raises:
        UsageError: `camera` is the name of no camera, or part of several names.
    """
    if discovered.selected_cameras:
        return
    episodes: dict[tuple[Path, str], _Episode] = defaultdict(dict)
    for recording in discovered.recordings:
        if recording.camera:
            episodes[recording.get_episode_key()].setdefault(recording.camera, recording)
    names = {name for episode in episodes.values() for name in _list_cameras(episode)}
    discovered.camera_names = sorted(names, key=get_natural_sort_key)
    if camera is None:
        selected_names = _choose_default_cameras(list(episodes.values()), discovered.root)
    else:
        selected_names = {_match_camera(camera, discovered.camera_names, discovered.path)}

    recordings = []
    for recording in discovered.recordings:
        if not recording.camera:
            recordings.append(recording)
        elif episode := episodes.pop(recording.get_episode_key(), None):
            recordings += _select_recording(discovered, episode, selected_names)
    discovered.recordings = recordings
    discovered.selected_cameras = sorted(selected_names, key=get_natural_sort_key)
    if camera is None and (other_names := sorted(names - selected_names)):
        logger.info(
            "Using the camera %s. To use %s instead, pass %s.",
            " and ".join(discovered.selected_cameras),
            " or ".join(other_names),
            format_option("camera"),
        )


def _list_cameras(episode: _Episode) -> list[str]:
    return [*episode, *(name for recording in episode.values() for name in recording.rig_cameras)]


def _select_recording(
    discovered: DiscoveredRecordings, episode: _Episode, selected_names: set[str]
) -> list[Recording]:
    """Return the episode's recording by a selected camera, or skip the episode."""
    first_recording = next(iter(episode.values()))
    episode_path, episode_name = first_recording.get_episode_key()
    name = next((name for name in _list_cameras(episode) if name in selected_names), None)
    if name is None:
        reason = f"{episode_name} has no camera {' or '.join(sorted(selected_names))}"
        discovered.skip_file(episode_path, reason.strip())
        return []
    try:
        recording = episode.get(name) or first_recording.rig_cameras[name]()
    except DataError as error:
        discovered.skip_error(episode_path, error)
        return []
    if len(episode) > 1 or name not in episode:
        recording = replace(recording, reference=episode[sort_cameras(list(episode))[0]])
    return [replace(recording, source_path=episode_path)]


def _match_camera(query: str, names: list[str], path: Path) -> str:
    """Return the name that equals `query`, or else ends with it, has its words, or contains it."""
    if not names:
        raise UsageError(
            f"{path}: has no named cameras that {format_option('camera')} could select"
        )
    text = normalize_name(query)
    words = " ".join(["", *split_words(query), ""])
    words_by_name = {name: " ".join(["", *split_words(name), ""]) for name in names}
    candidate_lists = (
        [name for name in names if name == query],
        [name for name in names if normalize_name(name) == text or words_by_name[name] == words],
        [name for name in names if normalize_name(name).endswith((f".{text}", f"/{text}"))],
        [name for name in names if words in words_by_name[name]],
        [name for name in names if text in normalize_name(name)],
    )
    matches = next(filter(None, candidate_lists), [])
    if len(matches) != 1:
        problem = "several cameras" if matches else "no camera"
        raise UsageError(
            f"{path}: {format_option('camera', query)} matches {problem}. "
            f"Pass one of: {', '.join(matches or names)}"
        )
    return matches[0]


def _choose_default_cameras(episodes: list[_Episode], root: Path) -> set[str]:
    """Return one camera of each rig. Cameras that share an episode belong to the same rig."""
    rigs: list[set[str]] = []
    for names in dict.fromkeys(map(frozenset, episodes)):
        merged_rig = set(names).union(*(rig for rig in rigs if rig & names))
        rigs = [*(rig for rig in rigs if not rig & names), merged_rig]
    return {_choose_moving_camera(rig, episodes, root) for rig in rigs}


def _choose_moving_camera(names: Collection[str], episodes: list[_Episode], root: Path) -> str:
    candidates = sort_cameras(list(filter(is_color_camera, names)) or list(names))
    if len(candidates) == 1:
        return candidates[0]
    recordings_by_camera = {
        name: [episode[name] for episode in episodes if name in episode] for name in candidates
    }
    samples = {name: recordings_by_camera[name][:MEASURED_EPISODE_COUNT] for name in candidates}
    candidates = [name for name in candidates if samples[name][0].log] or candidates
    scores = {name: measure_camera_motion(samples[name], root) for name in candidates}
    min_score = MIN_RELATIVE_MOTION * max(scores.values()) - MOTION_NOISE
    moving_names = [name for name in candidates if scores[name] >= min_score] or candidates
    return max(moving_names, key=lambda name: any(map(_has_changing_poses, samples[name])))


def _has_changing_poses(recording: Recording) -> bool:
    cameras = recording.log.cameras if recording.log else None
    return cameras is not None and bool(np.ptp(cameras, axis=0).max() > POSE_TOLERANCE)
