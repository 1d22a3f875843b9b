"""nerfstudio captures whose frames are equirectangular panoramas of one location."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from egoview.core.errors import DataError
from egoview.envs.formats.filesystem import find_referenced_file
from egoview.envs.formats.gpano import EQUIRECTANGULAR
from egoview.envs.formats.images import IMAGE_SUFFIXES
from egoview.envs.formats.scene_groups import merge_groups
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.text_files import read_json

TRANSFORMS_FILENAME = "transforms.json"
DOWNSCALED_DIRECTORY_PATTERN = re.compile(r"(images|masks|depths?)_\d+")
SPLIT_PRECEDENCE = ("train", "val", "test")
"""nerfstudio often lists a frame under both val and test. The later split here wins."""
CAPTURE_REASON = "nerfstudio capture"


@dataclass
class PanoramaCaptures:
    """The captures of a dataset. All paths are relative to its root.

    Attributes:
        directories: The capture directory of each frame.
        splits: The split of each frame that is in one of its capture's lists.
        used_files: The files that describe the captures.
    """

    directories: dict[Path, Path] = field(default_factory=dict)
    splits: dict[Path, str] = field(default_factory=dict)
    used_files: list[Path] = field(default_factory=list)

    def exclude_derived_files(
        self, files: list[Path], skip_file: Callable[[Path, str], None]
    ) -> list[Path]:
        """Return `files` without the captures' metadata and their images that are not frames."""
        capture_directories = set(self.directories.values())
        if not capture_directories:
            return files
        remaining_files = []
        for file in files:
            if file in self.directories or capture_directories.isdisjoint(file.parents):
                remaining_files.append(file)
            elif file.suffix.lower() not in IMAGE_SUFFIXES:
                if file not in self.used_files:
                    remaining_files.append(file)
            elif not DOWNSCALED_DIRECTORY_PATTERN.fullmatch(file.parent.name):
                skip_file(file, f"is not a frame in {TRANSFORMS_FILENAME}")
        return remaining_files

    def set_scene_directories(self, scenes: Sequence[SceneRecord]) -> None:
        """Keep the directories within a capture from becoming classes, in place."""
        for scene in scenes if self.directories else ():
            if (directory := self.directories.get(scene.files[0])) is not None:
                scene.parent_names = directory.parts

    def set_scene_splits(self, scenes: Sequence[SceneRecord]) -> None:
        """Apply each capture's own split, or else put its frames in one group, in place."""
        frames_by_capture: dict[tuple[Path, str], list[SceneRecord]] = {}
        for scene in scenes if self.directories else ():
            if (directory := self.directories.get(scene.files[0])) is not None:
                scene.split = scene.split or self.splits.get(scene.files[0], "")
                frames_by_capture.setdefault((directory, scene.split), []).append(scene)
        merge_groups(scenes, list(frames_by_capture.values()), CAPTURE_REASON)


def find_panorama_captures(root: Path, files: Sequence[Path]) -> PanoramaCaptures:
    """Return the captures that `files` describe. An unreadable description is none of them."""
    captures = PanoramaCaptures()
    for file in files:
        if file.name.lower() == TRANSFORMS_FILENAME:
            with suppress(DataError):
                _add_capture(captures, root, file)
    return captures


def _add_capture(captures: PanoramaCaptures, root: Path, file: Path) -> None:
    transforms = read_json(root / file)
    if not isinstance(transforms, dict):
        return
    if str(transforms.get("camera_model")).strip().lower() != EQUIRECTANGULAR:
        return

    def resolve_files(key: str) -> list[Path]:
        entries = transforms.get(key)
        names = [
            entry.get("file_path") if isinstance(entry, dict) else entry
            for entry in (entries if isinstance(entries, list) else [])
        ]
        directory = root / file.parent
        paths = [find_referenced_file(directory, name) for name in names if isinstance(name, str)]
        return [Path(os.path.relpath(path, root)) for path in paths if path]

    captures.used_files.append(file)
    captures.directories |= dict.fromkeys(resolve_files("frames"), file.parent)
    for split in SPLIT_PRECEDENCE:
        captures.splits |= dict.fromkeys(resolve_files(f"{split}_filenames"), split)
