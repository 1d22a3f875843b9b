"""Applying the text files that name the scenes of each split, such as train.txt and test.txt."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from egoview.core.data.class_names import normalize_name
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.envs.formats.label_values import normalize_labels
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.text_files import read_text, read_text_preview

LABELED_LINE_PATTERN = re.compile(r"(.+?)\"?\s*[,;\t]\s*(.*)|(.+?)\s+(\S+)")
"""A name and a label, separated by the first delimiter or else by the last space."""
NON_LABEL_PATTERN = re.compile(r"[/\\,;\t]|\.[a-zA-Z]{3,4}$")
"""A path, such as that of a mask, or several cells."""
HEADER_PATTERN = re.compile(r"[^\d./\\]+")


@dataclass
class ListMatches:
    """What split lists say about scenes, which are identified by their indices.

    Attributes:
        splits: The split of each listed scene.
        labels: The text that follows a scene's name, if any.
        used_paths: The lists that name at least one scene.
        skipped: The entries of those lists that name no scene.
    """

    splits: dict[int, str] = field(default_factory=dict)
    labels: dict[int, str] = field(default_factory=dict)
    used_paths: list[Path] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)


class _SceneLookup:
    """Scene indices by file, name and instance directory, each of which may lack leading parts."""

    def __init__(self, scenes: Sequence[SceneRecord]) -> None:
        self._by_path: dict[str, set[int]] = defaultdict(set)
        self._by_trailing_path: dict[str, set[int]] = defaultdict(set)
        for scene_index, scene in enumerate(scenes):
            for path in map(normalize_name, _iterate_scene_paths(scene)):
                self._by_path[path].add(scene_index)
                for trailing_path in _iterate_trailing_paths(path):
                    self._by_trailing_path[trailing_path].add(scene_index)

    def find_scenes(self, name: str) -> set[int]:
        """Return the scenes that `name` refers to. It may be a path on another machine."""
        path = normalize_name(name.strip('"').replace("\\", "/")).removeprefix("./").rstrip("/")
        if matches := self._by_path.get(path) or self._by_trailing_path.get(path):
            return matches
        candidates = map(self._by_path.get, _iterate_trailing_paths(path))
        return next(filter(None, candidates), set())


def match_split_lists(
    scenes: Sequence[SceneRecord], split_lists: Mapping[Path, str]
) -> ListMatches:
    """Return the scenes that each list names, by a line such as `chair/a.jpg` or `a 3`.

    Raises:
        DataError: A scene is in the lists of two splits.
    """
    matches = ListMatches()
    lookup = _SceneLookup(scenes)
    locations: dict[int, str] = {}
    for path, split in split_lists.items():
        missing_entries, is_used = [], False
        for line_number, line in enumerate(map(str.strip, _read_lines(path, lookup)), 1):
            if not line or line.startswith("#"):
                continue
            location = f"line {line_number} of {path.name}"
            scene_indices, label = _match_line(line, lookup)
            if not scene_indices and not (line_number == 1 and HEADER_PATTERN.fullmatch(line)):
                missing_entries.append(SkippedFile(line, f"is on {location}, but is not a scene"))
            for scene_index in scene_indices:
                if matches.splits.setdefault(scene_index, split) != split:
                    raise DataError(
                        f"{path.parent}: {locations[scene_index]} and {location} both name the "
                        f"scene {scenes[scene_index].name!r}. A scene has one split."
                    )
                locations[scene_index], matches.labels[scene_index] = location, label
                is_used = True
        if is_used:
            matches.used_paths.append(path)
            matches.skipped += missing_entries
    labels = normalize_labels(list(matches.labels.values()))
    matches.labels = dict(zip(matches.labels, labels, strict=True))
    return matches


def _read_lines(path: Path, lookup: _SceneLookup) -> list[str]:
    """Return the lines of a list, or none for an undecodable file that names no scene."""
    try:
        return read_text(path).splitlines()
    except DataError:
        lines = read_text_preview(path).splitlines()
        if any(_match_line(line.strip(), lookup)[0] for line in lines):
            raise
        return []


def _match_line(line: str, lookup: _SceneLookup) -> tuple[set[int], str]:
    """Return the scenes that a line names, and its label or ""."""
    scene_indices = lookup.find_scenes(line)
    match = LABELED_LINE_PATTERN.fullmatch(line)
    if scene_indices or not match:
        return scene_indices, ""
    name, label = match.group(1, 2) if match[1] else match.group(3, 4)
    if scene_indices := lookup.find_scenes(name):
        return scene_indices, "" if NON_LABEL_PATTERN.search(label) else label.strip('"')
    name, label = line.split(maxsplit=1) if " " in line else (line, "")
    return lookup.find_scenes(name), "" if re.search(r"[\d/\\,]", label) else label


def _iterate_scene_paths(scene: SceneRecord) -> Iterator[str]:
    yield scene.name
    for file in set(scene.files):
        yield file.as_posix()
        yield file.with_suffix("").as_posix()
    # A list of classes is no split of scenes.
    first_depth = (
        scene.parent_names.index(scene.label) + 1 if scene.label in scene.parent_names else 0
    )
    for depth in range(first_depth, len(scene.parent_names)):
        yield "/".join(scene.parent_names[: depth + 1])


def _iterate_trailing_paths(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path
