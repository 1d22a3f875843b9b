"""Inferring the name, label, split and group of each recording."""

import re
from collections import defaultdict
from pathlib import Path

from egoview.core.data.class_names import normalize_name
from egoview.envs.formats.label_inference import apply_split_lists, assign_labels_and_splits
from egoview.envs.formats.label_values import normalize_labels, unify_label_spelling
from egoview.envs.formats.manifest_search import (
    DatasetTables,
    find_split_siblings,
    read_dataset_tables,
)
from egoview.envs.formats.scene_groups import group_scenes, merge_groups
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.split_directories import parse_directories
from egoview.envs.formats.split_lists import match_split_lists
from egoview.envs.formats.split_names import resolve_held_out
from egoview.envs.recordings.discovered import DiscoveredRecordings
from egoview.envs.recordings.episode_copies import find_episode_copies
from egoview.envs.recordings.recording import Recording
from egoview.envs.recordings.recording_parts import (
    find_recording_parts,
    is_bare_part_name,
    is_drive_name,
)

SOURCE_REASON = "same source"
PARTS_REASON = "parts of one recording"
COPIES_REASON = "identical actions"


def label_recordings(
    discovered: DiscoveredRecordings, recordings: list[Recording]
) -> list[SceneRecord]:
    """Return a scene record for each of `recordings`, which are among those `discovered`.

    Labels, splits and groups come from the log, or else from tables, or else from directories.
    Updates the `used_files`, `skipped` and `excluded_split` of `discovered`.
    """
    paths = [_get_relative_path(recording, discovered.root) for recording in recordings]
    tables = _read_tables(discovered)
    scenes = _create_scenes(recordings, tables)
    assign_labels_and_splits(scenes, "clips", tables.rows)
    part_sets = find_recording_parts(
        [
            Path(str(index)) if recording.scene_hash else Path(scene.name)
            for index, (recording, scene) in enumerate(zip(recordings, scenes, strict=True))
        ]
    )
    # In the layout of a dataset such as KITTI, directories are dates and sequences.
    are_all_generic = all(recording.is_generic for recording in recordings)
    if not any(row.label for row in tables.rows) and not (
        are_all_generic and _are_directories_classes(scenes, part_sets)
    ):
        for scene in scenes:
            scene.label = ""
    list_matches = apply_split_lists(scenes, tables)
    discovered.skipped += list_matches.skipped
    discovered.used_files.update(list_matches.used_paths, (row.path for row in tables.rows))

    labels = [
        recording.label or scene.label for recording, scene in zip(recordings, scenes, strict=True)
    ]
    labels = unify_label_spelling(labels)
    groups = normalize_labels([recording.group for recording in recordings])
    named_splits = _infer_splits_from_names(discovered.path, recordings, paths)
    for index, (scene, recording) in enumerate(zip(scenes, recordings, strict=True)):
        scene.label = labels[index]
        scene.split = recording.split or scene.split or named_splits[index]
        scene.group = groups[index] or scene.group
        if not recording.is_generic and not is_drive_name(paths[index].parent.name):
            scene.parent_names = ()
    has_test_log = "test" in named_splits and "train" in named_splits
    is_train_log = has_test_log and not discovered.path.is_dir()
    discovered.excluded_split = "test" if is_train_log else tables.excluded_split
    group_scenes(scenes)
    copy_sets = find_episode_copies(recordings)
    for reason, index_sets in ((PARTS_REASON, part_sets), (COPIES_REASON, copy_sets)):
        related_sets = [[scenes[index] for index in indices] for indices in index_sets]
        merge_groups(scenes, related_sets, reason)
    return scenes


def find_listed_indices(path: Path, recordings: list[Recording]) -> list[int]:
    """Return the indices of the recordings that a manifest or a split list names."""
    tables = read_dataset_tables(path)
    scenes = _create_scenes(recordings, tables)
    if tables.split_lists:
        return sorted(match_split_lists(scenes, tables.split_lists).splits)
    return [index for index, scene in enumerate(scenes) if scene.manifest_rows]


def _read_tables(discovered: DiscoveredRecordings) -> DatasetTables:
    log_paths = {recording.log.table.path for recording in discovered.recordings if recording.log}
    if discovered.path in log_paths:
        return DatasetTables(discovered.root)
    return read_dataset_tables(discovered.path, excluded_files=log_paths)


def _create_scenes(recordings: list[Recording], tables: DatasetTables) -> list[SceneRecord]:
    """Return a scene for each recording, with the manifest rows that name its file."""
    rows_by_file = defaultdict(list)
    for row in tables.rows:
        rows_by_file[normalize_name(row.file.replace("\\", "/")).removeprefix("./")].append(row)
    scenes = []
    for recording in recordings:
        scene = _create_scene(recording, _get_relative_path(recording, tables.root))
        for suffix in {"", recording.files[0].suffix}:
            scene.manifest_rows += rows_by_file.get(normalize_name(scene.name + suffix), [])
        scenes.append(scene)
    return scenes


def _get_relative_path(recording: Recording, root: Path) -> Path:
    path = recording.source_path
    return path.relative_to(root) if path.is_relative_to(root) and path != root else Path(path.name)


def _create_scene(recording: Recording, relative_path: Path) -> SceneRecord:
    if recording.scene_hash:
        name = recording.name
    else:
        name = "/".join(filter(None, (relative_path.as_posix(), recording.name)))
    return SceneRecord(
        name,
        group_key=recording.group_key or f"{recording.source_path} {recording.name}",
        group_reason=SOURCE_REASON if recording.group_key else "",
        parent_names=relative_path.parent.parts,
        files=[Path(relative_path.as_posix() + recording.files[0].suffix)],
    )


def _infer_splits_from_names(
    dataset_path: Path, recordings: list[Recording], relative_paths: list[Path]
) -> list[str]:
    """Return the splits that recordings or their logs are named after, such as train and test.

    A test.mp4 without a counterpart is only somebody's trial.
    """
    if not dataset_path.is_dir():
        split_files = find_split_siblings(dataset_path)
        if "train" not in split_files.values():
            split_files = {}
        return [
            split_files.get(recording.log.table.path, "") if recording.log else ""
            for recording in recordings
        ]
    directories = parse_directories(path.parts for path in relative_paths)
    splits = resolve_held_out([directories[path.parts].split for path in relative_paths])
    return splits if "train" in splits and all(splits) else [""] * len(splits)


def _are_directories_classes(scenes: list[SceneRecord], part_sets: list[list[int]]) -> bool:
    """Return whether the directories in the labels differ, and are not each one drive."""
    names = {scene.label for scene in scenes}
    if len(names) < 2 or all(map(is_drive_name, names)):
        return False
    drive_count = len(scenes) - sum(len(indices) - 1 for indices in part_sets)
    if drive_count > len(names):
        return True
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    has_bare_parts = any(is_bare_part_name(Path(scene.name).name) for scene in scenes)
    return not are_numbered and not has_bare_parts
