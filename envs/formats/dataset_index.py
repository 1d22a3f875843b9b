"""Scanning a dataset's files and grouping them into labeled scenes, without decoding them."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from egoview.core.data.class_names import get_natural_sort_key, normalize_name
from egoview.core.data.skipped_files import SkippedFile
from egoview.core.errors import DataError
from egoview.core.formatting import format_option
from egoview.envs.formats.csv_manifest import ManifestRow
from egoview.envs.formats.cubemap_filenames import find_cubemaps
from egoview.envs.formats.dataset_kinds import (
    IMAGE_FOLDER_KIND,
    detect_dataset_kind,
    format_suffix_counts,
)
from egoview.envs.formats.filesystem import find_referenced_file, list_files
from egoview.envs.formats.images import IMAGE_SUFFIXES
from egoview.envs.formats.label_inference import apply_split_lists, assign_labels_and_splits
from egoview.envs.formats.manifest_search import DatasetTables, read_dataset_tables
from egoview.envs.formats.meshes import MESH_SUFFIXES
from egoview.envs.formats.panorama_captures import find_panorama_captures
from egoview.envs.formats.radiance import RADIANCE_SUFFIX
from egoview.envs.formats.scan_directories import find_scanned_objects
from egoview.envs.formats.scene_groups import GENERIC_DIRECTORY_PATTERN, group_scenes
from egoview.envs.formats.scene_record import SceneRecord
from egoview.envs.formats.small_norb import is_norb_companion
from egoview.envs.formats.spherical_videos import find_spherical_videos
from egoview.envs.formats.split_names import HELD_OUT, find_split_names, resolve_held_out
from egoview.envs.formats.table_files import is_table_file
from egoview.envs.formats.unused_files import REPORTED_SUFFIXES, describe_unused_metadata
from egoview.envs.formats.videos import VIDEO_SUFFIXES
from egoview.envs.formats.view_filenames import is_mask_file, parse_view_filenames
from egoview.envs.formats.view_grids import is_view_grid, read_grid_scenes

SCENE_IMAGE_SUFFIXES = (*IMAGE_SUFFIXES, RADIANCE_SUFFIX)
SUGGESTED_FORMATS = {
    **dict.fromkeys((".exr", ".gif", ".insp", ".dng"), "JPEG or PNG"),
    **dict.fromkeys((".fbx", ".dae"), "GLB"),
}
"""The format to convert to, for each common suffix that is not supported."""

type RowsByFile = Mapping[Path, ManifestRow]


@dataclass
class DatasetIndex:
    """The scenes of a dataset.

    Attributes:
        root: The directory that the scenes' files are relative to.
        kind: One of `WORLD_DATASET_KINDS`, or `IMAGE_FOLDER_KIND`.
        scenes: In natural order of their names.
        skipped: The files that belong to no scene, with the reasons.
        excluded_split: "test" if train.csv was opened beside test.csv, and otherwise "". The scenes
            of this split are there to be selected, and are not part of "all".
    """

    root: Path
    kind: str = ""
    scenes: list[SceneRecord] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)
    excluded_split: str = ""

    @property
    def files(self) -> list[Path]:
        """The files of all scenes."""
        return [file for scene in self.scenes for file in scene.files]

    def skip_file(self, file: Path | str, reason: object) -> None:
        """Record that `file` is not used."""
        self.skipped.append(SkippedFile(Path(file).as_posix(), str(reason)))


def build_dataset_index(path: Path, kind: str | None) -> DatasetIndex:
    """Return the scenes at `path`, which is a directory, a scene file or a CSV manifest.

    If `kind` is None, it is detected from the files.

    Raises:
        UnrecognizedDataError: `kind` is None, and the files match no kind.
        DataError: `path` is missing, has no files of `kind`, or has an invalid manifest.
    """
    if not path.exists():
        reason = "is a broken symlink" if path.is_symlink() else "no such file or directory"
        raise DataError(f"{path}: {reason}")
    tables = read_dataset_tables(path)
    root, rows = tables.root, tables.rows
    index = DatasetIndex(root, excluded_split=tables.excluded_split)
    all_names = list_files(root) if path.is_dir() else []
    metadata_files = [Path(name) for name in all_names if name.lower().endswith(REPORTED_SUFFIXES)]
    rows_by_file: RowsByFile = {}
    if rows and rows[0].file:
        rows_by_file = _resolve_manifest_files(index, rows, set(all_names))
        files = list(rows_by_file)
    elif path.is_dir() or tables.opened_file:
        files = list(map(Path, all_names or list_files(root)))
    else:
        files = [Path(path.name)]
    captures = find_panorama_captures(root, files)
    files = captures.exclude_derived_files(files, index.skip_file)
    metadata_files = [file for file in metadata_files if file not in captures.used_files]
    suffixes = {file: file.suffix.lower() for file in files}
    image_files = [file for file, suffix in suffixes.items() if suffix in SCENE_IMAGE_SUFFIXES]
    mesh_files = [file for file, suffix in suffixes.items() if suffix in MESH_SUFFIXES]
    grid_files = [file for file in files if is_view_grid(file)]
    is_mostly_grids = bool(grid_files) and not mesh_files and len(image_files) <= len(grid_files)
    if is_mostly_grids and kind in (None, "views"):
        index.kind = "views"
        _add_grid_scenes(index, grid_files)
        _sort_scenes(index)
        group_scenes(index.scenes)
        other_files = [file for file in metadata_files if not is_norb_companion(file)]
        _skip_unused_metadata(index, other_files, {root / file for file in grid_files})
        return index

    spherical_videos = find_spherical_videos(root, files, kind)
    has_poses = bool(rows and rows[0].pose)
    cubemaps = {}
    if not has_poses and kind != IMAGE_FOLDER_KIND:
        cubemaps = find_cubemaps(root, image_files, assume_cubemaps=kind == "panoramas")
    face_count = sum(map(len, cubemaps.values()))
    if kind:
        index.kind = kind
    elif has_poses:
        index.kind = "views"
    elif 2 * face_count > len(image_files) and not mesh_files:
        index.kind = "panoramas"
    else:
        index.kind = detect_dataset_kind(
            path, root, files, image_files, mesh_files, spherical_videos
        )

    scene_files = mesh_files if index.kind == "meshes" else image_files
    if index.kind == "panoramas":
        scene_files = image_files + spherical_videos
    if not scene_files:
        raise DataError(f"{path}: expected {index.kind}, but found {format_suffix_counts(files)}")
    unused_files = sorted(set(files) - set(scene_files))
    _skip_unused_files(index, unused_files, are_in_manifest=bool(rows_by_file))
    if index.kind == "views":
        _add_view_scenes(index, image_files, rows_by_file)
    else:
        _add_file_scenes(
            index, scene_files, rows_by_file, {} if index.kind == "meshes" else cubemaps
        )
    _sort_scenes(index)
    captures.set_scene_directories(index.scenes)
    assign_labels_and_splits(index.scenes, index.kind, rows)
    list_paths = _select_listed_scenes(index, tables)
    group_scenes(index.scenes)
    captures.set_scene_splits(index.scenes)
    used_paths = {*list_paths, *(row.path for row in rows)}
    has_classes = len({scene.label for scene in index.scenes}) > 1
    if not has_classes and not any(row.label or row.split or row.group for row in rows):
        # A table probably has its labels in an unknown column.
        used_paths = {path for path in list_paths if not is_table_file(path)}
    _skip_unused_metadata(index, metadata_files, used_paths)
    return index


def _select_listed_scenes(index: DatasetIndex, tables: DatasetTables) -> list[Path]:
    """Apply any split lists, drop the scenes that they leave out, and return the lists used."""
    matches = apply_split_lists(index.scenes, tables)
    index.skipped += matches.skipped
    has_train_list = any(tables.split_lists[path] == "train" for path in matches.used_paths)
    if not has_train_list and tables.opened_file not in matches.used_paths:
        return matches.used_paths
    for scene_index, scene in enumerate(index.scenes):
        if scene_index not in matches.splits and not tables.opened_file:
            index.skip_file(scene.files[0], "is in none of the split lists")
    index.scenes = [index.scenes[scene_index] for scene_index in sorted(matches.splits)]
    return matches.used_paths


def _skip_unused_metadata(index: DatasetIndex, files: list[Path], used_paths: set[Path]) -> None:
    """Record the logs, tables and metadata among `files` that are not among `used_paths`."""
    skipped_names = {entry.file for entry in index.skipped}
    has_classes = len({scene.label for scene in index.scenes}) > 1
    used_files = {path.relative_to(index.root) for path in used_paths}
    for entry in describe_unused_metadata(index.root, sorted(set(files) - used_files)):
        if entry.file in skipped_names:
            continue
        if not has_classes and "/" not in entry.file and is_table_file(Path(entry.file)):
            index.skip_file(entry.file, "gives no labels; for that it needs columns file and label")
        else:
            index.skipped.append(entry)


def _resolve_manifest_files(
    index: DatasetIndex, rows: list[ManifestRow], known_names: set[str]
) -> RowsByFile:
    """Return the first row for each listed file that exists, and skip the missing files.

    `known_names` are relative paths that are known to exist, and so need no search.
    """
    rows_by_file: dict[Path, ManifestRow] = {}
    get_files_by_stem = cache(lambda: _index_files_by_stem(index.root))

    def find_file(name: str) -> Path | None:
        if name in known_names:
            return Path(name)
        path = find_referenced_file(index.root, name)
        path = path or get_files_by_stem().get(normalize_name(name.replace("\\", "/")))
        return Path(os.path.relpath(path, index.root)) if path else None

    for _, row_iterator in groupby(rows, attrgetter("path", "sheet_name")):
        table_rows = list(row_iterator)
        first_row = table_rows[0]
        for prefix in _iterate_path_prefixes(index.root, first_row.split):
            paths = [find_file(prefix + row.file) for row in table_rows]
            if any(paths):
                break
        else:
            raise DataError(
                f"{first_row.path}: none of its {len(table_rows):,} files exists, such as "
                f"{first_row.file!r} on line {first_row.line_number}. "
                "Paths are relative to the directory of the CSV file."
            )
        for row, path in zip(table_rows, paths, strict=True):
            if path is None:
                index.skip_file(
                    row.file,
                    f"is on line {row.line_number} of {row.table_name}, but does not exist",
                )
                continue
            first_row = rows_by_file.setdefault(path, row)
            if not first_row.agrees_with(row):
                raise DataError(
                    f"{first_row.format_locations(row)} have conflicting values for {row.file}"
                )
    return rows_by_file


def _iterate_path_prefixes(root: Path, split: str) -> Iterator[str]:
    """Yield "", and then the directories that a manifest of bare file names may refer to."""
    yield ""
    names = sorted(directory.name for directory in root.glob("[!.]*/"))
    split_names = find_split_names(names)
    splits = resolve_held_out([name.split for name in split_names.values()])
    for name, directory_split in zip(split_names, splits, strict=True):
        if directory_split == split:
            yield f"{name}/"
    generic_names = list(filter(GENERIC_DIRECTORY_PATTERN.fullmatch, names))
    if len(generic_names) == 1:
        yield f"{generic_names[0]}/"


def _index_files_by_stem(root: Path) -> dict[str, Path | None]:
    """Return images and meshes by normalized relative path without suffix, or None if ambiguous."""
    files_by_stem: dict[str, Path | None] = {}
    for file in map(Path, list_files(root)):
        if file.suffix.lower() in (*SCENE_IMAGE_SUFFIXES, *MESH_SUFFIXES, *VIDEO_SUFFIXES):
            stem = normalize_name(file.with_suffix("").as_posix())
            files_by_stem[stem] = None if stem in files_by_stem else root / file
    return files_by_stem


def _skip_unused_files(index: DatasetIndex, files: list[Path], are_in_manifest: bool) -> None:
    """Record those of `files` that the user probably intended as scenes."""
    for file in files:
        suffix = file.suffix.lower()
        if suffix in SUGGESTED_FORMATS:
            index.skip_file(
                file, f"is in an unsupported format; save it as {SUGGESTED_FORMATS[suffix]}"
            )
        elif suffix in VIDEO_SUFFIXES and index.kind == "panoramas":
            option = format_option("kind", "panoramas")
            index.skip_file(
                file, f"is not one of the panoramas; if it is a 360-degree video, pass {option}"
            )
        elif are_in_manifest or suffix in (*MESH_SUFFIXES, *VIDEO_SUFFIXES):
            index.skip_file(file, f"is not one of the {index.kind}")


def _sort_scenes(index: DatasetIndex) -> None:
    index.scenes.sort(key=lambda scene: get_natural_sort_key(scene.name))


def _create_scene(root: Path, scene_path: Path, row: ManifestRow | None) -> SceneRecord:
    """Return a scene without files, named by its manifest row or else by `scene_path`."""
    name = row.scene if row and row.scene else scene_path.as_posix()
    if name == ".":
        name = root.name
    return SceneRecord(
        name, group_key=name, parent_names=scene_path.parts[:-1], manifest_rows=[row] if row else []
    )


def _add_grid_scenes(index: DatasetIndex, grid_files: list[Path]) -> None:
    for file in grid_files:
        try:
            index.scenes += read_grid_scenes(index.root, file)
        except DataError as error:
            index.skip_file(file, error)
    splits = [scene.split for scene in index.scenes]
    splits = [""] * len(splits) if set(splits) == {HELD_OUT} else resolve_held_out(splits)
    for scene, split in zip(index.scenes, splits, strict=True):
        scene.split = split


def _add_file_scenes(
    index: DatasetIndex,
    files: list[Path],
    rows_by_file: RowsByFile,
    cubemaps: Mapping[Path, list[Path]],
) -> None:
    """Add a scene for each cubemap and each other file. A scan is named after its directory."""
    for prefix, face_files in cubemaps.items():
        scene = _create_scene(index.root, prefix, rows_by_file.get(face_files[0]))
        scene.files = face_files
        index.scenes.append(scene)
    all_face_files = {file for face_files in cubemaps.values() for file in face_files}
    files = [file for file in files if file not in all_face_files]
    may_be_scans = index.kind == "meshes" and not rows_by_file
    scans = find_scanned_objects(files if may_be_scans else [])
    for file in files:
        if file in scans.skip_reasons:
            index.skip_file(file, scans.skip_reasons[file])
            continue
        scene_path = scans.directories.get(file) or file.with_suffix("")
        scene = _create_scene(index.root, scene_path, rows_by_file.get(file))
        scene.files.append(file)
        index.scenes.append(scene)
    # Copies in several formats, or rows with the same scene name, are named after their files.
    name_counts = Counter(scene.name for scene in index.scenes)
    for scene in index.scenes:
        if name_counts[scene.name] > 1:
            scene.name = scene.files[0].as_posix()


def _add_view_scenes(
    index: DatasetIndex, image_files: list[Path], rows_by_file: RowsByFile
) -> None:
    """Add a scene for each object, with the poses from the manifest or from the file names."""
    if not rows_by_file:
        image_files = [file for file in image_files if not is_mask_file(file)]
    parsed_names = parse_view_filenames(image_files, assume_views=True)
    scenes_by_name: dict[str, SceneRecord] = {}
    for file in image_files:
        row = rows_by_file.get(file)
        parsed_name = parsed_names.get(file)
        if row and row.pose:
            azimuth, elevation = row.pose
        elif parsed_name:
            azimuth, elevation = parsed_name.pose
        else:
            index.skip_file(file, "has no viewpoint in its name")
            continue
        scene_path = file.parent
        if parsed_name and parsed_name.object_name != file.parent.name:
            scene_path /= parsed_name.object_name
        new_scene = _create_scene(index.root, scene_path, row)
        scene = scenes_by_name.setdefault(new_scene.name, new_scene)
        scene.files.append(file)
        scene.poses.append((azimuth % 360, elevation))
        if scene is not new_scene:
            scene.manifest_rows += new_scene.manifest_rows
    index.scenes = list(scenes_by_name.values())
