"""Selecting the visual mesh in each scanned object's directory, among copies and hulls."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from egoview.envs.formats.meshes import MESH_SUFFIXES
from egoview.envs.formats.split_names import find_split_names

COLLISION_PATTERN = re.compile(
    r"(?<![a-z])(collisions?|collider|coll?|v?hacd|coacd|convex|cvx|hulls?|decomp\w*)(?![a-z])",
    re.IGNORECASE,
)
UNAMBIGUOUS_COLLISION_PATTERN = re.compile(r"collision|collider|hacd|coacd", re.IGNORECASE)
"""Words that, unlike "hull", are never the name of an object."""
GENERIC_STEM_PATTERN = re.compile(
    r"((non)?textured|model|mesh|object|visual|scene|scan|normalized|simple|raw|[_. -])+",
    re.IGNORECASE,
)
GLTF_VARIANT_PATTERN = re.compile(r"gltf(-.+)?", re.IGNORECASE)
"""A directory for one encoding of a model, such as glTF or glTF-Draco in Khronos's samples."""
MESH_SUBDIRECTORY_PATTERN = re.compile(
    rf"mesh(es)?|models?|visuals?|google_\d+k|tsdf|poisson|{GLTF_VARIANT_PATTERN.pattern}",
    re.IGNORECASE,
)


class ScannedObjects(NamedTuple):
    """The directory of each mesh that represents a scanned object, and why others are skipped."""

    directories: dict[Path, Path]
    skip_reasons: dict[Path, str]


def find_scanned_objects(paths: Sequence[Path]) -> ScannedObjects:
    """Classify mesh files, whose `paths` are relative to the dataset root."""

    @cache
    def find_object_directory(parts: tuple[str, ...]) -> tuple[Path, int]:
        """Return the directory above any mesh or collision subdirectories, and its depth."""
        while parts and _is_mesh_subdirectory(parts[-1]):
            parts = parts[:-1]
        return Path(*parts), len(parts)

    meshes_by_directory = defaultdict(list)
    visual_meshes_by_directory = defaultdict(list)
    for path in paths:
        directory, depth = find_object_directory(path.parts[:-1])
        meshes_by_directory[directory].append(path)
        if not COLLISION_PATTERN.search("/".join(path.parts[depth:])):
            visual_meshes_by_directory[directory].append(path)
    stem_counts = Counter(
        meshes[0].stem for meshes in visual_meshes_by_directory.values() if len(meshes) == 1
    )

    split_names = find_split_names({directory.name for directory in meshes_by_directory})

    def is_scan_directory(directory: Path) -> bool:
        visual_meshes = visual_meshes_by_directory[directory]
        if not visual_meshes or directory.name in split_names:
            return False
        if all(GLTF_VARIANT_PATTERN.fullmatch(path.parent.name) for path in visual_meshes):
            return len({path.stem for path in visual_meshes}) == 1
        if len(visual_meshes) == 1:
            has_collision_meshes = len(meshes_by_directory[directory]) > 1
            if has_collision_meshes or stem_counts[visual_meshes[0].stem] > 1:
                return True
        return all(
            GENERIC_STEM_PATTERN.fullmatch(path.stem) or path.stem == directory.name
            for path in visual_meshes
        )

    # test/chair may hold one mesh and resemble a scan, but train/chair shows that it is a class.
    class_names = {
        directory.name for directory in meshes_by_directory if not is_scan_directory(directory)
    }
    directories, skip_reasons = {}, {}
    for directory, meshes in meshes_by_directory.items():
        visual_meshes = visual_meshes_by_directory[directory]
        is_scan = directory.name not in class_names
        for path in sorted(set(meshes) - set(visual_meshes)):
            if is_scan or (visual_meshes and UNAMBIGUOUS_COLLISION_PATTERN.search(str(path))):
                skip_reasons[path] = "is a collision hull"
        if is_scan:
            preferred_mesh, *copies = sorted(visual_meshes, key=_get_preference_key)
            directories[preferred_mesh] = directory
            skip_reasons |= dict.fromkeys(copies, f"is another copy of {preferred_mesh.name}")
    return ScannedObjects(directories, skip_reasons)


def _is_mesh_subdirectory(name: str) -> bool:
    first_word = name.split("_")[0]
    return bool(
        MESH_SUBDIRECTORY_PATTERN.fullmatch(name) or COLLISION_PATTERN.fullmatch(first_word)
    )


def _get_preference_key(path: Path) -> tuple[bool, bool, int, str]:
    """Return a sort key that puts textured copies first, and then the richest formats."""
    is_textured = path.stem.lower().startswith("textured")
    is_variant = path.parent.name.lower().startswith("gltf-")
    return not is_textured, is_variant, MESH_SUFFIXES.index(path.suffix.lower()), str(path)
