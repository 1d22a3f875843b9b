"""Inferring each scene's label, split and group from tables, its directories, or its name."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from typing import Literal

from egoview.core.data.class_names import get_label_key
from egoview.core.errors import DataError
from egoview.envs.formats.csv_manifest import ManifestRow
from egoview.envs.formats.label_values import unify_label_spelling
from egoview.envs.formats.manifest_search import DatasetTables
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.split_directories import Directory, ParsedDirectory, parse_directories
from egoview.envs.formats.split_lists import ListMatches, match_split_lists
from egoview.envs.formats.split_names import resolve_held_out

NUMBERED_NAME_PATTERN = re.compile(r"(\D*[^\d_. -])[_. -]*\d+")
"""A name such as apple1 or chair_0002. The group is the part before the number."""
CAMERA_POSITIONS = "left|right|front|rear|back|side|top|center|high|low|wrist|head|overhead"
CAMERA_DIRECTORY_PATTERN = re.compile(
    rf"cam(era)?([ _-]?(\d+|{CAMERA_POSITIONS})|[ _-][a-z])([ _-]({CAMERA_POSITIONS}))*"
    rf"|(({CAMERA_POSITIONS})[ _-]?)+cam(era)?",
    re.IGNORECASE,
)
"""A directory such as cam_a, camera2 or left_cam, but not a class such as film_camera."""
CAMERA_REASON = "cameras of one scene"


def assign_labels_and_splits(scenes: list[SceneRecord], kind: str, rows: list[ManifestRow]) -> None:
    """Set each scene's `label`, `split` and `group` in place, to "" if the dataset gives none."""
    if rows and not rows[0].file:
        _attach_rows_by_scene_name(scenes, rows)
    parsed_directories = _parse_scene_directories(scenes)
    labels = _infer_labels_from_directories([names for _, names in parsed_directories])
    if len(set(labels)) > 1 and all(map(CAMERA_DIRECTORY_PATTERN.fullmatch, set(labels))):
        _remove_camera_directories(scenes, labels)
        parsed_directories = _parse_scene_directories(scenes)
        labels = _infer_labels_from_directories([names for _, names in parsed_directories])
    splits = resolve_held_out([directory.split for directory in parsed_directories])
    for scene, split in zip(scenes, splits, strict=True):
        scene.split = split
        if scene.manifest_rows:
            scene.split = _get_manifest_value(scene, "split") or split
            scene.group = _get_manifest_value(scene, "group")
    if any(row.label for row in rows):
        labels = [_get_manifest_value(scene, "label") for scene in scenes]
    elif len(set(labels)) == 1 and kind in ("meshes", "views"):
        labels = _infer_labels_from_names(scenes, kind, labels)
    for scene, label in zip(scenes, unify_label_spelling(labels), strict=True):
        scene.label = label


def _parse_scene_directories(scenes: list[SceneRecord]) -> list[ParsedDirectory]:
    directories = parse_directories(scene.parent_names for scene in scenes)
    return [directories[scene.parent_names] for scene in scenes]


def _remove_camera_directories(scenes: list[SceneRecord], cameras: list[str]) -> None:
    """Remove each scene's camera from `parent_names` and `group_key`, so that it is no class."""
    for scene, camera in zip(scenes, cameras, strict=True):
        scene.parent_names = tuple(name for name in scene.parent_names if name != camera)
        scene.group_key = "/".join(name for name in scene.group_key.split("/") if name != camera)
        scene.group_reason = scene.group_reason or CAMERA_REASON


def apply_split_lists(scenes: list[SceneRecord], tables: DatasetTables) -> ListMatches:
    """Set the splits of the listed scenes in place, and their labels if they have no classes yet.

    Unless a list was opened, the splits from directories or a manifest take precedence.
    """
    is_opened = tables.opened_file in tables.split_lists
    has_splits = any(scene.split not in ("", "train") for scene in scenes)
    if not tables.split_lists or (has_splits and not is_opened):
        return ListMatches()
    matches = match_split_lists(scenes, tables.split_lists)
    if is_opened and tables.opened_file not in matches.used_paths:
        raise DataError(
            f"{tables.opened_file}: names none of the scenes in {tables.root}. Expected a path on "
            "each line, or a header row with the column file."
        )
    has_classes = len({scene.label for scene in scenes} - {""}) > 1
    use_labels = not has_classes and any(matches.labels.values())
    for scene_index, split in matches.splits.items():
        scenes[scene_index].split = split
        if use_labels:
            scenes[scene_index].label = matches.labels[scene_index]
    return matches


def _attach_rows_by_scene_name(scenes: list[SceneRecord], rows: list[ManifestRow]) -> None:
    """Add each row of a manifest without a file column to the scene that it names."""
    scenes_by_name = defaultdict(list)
    scenes_by_normalized_name = defaultdict(list)
    for scene in scenes:
        for name in {scene.name, Path(scene.name).name}:
            scenes_by_name[name].append(scene)
            scenes_by_normalized_name[get_label_key(name)].append(scene)
    for row in rows:
        name = row.scene.replace("\\", "/")
        matches = scenes_by_name[name] or scenes_by_normalized_name[get_label_key(name)]
        if len(matches) != 1:
            raise DataError(
                f"{row.path.parent / row.table_name}, line {row.line_number}: "
                f"{len(matches) or 'no'} scenes are named {row.scene!r}"
            )
        matches[0].manifest_rows.append(row)


def _get_manifest_value(scene: SceneRecord, column_name: Literal["label", "split", "group"]) -> str:
    """Return the value that a scene's rows agree on for a column, or "" if they give none."""
    get_value: Callable[[ManifestRow], str] = attrgetter(column_name)
    rows_by_value = {get_value(row): row for row in scene.manifest_rows if get_value(row)}
    distinct_rows = list(rows_by_value.values())
    if len(distinct_rows) > 1:
        raise DataError(
            f"{distinct_rows[0].format_locations(distinct_rows[1])} "
            f"give the scene {scene.name!r} different "
            f"{column_name}s. A scene has one {column_name}, and the column scene determines "
            "which files belong to it."
        )
    return get_value(distinct_rows[0]) if distinct_rows else ""


def _infer_labels_from_directories(paths: list[Directory]) -> list[str]:
    """Return the name in each of `paths` at the first depth where they differ."""
    nonempty_paths = set(paths) - {()}
    names_by_depth = zip(*nonempty_paths, strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, names_by_depth)))
    has_deeper_path = any(len(path) > common_depth for path in nonempty_paths)
    depth = common_depth if has_deeper_path else max(common_depth - 1, 0)
    return [path[depth] if depth < len(path) else "" for path in paths]


def _infer_labels_from_names(
    scenes: list[SceneRecord], kind: str, directory_labels: list[str]
) -> list[str]:
    """Return the common prefixes of numbered names: apple1 and apple2 are labeled apple.

    Failing that, each object of a view set is a class, unless it is named after its directory.
    """
    names = [Path(scene.name).name for scene in scenes]
    matches = map(NUMBERED_NAME_PATTERN.fullmatch, names)
    prefixes = [match[1] if match else "" for match in matches]
    if all(prefixes) and 1 < len(set(prefixes)) < len(prefixes):
        return prefixes
    directory_name = directory_labels[0].lower()
    is_named_after_directory = bool(directory_name) and directory_name in names[0].lower()
    return names if kind == "views" and not is_named_after_directory else directory_labels
