"""Finding the image files that a log names, even if it was written on another machine."""

import os
from collections import defaultdict
from functools import reduce
from pathlib import Path, PureWindowsPath

from egoview.core.data.class_names import get_natural_sort_key, normalize_name
from egoview.envs.formats.filesystem import is_ignored_name, join_ignoring_case
from egoview.envs.formats.images import IMAGE_SUFFIXES

COMMON_IMAGE_DIRECTORY_NAMES = ("images", "img", "imgs", "frames", "rgb", "color", "colour")


def is_image(path: Path) -> bool:
    """Return whether `path` has the suffix of an image file, and is not hidden."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_ignored_name(path.name)


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural order, or [] if it cannot be listed."""
    try:
        images = filter(is_image, directory.iterdir())
        return sorted(images, key=lambda image: get_natural_sort_key(image.name))
    except OSError, ValueError:
        return []


def contains_images(directory: Path) -> bool:
    """Return whether `directory` can be listed, and has an image."""
    try:
        with os.scandir(directory) as entries:
            return any(is_image(Path(entry.name)) for entry in entries)
    except OSError, ValueError:
        return False


class ImageLocator:
    """Resolves the image paths in a log that is in `base_directory`.

    Each directory in those paths is resolved once, so an image that is missing from its directory
    is never taken from another. A file name may differ in case, and may have another suffix or
    none.
    """

    def __init__(self, base_directory: Path) -> None:
        self._base_directory = base_directory
        self._images_by_directory: dict[Path, dict[str, Path]] = {}

    def resolve_paths(self, logged_paths: list[str]) -> list[Path]:
        """Return the path of each image, or the expected path of an image that is missing."""
        paths = [PureWindowsPath(path) for path in logged_paths]
        filenames_by_parent = defaultdict(list)
        for path in paths:
            filenames_by_parent[path.parent.parts].append(path.name)
        directories_by_parent = {
            parts: self._resolve_directory(parts, filenames)
            for parts, filenames in filenames_by_parent.items()
        }
        resolved_paths = []
        for path in paths:
            directory = directories_by_parent[path.parent.parts]
            resolved_paths.append(self._find_image(directory, path.name) or directory / path.name)
        return resolved_paths

    def _resolve_directory(self, parts: tuple[str, ...], filenames: list[str]) -> Path:
        """Return the first candidate for a logged directory that has any of `filenames`."""
        candidates = self._list_candidates(parts) if parts else self._list_default_candidates()
        for directory in candidates:
            if any(self._find_image(directory, filename) for filename in filenames):
                return directory
        if parts and not PureWindowsPath(*parts).anchor:
            # Exporters often write paths that start inside the directory of the images.
            for name in COMMON_IMAGE_DIRECTORY_NAMES:
                directory = reduce(join_ignoring_case, (name, *parts), self._base_directory)
                if any(self._find_image(directory, filename) for filename in filenames):
                    return directory
        return candidates[-1] if parts else self._base_directory

    def _list_candidates(self, parts: tuple[str, ...]) -> list[Path]:
        """Return a logged directory as written, then its shorter tails in the base directory."""
        if PureWindowsPath(*parts).anchor or parts[0] == "..":
            candidate_count = len(parts)
        elif normalize_name(parts[0]) == normalize_name(self._base_directory.name):
            candidate_count = min(len(parts), 2)
        else:
            candidate_count = 1
        if parts[0] == "\\":
            parts = ("/", *parts[1:])
        return [
            Path(os.path.normpath(reduce(join_ignoring_case, parts[start:], self._base_directory)))
            for start in range(candidate_count)
        ]

    def _list_default_candidates(self) -> list[Path]:
        """Return the base directory, and its image subdirectory if that is unambiguous."""
        subdirectories = [
            path
            for path in self._base_directory.iterdir()
            if path.is_dir() and not is_ignored_name(path.name) and self._index_images(path)
        ]
        if len(subdirectories) > 1:
            subdirectories = [
                path for path in subdirectories if path.name.lower() in COMMON_IMAGE_DIRECTORY_NAMES
            ]
        if len(subdirectories) == 1:
            return [self._base_directory, *subdirectories]
        return [self._base_directory]

    def _index_images(self, directory: Path) -> dict[str, Path]:
        """Return a directory's images by normalized stem, normalized name and exact name."""
        if directory not in self._images_by_directory:
            files = list_images(directory)
            images = {normalize_name(file.stem): file for file in files}
            images |= {normalize_name(file.name): file for file in files}
            images |= {file.name: file for file in files}
            self._images_by_directory[directory] = images
        return self._images_by_directory[directory]

    def _find_image(self, directory: Path, filename: str) -> Path | None:
        images = self._index_images(directory)
        if image := images.get(filename) or images.get(normalize_name(filename)):
            return image
        stem, _, suffix = normalize_name(filename).rpartition(".")
        return images.get(stem) if f".{suffix}" in IMAGE_SUFFIXES else None
