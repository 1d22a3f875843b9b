"""Choosing the manifests and the split lists that describe a dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from egoview.core.errors import DataError
from egoview.core.formatting import format_truncated_list
from egoview.envs.formats.csv_manifest import (
    ManifestRow,
    find_manifest_header,
    read_manifests,
)
from egoview.envs.formats.csv_reader import CSV_SUFFIXES
from egoview.envs.formats.filesystem import find_referenced_file, is_ignored_name
from egoview.envs.formats.split_names import (
    find_split_names,
    parse_split_name,
    resolve_held_out,
)
from egoview.envs.formats.table_files import TABLE_SUFFIXES, is_table_file, read_table_preview

LIST_SUFFIXES = (".txt", ".lst", ".list")
LIST_DIRECTORY_PATTERN = re.compile(
    r"meta(data)?|annotations?|imagesets|main|.*(splits?|lists?)", re.IGNORECASE
)
"""The subdirectories in which datasets keep their split lists."""
MAX_LIST_DEPTH = 2

type SplitFiles = dict[Path, str]
"""The split of each of some files, such as train.csv and test.csv."""


@dataclass
class DatasetTables:
    """The tables that describe a dataset.

    Attributes:
        root: The dataset directory.
        rows: The rows of the manifests, which are none if there is no manifest.
        split_lists: The files that only name the scenes of a split, such as test.txt.
        opened_file: The manifest or the list that was opened instead of the directory, if any.
        excluded_split: "test" if `opened_file` is the train split, and test is from another file.
    """

    root: Path
    rows: list[ManifestRow] = field(default_factory=list)
    split_lists: SplitFiles = field(default_factory=dict)
    opened_file: Path | None = None
    excluded_split: str = ""


def read_dataset_tables(path: Path, excluded_files: Collection[Path] = ()) -> DatasetTables:
    """Return the tables of the dataset at `path`: a directory, a table, a list or another file.

    The file of a train split brings those of the other splits, so that none is drawn from it.
    """
    if path.is_dir():
        return _read_directory_tables(path, excluded_files)
    is_list = path.suffix.lower() in LIST_SUFFIXES and parse_split_name(path.stem)
    if not is_list and not is_table_file(path):
        return DatasetTables(path.parent)
    split_files = find_split_siblings(path)
    if split_files.get(path, "train") != "train":
        # Without a counterpart, test.csv may be somebody's whole dataset.
        split_files = {path: split_files[path] if _has_several_splits(split_files) else ""}
    tables = DatasetTables(path.parent, opened_file=path)
    if path in split_files and (is_list or _is_headerless(path)):
        tables.split_lists = {
            file: split for file, split in split_files.items() if file.suffix == path.suffix
        }
        while LIST_DIRECTORY_PATTERN.fullmatch(tables.root.name) and _has_only_lists(tables.root):
            tables.root = tables.root.parent
        manifest_paths = set(filter(_is_manifest, _list_table_files(tables.root)))
        if len(manifest_paths) == 1:
            tables.rows = read_manifests(dict.fromkeys(manifest_paths, ""))
        used_splits = set(tables.split_lists.values())
    else:
        siblings = {file: split for file, split in split_files.items() if _is_manifest(file)}
        tables.rows = _read_split_manifests(siblings) if path in siblings else []
        tables.rows = tables.rows or read_manifests({path: ""})
        used_splits = {row.split for row in tables.rows if row.path != path}
    if split_files.get(path) == "train" and "test" in used_splits:
        tables.excluded_split = "test"
    return tables


def find_split_siblings(path: Path) -> SplitFiles:
    """Return the split of `path` and of its counterparts, or nothing if it names no split."""
    if not parse_split_name(path.stem):
        return {}
    is_table = is_table_file(path)
    files = [file for file in _list_table_files(path.parent) if is_table_file(file) == is_table]
    return next((family for family in _group_split_files(files) if path in family), {})


def find_held_out_split(path: Path) -> str | None:
    """Return the split that selects all scenes at `path`, if it is named like a held-out split.

    That is "val" or "test" for a table or a list beside those of other splits. It is "all" for
    one without them, and for a directory beside one for train.
    """
    if not path.is_dir():
        split_files = find_split_siblings(path)
        if split_files.get(path, "train") == "train":
            return None
        return split_files[path] if _has_several_splits(split_files) else "all"
    if not parse_split_name(path.name):
        return None
    split_names = find_split_names(directory.name for directory in path.parent.glob("*/"))
    train_names = [name for name, parsed in split_names.items() if parsed.split == "train"]
    return "all" if train_names and path.name in split_names.keys() - train_names else None


def _read_directory_tables(root: Path, excluded_files: Collection[Path]) -> DatasetTables:
    tables = DatasetTables(root)
    files = [file for file in _list_table_files(root, MAX_LIST_DEPTH) if file not in excluded_files]
    manifest_paths = [file for file in files if file.parent == root and _is_manifest(file)]
    families = list(filter(_has_held_out_split, _group_split_files(manifest_paths)))
    if len(families) == 1 and len(manifest_paths) > 1:
        rows = _read_split_manifests(families[0])
        other_paths = [file for file in manifest_paths if file not in families[0]]
        if not other_paths or (len(families[0]) > 1 and any(row.label for row in rows)):
            tables.rows = rows
            return tables
        if not any(row.label for row in rows):
            tables.split_lists, manifest_paths = families[0], other_paths
    if len(manifest_paths) > 1:
        names = format_truncated_list([file.name for file in manifest_paths])
        raise DataError(f"{root}: several CSV files list scenes ({names}). Pass the path of one.")
    tables.rows = read_manifests(dict.fromkeys(manifest_paths, ""))
    tables.rows = tables.rows or _read_split_directory_manifests(root, excluded_files)
    if not tables.split_lists:
        list_paths = [
            file
            for file in files
            if parse_split_name(file.stem)
            and file not in manifest_paths
            and file.suffix.lower() in (*LIST_SUFFIXES, *CSV_SUFFIXES)
        ]
        tables.split_lists = next(filter(_has_held_out_split, _group_split_files(list_paths)), {})
    return tables


def _read_split_directory_manifests(
    root: Path, excluded_files: Collection[Path]
) -> list[ManifestRow]:
    """Return the rows of train/metadata.csv and the like, with files relative to `root`.

    They are none unless each split has one manifest that is valid and has one row for each file,
    unlike a table of bounding boxes.
    """
    split_files = {}
    for directory, split in _find_split_directories(root).items():
        files = [file for file in _list_table_files(directory) if file not in excluded_files]
        manifest_paths = list(filter(_is_manifest, files))
        if len(manifest_paths) != 1:
            return []
        split_files[manifest_paths[0]] = split
    try:
        rows = _read_split_manifests(split_files)
    except DataError:
        return []
    for path in {row.path for row in rows}:
        table_rows = [row for row in rows if row.path == path]
        prefix = f"{path.parent.relative_to(root).as_posix()}/"
        if any(find_referenced_file(path.parent, row.file) for row in table_rows):
            for row in table_rows:
                row.file = row.file if PureWindowsPath(row.file).anchor else prefix + row.file
        elif not any(find_referenced_file(root, row.file) for row in table_rows):
            return []
    return rows if len({row.file for row in rows}) == len(rows) else []


def _find_split_directories(directory: Path) -> SplitFiles:
    """Return the subdirectories, or those of a sole subdirectory, if all of them name splits."""
    names = [path.name for path in sorted(directory.glob("*/")) if not is_ignored_name(path.name)]
    split_names = find_split_names(names)
    if len(split_names) < len(names):
        is_wrapper = len(names) == 1 and not (directory / names[0]).is_symlink()
        return _find_split_directories(directory / names[0]) if is_wrapper else {}
    splits = resolve_held_out([name.split for name in split_names.values()])
    return {directory / name: split for name, split in zip(split_names, splits, strict=True)}


def _read_split_manifests(split_files: SplitFiles) -> list[ManifestRow]:
    """Return the rows of the files, except those of a test split whose labels are withheld."""
    rows = read_manifests(split_files)
    labeled_paths = {row.path for row in rows if row.label}
    if labeled_paths:
        rows = [row for row in rows if row.path in labeled_paths or row.split == "train"]
    return rows


def _group_split_files(files: Iterable[Path]) -> list[SplitFiles]:
    """Return each set of files that divides a dataset, as trainlist01 and testlist01 do."""
    files_by_directory = defaultdict(list)
    for file in files:
        files_by_directory[file.parent].append(file)
    families: list[SplitFiles] = []
    for siblings in files_by_directory.values():
        split_names = find_split_names(file.stem for file in siblings)
        siblings_by_qualifier = defaultdict(list)
        for file in siblings:
            if file.stem in split_names:
                siblings_by_qualifier[split_names[file.stem].qualifier.lower()].append(file)
        for _, related_files in sorted(siblings_by_qualifier.items()):
            families += _group_by_fold(
                {file: split_names[file.stem].split for file in related_files}
            )
    return families


def _group_by_fold(split_files: SplitFiles) -> list[SplitFiles]:
    """Return the files of each fold number, or all files if their numbers are not folds."""
    splits = resolve_held_out(list(split_files.values()))
    split_files = dict(zip(split_files, splits, strict=True))
    unions = [file for file in split_files if re.search(r"(?i)train.?val", file.stem)]
    if splits.count("train") > len(unions):
        split_files = {file: split for file, split in split_files.items() if file not in unions}
    folds: dict[str, SplitFiles] = defaultdict(dict)
    for file, split in split_files.items():
        folds[re.sub(r"\D", "", file.stem)][file] = split
    are_folds = all(map(_has_several_splits, folds.values()))
    return list(folds.values()) if are_folds else [split_files]


def _has_several_splits(split_files: SplitFiles) -> bool:
    return len(set(split_files.values())) > 1


def _has_held_out_split(split_files: SplitFiles) -> bool:
    return set(split_files.values()) != {"train"}


def _list_table_files(directory: Path, depth: int = 0) -> list[Path]:
    """Return the tables and text files in `directory`, then those in `depth` levels of lists."""
    files, nested_files = [], []
    try:
        names = sorted(os.listdir(directory))  # noqa: PTH208
    except OSError:
        return []
    for name in names:
        if name.lower().endswith((*TABLE_SUFFIXES, *LIST_SUFFIXES)):
            if not is_ignored_name(name) and (directory / name).is_file():
                files.append(directory / name)
        elif depth and "." not in name and LIST_DIRECTORY_PATTERN.fullmatch(name):
            nested_files += _list_table_files(directory / name, depth - 1)
    return files + nested_files


def _has_only_lists(directory: Path) -> bool:
    """Return whether `directory` holds no scenes, so that its lists refer to its parent."""
    suffixes = (*TABLE_SUFFIXES, *LIST_SUFFIXES, ".json", ".md", ".xml", ".mat")
    files = (file for file in directory.rglob("[!.]*.*"))
    return all(file.suffix.lower() in suffixes for file in files)


def _is_manifest(path: Path) -> bool:
    """Return whether a file has a manifest's header, so that a faulty one is not ignored."""
    if not is_table_file(path):
        return False
    return bool(find_manifest_header(read_table_preview(path, find_manifest_header)))


def _is_headerless(path: Path) -> bool:
    return path.suffix.lower() in CSV_SUFFIXES and not _is_manifest(path)
