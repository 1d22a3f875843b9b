"""Dividing a list of images among the cameras or the passes that took them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from egoview.envs.recordings.camera_names import CAMERA_WORD_PATTERN, VIEW_WORDS, split_words
from egoview.envs.recordings.recording import Recording

STEM_CAMERA_PATTERN = re.compile(
    r"(?<![a-z])(cam(era)?[_-]?(\d{1,2}(?!\d)|0+\d{1,2}(?=\D+\d))|(left|right|cent(er|re))(?![a-z]))",
    re.IGNORECASE,
)
MAX_REPEAT_FRACTION = 0.15
MIN_TRACK_LENGTH = 2
"""If the tracks have fewer images on average, they are not tracks."""


class ImageTracks(NamedTuple):
    """The indices of the images of each track, by its name. A single track has the name "".

    Attributes:
        indices_by_name: Ascending indices.
        are_cameras: Whether the tracks are simultaneous, as opposed to one after another.
    """

    indices_by_name: dict[str, list[int]]
    are_cameras: bool = False


def read_default_camera(readers: Mapping[str, Callable[[], Recording]]) -> Recording:
    """Return the first camera of a rig, from which the others can be read on demand."""
    default_name, *other_names = readers
    recording = readers[default_name]()
    recording.rig_cameras = {name: readers[name] for name in other_names}
    return recording


def find_image_tracks(files: Sequence[Path], camera_ids: Sequence[int] = ()) -> ImageTracks:
    """Return the tracks of `files`, by their directories, their names, or else `camera_ids`."""
    if tracks := _group_indices(_get_directory_names(files)):
        # Directories such as left and right may also sort one camera's images by steering.
        evidence = (
            all(map(_is_view_name, tracks)),
            _has_own_ids(tracks, camera_ids),
            _is_interleaved(tracks) or _share_frame_numbers(tracks, files),
        )
        return ImageTracks(tracks, sum(evidence) > 1 or all(map(_has_camera_word, tracks)))
    matches = [STEM_CAMERA_PATTERN.search(file.name) for file in files]
    tracks = (
        _group_indices([match[0].lower() for match in matches if match]) if all(matches) else {}
    )
    if not tracks:
        tracks = _group_indices([f"camera_{camera_id}" for camera_id in camera_ids])
    if tracks and (_is_interleaved(tracks) or _share_frame_numbers(tracks, files)):
        return ImageTracks(tracks, are_cameras=True)
    return ImageTracks({"": list(range(len(files)))})


def _get_directory_names(files: Sequence[Path]) -> list[str]:
    """Return each file's directory without the components that all directories share."""
    parents = [file.parent for file in files]
    directories = set(parents)
    if len(directories) < 2:
        return []
    root = Path(commonpath(directories))
    names = {
        path: path.relative_to(root).as_posix() if path != root else root.name
        for path in directories
    }
    return [names[parent] for parent in parents]


def _group_indices(names: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of each name, or {} unless that gives several tracks."""
    tracks = defaultdict(list)
    for index, name in enumerate(names):
        tracks[name].append(index)
    return dict(tracks) if 1 < len(tracks) <= len(names) / MIN_TRACK_LENGTH else {}


def _is_view_name(name: str) -> bool:
    """Return whether `name` is like front_left, and not like video1."""
    return all(word in VIEW_WORDS for word in split_words(name))


def _has_camera_word(name: str) -> bool:
    return any(map(CAMERA_WORD_PATTERN.fullmatch, split_words(name)))


def _has_own_ids(tracks: dict[str, list[int]], camera_ids: Sequence[int]) -> bool:
    """Return whether each track has one camera id, which no other track has."""
    if not camera_ids:
        return False
    track_ids = {(name, camera_ids[index]) for name in tracks for index in tracks[name]}
    return len(track_ids) == len(tracks) == len(set(camera_ids))


def _is_interleaved(tracks: dict[str, list[int]]) -> bool:
    """Return whether almost all images are followed by one from another track."""
    steps = [after - before for indices in tracks.values() for before, after in pairwise(indices)]
    return steps.count(1) < MAX_REPEAT_FRACTION * len(steps)


def _share_frame_numbers(tracks: dict[str, list[int]], files: Sequence[Path]) -> bool:
    """Return whether most images have the number of an image in another track."""
    counts = Counter(
        number
        for indices in tracks.values()
        for number in {_get_frame_number(files[index]) for index in indices}
    )
    return 2 * sum(count for count in counts.values() if count > 1) > len(files)


def _get_frame_number(file: Path) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+", STEM_CAMERA_PATTERN.sub("", file.stem)))
