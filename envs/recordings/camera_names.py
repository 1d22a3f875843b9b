"""Recognizing the cameras of one episode by the names of their files and directories."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from egoview.core.arrays import NDArray
from egoview.core.data.class_names import get_natural_sort_key
from egoview.envs.recordings.camera_measurements import measure_video_durations
from egoview.envs.recordings.recording import VIDEO_KIND, Recording

WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
CAMERA_WORD_PATTERN = re.compile(
    r"[a-z]*cam(era)?|wrist|handeye|(agent|front|side|bird|top|robot)view|overhead|exterior"
    r"|fisheye|stereo|realsense|kinect"
)
"""Matches the words that name a camera, and hardly ever a class."""
MOUNT_WORDS = frozenset(
    WORD_PATTERN.findall(
        "front rear side top bottom head hand eye gripper arm ego exo global base main third "
        "external static fixed moving onboard scene laptop phone shoulder chest rgb color colour "
        "workspace depth ir infrared thermal"
    )
)
"""These name a camera if the recordings are equally long."""
DIRECTION_WORDS = frozenset({"left", "right", "center", "centre", "middle", "back", "high", "low"})
"""These name classes of motion as often as cameras."""
QUALIFIER_WORDS = frozenset(
    WORD_PATTERN.findall("in of person view image images img frames video data wide narrow")
)
"""These may be part of a camera's name, but are not one themselves."""
VIEW_WORDS = MOUNT_WORDS | DIRECTION_WORDS | QUALIFIER_WORDS
NAME_PATTERN = re.compile(r"(?:c#?|[mdq])*(?:c#?|[md])(?:c#?|[mdq])*")
"""Matches a camera's name in the result of `_classify_words`."""
FEATURE_NAME_PATTERN = re.compile(r"observation\.images?\..+")
MAX_CAMERA_DEPTH = 3
"""The number of trailing path components that may name a camera."""
MAX_CUSTOM_CAMERA_COUNT = 8
NAMED_LENGTH_TOLERANCE = 0.2
"""The allowed relative difference in duration between videos that are named like cameras."""
LENGTH_TOLERANCE = 0.02
WRIST_WORDS = frozenset({"wrist", "hand", "gripper", "handeye"})
NAME_PREFERENCES = (
    WRIST_WORDS,
    {"ego", "onboard"},
    {"center", "centre", "middle"},
    {"front", "forward", "head", "main"},
    {"left"},
    {"color", "colour", "rgb"},
)
"""Among cameras that move equally, an earlier set of words wins."""
NON_COLOR_WORDS = frozenset({"depth", "mask", "masks", "segmentation", "disparity", "thermal"})

type _EpisodeKey = tuple[Path, str]
type _Episode = dict[str, Recording]
"""Recordings whose paths differ only in these names."""


def split_words(name: str) -> list[str]:
    """Return the lowercase words and numbers of a name such as "leftCam_2"."""
    return [word.lower() for word in WORD_PATTERN.findall(name)]


def sort_cameras(names: Sequence[str]) -> list[str]:
    """Return camera names in the order of preference."""

    def get_sort_key(name: str) -> tuple[object, ...]:
        words = set(split_words(name))
        mismatches = [words.isdisjoint(preferred) for preferred in NAME_PREFERENCES]
        return not is_color_camera(name), mismatches, get_natural_sort_key(name)

    return sorted(names, key=get_sort_key)


def is_color_camera(name: str) -> bool:
    """Return whether `name` does not suggest depth maps or masks."""
    return NON_COLOR_WORDS.isdisjoint(split_words(name))


def assign_cameras(recordings: Sequence[Recording], root: Path) -> None:
    """Set `camera` and `episode_path` of the recordings whose paths differ only in a camera's name.

    Any of the last `MAX_CAMERA_DEPTH` components may have the name, as in `run1/wrist`,
    `run1_wrist` or `wrist/run1`.
    """
    for depth in range(1, MAX_CAMERA_DEPTH + 1):
        episodes, other_paths = _group_episodes(recordings, root, depth, _split_camera_name)
        for names, keys in _group_by_cameras(episodes).items():
            has_other_siblings = any(path in other_paths for path, _ in keys)
            if _are_known_cameras([episodes[key] for key in keys], depth, has_other_siblings, root):
                _set_cameras(episodes, names)
    for depth in range(1, MAX_CAMERA_DEPTH + 1):
        episodes, _ = _group_episodes(recordings, root, depth, lambda component: (component, ""))
        for names, keys in _group_by_cameras(episodes).items():
            if _are_custom_cameras([episodes[key] for key in keys], depth, root):
                _set_cameras(episodes, names)


def is_camera_name(name: str) -> bool:
    """Return whether `name` has a word that names a camera, and hardly ever a class."""
    return "c" in _classify_words(name)


def _group_episodes(
    recordings: Sequence[Recording],
    root: Path,
    depth: int,
    split_name: Callable[[str], tuple[str, str]],
) -> tuple[dict[_EpisodeKey, _Episode], set[Path]]:
    """Group by the path without the name that `split_name` finds in the `depth`-th last component.

    Also return the paths, without that component, of the recordings in which it finds none.
    """
    episodes: dict[_EpisodeKey, _Episode] = defaultdict(dict)
    other_paths = set()
    for recording in recordings:
        parts = recording.source_path.parts
        index = len(parts) - depth
        if index < len(root.parts) or recording.camera not in ("", parts[index]):
            continue
        camera, remainder = split_name(parts[index])
        episode_path = Path(*parts[:index], remainder, *parts[index + 1 :])
        if camera:
            episodes[episode_path, recording.name][camera] = recording
        else:
            other_paths.add(episode_path)
    return episodes, other_paths


