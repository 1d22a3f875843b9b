"""The loading steps that are shared by the worlds that are read from files."""

from collections.abc import Mapping, Sequence
from itertools import compress, product
from pathlib import Path
from typing import TypedDict

from egoview.core.data.class_names import encode_labels
from egoview.core.data.relations import NEAR_DUPLICATE_REASON, Grouping, group_scenes
from egoview.core.data.scene_index import SceneIndex
from egoview.core.data.scene_splits import assign_splits
from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.core.runtime.logging_setup import get_logger
from egoview.envs.formats.dataset_index import DatasetIndex
from egoview.envs.formats.file_hashes import FileHashCache
from egoview.envs.formats.fingerprint_cache import DatasetFingerprints
from egoview.envs.formats.scene_record import SceneRecord

logger = get_logger(__name__)


class SceneLabels(TypedDict):
    """The naming arguments of `SceneIndex.create` and of `Clips`."""

    names: list[str]
    classes: list[str]
    labels: list[int]


def get_scene_labels(scenes: Sequence[SceneRecord]) -> SceneLabels:
    """Return the names, the sorted classes and the class indices of `scenes`."""
    classes, labels = encode_labels([scene.label for scene in scenes])
    return {"names": [scene.name for scene in scenes], "classes": classes, "labels": labels}


def hash_scene_files(dataset_index: DatasetIndex) -> dict[Path, str]:
    """Return the content hash of each readable file, and record the others as skipped."""
    hash_cache = FileHashCache(dataset_index.root)
    return hash_cache.hash_files(dataset_index.files, dataset_index.skip_file)


def drop_unreadable_files[Value](
    dataset_index: DatasetIndex, file_hashes: dict[Path, Value], errors: Mapping[int, DataError]
) -> None:
    """Remove, in place, the files that failed to decode, and the scenes that have no file left.

    Args:
        dataset_index: Its scenes keep only the files that remain in `file_hashes`.
        file_hashes: An entry for each file whose decoding was attempted.
        errors: The decoding errors, by position in `file_hashes`.

    Raises:
        DataError: No scene is left.
    """
    files = list(file_hashes)
    for file_index, error in errors.items():
        dataset_index.skip_file(files[file_index], error)
        del file_hashes[files[file_index]]
    for scene in dataset_index.scenes:
        is_readable = [file in file_hashes for file in scene.files]
        if not all(is_readable):
            scene.files = list(compress(scene.files, is_readable))
            scene.poses = list(compress(scene.poses, is_readable))
            scene.frame_indices = list(compress(scene.frame_indices, is_readable))
    dataset_index.scenes = [scene for scene in dataset_index.scenes if scene.files]
    if not dataset_index.scenes:
        *other_files, last_file = dataset_index.skipped
        message = f"{dataset_index.root / last_file.file}: {last_file.reason}"
        if other_files:
            message += f". None of the other {len(other_files):,} files can be used either."
        raise DataError(message)


def build_scene_index(
    dataset_index: DatasetIndex,
    scene_hashes: Sequence[str],
    fingerprints: DatasetFingerprints,
) -> SceneIndex:
    """Return the labeled and split index of the scenes that remain in `dataset_index`."""
    scenes = dataset_index.scenes
    _warn_about_conflicting_labels(scenes, scene_hashes)
    scene_labels = get_scene_labels(scenes)
    groups, relations = group_scene_records(scenes, scene_hashes, fingerprints)
    splits = assign_splits(groups, scene_labels["labels"], [scene.split for scene in scenes])
    if relations:
        _warn_about_incomplete_splits(dataset_index, splits.tolist())
    return SceneIndex.create(
        **scene_labels,
        hashes=scene_hashes,
        splits=splits,
        linked_groups=groups,
        skipped=dataset_index.skipped,
        relations=relations,
        fingerprint_reader=fingerprints,
    )


def group_scene_records(
    scenes: Sequence[SceneRecord], scene_hashes: Sequence[str], fingerprints: DatasetFingerprints
) -> Grouping:
    """Group the scenes that are identical, are near-duplicates, or share a `group_key`."""
    return group_scenes(
        [scene.name for scene in scenes],
        scene_hashes,
        [scene.group_key for scene in scenes],
        [scene.group_reason for scene in scenes],
        {NEAR_DUPLICATE_REASON: fingerprints.find_near_duplicates()},
    )


def _warn_about_incomplete_splits(dataset_index: DatasetIndex, splits: Sequence[str]) -> None:
    """Warn if grouping leaves a class out of train or test, or leaves val empty."""
    scenes = dataset_index.scenes
    labels = [scene.label for scene in scenes]
    pairs = set(zip(labels, splits, strict=True))
    if "val" in splits and pairs >= set(product(set(labels), ("train", "test"))):
        return
    ungrouped_splits = assign_splits(
        [scene.name for scene in scenes], labels, [scene.split for scene in scenes]
    ).tolist()
    missing_pairs = sorted(set(zip(labels, ungrouped_splits, strict=True)) - pairs)
    problems = []
    for split in ("train", "val", "test"):
        classes = [label for label, name in missing_pairs if label and name == split]
        if split in ungrouped_splits and split not in splits:
            problems.append(f"{split} is empty")
        elif classes and split != "val":
            problems.append(f"{split} has no scene of {format_truncated_list(classes, 3)}")
    if problems:
        logger.warning(
            f"Related scenes of {dataset_index.root} stay in one split, so "
            f"{' and '.join(problems)}. egoview inspect lists their groups. Add unrelated scenes, "
            "or assign the splits with directories or a split column."
        )


def _warn_about_conflicting_labels(
    scenes: Sequence[SceneRecord], scene_hashes: Sequence[str]
) -> None:
    first_scenes: dict[str, SceneRecord] = {}
    conflicts = []
    for scene, scene_hash in zip(scenes, scene_hashes, strict=True):
        first_scene = first_scenes.setdefault(scene_hash, scene)
        if first_scene.label != scene.label:
            conflicts.append(f"{first_scene.name} and {scene.name}")
    if conflicts:
        listing = format_truncated_list(conflicts, 3)
        logger.warning(f"Some scenes are identical, but have different labels: {listing}")
