"""Grouping the scenes that show one object, location or drive, so that they share a split."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from egoview.core.data.class_names import get_label_key
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.split_directories import Directory, parse_directories

GENERIC_DIRECTORY_PATTERN = re.compile(
    r"((raw|original|full|small|large|resized|cropped|all|hi(gh)?res|lo(w)?res|jpe?g|png)?[ _-]?"
    r"(images?|imgs?|photos?|pictures?|pics?|jpe?gs?|pngs?|rgb|colou?r|data|files|frames|videos?"
    r"|clips|mp4|mesh(es)?|models?|obj|off|ply|stl|glb|gltf|panos?|panoramas?|views|renders?"
    r"|originals?|thumbnails|thumbs|dcim|recordings)?)",
    re.IGNORECASE,
)
"""A directory that says what kind of files it holds, and not what they show."""
MAX_SOLE_INSTANCE_FRACTION = 0.75
"""A class's only subdirectory is an instance if it has no more than this share of its scenes."""
NAME_REASON = "scene name"
INSTANCE_REASON = "instance subdirectory"
GROUP_COLUMN_REASON = "group column"


def group_scenes(scenes: Sequence[SceneRecord]) -> None:
    """Set `group_key` and `group_reason` in place. Labels and splits must have been assigned.

    A scene's `group` takes precedence over its directory.
    """
    for scene in scenes:
        scene.group_key = get_label_key(scene.group_key)
    key_counts = Counter(scene.group_key for scene in scenes)
    for scene in scenes:
        is_shared = key_counts[scene.group_key] > 1
        scene.group_reason = (scene.group_reason or NAME_REASON) if is_shared else ""
    ungrouped_scenes = [scene for scene in scenes if not scene.group]
    scenes_by_group = defaultdict(list)
    for scene in scenes:
        if scene.group:
            scenes_by_group[get_label_key(scene.group)].append(scene)
    instances = _find_instances(ungrouped_scenes)
    merge_groups(scenes, instances, INSTANCE_REASON)
    merge_groups(scenes, list(scenes_by_group.values()), GROUP_COLUMN_REASON)


def merge_groups(
    scenes: Sequence[SceneRecord], related_sets: Sequence[Sequence[SceneRecord]], reason: str
) -> None:
    """Give one key to each of `related_sets`, and to all `scenes` that share a key with them."""
    parent_keys: dict[str, str] = {}

    def find_root(key: str) -> str:
        root = key
        while root in parent_keys:
            root = parent_keys[root]
        while key != root:
            parent_keys[key], key = root, parent_keys[key]
        return root

    for first_scene, *other_scenes in related_sets:
        root = find_root(first_scene.group_key)
        for scene in other_scenes:
            if (other_root := find_root(scene.group_key)) != root:
                parent_keys[other_root] = root
    merged_keys = set(parent_keys.values()) | parent_keys.keys()
    for scene in scenes if parent_keys else ():
        if scene.group_key in merged_keys:
            scene.group_key, scene.group_reason = find_root(scene.group_key), reason


def _find_instances(scenes: Sequence[SceneRecord]) -> list[list[SceneRecord]]:
    """Return the scenes of each subdirectory at the first depth where a class branches.

    Each of the dataset's own splits has its own instances, since it may number them from 1.
    A directory that has several classes, such as a shard, is not an instance.
    """
    directories = parse_directories(scene.parent_names for scene in scenes)
    paths = {
        directory: tuple(
            get_label_key(name) for name in names if not GENERIC_DIRECTORY_PATTERN.fullmatch(name)
        )
        for directory, (_, names) in directories.items()
    }
    strata: dict[tuple[str, str], dict[Directory, list[SceneRecord]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for scene in scenes:
        strata[scene.split, scene.label][paths[scene.parent_names]].append(scene)
    labels_by_path = defaultdict(set)
    for (_, label), scenes_by_path in strata.items():
        for path in scenes_by_path if label else ():
            for depth in range(len(path)):
                labels_by_path[path[: depth + 1]].add(label)

    divisions = {key: _divide_class(stratum, labels_by_path) for key, stratum in strata.items()}
    depths = [min(map(len, division)) for division in divisions.values() if len(division) > 1]
    if 2 * len(depths) >= len(strata) > 0:
        # Where most classes have several instances, a class's only subdirectory is one too.
        depth = max(depths)
        for (split, label), division in divisions.items():
            for path, members in () if division else strata[split, label].items():
                is_pure = len(labels_by_path.get(path[:depth], ())) <= 1
                if len(path) >= depth and is_pure and path[depth - 1] != get_label_key(label):
                    division.setdefault(path[:depth], []).extend(members)
    return [
        members
        for division in divisions.values()
        for members in division.values()
        if len(members) > 1
    ]


def _divide_class(
    scenes_by_path: Mapping[Directory, list[SceneRecord]],
    labels_by_path: Mapping[Directory, set[str]],
) -> dict[Directory, list[SceneRecord]]:
    """Return the scenes of each instance directory of one class."""
    scene_count = sum(map(len, scenes_by_path.values()))
    label_key = get_label_key(next(iter(scenes_by_path.values()))[0].label)
    for min_depth in range(1, max(map(len, scenes_by_path)) + 1):
        scenes_by_instance: dict[Directory, list[SceneRecord]] = defaultdict(list)
        for path, scenes in scenes_by_path.items():
            for depth in range(min_depth, len(path) + 1):
                is_pure = len(labels_by_path.get(path[:depth], ())) <= 1
                if is_pure and path[:depth] != (label_key,):
                    scenes_by_instance[path[:depth]] += scenes
                    break
        largest_count = max(map(len, scenes_by_instance.values()), default=0)
        if len(scenes_by_instance) > 1 or largest_count <= MAX_SOLE_INSTANCE_FRACTION * scene_count:
            return scenes_by_instance
    return {}