def _set_cameras(episodes: dict[_EpisodeKey, _Episode], names: frozenset[str]) -> None:
    """Mark the recordings with these names, also in episodes that lack some of them."""
    for (episode_path, _), episode in episodes.items():
        for name in names.intersection(episode):
            episode[name].camera, episode[name].episode_path = name, episode_path


def _group_by_cameras(
    episodes: dict[_EpisodeKey, _Episode],
) -> dict[frozenset[str], list[_EpisodeKey]]:
    keys_by_cameras = defaultdict(list)
    for key, episode in episodes.items():
        if len(episode) > 1:
            keys_by_cameras[frozenset(episode)].append(key)
    return keys_by_cameras


def _classify_words(name: str) -> str:
    """Return a letter for each word: camera, mount, direction, qualifier, "#" or "-" for others."""
    return "".join(map(_classify_word, split_words(name)))


def _classify_word(word: str) -> str:
    if CAMERA_WORD_PATTERN.fullmatch(word):
        return "c"
    for letter, words in (("m", MOUNT_WORDS), ("d", DIRECTION_WORDS), ("q", QUALIFIER_WORDS)):
        if word in words:
            return letter
    return "#" if word.isdecimal() and len(word) <= 2 else "-"


def _split_camera_name(component: str) -> tuple[str, str]:
    """Return the camera's name in a path component, and the rest. Both are "" if it has none."""
    if FEATURE_NAME_PATTERN.fullmatch(component):
        return "", ""
    matches = list(NAME_PATTERN.finditer(_classify_words(component)))
    if not matches:
        return "", ""
    match = max(reversed(matches), key=lambda match: "c" in match[0])
    words = list(WORD_PATTERN.finditer(component))
    start, end = words[match.start()].start(), words[match.end() - 1].end()
    # The number in cam_1 is the camera's, and the one in left_cam_1 or wrist_1 is the episode's.
    if match[0].endswith("#") and not re.search(
        r"(?i)cam(era)?\d+$|^cam(era)?\W*_?\d+$", component[start:end]
    ):
        end = words[match.end() - 2].end()
    remainder = component[:start].rstrip("._- ") + component[end:]
    return component[start:end], remainder.strip("._- ")


def _are_known_cameras(
    episodes: list[_Episode], depth: int, has_other_siblings: bool, root: Path
) -> bool:
    """Return whether names made of known words are cameras, and not classes or takes."""
    names = list(episodes[0])
    is_named = any(map(is_camera_name, names))
    is_direction = not is_named and not any("m" in _classify_words(name) for name in names)
    # dashcam1 and dashcam2 are two takes.
    if _are_numbered(names) and split_words(names[0])[0] not in ("cam", "camera"):
        return False
    may_be_classes = is_direction or (depth > 1 and not all(map(is_camera_name, names)))
    if has_other_siblings and may_be_classes:
        return False
    tolerance = NAMED_LENGTH_TOLERANCE if is_named else LENGTH_TOLERANCE
    lengths = _measure_equal_lengths(episodes, tolerance, root, ignore_frame_counts=is_named)
    if lengths is None:
        return False
    trailing_names = " ".join(episodes[0][names[0]].source_path.parts[::-1][: depth - 1])
    if is_direction and set(_classify_words(trailing_names)) - {"m", "q"}:
        # Clips of a fixed length say nothing about whether left/1 and right/1 are synchronized.
        return bool(np.ptp(lengths) > tolerance * lengths.max())
    return True


def _are_custom_cameras(episodes: list[_Episode], depth: int, root: Path) -> bool:
    """Return whether names with unknown words, such as cam_a or robot0_eye_in_hand, are cameras."""
    names = list(episodes[0])
    if len(names) > MAX_CUSTOM_CAMERA_COUNT:
        return False
    is_recurring = len(episodes) > 1
    word_sets = [set(split_words(name)) for name in names]
    if _are_numbered(names):
        is_plausible = is_recurring and bool(word_sets[0] & {"cam", "camera", "view", "image"})
    else:
        is_plausible = (
            all(words & {"cam", "camera"} for words in word_sets)
            or all(map(FEATURE_NAME_PATTERN.fullmatch, names))
            or (is_recurring and (any if depth == 1 else all)(map(is_camera_name, names)))
        )
    return is_plausible and _measure_equal_lengths(episodes, LENGTH_TOLERANCE, root) is not None


def _are_numbered(names: list[str]) -> bool:
    return len({re.sub(r"\d", "", name).lower() for name in names}) == 1


def _measure_equal_lengths(
    episodes: list[_Episode], tolerance: float, root: Path, ignore_frame_counts: bool = False
) -> NDArray | None:
    """Return each episode's length, or None if its recordings differ in kind, label or length."""
    recordings = [recording for episode in episodes for recording in episode.values()]
    has_one_label = all(len({item.label for item in episode.values()}) == 1 for episode in episodes)
    if not has_one_label or len({recording.kind for recording in recordings}) > 1:
        return None
    if recordings[0].kind == VIDEO_KIND:
        lengths = measure_video_durations([recording.files[0] for recording in recordings], root)
    else:
        lengths = np.array([1 if ignore_frame_counts else len(item.files) for item in recordings])
    lengths = lengths.reshape(len(episodes), -1)
    # The length of a corrupt video is NaN, which is no evidence of a difference.
    is_different = np.ptp(lengths, axis=1) > tolerance * lengths.max(axis=1)
    return None if is_different.mean() > 0.5 else lengths[:, 0]
