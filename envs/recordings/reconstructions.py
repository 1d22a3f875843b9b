"""Choosing one reconstruction of each scene, among its COLMAP models and its `transforms.json`."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from egoview.core.errors import DataError
from egoview.core.formatting import format_count
from egoview.envs.recordings.colmap import (
    find_project_directory,
    is_colmap_model,
    read_colmap_images,
)
from egoview.envs.recordings.marker_files import NERF_FILENAME_PATTERN
from egoview.envs.recordings.nerf import (
    is_panorama_capture,
    read_nerf_images,
)
from egoview.envs.recordings.posed_images import PosedImages


def find_superseded_models(marker_files: Iterable[Path]) -> dict[Path, str]:
    """Return the COLMAP models that are not used, each with the reason.

    The reason is "" for a model's second copy in one directory. Faulty files are left to their
    readers, which report them.
    """
    models_by_project = defaultdict(list)
    nerf_files_by_project = defaultdict(list)
    for file in marker_files:
        if is_colmap_model(file):
            models_by_project[find_project_directory(file)].append(file)
        elif re.fullmatch(NERF_FILENAME_PATTERN, file.name, re.IGNORECASE):
            nerf_files_by_project[file.parent].append(file)
    reasons: dict[Path, str] = {}
    for project, models in models_by_project.items():
        nerf_files = nerf_files_by_project[project]
        if len(models) > 1 or nerf_files:
            reasons |= _compare_reconstructions(project, models, nerf_files)
    return reasons


def _compare_reconstructions(
    project: Path, model_paths: list[Path], nerf_files: list[Path]
) -> dict[Path, str]:
    nerf_images: list[PosedImages] = []
    for file in nerf_files:
        with suppress(DataError):
            images = read_nerf_images(file)
            if images is None and is_panorama_capture(file):
                return dict.fromkeys(model_paths, _explain_preference(file))
            if images and any(map(os.path.isfile, images.files)):
                nerf_images.append(images)
    if nerf_images:
        # Only a text model that has all of the same images, and loses no splits, is preferred.
        nerf_reasons = dict.fromkeys(model_paths, _explain_preference(nerf_images[0].table.path))
        text_paths = [path for path in model_paths if path.suffix.lower() == ".txt"]
        has_splits = len(nerf_images) > 1 or bool(nerf_images[0].splits)
        for path, files in _read_model_files([] if has_splits else text_paths).items():
            if files >= set(nerf_images[0].files):
                del nerf_reasons[path]
                break
        return nerf_reasons
    files_by_model = _read_model_files(model_paths)
    largest_path = next(iter(files_by_model), None)
    if largest_path is None:
        return {}
    largest_name = Path(os.path.relpath(largest_path.parent, project)).as_posix()
    return {
        path: ""
        if path.parent == largest_path.parent
        else f"is a COLMAP model of {format_count(len(files), 'image')} that is not used, because "
        f"{largest_name} has {len(files_by_model[largest_path]):,}"
        for path, files in files_by_model.items()
        if path != largest_path
    }


def _explain_preference(nerf_file: Path) -> str:
    return f"is a COLMAP model that is not used, because {nerf_file.name} describes the scene"


def _read_model_files(model_paths: list[Path]) -> dict[Path, set[Path]]:
    """Return the images of each readable model: the largest first, then the least nested, text."""
    files_by_model = {}
    for path in sorted(model_paths, key=lambda path: (len(path.parts), path.suffix == ".bin")):
        with suppress(DataError):
            files_by_model[path] = set(read_colmap_images(path).files)
    return dict(sorted(files_by_model.items(), key=lambda item: -len(item[1])))
