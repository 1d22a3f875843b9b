"""Grouping image files into cubemaps by the face names or numbers in their file names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from egoview.envs.formats.images import read_image_size

FACE_ALIASES = (
    ("front", "f", "ft", "posz", "pz"),
    ("right", "r", "rt", "posx", "px"),
    ("back", "b", "bk", "negz", "nz"),
    ("left", "l", "lf", "negx", "nx"),
    ("up", "top", "u", "posy", "py"),
    ("down", "bottom", "d", "dn", "negy", "ny"),
)
"""The names of each face, in the order of `rendering.cubemap.CUBE_FACES`."""
SKYBOX_FACE_NAMES = ("ft", "rt", "bk", "lf", "up", "dn")
FACE_INDICES = {
    **{alias: index for index, aliases in enumerate(FACE_ALIASES) for alias in aliases},
    **{str(index): index for index in range(len(FACE_ALIASES))},
}
FLAGS = re.IGNORECASE | re.ASCII
NAMED_FACE_PATTERN = re.compile(
    rf"(.*?)[._ -]*(?<![a-z])({'|'.join(filter(str.isalpha, FACE_INDICES))})", FLAGS
)
SKYBOX_FACE_PATTERN = re.compile(rf"(.*?)[._ -]*({'|'.join(SKYBOX_FACE_NAMES)})", FLAGS)
"""Quake and Half-Life append these names without a separator, as in desertft.tga."""
NUMBERED_FACE_PATTERN = re.compile(r"(.*?)[._ -]*(?<!\d)([0-5])")


def find_cubemaps(
    root: Path, image_files: Sequence[Path], assume_cubemaps: bool
) -> dict[Path, list[Path]]:
    """Return each complete set of six faces, in face order, keyed by their common path prefix.

    Six numbered images could be anything, so they count only if their path contains "cube" or if
    `assume_cubemaps` is true. Except in a skybox, the first face must be square or unreadable.
    """
    assume_cubemaps = assume_cubemaps or "cube" in root.name.lower()
    numbered_files = [
        file for file in image_files if assume_cubemaps or "cube" in str(file).lower()
    ]
    named_files = [file for file in image_files if file.stem[-1:].isalpha()]
    candidates = {
        **_group_faces(numbered_files, NUMBERED_FACE_PATTERN),
        **_group_faces(named_files, SKYBOX_FACE_PATTERN),
        **_group_faces(named_files, NAMED_FACE_PATTERN),
    }
    return {
        prefix: files
        for prefix, files in candidates.items()
        if is_skybox(files) or _may_be_square(root / files[0])
    }


def is_skybox(face_files: Sequence[Path]) -> bool:
    """Return whether faces have the names of a game's skybox, which imply no arrangement."""
    return tuple(file.stem[-2:].lower() for file in face_files) == SKYBOX_FACE_NAMES


def _may_be_square(path: Path) -> bool:
    size = read_image_size(path)
    return size is None or size[0] == size[1]


def _group_faces(files: Sequence[Path], pattern: re.Pattern[str]) -> dict[Path, list[Path]]:
    faces_by_prefix: dict[Path, list[tuple[int, Path]]] = defaultdict(list)
    for file in files:
        if match := pattern.fullmatch(file.stem):
            faces_by_prefix[file.parent / match[1]].append((FACE_INDICES[match[2].lower()], file))
    cubemaps = {}
    for prefix, faces in faces_by_prefix.items():
        if files_in_order := _sort_complete_set(faces):
            cubemaps[prefix] = files_in_order
            continue
        # Skyboxes are often distributed in two formats, such as TGA and JPEG.
        for suffix in sorted({file.suffix for _, file in faces}):
            if copy := _sort_complete_set([face for face in faces if face[1].suffix == suffix]):
                cubemaps[copy[0] if prefix in cubemaps else prefix] = copy
    return cubemaps


def _sort_complete_set(faces: list[tuple[int, Path]]) -> list[Path]:
    """Return the files in face order if there is exactly one for each face, and otherwise []."""
    is_complete = sorted(index for index, _ in faces) == list(range(len(FACE_ALIASES)))
    return [file for _, file in sorted(faces)] if is_complete else []
